package conformance

import (
	"context"
	"errors"
	"math"
	"reflect"

	"exoc/engine/op"
)

// edit changes the first op of a type.
func edit[T op.Op](change func(*T)) func(*op.Program, *op.Limits) {
	return func(p *op.Program, _ *op.Limits) {
		for i, o := range p.Ops {
			if o, ok := o.(T); ok {
				change(&o)
				p.Ops[i] = o
				return
			}
		}
	}
}

func prepend(o op.Op) func(*op.Program, *op.Limits) {
	return func(p *op.Program, _ *op.Limits) { p.Ops = append([]op.Op{o}, p.Ops...) }
}

// badPrograms each spoil the model in one way.
var badPrograms = map[string]func(*op.Program, *op.Limits){
	"no rows":                func(_ *op.Program, l *op.Limits) { l.Rows = 0 },
	"no draws":               func(_ *op.Program, l *op.Limits) { l.Draws = 0 },
	"no context":             func(_ *op.Program, l *op.Limits) { l.Context = 0 },
	"no pages":               func(_ *op.Program, l *op.Limits) { l.Pages = -1 },
	"bf16 cache":             func(_ *op.Program, l *op.Limits) { l.KV = op.BF16 },
	"no group":               func(p *op.Program, _ *op.Limits) { p.Caches[0].Group = 0 },
	"phase beyond the group": func(p *op.Program, _ *op.Limits) { p.Caches = append(p.Caches, op.Heads{Group: 2, Phase: 2, Size: 1}) },
	"head too wide": func(p *op.Program, _ *op.Limits) {
		p.Caches = append(p.Caches, op.Heads{Group: 1, Size: op.MaxHeadSize + 1})
	},
	"rows beyond the table": edit(func(o *op.Embed) { o.Table.Rows.End++ }),
	"narrow embedding":      edit(func(o *op.Embed) { o.Out.Width-- }),
	"drawn embedding":       edit(func(o *op.Embed) { o.Out.Drawn = true }),
	"cut within a group":    edit(func(o *op.Embed) { o.Table.Columns.Start, o.Out.Width = 16, o.Out.Width-16 }),
	"seven bits":            edit(func(o *op.Embed) { o.Table.Matrix.(*Matrix).Slab.Format.Bits = 7 }),
	"too few frequencies":   edit(func(o *op.Angles) { o.Frequencies = o.Frequencies[1:] }),
	"narrow input":          edit(func(o *op.Product) { o.In.Width, o.Norm = 32, op.Norm{} }),
	"narrow output":         edit(func(o *op.Product) { o.Out.Width-- }),
	"short norm":            edit(func(o *op.Product) { o.Norm.Weight = o.Norm.Weight[1:] }),
	"short bias":            edit(func(o *op.Product) { o.Linears[1].Bias = []float32{1} }),
	"product in place":      edit(func(o *op.Product) { o.Out.Buffer = o.In.Buffer }),
	"only the output drawn": edit(func(o *op.Product) { o.Out.Drawn = true }),
	"no matrices":           edit(func(o *op.Product) { o.Linears, o.Out.Width = nil, 0 }),
	"too many matrices": edit(func(o *op.Product) {
		o.Linears, o.Out.Width = repeat(op.MaxLinears+1, o.Linears[0]), (op.MaxLinears+1)*o.In.Width
	}),
	"unequal gate":            edit(func(o *op.Product) { o.Linears, o.Finish, o.Out.Width = o.Linears[:2], op.Gated, o.In.Width }),
	"rotate without a cache":  edit(func(o *op.Rotate) { o.Cache = 1 }),
	"narrow heads":            edit(func(o *op.Rotate) { o.QKV.Width-- }),
	"angles beyond a head":    edit(func(o *op.Rotate) { o.Angles.Width += 2 }),
	"odd angles":              edit(func(o *op.Rotate) { o.Angles.Width-- }),
	"short key norm":          edit(func(o *op.Rotate) { o.KeyNorm.Weight = []float32{1} }),
	"growth without a period": edit(func(o *op.Rotate) { o.Growth = 1 }),
	"attend without a cache":  edit(func(o *op.Attend) { o.Cache = -1 }),
	"negative window":         func(p *op.Program, _ *op.Limits) { p.Caches[0].Window = -1 },
	"attend in place":         edit(func(o *op.Attend) { o.Out.Buffer = o.QKV.Buffer }),
	"narrow attention":        edit(func(o *op.Attend) { o.Out.Width-- }),
	"narrow selection":        edit(func(o *op.Select) { o.Out.Width-- }),
	"selection not drawn":     edit(func(o *op.Select) { o.Out.Drawn = false }),
	"tokens beyond the end":   edit(func(o *op.Sample) { o.Vocabulary-- }),
	"narrow logits":           edit(func(o *op.Sample) { o.Logits.Width-- }),
	"short gain":              edit(func(o *op.Sample) { o.Gain = o.Gain[1:] }),
	"state not drawn":         edit(func(o *op.Sample) { o.State.Drawn = false }),
	"state under the logits":  edit(func(o *op.Sample) { o.State.Buffer = o.Logits.Buffer }),
	"unknown cache type":      func(_ *op.Program, l *op.Limits) { l.KV = op.Q8 + 1 },
	"unknown scale type":      edit(func(o *op.Embed) { o.Table.Matrix.(*Matrix).Slab.Format.Float = op.Q8 + 1 }),
	"scales of q8":            edit(func(o *op.Embed) { o.Table.Matrix.(*Matrix).Slab.Format.Float = op.Q8 }),
	"unknown finish":          edit(func(o *op.Product) { o.Finish = op.Squared + 1 }),
	"negative width":          edit(func(o *op.Select) { o.In.Width, o.Out.Width = -1, -1 }),
	"angles over the heads":   edit(func(o *op.Rotate) { o.Angles.Buffer = o.QKV.Buffer }),
	"period that wraps":       edit(func(o *op.Rotate) { o.Growth, o.GrowthPeriod = 1, 1<<32 }),
	"window that wraps":       func(p *op.Program, _ *op.Limits) { p.Caches[0].Window = 1<<32 + 5 },
	"op after sampling":       func(p *op.Program, _ *op.Limits) { p.Ops = append(p.Ops, p.Ops[0]) },
	"sum over no ranks":       prepend(op.Sum{}),
	"send to no rank":         prepend(op.Send{To: -1}),
	"receive from no rank":    prepend(op.Receive{From: -1}),
}

