//go:build emulator || gpu

package gpu_test

import (
	"errors"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Two sequences swap places at every step, so each token must come from the right draw.
func TestChainedStepsEqualPlainOnes(t *testing.T) {
	testedDrivers(t, func(t *testing.T, d driver.Driver) {
		const steps, vocabulary = 6, 1000
		limits := op.Limits{Rows: 2, Draws: 2, Context: 32, Pages: 2, KV: op.F16}
		q := load(t, newDevice(t, d, gpu.Options{}), llama(weights.Random{Format: q4}, 1, 64), limits, nil).(op.Queue)
		step := func(position int32, tokens ...int32) *op.Step {
			s := &op.Step{Tokens: tokens, Pages: []int32{position % 2, 1 - position%2}}
			for row := range int32(2) {
				sampling := op.Sampling{Seed: uint64(row), Temperature: 1, PresencePenalty: -4}
				s.Spans = append(s.Spans, op.Span{Position: position, Rows: 1})
				s.Draws = append(s.Draws, op.Draw{Sampling: sampling, Row: row, Given: -1, Report: 3*row - 1})
			}
			// These differ at every step, so each slot must keep its own.
			s.Draws[0].Export, s.Draws[0].Biases, s.Biases = position%3 > 0, 1, []op.Candidate{{Token: position, Logit: float32(position % 2 * 50)}}
			s.Draws[1].Masked, s.Masks = true, slices.Repeat([]uint32{1 << position}, op.MaskWords(vocabulary))
			return s
		}
		keep := func(all [][]op.Choice, choices []op.Choice) [][]op.Choice {
			choices = slices.Clone(choices)
			choices[0].State, choices[1].Top = slices.Clone(choices[0].State), slices.Clone(choices[1].Top)
			return append(all, choices)
		}
		var got, want [][]op.Choice
		must(0, q.Submit(step(0, 5, 6), false))
		for position := range int32(steps) {
			must(0, q.Submit(step(position+1, 1, 0), true))
			got = keep(got, must(q.Wait()))
		}
		must(q.Wait())
		for position, tokens := int32(0), []int32{5, 6}; position < steps; position++ {
			want = keep(want, must(q.Run(step(position, tokens...))))
			tokens = []int32{want[position][1].Token, want[position][0].Token}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-plain +chained):\n%s", diff)
		}
	})
}

// counter is a peer that adds 1 in every sum.
type counter struct {
	op.Group
	sums   int
	before func(sum int) error
	sent   []float32
	calls  []float32 // the first number of each Send, and 0 for each Sum
}

func (c *counter) Receive(_ int, data []byte) error {
	clear(data)
	return nil
}

func (c *counter) Sum(_ op.Range, data []float32, _ int, _ op.Float) error {
	for i := range data {
		data[i]++
	}
	c.sums, c.calls = c.sums+1, append(c.calls, 0)
	return c.before(c.sums)
}

func (c *counter) Send(_ int, data []byte) error {
	c.sent = slices.Clone(unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), len(data)/4))
	c.calls = append(c.calls, c.sent[0])
	return nil
}

// counting wraps a driver to count the batches that it records, and those that it is given.
type counting struct {
	driver.Driver
	driver.Queue
	recorded, batches int
}

type countingQueue struct{ *counting }

func (c *counting) NewQueue() (_ driver.Queue, err error) {
	c.Queue, err = c.Driver.NewQueue()
	return countingQueue{c}, err
}

func (c *counting) Close() error     { return c.Driver.Close() }
func (q countingQueue) Close() error { return q.Queue.Close() }

func (q countingQueue) Record(launches []driver.Launch) (driver.Batch, error) {
	q.recorded++
	return q.Queue.Record(launches)
}

func (q countingQueue) Submit(b driver.Batch) error {
	q.batches++
	return q.Queue.Submit(b)
}

// Each round doubles x on the GPU and adds 1 on the host, so one that is skipped or repeated shows. It taps x between the two.
func doubling(rounds int) *op.Program {
	x, y := op.Value{Width: 1}, op.Value{Buffer: 1, Width: 1}
	one := op.Whole(identity{})
	p := &op.Program{Ops: []op.Op{op.Receive{Value: x}}}
	for range rounds {
		p.Ops = append(p.Ops, op.Product{In: x, Linears: []op.Linear{{Weight: one}}, Out: y},
			op.Product{In: y, Linears: []op.Linear{{Weight: one}}, Finish: op.Add, Out: x}, op.Send{Value: x}, op.Sum{Value: x, Ranks: op.Range{End: 2}})
	}
	p.Ops = append(p.Ops, op.Send{Value: x})
	return p
}

type identity struct{}

func (identity) Shape() (rows, columns int) { return 1, 1 }
func (identity) Format() op.Format          { return op.Format{} }

func (identity) Read(dst *op.Slab, _, _ int) error {
	copy(dst.Codes, op.Bytes([]float32{1}))
	return nil
}

func TestAFenceThatExpiresLosesNothing(t *testing.T) {
	testedDrivers(t, func(t *testing.T, d driver.Driver) {
		const rounds = 4
		books, peer, late := &counting{Driver: d}, new(counter), 0
		peer.before = func(sum int) error {
			if sum == late {
				time.Sleep(time.Second) // far beyond any GPU's polls
			}
			return nil
		}
		runner := load(t, newDevice(t, books, gpu.Options{}), doubling(rounds), op.Limits{Rows: 2, Draws: 1, Context: 32, Pages: 1}, peer)
		run := func() (batches int) {
			books.batches, peer.sums, peer.calls = 0, 0, nil
			if must(runner.Run(stepAt(0, 2, 0))); !slices.Equal(peer.sent, []float32{15, 15}) || !slices.Equal(peer.calls, []float32{0, 0, 2, 0, 6, 0, 14, 0, 15}) {
				t.Fatalf("with sum %d late, the calls %v give %v, want 15", late, peer.calls, peer.sent)
			}
			return books.batches
		}
		run()
		books.recorded = 0
		for _, late = range []int{1, 3, rounds} {
			slow := late
			late = 0
			for tries := 0; run() != 1; tries++ {
				if tries == 10000 {
					t.Fatal("no step is ever fenced")
				}
			}
			if late = slow; run() < 2+rounds-late {
				t.Errorf("the fence outlasted sum %d", late)
			}
			if late = 0; run() != 1+rounds {
				t.Error("the step after an expiry was fenced too")
			}
		}
		if books.recorded > 0 {
			t.Errorf("steps after the first recorded %d batches", books.recorded)
		}
	})
}

func TestAPeerThatFailsEndsTheStep(t *testing.T) {
	testedDrivers(t, func(t *testing.T, d driver.Driver) {
		gone := errors.New("the peer is gone")
		peer := &counter{before: func(int) error { return gone }}
		runner := load(t, newDevice(t, d, gpu.Options{}), doubling(50), op.Limits{Rows: 1, Draws: 1, Context: 32, Pages: 1}, peer)
		if _, err := runner.Run(stepAt(0, 1, 0)); !errors.Is(err, gone) || runner.Close() != nil {
			t.Errorf("got %v, or the GPU still waits", err)
		}
	})
}

func TestMeasure(t *testing.T) {
	testedDrivers(t, func(t *testing.T, d driver.Driver) {
		if bandwidth, peak, err := newDevice(t, d, gpu.Options{}).Measure(1 << 17); err != nil || !(bandwidth > 0 && peak > 0) {
			t.Errorf("got %v, %v and %v", bandwidth, peak, err)
		}
	})
}
