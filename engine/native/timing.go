package native

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"
	"unsafe"

	"github.com/klauspost/cpuid/v2"

	"exoc/engine/op"
)

// BeyondCache returns how many bytes a loop must read for the seat's cache not to matter.
func (s Seat) BeyondCache() int {
	if s.GPU != nil {
		return int(min(1<<30, s.GPU.Info.Memory/16))
	}
	return min(max(10*cpuid.CPU.Cache.L3, 320<<20), 1<<30)
}

// Noise returns a group that fills a program's inputs with random numbers, once, so that it costs no time.
func Noise() op.Group { return noise{filled: map[*byte]int{}} }

type noise struct {
	op.Group
	filled map[*byte]int
}

func (n noise) Receive(_ int, data []byte) error {
	floats, filled := unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), len(data)/4), n.filled[&data[0]]
	for ; filled < len(floats); filled++ {
		floats[filled] = float32(rand.NormFloat64())
	}
	n.filled[&data[0]] = filled
	return nil
}

// Products returns a program that receives a value, and multiplies it by each of some weights of one shape.
func Products(copies int, weight func(i int) op.Weight) *op.Program {
	in, out := op.Value{Width: weight(0).Columns.Len()}, op.Value{Buffer: 1, Width: weight(0).Rows.Len()}
	p := &op.Program{Ops: []op.Op{op.Receive{Value: in}}}
	for i := range copies {
		p.Ops = append(p.Ops, op.Product{In: in, Linears: []op.Linear{{Weight: weight(i)}}, Out: out})
	}
	return p
}

// blank is a 4-bit matrix of zeros, which is as slow to multiply as any, and quicker to make. Each number is another.
type blank int

const blankRows, blankColumns = 8192, 2048

func (blank) Shape() (rows, columns int)    { return blankRows, blankColumns }
func (blank) Format() op.Format             { return op.Format{Bits: 4, Float: op.F16, Group: 32} }
func (blank) Read(*op.Slab, int, int) error { return nil }

// quotaPeriod is that in which Linux deals out a cgroup's time. Over whole ones, a process that is throttled shows its true speed.
const quotaPeriod = 100 * time.Millisecond

// measure fills in a rating's speeds, from the 4-bit product in at most some bytes.
func (s Seat) measure(ctx context.Context, r *Rating, room int64) error {
	device, err := s.Open()
	if err != nil {
		return err
	}
	const threadBytes = 128 << 20 // what a thread packs in about a tenth of a second
	weight := func(i int) op.Weight { return op.Whole(blank(i)) }
	each := weight(0).Bytes()
	copies := int(max(min(int64(s.BeyondCache()), int64(s.Threads)*threadBytes, room)/each, 1))
	steps, cores, err := stepRate(ctx, device, Products(copies, weight), 1, 3*quotaPeriod)
	if err != nil {
		return err
	}
	r.Bandwidth = steps * float64(copies) * float64(each)

	copies = min(1+int(r.Bandwidth/25e9), 32) // a fast device needs a longer step, for its start not to count
	steps, again, err := stepRate(ctx, device, Products(copies, func(int) op.Weight { return weight(0) }), cpuChunk, 2*quotaPeriod)
	r.Compute = steps * float64(copies) * cpuChunk * blankRows * blankColumns
	const passing = 0.3 // less may be another program that came and went
	if paused := 1 - max(cores, again)/float64(s.Threads); s.onCPU() && paused > passing {
		r.Paused = min(paused, 0.99)
	} else if s.onCPU() {
		r.Bandwidth, r.Compute = r.Bandwidth*max(float64(s.Threads)/cores, 1), r.Compute*max(float64(s.Threads)/again, 1)
	}
	return err
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// stepRate returns the mean steps a second over some time, after one to warm up, and how many cores this process had meanwhile.
func stepRate(ctx context.Context, device op.Device, p *op.Program, rows int, span time.Duration) (rate, cores float64, err error) {
	pages := op.CeilDiv(rows, op.PageSize)
	limits := op.Limits{Rows: pages * op.PageSize, Draws: 1, Context: pages * op.PageSize, Pages: pages, Slots: 1, KV: op.F16}
	runner, err := device.Load(ctx, p, limits, Noise())
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	step := op.Step{Tokens: make([]int32, rows), Spans: []op.Span{{Rows: int32(rows)}}}
	if rows > 1 {
		step.Spans[0].Prompt = int32(rows)
	}
	for page := range int32(pages) {
		step.Pages = append(step.Pages, page)
	}
	_, err = runner.Run(&step)
	steps, began, spent := 0.0, time.Now(), processorTime()
	for at := time.Duration(0); at < span && err == nil; {
		_, err = runner.Run(&step)
		end := time.Since(began)
		steps, at = steps+min(float64(span-at)/float64(end-at), 1), end // the last counts as far as it is inside
	}
	return steps / span.Seconds(), float64(processorTime()-spent) / float64(time.Since(began)), err
}