func testBadPrograms(s suite) {
	s.refuse(badPrograms, func() (*op.Program, op.Limits) { return s.model(modelFormats[1]), modelLimits })
	s.refuse(badSparsePrograms, sparseProgram)
	s.refuse(badPicturePrograms, pictureProgram)
}

func (s suite) refuse(spoilers map[string]func(*op.Program, *op.Limits), sound func() (*op.Program, op.Limits)) {
	p, limits := sound()
	s.must(p.Check(limits))
	for name, spoil := range spoilers {
		p, limits := sound()
		spoil(p, &limits)
		if runner, err := s.devices[0].Load(s.Context(), p, limits, NewGroups(1)[0]); err == nil {
			s.Errorf("%s: the program was loaded", name)
			s.must(runner.Close())
		}
	}
}

// badSteps each spoil a step of two rows and one draw in one way.
var badSteps = map[string]func(*op.Step){
	"empty":               func(s *op.Step) { s.Reset() },
	"too many rows":       func(s *op.Step) { *s = *stepOf(blank(modelLimits.Rows + 1)) },
	"too many draws":      func(s *op.Step) { s.Draws = repeat(modelLimits.Draws+1, greedy(0)) },
	"a token short":       func(s *op.Step) { s.Tokens = s.Tokens[1:] },
	"a page short":        func(s *op.Step) { s.Spans[0].Position = op.PageSize - 1 },
	"empty span":          func(s *op.Step) { s.Spans = append(s.Spans, op.Span{}) },
	"negative position":   func(s *op.Step) { s.Spans[0].Position = -1 },
	"position that wraps": func(s *op.Step) { s.Spans[0].Position = math.MaxInt32 },
	"beyond the context": func(s *op.Step) {
		s.Spans[0].Position, s.Pages = int32(modelLimits.Context-1), blank(modelLimits.Pages+1)
	},
	"negative page":        func(s *op.Step) { s.Pages[0] = -1 },
	"page beyond the end":  func(s *op.Step) { s.Pages[0] = int32(modelLimits.Pages) },
	"negative row":         func(s *op.Step) { s.Draws[0].Row = -1 },
	"row beyond the end":   func(s *op.Step) { s.Draws[0].Row = 2 },
	"NaN temperature":      func(s *op.Step) { s.Draws[0].Temperature = nan },
	"given beyond the end": func(s *op.Step) { s.Draws[0].Given = modelVocabulary },
	"negative top-k":       func(s *op.Step) { s.Draws[0].TopK = -1 },
	"no mask":              func(s *op.Step) { s.Draws[0].Masked = true },
	"a mask of no draw":    func(s *op.Step) { s.Masks = maskOf(modelVocabulary, 1) },
	"short mask":           func(s *op.Step) { constrain(s, op.Constraint{Mask: []uint32{1}}) },
	"mask of no token":     func(s *op.Step) { constrain(s, op.Constraint{Mask: maskOf(modelVocabulary)}) },
	"a bias short":         func(s *op.Step) { s.Draws[0].Biases = 1 },
	"negative biases":      func(s *op.Step) { s.Draws = []op.Draw{{Biases: -1}, {Biases: 1}} },
	"negative bias token":  withBiases(op.Candidate{Token: -1}),
	"bias beyond the end":  withBiases(op.Candidate{Token: modelVocabulary}),
	"token biased twice":   withBiases(op.Candidate{Token: 1}, op.Candidate{Token: 1}),
	"NaN bias":             withBiases(op.Candidate{Logit: nan}),
	"bias below the ban":   withBiases(op.Candidate{Logit: 2 * op.Ban}),
	"bias too high":        withBiases(op.Candidate{Logit: -2 * op.Ban}),
}

