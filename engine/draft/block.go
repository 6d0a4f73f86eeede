package draft

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"

	"exoc/engine/model"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// IsBlock reports whether a config.json is a DFlash or DSpark drafter's.
func IsBlock(config []byte) bool {
	var c struct{ Architectures []string }
	return json.Unmarshal(config, &c) == nil && slices.ContainsFunc(c.Architectures, func(name string) bool {
		return strings.Contains(name, "DFlash") || strings.Contains(name, "DSpark")
	})
}

// Block returns the DFlash or DSpark drafter in own, for a model whose Tokens are set. Its tensors are read through
// drafter, which is own or a quantized view of it. source is what the model's program was recorded from.
func Block(m *model.Model, source weights.Source, own *weights.Checkpoint, drafter weights.Source) (*Recipe, error) {
	b, err := m.OpenBlock(source, own, drafter)
	if err != nil {
		return nil, err
	}
	b.Size = min(b.Size, b.First+MaxDepth)
	r := &Recipe{Name: "dflash", Taps: b.Taps, Programs: []*op.Program{b.Context, b.Slots, b.Pick}}
	if b.Markov > 0 {
		r.Name = "dspark"
	}
	r.Limits = func(l op.Limits) op.Limits {
		l.Rows, l.Draws = max(l.Rows, b.Size), max(l.Draws, b.Size)
		return ReaderLimits(l)
	}
	r.Load = func(ctx context.Context, host op.Host, l op.Limits) (Drafter, error) {
		d := &block{Block: b, limits: l}
		for _, p := range r.Programs {
			runner, err := host.Beside(ctx, p, l, &d.mailbox)
			if err != nil {
				return nil, errors.Join(err, d.Close())
			}
			d.runners, host = append(d.runners, runner), runner.(op.Host)
		}
		return d, nil
	}
	return r, nil
}

// block is a Reader that computes all of a round's slots in one pass. Their keys and values go beyond the text's, where
// the next Read overwrites them.
type block struct {
	*model.Block
	limits  op.Limits
	runners []op.Runner // as below
	mailbox op.Mailbox
	step    op.Step
	texts   []*Text
	ratings []float32
}

const contextRunner, slotsRunner, pickRunner = 0, 1, 2

// slots is a text's Memory: the states of its round's slots, and with a Markov bias their logits.
type slots [2][]float32

func (b *block) widths() []int { return []int{b.Width, b.Tokens}[:1+min(b.Markov, 1)] }

func (b *block) Depth() int   { return b.Size - b.First }
func (*block) Forget(t *Text) { t.Memory = nil }

func (b *block) Close() (err error) {
	for _, r := range slices.Backward(b.runners) {
		err = errors.Join(err, r.Close())
	}
	return err
}

func (b *block) post(numbers []float32) {
	_ = b.mailbox.Send(0, op.Bytes(numbers)) // which only appends them
}

func (b *block) Read(all []Rows) error {
	b.step.Reset()
	for _, rows := range all {
		rows.Text.AppendSpan(&b.step, rows.Positions)
		b.step.Tokens = append(b.step.Tokens, rows.Text.Tokens[rows.Positions.Start:rows.Positions.End]...)
		for i := range rows.Positions.Len() {
			for _, states := range rows.States {
				b.post(states[i*b.Width:][:b.Width])
			}
		}
	}
	_, err := b.runners[contextRunner].Run(&b.step)
	return err
}

// Extend gives all of a block's guesses at once, unless each depends on the one before.
func (b *block) Extend(texts []*Text) error {
	b.texts = slices.DeleteFunc(append(b.texts[:0], texts...), func(t *Text) bool { return len(t.Tokens)-1+b.Size > b.limits.Context })
	defer clear(b.texts)
	for some := range slices.Chunk(b.texts, min(b.limits.Rows/b.Size, b.limits.Draws/b.Depth())) {
		if some[0].Guesses() == 0 {
			if err := b.fill(some); err != nil {
				return err
			}
		}
	}
	each := b.Depth()
	if b.Markov > 0 {
		each = 1
	}
	for some := range slices.Chunk(b.texts, min(b.limits.Rows, b.limits.Draws)/each) {
		if err := b.pick(some, each); err != nil {
			return err
		}
	}
	return nil
}

// fill runs the texts' blocks, and keeps the slots for whose guesses they have room.
func (b *block) fill(texts []*Text) error {
	b.step.Reset()
	for _, t := range texts {
		last := len(t.Tokens) - 1
		t.AppendSpan(&b.step, op.Range{End: b.Size}.Plus(last))
		for i := range t.Room() {
			b.step.Draws = append(b.step.Draws, op.Draw{Row: int32(len(b.step.Tokens) + b.First + i)})
		}
		b.step.Tokens = append(b.step.Tokens, t.Tokens[last])
		for range b.Size - 1 {
			b.step.Tokens = append(b.step.Tokens, int32(b.Mask))
		}
		if t.Memory == nil {
			t.Memory = new(slots)
		}
	}
	_, err := b.runners[slotsRunner].Run(&b.step)
	for part, width := range b.widths() {
		for i := 0; i < len(texts) && err == nil; i++ {
			kept := &texts[i].Memory.(*slots)[part]
			*kept = op.Sized(*kept, texts[i].Room()*width)
			err = b.mailbox.Receive(0, op.Bytes(*kept))
		}
	}
	return err
}

// pick samples up to so many slots of each text. Each takes the position before its guess, and so the model's noise for that.
func (b *block) pick(texts []*Text, most int) error {
	b.step.Reset()
	for _, t := range texts {
		before, count := len(t.Tokens)+t.Guesses()-1, min(most, t.Room())
		t.AppendSpan(&b.step, op.Range{End: count}.Plus(before))
		d := op.Draw{Sampling: t.Sampling, Given: -1, Biases: int32(len(t.Biases))}
		d.RepeatPenalty, d.PresencePenalty, d.FrequencyPenalty = 0, 0, 0 // this program has not seen the text
		for range count {
			d.Row = int32(len(b.step.Tokens))
			b.step.Tokens, b.step.Draws, b.step.Biases = append(b.step.Tokens, t.Token(before)), append(b.step.Draws, d), append(b.step.Biases, t.Biases...)
		}
	}
	for part, width := range b.widths() {
		for i, t := range texts {
			b.post(t.Memory.(*slots)[part][t.Guesses()*width:][:int(b.step.Spans[i].Rows)*width])
		}
	}
	choices, err := b.runners[pickRunner].Run(&b.step)
	if b.ratings = op.Sized(b.ratings, len(choices)); err == nil && b.Confidence > 0 {
		err = b.mailbox.Receive(0, op.Bytes(b.ratings))
	}
	for i, row := 0, 0; i < len(texts) && err == nil; i++ {
		for end := row + int(b.step.Spans[i].Rows); row < end; row++ {
			chance := Probability(choices[row])
			if b.Confidence > 0 {
				chance = 1 / (1 + math.Exp(-float64(b.ratings[row])))
			}
			texts[i].Guess(choices[row].Token, chance)
		}
	}
	return err
}
