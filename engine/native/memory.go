package native

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/mem"

	"exoc/engine/op"
)

// ErrNoRoom marks a model that does not fit in memory.
var ErrNoRoom = errors.New("not enough memory")

const (
	rankOverhead = 32 << 20 // a process, and the slabs that it loads through
	// leastContext is the least to which a default context shrinks before the model is refused.
	leastContext = 512
)

// fit returns the limits under which the programs fit in the free memory.
func fit(programs []*op.Program, modelContext int, o Options, free int64) (op.Limits, error) {
	if o.Context > modelContext {
		return op.Limits{}, fmt.Errorf("a context of %d is beyond the model's own %d; ask for no more than that", o.Context, modelContext)
	}
	limits := op.Limits{Rows: max(o.Chunk, o.Sequences), KV: o.kvType()}
	limits.Draws = min(limits.Rows, max(drawsPerStep, o.Sequences))
	var fixed, perPosition int64
	for _, p := range programs {
		fixed += p.WeightBytes() + rankOverhead
		for _, floats := range p.Buffers(limits) {
			fixed += 2 * 4 * int64(floats) // a device keeps about as much again, in normalized and quantized copies
		}
		perPosition += p.PositionBytes(limits.KV) * int64(o.Sequences)
	}
	room := int(min((free-fixed)/perPosition, int64(modelContext)))
	limits.Context = cmp.Or(o.Context, max(room, min(leastContext, modelContext)))
	if limits.Context > room {
		return op.Limits{}, fmt.Errorf("%w: the model needs %s and a context of %d needs %s, but %s is free; use a smaller or quantized model, or a smaller context",
			ErrNoRoom, size(fixed), limits.Context, size(perPosition*int64(limits.Context)), size(free))
	}
	limits.Pages = o.Sequences * op.CeilDiv(limits.Context, op.PageSize)
	return limits, nil
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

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
