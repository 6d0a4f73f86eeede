//go:build emulator

package emulator

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"exoc/csrc/gpu/driver"
)

// rig is a queue with one launch, whose regions are the two halves of a buffer on the host.
type rig struct {
	gpu    driver.Driver
	queue  driver.Queue
	buffer driver.Buffer
	launch driver.Launch
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, d driver.Dialect, body string) *rig {
	r := &rig{gpu: New(d, Options{Memory: 4096, MaxBuffer: 3072})}
	r.queue = must(r.gpu.NewQueue())
	t.Cleanup(func() { _ = r.queue.Close() })
	r.buffer = must(r.queue.Allocate(2048, driver.OnHost))
	r.launch = driver.Launch{
		Kernel: must(r.gpu.Compile(driver.Source{Name: "probe", Text: source(d, d.Fence, body), Threads: 128, Fence: true})),
		Groups: [3]int{1, 1, 1}, Threads: 128, Arguments: number(7),
		Regions: []driver.Region{{Buffer: r.buffer, Size: 1024}, {Buffer: r.buffer, Offset: 1024, Size: 1024}},
	}
	return r
}

func (r *rig) record() driver.Batch { return must(r.queue.Record([]driver.Launch{r.launch})) }

func (r *rig) result() float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(r.buffer.Bytes()[1024:]))
}

func TestBatchesRunWithoutAllocating(t *testing.T) {
	inBothDialects(t, func(t *testing.T, d driver.Dialect) {
		r := newRig(t, d, sumBody)
		if got := r.result(); !math.IsNaN(float64(got)) {
			t.Errorf("a new buffer holds %v, want NaN", got)
		}
		if err := r.buffer.Write(0, bytesOf(counting(128))); err != nil {
			t.Fatal(err)
		}
		b := r.record()
		allocations := testing.AllocsPerRun(100, func() {
			if err := errors.Join(r.queue.Submit(b), r.queue.Submit(b), r.queue.Wait(time.Minute), r.queue.Wait(time.Minute)); err != nil {
				t.Fatal(err)
			}
		})
		if allocations != 0 || r.result() != 127*64 {
			t.Errorf("got %v with %v allocations, want %v with none", r.result(), allocations, 127*64)
		}
	})
}

func TestHostAnswersAKernelThatSpins(t *testing.T) {
	inBothDialects(t, func(t *testing.T, d driver.Dialect) {
		r := newRig(t, d, await+`if (THREAD) return;
			LIVE uint *words = (LIVE uint *)y;
			words[1] = a.n;
			for (uint i = 0; i < 1 << 25 && words[2] != a.n; i++) fence_system();
			y[0] = words[2];`)
		words := unsafe.Slice((*atomic.Uint32)(unsafe.Pointer(&r.buffer.Bytes()[1024])), 3)
		if err := r.queue.Submit(r.record()); err != nil {
			t.Fatal(err)
		}
		for words[1].Load() != 7 {
			if err := r.queue.Wait(time.Millisecond); !errors.Is(err, driver.ErrRunning) {
				t.Fatalf("before the answer, Wait returned %v", err)
			}
		}
		words[2].Store(7)
		if err := r.queue.Wait(time.Minute); err != nil || r.result() != 7 {
			t.Errorf("got %v and the error %v, want 7", r.result(), err)
		}
	})
}

func second[T any](_ T, err error) error { return err }

func TestRulesAreEnforced(t *testing.T) {
	d := dialect(t, "cuda")
	altered := func(change func(*driver.Launch)) func(*rig) error {
		return func(r *rig) error {
			change(&r.launch)
			return second(r.queue.Record([]driver.Launch{r.launch}))
		}
	}
	for want, misuse := range map[string]func(*rig) error{
		"a grid of [1 65536 1]":  altered(func(l *driver.Launch) { l.Groups[1] = 65536 }),
		"a grid of [0 1 1]":      altered(func(l *driver.Launch) { l.Groups[0] = 0 }),
		"48 threads":             altered(func(l *driver.Launch) { l.Threads = 48 }),
		"compiled for at most":   altered(func(l *driver.Launch) { l.Threads = 256 }),
		"260 bytes of arguments": altered(func(l *driver.Launch) { l.Arguments = make([]byte, 260) }),
		"17 regions":             altered(func(l *driver.Launch) { l.Regions = make([]driver.Region, 17) }),
		"no multiple of 256":     altered(func(l *driver.Launch) { l.Regions[0].Offset = 16 }),
		"1025 bytes at offset":   altered(func(l *driver.Launch) { l.Regions[1].Size++ }),
		"buffer is not this":     altered(func(l *driver.Launch) { l.Regions[1].Buffer = newRig(t, d, sumBody).buffer }),
		"kernel is not this":     altered(func(l *driver.Launch) { l.Kernel = newRig(t, d, sumBody).launch.Kernel }),
		"needs a launch":         func(r *rig) error { return second(r.queue.Record(nil)) },
		"the most 3072":          func(r *rig) error { return second(r.queue.Allocate(3073, driver.OnDevice)) },
		"with 2048 free":         func(r *rig) error { return second(r.queue.Allocate(2049, driver.OnDevice)) },
		"2 bytes at offset 2047": func(r *rig) error { return r.buffer.Write(2047, []byte{1, 2}) },
		"Write while":            func(r *rig) error { return errors.Join(r.queue.Submit(r.record()), r.buffer.Write(0, nil)) },
		"no batch submitted":     func(r *rig) error { return r.queue.Wait(0) },
		"batch is not this":      func(r *rig) error { return r.queue.Submit(newRig(t, d, sumBody).record()) },
		"the batch was released": func(r *rig) error { b := r.record(); b.Release(); return r.queue.Submit(b) },
		"released twice":         func(r *rig) error { b := r.record(); b.Release(); b.Release(); return r.queue.Close() },
		"with 1 queues open":     func(r *rig) error { return r.gpu.Close() },
		"used after Close":       func(r *rig) error { b := r.record(); return errors.Join(r.queue.Close(), r.queue.Submit(b)) },
		"Allocate while": func(r *rig) error {
			return errors.Join(r.queue.Submit(r.record()), second(r.queue.Allocate(1, driver.OnDevice)))
		},
		"its text disagrees": func(r *rig) error {
			return second(r.gpu.Compile(driver.Source{Name: "probe", Text: d.Prelude + d.Fence, Threads: 32}))
		},
		"launch 0: cuda kernel probe: group [0 0 0], thread 127": func(r *rig) error {
			r.launch.Regions[0].Size = 508
			return errors.Join(r.queue.Submit(r.record()), r.queue.Wait(time.Minute))
		},
		"16 batches are submitted": func(r *rig) (err error) {
			for range driver.MaxSubmitted + 1 {
				err = r.queue.Submit(r.record())
			}
			return err
		},
	} {
		t.Run(want, func(t *testing.T) { wantError(t, misuse(newRig(t, d, sumBody)), want) })
	}
}

func TestCloseGivesMemoryBack(t *testing.T) {
	r := newRig(t, dialect(t, "metal"), sumBody)
	before := must(r.gpu.Info()).Free
	if err := errors.Join(r.queue.Submit(r.record()), r.queue.Close()); err != nil {
		t.Fatal(err)
	}
	if after := must(r.gpu.Info()).Free; before != 2048 || after != 4096 {
		t.Errorf("%d bytes were free, and then %d; want 2048 and 4096", before, after)
	}
	if err := r.gpu.Close(); err != nil {
		t.Error(err)
	}
}
