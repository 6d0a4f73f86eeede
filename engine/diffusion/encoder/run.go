package encoder

import (
	"cmp"
	"context"
	"math"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
)

func (p *pass) work() (studio.Work, error) {
	program, err := p.Program()
	w := studio.Work{Name: p.name, Program: program, Pages: max(pagesOf(p.sequences), pagesOf(p.windows))}
	for _, q := range p.sequences {
		w.Positions = max(w.Positions, q.Rows.Len())
	}
	return w, err
}

func worksOf(passes ...*pass) (all []studio.Work, err error) {
	for _, p := range passes {
		w, failed := p.work()
		all, err = append(all, w), cmp.Or(err, failed)
	}
	return all, err
}

func (p *pass) start(ctx context.Context, s *studio.Studio) (*studio.Task, error) {
	w, err := p.work()
	if err != nil {
		return nil, err
	}
	return s.Start(ctx, w)
}

// feed takes each sequence's tokens through a section.
func (p *pass) feed(t *studio.Task, section int, tokens ...[]int32) {
	fed := slices.Clone(p.sequences)
	for i := range fed {
		fed[i].Tokens = tokens[i]
	}
	t.Attend(section, op.Range{End: p.rows}, fed...)
}

// run takes the residual through the layers and the last norm.
func (p *pass) run(t *studio.Task) {
	if p.centred {
		t.Write(p.norms, 0, p.numbers)
	}
	for layer, sections := range p.sections {
		sequences := p.sequences
		if p.windows != nil && !slices.Contains(p.whole, layer) {
			sequences = p.windows
		}
		for _, section := range sections {
			t.Attend(section, op.Range{End: p.rows}, sequences...)
		}
	}
	t.Run(p.last, op.Range{End: p.rows})
}

// read returns a sequence's states, from some row on.
func (p *pass) read(t *studio.Task, sequence, first int) []float32 {
	rows := p.sequences[sequence].Rows
	return t.Read(p.residual, (rows.Start+first)*p.width, make([]float32, (rows.Len()-first)*p.width))
}

// appendAngles appends a row of cosines and then of sines. Each pair of channels has a frequency, and a position on one of the axes.
func appendAngles(angles, frequencies []float32, position func(pair int) int) []float32 {
	sines := make([]float32, len(frequencies))
	for pair, frequency := range frequencies {
		sin, cos := math.Sincos(float64(float32(position(pair)) * frequency))
		angles, sines[pair] = append(angles, float32(cos)), float32(sin)
	}
	return append(angles, sines...)
}
