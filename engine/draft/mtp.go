package draft

import (
	"context"
	"slices"

	"exoc/engine/model"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// ErrNoMTP means that a checkpoint has no layer that predicts further tokens.
var ErrNoMTP = model.ErrNoMTP

// MTP drafts with a model's own layer for multi-token prediction. The embedding and the head come from source, which is what the
// model is recorded from. The layer comes from own, which is that again, or else what weights.OpenMTP gives.
func MTP(m *model.Model, source, own weights.Source) (*Recipe, error) {
	program, err := m.RecordMTP(source, own)
	if err != nil {
		return nil, err
	}
	return &Recipe{
		Name: "mtp", Taps: []int{m.Layers - 1}, Programs: []*op.Program{program},
		Limits: func(l op.Limits) op.Limits {
			l.Rows += op.PageSize // so that a backlog always fits a step
			return ReaderLimits(l)
		},
		Load: func(ctx context.Context, host op.Host, limits op.Limits) (_ Drafter, err error) {
			d := &mtp{limits: limits, width: m.Residual()}
			if d.runner, err = host.Beside(ctx, program, limits, &d.mailbox); err != nil {
				return nil, err
			}
			return d, nil
		},
	}, nil
}

// mtp is a Reader whose row i is made of hidden state i and token i+1, and guesses token i+2. To go deeper it takes its own
// output for the model's. A reply's rows wait in a backlog, for the pass that makes the next guess.
//
// The last row that a text takes from the prefix cache may have been made with another's next token. That only blurs its guesses.
type mtp struct {
	runner  op.Runner
	mailbox op.Mailbox
	limits  op.Limits
	width   int

	step    op.Step
	askers  []*Text // of its draws
	failure error
}

// backlog has the hidden states of a text's next rows.
type backlog struct {
	start  int
	states []float32
	// guessed says that they are the layer's own output.
	guessed bool
}

func (*mtp) Depth() int     { return MaxDepth }
func (d *mtp) Close() error { return d.runner.Close() }

func (d *mtp) end(b *backlog) int { return b.start + len(b.states)/d.width }

// Read runs a prompt's rows at once, since others may share its pages, and a reply's if a page of them has waited.
func (d *mtp) Read(rows []Rows) error {
	for _, r := range rows {
		b, ok := r.Text.Memory.(*backlog)
		if !ok {
			b = new(backlog)
			r.Text.Memory = b
		}
		if b.guessed || d.end(b) != r.Positions.Start {
			*b = backlog{start: r.Positions.Start, states: b.states[:0]}
		}
		b.states = append(b.states, r.States[0]...)
		if r.Positions.Start < r.Text.Prompt || r.Positions.End-b.start >= op.PageSize {
			d.add(r.Text, b, false)
			b.start, b.states = r.Positions.End-1, slices.Clone(b.states[len(b.states)-d.width:]) // a guess starts from the last
		}
	}
	return d.run()
}

func (d *mtp) Extend(texts []*Text) error {
	for _, t := range texts {
		if b, ok := t.Memory.(*backlog); ok && d.end(b) == len(t.Tokens)+t.Guesses()-1 {
			d.add(t, b, true)
		}
	}
	return d.run()
}

// Forget runs the backlog, since the text's pages may be kept.
func (d *mtp) Forget(t *Text) {
	if b, ok := t.Memory.(*backlog); ok && !b.guessed && d.end(b) <= min(t.Computed(), len(t.Tokens)-1) {
		d.add(t, b, false)
		_ = d.run() // the next call returns the failure
	}
	t.Memory = nil
}

// add puts a backlog in the step, perhaps with a draw for its last row.
func (d *mtp) add(t *Text, b *backlog, draws bool) {
	positions, step := op.Range{Start: b.start, End: d.end(b)}, &d.step
	if len(step.Tokens)+positions.Len() > d.limits.Rows || len(step.Draws) == d.limits.Draws {
		_ = d.run() // and so does the caller's
	}
	t.AppendSpan(step, positions)
	step.Spans[len(step.Spans)-1].Prompt-- // penalties go by the rows' tokens
	for i := positions.Start; i < positions.End; i++ {
		step.Tokens = append(step.Tokens, t.Token(i+1))
	}
	_ = d.mailbox.Send(0, op.Bytes(b.states)) // it takes all from itself
	if !draws {
		return
	}
	draw := op.Draw{Sampling: t.Sampling, Row: int32(len(step.Tokens) - 1), Given: -1, Biases: int32(len(t.Biases))}
	if draw.Seed = seedOneAhead(draw.Seed); t.grammar != nil {
		step.Masks, draw.Masked = t.grammar.AppendMask(step.Masks)
	}
	step.Draws, step.Biases, d.askers = append(step.Draws, draw), append(step.Biases, t.Biases...), append(d.askers, t)
}

// run computes the step, and hands out its guesses. A failure lasts.
func (d *mtp) run() error {
	var choices []op.Choice
	if d.failure == nil && len(d.step.Tokens) > 0 {
		choices, d.failure = d.runner.Run(&d.step)
	}
	for i := 0; i < len(choices) && d.failure == nil; i++ {
		t := d.askers[i]
		b := t.Memory.(*backlog)
		*b = backlog{start: d.end(b), states: b.states[:d.width], guessed: true}
		d.failure = d.mailbox.Receive(0, op.Bytes(b.states))
		t.Guess(choices[i].Token, Probability(choices[i]))
	}
	d.step.Reset()
	d.askers = slices.Delete(d.askers, 0, len(d.askers))
	return d.failure
}

// seedOneAhead returns the seed whose noise at each position is another's at the next. It undoes op.Mix.
func seedOneAhead(seed uint64) uint64 {
	unmix := func(x uint64) uint64 {
		x = (x ^ x>>31 ^ x>>62) * 0x319642b2d24d8ec3
		x = (x ^ x>>27 ^ x>>54) * 0x96de1b173f119089
		return x ^ x>>30 ^ x>>60
	}
	return unmix(unmix(op.Sampling{Seed: seed}.NoiseKey(0)))
}
