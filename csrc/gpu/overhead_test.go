package gpu_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/cuda"
	cudastandin "exoc/cuda/standin"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
	"exoc/metal"
	metalstandin "exoc/metal/standin"
)

// ledger is a GPU that only keeps books.
type ledger struct {
	allocated, recorded, released, waiting int
	bytes                                  int64
	submitted                              [][]driver.Launch
}

type (
	entry  []driver.Launch
	memory struct {
		*ledger
		size int64
		host []byte
	}
	batch struct {
		*ledger
		launches entry
	}
)

func (*ledger) Dialect() driver.Dialect                        { return metal.Dialect() }
func (*ledger) Info() (driver.Info, error)                     { return driver.Info{MaxBuffer: 1 << 32}, nil }
func (*ledger) Compile(s driver.Source) (driver.Kernel, error) { return s.Name, nil }
func (l *ledger) NewQueue() (driver.Queue, error)              { return l, nil }
func (*ledger) Close() error                                   { return nil }
func (l *ledger) Wait(time.Duration) error                     { l.waiting--; return nil }
func (memory) Write(int64, []byte) error                       { return nil }
func (memory) Read(int64, []byte) error                        { return nil }
func (m memory) Free() error                                   { m.bytes -= m.size; return nil }
func (m memory) Bytes() []byte                                 { return m.host }
func (b batch) Release()                                       { b.released++ }
func (l *ledger) Record(all []driver.Launch) (driver.Batch, error) {
	l.recorded++
	return batch{l, all}, nil
}

func (l *ledger) Allocate(bytes int64, place driver.Place) (driver.Buffer, error) {
	if l.allocated, l.bytes = l.allocated+1, l.bytes+bytes; place == driver.OnHost {
		return memory{l, bytes, make([]byte, bytes)}, nil
	}
	return memory{l, bytes, nil}, nil
}

func (l *ledger) Submit(b driver.Batch) error {
	if l.waiting++; l.waiting > driver.MaxSubmitted {
		return errors.New("too many batches")
	}
	l.submitted = append(l.submitted, b.(batch).launches)
	return nil
}

// hollow has a shape and no numbers, so that a large model loads at once.
type hollow struct{ weights.Random }

type hollowMatrix struct{ op.Matrix }

func (h hollow) Matrix(module string, rows, columns int) (op.Matrix, error) {
	m, err := h.Random.Matrix(module, rows, columns)
	return hollowMatrix{m}, err
}

func (hollowMatrix) Read(*op.Slab, int, int) error { return nil }

var q4 = op.Format{Bits: 4, Float: op.F16, Group: 32}

func llama(source weights.Source, layers, hidden int) *op.Program {
	m := must(model.New(model.Config{
		Type: "llama", Layers: layers, Hidden: hidden, Inner: 4 * hidden, Heads: hidden / 64, KVHeads: max(hidden/256, 1), Vocabulary: 1000,
		Context: 1 << 17, Epsilon: 1e-5, Rope: nn.RopeConfig{Theta: 10000},
	}))
	return must(m.Record(source, nn.TensorPlan(layers, []float64{1}), 0))
}

// stepAt is some rows of one sequence, with a draw for the last.
func stepAt(position, rows, prompt int) *op.Step {
	span := op.Span{Position: int32(position), Rows: int32(rows), Prompt: int32(prompt)}
	step := &op.Step{Tokens: make([]int32, rows), Spans: []op.Span{span}, Draws: []op.Draw{{Row: int32(rows - 1), Given: -1, Report: -1}}}
	for page := range span.Pages() {
		step.Pages = append(step.Pages, int32(page))
	}
	return step
}

func load(t *testing.T, d op.Device, p *op.Program, limits op.Limits, g op.Group) op.Runner {
	t.Helper()
	runner, err := d.Load(t.Context(), p, limits, g)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = runner.Close() }) // tests that care close it first
	return runner
}

var longLimits = op.Limits{Rows: 512, Draws: 32, Context: 1 << 17, Pages: 1 << 12, KV: op.F16}

func TestATokenIsOneBatchOfSevenLaunchesALayer(t *testing.T) {
	const layers, ends = 5, 8 // begin, embed, angles, two selections, the head, and two to sample
	l, p := new(ledger), llama(hollow{weights.Random{Format: q4}}, layers, 256)
	runner := load(t, newDevice(t, l, gpu.Options{}), p, longLimits, nil)
	allocated := l.allocated
	for position := range 5000 {
		l.submitted = nil
		must(runner.Run(stepAt(position, 1+position%2*15, 0)))
		if len(l.submitted) != 1 || len(l.submitted[0]) != 7*layers+ends {
			t.Fatalf("position %d takes %d batches, the first of %d launches", position, len(l.submitted), len(l.submitted[0]))
		}
	}
	if want := must(gpu.Bytes(gpu.Features{Tiles: true, Fence: true}, p, longLimits)); l.allocated != allocated || l.bytes != want || l.recorded != 2*7 {
		t.Errorf("steps allocated %d times and recorded %d batches; %d bytes are taken, and %d were planned", l.allocated-allocated, l.recorded, l.bytes, want)
	}
}

