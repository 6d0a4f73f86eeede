// Package limits gives the built program input at each stated limit and past it, under caps on memory and time.
// It takes minutes, so it runs only with EXOC_SWEEP set. With -v it shows what each try took.
package limits

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// The caps of one try. They only tell a runaway, whatever the machine's speed.
const (
	mostMemory = 3 << 30
	mostTime   = 2 * time.Minute
)

// A limit is tried at a tenth of its size and at its size, which must work, and at one more and at ten times, which must be refused.
type limit struct {
	name string
	most int
	// refusal is a pattern for the error. A limit with none is only a hard case within others, and is not passed.
	refusal string
	try     func(r *rig, size int) error
}

// A rig has a fresh home for the tries of one limit.
type rig struct {
	*testing.T
	binary, home string
	url          string // of its server, once that runs
	// took and peak are those of what was last measured.
	took time.Duration
	peak uint64
}

func TestLimits(t *testing.T) {
	if os.Getenv("EXOC_SWEEP") == "" || testing.Short() {
		t.Skip("set EXOC_SWEEP to run it")
	}
	binary := filepath.Join(t.TempDir(), "exoc")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "exoc").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for group, limits := range map[string][]limit{"request": requestLimits, "schema": schemaLimits, "picture": pictureLimits, "command": commandLimits, "model": modelLimits} {
		for _, l := range limits {
			t.Run(group+"/"+l.name, func(t *testing.T) { l.sweep(&rig{T: t, binary: binary, home: t.TempDir()}) })
		}
	}
}

func (l limit) sweep(r *rig) {
	for _, size := range []int{(l.most + 9) / 10, l.most, l.most + 1, 10 * l.most} {
		if size > l.most && l.refusal == "" {
			return
		}
		err := l.try(r, size)
		r.Logf("%11d %7.2f s %5d MiB  %.250v", size, r.took.Seconds(), r.peak>>20, err)
		if size <= l.most && err != nil {
			r.Errorf("%d does not work", size)
		} else if size > l.most && !regexp.MustCompile(l.refusal).MatchString(fmt.Sprint(err)) {
			r.Errorf("%d is not refused with %q", size, l.refusal)
		}
	}
}

// measure ends the work, and the test, if all of the program's processes together pass a cap.
func (r *rig) measure(work func(context.Context)) {
	ctx, cancel := context.WithTimeout(r.Context(), mostTime)
	var watch sync.WaitGroup
	r.peak = 0
	watch.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if r.peak = max(r.peak, residentBelow(&process.Process{Pid: int32(os.Getpid())})); r.peak > mostMemory {
				cancel()
			}
		}
	})
	start := time.Now()
	work(ctx)
	r.took = time.Since(start)
	stopped := ctx.Err() != nil
	cancel()
	if watch.Wait(); stopped {
		r.Fatalf("it was stopped after %v, at %d MiB", r.took, r.peak>>20)
	}
}

func residentBelow(p *process.Process) (bytes uint64) {
	children, _ := p.Children() // any may just have ended
	for _, child := range children {
		if memory, err := child.MemoryInfo(); err == nil {
			bytes += memory.RSS + residentBelow(child)
		}
	}
	return bytes
}

func (r *rig) command(ctx context.Context, arguments ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.binary, arguments...)
	cmd.Env = []string{"HOME=" + r.home, "EXOC_HOME=" + r.home, "HF_HUB_OFFLINE=1", "EXOC_CLUSTER_LISTEN=off"}
	return cmd
}

// run returns the output of a command that fails.
func (r *rig) run(input io.Reader, arguments ...string) (err error) {
	var logs strings.Builder
	r.measure(func(ctx context.Context) {
		cmd := r.command(ctx, arguments...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &logs, &logs
		err = cmd.Run()
	})
	if err == nil {
		return nil
	} else if crashed.MatchString(logs.String()) {
		r.Fatalf("%.2000s", &logs)
	}
	return errors.New(strings.Join(strings.Fields(logs.String()), " "))
}

var crashed = regexp.MustCompile(`(?m)^(panic|fatal error|SIG[A-Z]+):`)

// file writes one in the home, and returns its path.
func (r *rig) file(name string, content io.Reader) string {
	path := filepath.Join(r.home, name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	f := must(os.Create(path))
	must(io.Copy(f, content))
	must(0, f.Close())
	return path
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func text(format string, arguments ...any) io.Reader {
	return strings.NewReader(fmt.Sprintf(format, arguments...))
}

// filled puts as many whole units between a start and an end as make up a size, and then spaces.
func filled(start, unit, end string, size int) io.Reader {
	block, room := strings.Repeat(unit, 1<<20/len(unit)), size-len(start)-len(end)
	parts := []io.Reader{strings.NewReader(start)}
	for ; room > len(block); room -= len(block) {
		parts = append(parts, strings.NewReader(block))
	}
	rest := room % len(unit)
	return io.MultiReader(append(parts, strings.NewReader(block[:room-rest]+strings.Repeat(" ", rest)+end))...)
}

// list joins items with commas. Each has its number in place of "§".
func list(item string, count int) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "§", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func nested(open, core, closing string, depth int) string {
	return strings.Repeat(open, depth) + core + strings.Repeat(closing, depth)
}
