package conformance

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"exoc/engine/op"
	"exoc/engine/op/reference"
)

// tester is the rank that the suite plays. Programs, of up to that many ranks, receive
// their inputs from it and send it their results.
const tester = 3

func input(v op.Value) op.Op  { return op.Receive{Value: v, From: tester} }
func output(v op.Value) op.Op { return op.Send{Value: v, To: tester} }

func program(ops ...op.Op) *op.Program { return &op.Program{Ops: ops} }

// loaded is a program for each rank, on one device.
type loaded struct {
	suite
	programs []*op.Program
	runners  []op.Runner
	limits   op.Limits
	end      *Group
}

// result is what a step gave. Outputs, like inputs, go by rank and then by op.
type result struct {
	outputs [][]float32
	choices []op.Choice
}

func (s suite) load(device op.Device, limits op.Limits, programs ...*op.Program) *loaded {
	s.Helper()
	groups := NewGroups(tester + 1)
	l := &loaded{suite: s, programs: programs, limits: limits, end: groups[tester]}
	for rank, p := range programs {
		runner, err := device.Load(s.Context(), p, limits, groups[rank])
		s.must(err)
		s.Cleanup(func() { s.must(runner.Close()) })
		l.runners = append(l.runners, runner)
	}
	return l
}

func (s suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// exchange is the tester's side of one.
func (l *loaded) exchange(o op.Op, step *op.Step, numbers []float32) {
	l.Helper()
	e := op.Exchanger{Group: l.end, Numbers: func(op.Value) []float32 { return numbers }}
	l.must(e.Run(o, step, l.limits))
}

// try runs a step on all ranks, which must agree on its choices or its error.
func (l *loaded) try(step *op.Step, inputs ...[]float32) (result, error) {
	l.Helper()
	for rank, p := range l.programs {
		for _, o := range p.Ops {
			if o, ok := o.(op.Receive); ok && o.From == tester {
				l.exchange(op.Send{Value: o.Value, To: rank}, step, inputs[0])
				inputs = inputs[1:]
			}
		}
	}
	defer time.AfterFunc(time.Minute, l.end.Close).Stop()
	choices, errs := make([][]op.Choice, len(l.runners)), make([]error, len(l.runners))
	var others sync.WaitGroup
	for rank := 1; rank < len(l.runners); rank++ {
		others.Go(func() { choices[rank], errs[rank] = l.runners[rank].Run(step) })
	}
	choices[0], errs[0] = l.runners[0].Run(step)
	others.Wait()

	r := result{choices: detached(choices[0])}
	for rank, p := range l.programs {
		if !errors.Is(errs[rank], errs[0]) || !reflect.DeepEqual(detached(choices[rank]), r.choices) {
			l.Fatalf("rank %d gave %v, %v, but rank 0 gave %v, %v", rank, choices[rank], errs[rank], choices[0], errs[0])
		}
		for _, o := range p.Ops {
			if o, ok := o.(op.Send); ok && o.To == tester && errs[0] == nil {
				data := make([]float32, step.RowsOf(o.Value)*o.Value.Width)
				l.exchange(op.Receive{Value: o.Value, From: rank}, step, data)
				r.outputs = append(r.outputs, data)
			}
		}
	}
	return r, errs[0]
}

// detached copies choices out of a runner's memory.
func detached(choices []op.Choice) (copied []op.Choice) {
	for _, c := range choices {
		c.Top, c.State = append([]op.Candidate(nil), c.Top...), slices.Clone(c.State)
		copied = append(copied, c)
	}
	return copied
}

func (l *loaded) run(step *op.Step, inputs ...[]float32) result {
	l.Helper()
	r, err := l.try(step, inputs...)
	l.must(err)
	return r
}

// rig is the same programs on the reference, the device and its twins.
type rig struct {
	suite
	reference *loaded
	all       []*loaded
}

func (s suite) rig(limits op.Limits, programs ...*op.Program) *rig {
	s.Helper()
	return &rig{
		s, s.load(reference.Device{}, limits, programs...),
		fill(len(s.devices), func(i int) *loaded { return s.load(s.devices[i], limits, programs...) }),
	}
}

// got runs a step on the device, and checks that its twins give the same bits.
func (r *rig) got(step *op.Step, inputs ...[]float32) result {
	r.Helper()
	first := r.all[0].run(step, inputs...)
	for i, twin := range r.all[1:] {
		other := twin.run(step, inputs...)
		for j := range first.outputs {
			r.same(other.outputs[j], first.outputs[j], "output %d of twin %d in a step of %v", j, i, step.Spans)
		}
		if !reflect.DeepEqual(other.choices, first.choices) {
			r.Fatalf("twin %d chose %v, but the device chose %v", i, other.choices, first.choices)
		}
	}
	return first
}

func (r *rig) both(step *op.Step, inputs ...[]float32) (got, want result) {
	r.Helper()
	return r.got(step, inputs...), r.reference.run(step, inputs...)
}

// same demands equal bits, except that all NaNs are alike.
func (s suite) same(got, want []float32, what string, args ...any) {
	for i, w := range want {
		if g := got[i]; math.Float32bits(g) != math.Float32bits(w) && (g == g || w == w) {
			s.Helper()
			s.Fatalf(what+": number %d of %d is %v, want exactly %v", append(args, i, len(want), g, w)...)
		}
	}
}

// near demands that each number be within its bound, plus the reference's own last rounding.
func (s suite) near(got, want []float32, bound func(i int) float64, what string) {
	for i, w := range want {
		if limit := bound(i) + unit*abs(w); got[i] != w && !(math.Abs(float64(got[i])-float64(w)) <= min(limit, math.MaxFloat32)) {
			s.Helper()
			s.Fatalf("%s: number %d of %d is %v, want %v within %.3g", what, i, len(want), got[i], w, limit)
		}
	}
}

func abs[T float32 | float64](x T) float64 { return math.Abs(float64(x)) }

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

// limitsFor returns the least that takes one sequence of n rows, with a draw for each.
func limitsFor(n int) op.Limits {
	return op.Limits{Rows: n, Draws: n, Context: n, Pages: op.CeilDiv(n, op.PageSize)}
}

// sequence is a page table and a prompt length.
type sequence struct {
	pages  []int32
	prompt int
}

// sequences deals shuffled pages to n sequences.
func (s suite) sequences(l op.Limits, n int) []sequence {
	run := max(l.PageRun, 1)
	order := s.Perm(l.Pages / run)
	pages := fill(l.Pages, func(i int) int32 { return int32(order[i/run]*run + i%run) })
	return fill(n, func(i int) sequence { return sequence{pages: rowOf(pages, i, l.Pages/n)} })
}

// add puts a span of the sequence at the end of a step.
func (q sequence) add(step *op.Step, position int, tokens []int32) *op.Step {
	span := op.Span{Position: int32(position), Rows: int32(len(tokens)), Prompt: int32(q.prompt)}
	step.Tokens, step.Spans = append(step.Tokens, tokens...), append(step.Spans, span)
	step.Pages = append(step.Pages, q.pages[:span.Pages()]...)
	return step
}

// stepOf returns the start of a sequence, with the given draws.
func stepOf(tokens []int32, draws ...op.Draw) *op.Step {
	q := sequence{pages: fill(len(tokens), func(i int) int32 { return int32(i) })}
	return q.add(&op.Step{Draws: slices.Clone(draws)}, 0, tokens)
}

func blank(rows int) []int32 { return make([]int32, rows) }

func greedy(row int) op.Draw { return op.Draw{Row: int32(row), Given: -1, Report: -1} }