func TestAGuestTakesNoMemoryForWhatItShares(t *testing.T) {
	l, p, features := new(ledger), llama(hollow{weights.Random{Format: q4}}, 2, 256), gpu.Features{Tiles: true, Fence: true}
	host, guest := load(t, newDevice(t, l, gpu.Options{}), p, longLimits, nil).(op.Host), *p
	alone, shared := l.bytes, p.WeightBytes()
	for _, guest.Borrows = range []bool{false, true} {
		before := l.bytes
		must(host.Beside(t.Context(), &guest, longLimits, nil))
		if got, want := l.bytes-before, must(gpu.Bytes(features, &guest, longLimits, p)); got != want || got > alone-shared {
			t.Errorf("a guest that shares %d of %d bytes takes %d, and %d were planned", shared, alone, got, want)
		}
		shared += p.CacheBytes(longLimits)
	}
}

func TestLongStepsAreCutForTheWatchdog(t *testing.T) {
	l := new(ledger)
	runner := load(t, newDevice(t, l, gpu.Options{}), llama(hollow{weights.Random{Format: q4}}, 24, 1024), longLimits, nil)
	// At this depth each layer's attention is over 100e9 multiply-adds, so even it is cut.
	if must(runner.Run(stepAt(130000, 512, 1<<17))); len(l.submitted) < 2*24 || l.waiting != 0 {
		t.Errorf("the step took %d batches, of which %d were not waited for", len(l.submitted), l.waiting)
	}
}

func TestPickingAtAMillionPositionsIsBounded(t *testing.T) {
	const heads, size, depth = 64, 128, 1 << 20
	o := op.Pick{Queries: op.Value{Width: heads * size}, Weights: op.Value{Buffer: 1, Width: heads}, Out: op.Value{Buffer: 2, Width: 2048}}
	l, p := new(ledger), &op.Program{Indexes: []op.Index{{Size: size}}, Ops: []op.Op{o}}
	limits := op.Limits{Rows: 512, Draws: 1, Context: depth, Pages: depth / op.PageSize, KV: op.F16}
	step := stepAt(depth-limits.Rows, limits.Rows, depth)
	must(load(t, newDevice(t, l, gpu.Options{}), p, limits, nil).Run(step))
	// All scores would take 2 GiB. The step's page tables take 192 MiB.
	if spent := l.bytes - p.CacheBytes(limits); spent > 300<<20 || len(l.submitted) < limits.Rows*depth*heads*size/100e9 {
		t.Errorf("it takes %d bytes beside the cache, and %d batches", spent, len(l.submitted))
	}
}

func TestRecordedBatchesAreBounded(t *testing.T) {
	l := new(ledger)
	runner := load(t, newDevice(t, l, gpu.Options{}), llama(hollow{weights.Random{Format: q4}}, 1, 64), longLimits, nil)
	for rows := 1; rows <= 512; rows += 16 {
		for prompt := 0; prompt < rows; prompt += 16 {
			must(runner.Run(stepAt(0, rows, prompt)))
		}
	}
	if l.released == 0 || l.recorded-l.released > 256 {
		t.Errorf("%d batches were recorded and %d released", l.recorded, l.released)
	}
}

func TestPackedWeightsAreNoLargerThanTheirFile(t *testing.T) {
	for _, f := range []op.Format{q4, {Float: op.BF16}, {Bits: 5, Float: op.F16, Group: 32}, {Bits: 6, Float: op.F16, Group: 16, TwoLevel: true}} {
		w := op.Whole(must(weights.Random{Format: f}.Matrix("", 100000, op.CeilDiv(576, f.Cut())*f.Cut())))
		p := &op.Program{Ops: []op.Op{op.Embed{Table: w, Out: op.Value{Width: w.Columns.Len()}}}}
		if got := must(gpu.Bytes(gpu.Features{}, p, op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: 1})); got > w.Bytes()*105/100 {
			t.Errorf("%v: %d bytes take %d", f, w.Bytes(), got)
		}
	}
}

func TestMisuseOfAQueueIsRefused(t *testing.T) {
	q := load(t, newDevice(t, new(ledger), gpu.Options{}), llama(hollow{weights.Random{Format: q4}}, 1, 64), longLimits, nil).(op.Queue)
	_, early := q.Wait()
	first, orphan := q.Submit(stepAt(0, 1, 0), true), stepAt(1, 1, 0)
	must(0, q.Submit(stepAt(0, 1, 0), false))
	orphan.Tokens[0] = 1
	beyond := q.Submit(orphan, true)
	_, run := q.Run(stepAt(1, 1, 0))
	must(0, q.Submit(stepAt(1, 1, 0), true))
	if errs := []error{early, first, beyond, run, q.Submit(stepAt(2, 1, 0), true)}; slices.Contains(errs, nil) {
		t.Errorf("got %q, want only errors", errs)
	}
}

