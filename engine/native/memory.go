package native

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/mem"
)

// Room returns the bytes of this machine that a model may take.
func (o Options) Room() (int64, error) {
	free, err := freeMemory()
	if free -= o.Promised; o.Memory > 0 {
		free = min(free, o.Memory)
	}
	return free, err
}

// freeMemory returns what this process can take without swapping or passing its cgroup's limit.
func freeMemory() (int64, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return 0, fmt.Errorf("measure free memory: %w", err)
	}
	membership, _ := os.ReadFile("/proc/self/cgroup") // only Linux has it
	return cgroupRoom("/sys/fs/cgroup", string(membership), int64(memory.Available)), nil
}

// cgroupRoom lowers free to what the process's memory cgroup, and each above it, has left.
// The page cache does not count as used, since the kernel gives it up.
func cgroupRoom(root, membership string, free int64) int64 {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || fields[1] != "" && fields[1] != "memory" {
			continue
		}
		limitFile, usedKey := "memory.max", "anon"
		if fields[1] == "memory" { // version 1
			limitFile, usedKey = "memory.limit_in_bytes", "total_rss"
		}
		for group := filepath.Clean("/" + fields[2]); ; group = filepath.Dir(group) {
			dir := filepath.Join(root, fields[1], group)
			if limit, ok := readNumber(filepath.Join(dir, limitFile), ""); ok {
				used, _ := readNumber(filepath.Join(dir, "memory.stat"), usedKey+" ")
				free = min(free, limit-used)
			}
			if group == "/" {
				break
			}
		}
	}
	return free
}

// readNumber returns the number on a file's first line that starts with the prefix.
func readNumber(path, prefix string) (int64, bool) {
	text, _ := os.ReadFile(path) // a missing file has no such line
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
