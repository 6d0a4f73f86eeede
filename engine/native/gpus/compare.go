package gpus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"unsafe"

	"exoc/engine/op"
)

// errWrong marks a result that a second try would not change.
var errWrong = errors.New("the GPU's results differ from the CPU's")

const (
	// tolerance is a share of a value's largest number in a step. It allows for halves; a wrong kernel is far beyond it.
	tolerance = 4e-3
	// trialEpsilon is that of a product's norm.
	trialEpsilon = 0.125
)

// trialSteps are the rows of each step. The first trialPrompt are a prompt, and so the second step has
// both kinds. Together they meet every kernel of a product, and two sections of attention.
var trialSteps = []int{70, 63, 1, 2, 4, 8, 16}

// Each step of several generated rows ends in up to trialDrafts, and the next goes on from one of its slots.
const trialPrompt, trialDrafts = 130, 3

const trialContext = 6 * op.PageSize

var trialSamplings = []op.Sampling{
	{}, {Temperature: 0.1}, {Temperature: 0.2, TopK: 20, TopP: 0.7}, {Temperature: 0.1, MinP: 0.2, RepeatPenalty: 1.5, FrequencyPenalty: 0.1},
}

// partner plays the other ranks. It keeps what it is sent.
type partner struct {
	op.Group
	Trial
	span  op.Span
	noise *rand.Rand
	sent  [][]float32
}

func floatsOf(data []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/4)
}

// Receive gives lists, or numbers that the CPU quantizes without loss.
func (p *partner) Receive(from int, data []byte) error {
	x := floatsOf(data)
	if rows := int(p.span.Rows); from == listsFeed {
		for row := range rows {
			p.fillLists(x[row*len(x)/rows:][:len(x)/rows], int(p.span.Position)+row)
		}
		return nil
	}
	if p.scatter(x); p.Normed {
		for row := range slices.Chunk(x, len(x)/int(p.span.Rows)) {
			undoNorm(row)
		}
	}
	return nil
}

// undoNorm scales a row of numbers within 1 so that a trial's norm gives it back.
func undoNorm(row []float32) {
	var mean float64
	for _, x := range row {
		mean += float64(x*x) / float64(len(row))
	}
	for i := range row {
		row[i] *= float32(math.Sqrt(trialEpsilon / (1 - mean)))
	}
}

func (p *partner) scatter(x []float32) {
	for i := range x {
		if x[i] = float32(p.noise.IntN(255)-127) / 128; i%op.ActivationGroup == 0 {
			x[i] = 127.0 / 128
		}
	}
}

func (p *partner) Sum(_ op.Range, data []float32, _ int, _ op.Float) error {
	for i := range data {
		data[i] += p.noise.Float32() - 0.5
	}
	return nil
}

func (p *partner) Send(_ int, data []byte) error {
	p.sent = append(p.sent, slices.Clone(floatsOf(data)))
	return nil
}

// outcome is what one step gave.
type outcome struct {
	values [][]float32
	tokens []int32
}

func (t Trial) run(ctx context.Context, device op.Device) (all []outcome, err error) {
	p, program := &partner{Trial: t, noise: rand.New(rand.NewPCG(1, 2))}, builders[t.Op](t)
	run := int32(program.PageRun())
	var pages []int32
	for _, first := range []int32{3, 0, 5, 1, 4, 2} {
		for i := range run {
			pages = append(pages, first*run+i)
		}
	}
	limits := op.Limits{
		Rows: slices.Max(trialSteps), Draws: len(trialSamplings), Context: trialContext, Pages: len(pages), KV: t.KV, Slots: 2 + 2*trialDrafts, PageRun: int(run),
	}
	runner, err := device.Load(ctx, program, limits, p)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	if err := p.fill(runner, program.Shelves); err != nil {
		return nil, err
	}
	position, slot := 0, int32(0)
	for n, rows := range trialSteps {
		span := op.Span{Position: int32(position), Rows: int32(rows), Prompt: trialPrompt, From: slot, To: int32((n + 1) / 2 % 2)}
		if t.has("ahead") && n == len(trialSteps)-1 { // it goes back into the prompt
			span.Position, span.Beyond = 40, 75
		} else if position > trialPrompt {
			span.Drafts = min(span.Rows-1, trialDrafts)
		}
		step := op.Step{Spans: []op.Span{span}, Pages: pages[:span.Pages()], Base: span.Position}
		for ; len(step.Tokens) < rows; position++ {
			step.Tokens = append(step.Tokens, int32(position))
		}
		for i := range span.Drafts {
			step.Trails = append(step.Trails, 2+int32(n%2)*trialDrafts+i)
		}
		accepted := min((n+1)%trialDrafts, len(step.Trails))
		position, slot = position-len(step.Trails)+accepted, append([]int32{span.To}, step.Trails...)[accepted]
		for i, s := range trialSamplings {
			step.Draws = append(step.Draws, op.Draw{Sampling: s, Row: int32(max(rows-1-i, 0)), Given: -1, Report: -1})
		}
		step.Draws[0].Masked, step.Masks = true, slices.Repeat([]uint32{0x10204 << (rows % 8)}, op.MaskWords(trialVocabulary))
		step.Draws[1].Biases, step.Biases = 1, []op.Candidate{{Token: int32(position), Logit: float32(rows % 2 * 9)}}
		p.span = span
		choices, err := runner.Run(&step)
		if err == nil {
			err = p.inspect(runner, program.Shelves)
		}
		if err != nil {
			return nil, err
		}
		o := outcome{values: p.sent}
		for _, c := range choices {
			o.tokens = append(o.tokens, c.Token)
		}
		all, p.sent = append(all, o), nil
	}
	return all, nil
}

// compare runs a trial on a GPU and on the CPU.
func (t Trial) compare(ctx context.Context, gpu, cpu op.Device) error {
	want, err := t.run(ctx, cpu)
	if err != nil {
		return err
	}
	got, err := t.run(ctx, gpu)
	if errors.Is(err, op.ErrNotFinite) {
		return fmt.Errorf("%w: they are not finite", errWrong)
	} else if err != nil {
		return err
	}
	for i, w := range want {
		if !slices.Equal(got[i].tokens, w.tokens) {
			return fmt.Errorf("%w: a step of %d rows chose %v, not %v", errWrong, trialSteps[i], got[i].tokens, w.tokens)
		}
		if t.Op == "pick" {
			got[i].values, w.values = t.merits(got[i].values, w.values), t.merits(w.values, w.values)
		}
		for j, numbers := range w.values {
			if err := near(got[i].values[j], numbers); err != nil {
				return fmt.Errorf("%w: in a step of %d rows, %w", errWrong, trialSteps[i], err)
			}
		}
	}
	return nil
}

func near(got, want []float32) error {
	largest := 0.0
	for _, x := range want {
		if !math.IsInf(float64(x), 0) { // as is the mass of a row that sees nothing
			largest = max(largest, math.Abs(float64(x)))
		}
	}
	for i, x := range want {
		if got[i] != x && !(math.Abs(float64(got[i]-x)) <= tolerance*largest) {
			return fmt.Errorf("number %d is %v, not %v", i, got[i], x)
		}
	}
	return nil
}