func TestAFailedGPUIsAnError(t *testing.T) {
	onMetal := func(code int) func(*testing.T) driver.Driver {
		return func(*testing.T) driver.Driver {
			return must(metal.OpenWith(metalstandin.New(metalstandin.Options{CommandErrors: map[int]int{1: code}}).Symbol))
		}
	}
	onCUDA := func(o cudastandin.Options) func(*testing.T) driver.Driver {
		return func(t *testing.T) driver.Driver { return must(cuda.OpenWith(cudastandin.New(t, o).Link, 0, "")) }
	}
	for _, tc := range []struct {
		name string
		open func(*testing.T) driver.Driver
		want string
	}{
		{"a command buffer times out", onMetal(2), "time"},
		{"a command buffer never ends", onMetal(metalstandin.Never), "has not finished"},
		{"a launch fails", onCUDA(cudastandin.Options{FailKernel: 20}), "CUDA_ERROR"},
		{"a launch never ends", onCUDA(cudastandin.Options{HangKernel: 20}), "has not finished"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			d := tc.open(t)
			t.Cleanup(func() { _ = d.Close() }) // a GPU that hangs cannot be closed
			device := must(gpu.New(d, gpu.Options{Host: host(), Timeout: 3 * time.Second}))
			runner := load(t, device, llama(weights.Random{Format: q4}, 1, 64), op.Limits{Rows: 1, Draws: 1, Context: 32, Pages: 1}, nil)
			step := stepAt(0, 1, 0)
			step.Draws = nil // these kernels do nothing, so there would be no answer
			must(runner.Run(step))
			var err error
			for range 3 {
				if _, err = runner.Run(step); err != nil {
					break
				}
			}
			if _, again := runner.Run(step); err == nil || !strings.Contains(err.Error(), tc.want) || !errors.Is(again, err) {
				t.Errorf("got %v and then %v, want an error with %q", err, again, tc.want)
			}
		})
	}
}

// eavesdropper is a group that calls a function at each sum.
type eavesdropper struct {
	op.Group
	sum func(rows int)
}

func (e eavesdropper) Sum(_ op.Range, data []float32, width int, _ op.Float) error {
	e.sum(len(data) / width)
	return nil
}

func TestTheGPUHasOneHalfWhileTheOtherIsExchanged(t *testing.T) {
	x := op.Value{Width: 8}
	l, p := new(ledger), &op.Program{Ops: slices.Repeat([]op.Op{op.Cap{Value: x, Limit: 1}, op.Sum{Value: x, Ranks: op.Range{End: 2}}}, 2)}
	var got []string
	peer := eavesdropper{sum: func(rows int) { got = append(got, fmt.Sprint(rows, " beside ", l.waiting)) }}
	runner := load(t, newDevice(t, l, gpu.Options{}), p, op.Limits{Rows: 70, Draws: 1, Context: 70, Pages: 3, Overlap: true}, peer)
	runner.(op.Traced).Trace(func(e op.Event) { got = append(got, fmt.Sprint(e.Name, " ", e.Rows, " ", e.Wait)) })
	must(runner.Run(stepAt(0, 70, 70)))
	round := []string{"GPU 32 false", "32 beside 1", "Sum 32 true", "GPU 38 false", "38 beside 1", "Sum 38 true"}
	if diff := cmp.Diff(slices.Concat(round, round, []string{"GPU 32 false", "GPU 38 false"}), got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAQueueTracesItsStepsInTurn(t *testing.T) {
	q := load(t, newDevice(t, new(ledger), gpu.Options{}), llama(hollow{weights.Random{Format: q4}}, 1, 64), longLimits, nil).(op.Queue)
	var events []op.Event
	q.(op.Traced).Trace(func(e op.Event) { events = append(events, e) })
	must(0, errors.Join(q.Submit(stepAt(0, 3, 0), false), q.Submit(stepAt(3, 1, 0), true)))
	must(q.Wait())
	must(q.Wait())
	if len(events) != 2 || events[0].Rows != 3 || events[1].Rows != 1 || events[1].Start.Before(events[0].End) {
		t.Errorf("got %+v", events)
	}
}

func TestADealtCacheTakesItsShareOfMemory(t *testing.T) {
	limits := op.Limits{Rows: 1, Draws: 1, Context: 32, Pages: 6000, PageRun: 6, KV: op.F16}
	bytes := func(deal op.Deal) int64 {
		p := &op.Program{Caches: []op.Heads{{Queries: 1, Group: 1, Size: 64, Deal: deal}}, Latents: []op.Latent{{Heads: 1, Size: 64, Rope: 8, Deal: deal}}}
		return must(gpu.Bytes(gpu.Features{}, p, limits)) - must(gpu.Bytes(gpu.Features{}, new(op.Program), limits))
	}
	if whole, third := bytes(op.Deal{}), bytes(op.Deal{Ranks: 3, Turn: 1}); 3*third != whole {
		t.Errorf("a third of %d bytes takes %d", whole, third)
	}
}
