package diffusion

import (
	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
)

// Work returns a rank's for the smallest picture, which has the same weights as that for any other.
func (t *Transformer) Work(plan Plan, rank int) (studio.Work, error) {
	s, err := t.record(plan, rank, smallestCanvas)
	return s.Work, err
}

// Cost is that of taking some rows through some blocks.
type Cost struct {
	// Products and Attention are multiply-adds.
	Products, Attention float64
	// A stage of several ranks makes so many Sums of all rows, which have so many Bytes.
	Sums, Bytes float64
}

// Cost leaves out what comes before and after the blocks.
func (t *Transformer) Cost(blocks op.Range, rows int) Cost {
	n, numbers := float64(blocks.Len()), float64(rows)*float64(t.width())
	return Cost{Products: n * numbers * 12 * float64(t.width()), Attention: n * numbers * 2 * float64(rows), Sums: float64(t.Streams(blocks)), Bytes: 4 * numbers}
}

// Streams counts those of some blocks. All have the same size of weights.
func (t *Transformer) Streams(blocks op.Range) int {
	return blocks.Len() + max(min(blocks.End, t.Double)-blocks.Start, 0)
}

// Rows returns those of a picture of some side, with an input like it if the model edits, and the longest prompt.
func (m *Model) Rows(side int) int {
	_, text, _ := m.encoder.Sizes()
	return text + (1+min(m.Inputs, 1))*(side/m.Unit)*(side/m.Unit)
}