func withBiases(biases ...op.Candidate) func(*op.Step) {
	return func(s *op.Step) { constrain(s, op.Constraint{Biases: biases}) }
}

// A refused step must leave the cache as it was.
func testBadSteps(s suite) {
	l := s.load(s.devices[0], modelLimits, s.model(modelFormats[1]))
	l.run(stepOf([]int32{1, 2}))
	next := sequence{pages: blank(1)}.add(&op.Step{Draws: []op.Draw{{Given: -1, Report: 3}}}, 2, []int32{3})
	want := l.run(next)
	for name, spoil := range badSteps {
		step := stepOf(blank(2), greedy(1))
		spoil(step)
		if _, err := l.runners[0].Run(step); err == nil {
			s.Fatalf("%s: the step was run", name)
		}
		if got := l.run(next); !reflect.DeepEqual(got, want) {
			s.Fatalf("%s: the next step gives %v, want %v", name, got, want)
		}
	}
	stateless := s.model(modelFormats[1])
	edit(func(o *op.Sample) { o.State, o.Gain = op.Value{}, nil })(stateless, nil)
	if _, err := s.load(s.devices[0], modelLimits, stateless).runners[0].Run(stepOf(blank(1), op.Draw{Export: true})); err == nil {
		s.Error("a program with no state exported one")
	}
}

var errUnreadable = errors.New("unreadable")

type unreadable struct{ op.Matrix }

func (unreadable) Read(*op.Slab, int, int) error { return errUnreadable }

func testFailedLoads(s suite) {
	cancelled, cancel := context.WithCancel(s.Context())
	cancel()
	for _, device := range s.devices {
		p := s.model(modelFormats[1])
		if _, err := device.Load(cancelled, p, modelLimits, nil); !errors.Is(err, context.Canceled) {
			s.Errorf("a cancelled load gives %v", err)
		}
		edit(func(o *op.Product) { o.Linears[1].Weight.Matrix = unreadable{o.Linears[1].Weight.Matrix} })(p, nil)
		if _, err := device.Load(s.Context(), p, modelLimits, nil); !errors.Is(err, errUnreadable) {
			s.Errorf("a load of unreadable weights gives %v", err)
		}
	}
}
