package op

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

var errShape = errors.New("its shapes disagree")

// Check returns an error unless native code can run the program without leaving its memory.
func (p *Program) Check(l Limits) error {
	if l.Rows < 1 || l.Draws < 1 || l.Context < 1 || l.Pages < 1 || l.WindowPages < 0 || l.Slots < min(len(p.States), 1) ||
		l.KV != F16 && l.KV != F32 && l.KV != Q8 || l.PageRun < 0 || l.Pages%max(l.PageRun, 1) != 0 {
		return fmt.Errorf("program: bad limits %+v", l)
	}
	for _, h := range p.Caches {
		if h.Queries < 0 || h.Phase < 0 || h.Phase >= h.Group || h.Size < 1 || h.Size > MaxHeadSize ||
			!fitsInt32(h.Window) || h.Gates != 0 && h.Gates != 1 && h.Gates != h.Size || !h.Deal.fits(l, h.Deal.Stride()) || h.Deal.Ratio != 0 ||
			h.Deal.Ranks > 0 && h.Window > 0 {
			return fmt.Errorf("program: bad heads %+v; a head holds at most %d numbers", h, MaxHeadSize)
		}
	}
	if slices.ContainsFunc(p.Latents, func(latent Latent) bool { return !latent.fit(l) }) ||
		slices.ContainsFunc(p.Indexes, func(index Index) bool { return !index.fit(l) }) ||
		slices.ContainsFunc(p.Pools, func(pooling Pooling) bool { return !pooling.fit() }) ||
		slices.ContainsFunc(p.States, func(floats int) bool { return !fitsInt32(floats) }) {
		return fmt.Errorf("program: bad latents %+v, indexes %+v, pools %+v or states %v", p.Latents, p.Indexes, p.Pools, p.States)
	}
	if slices.ContainsFunc(p.Shelves, func(floats int) bool { return !fitsInt32(floats) }) || l.Overlap && len(p.Shelves) > 0 {
		return fmt.Errorf("program: bad shelves %v", p.Shelves)
	}
	for _, w := range p.Held {
		if err := w.check(); err != nil {
			return fmt.Errorf("program: a weight that it holds: %w", err)
		}
	}
	routes := routes{}
	for i, o := range p.Ops {
		_, samples := o.(Sample)
		attend, _ := o.(Attend)
		_, parts := o.(Section)
		wild := slices.ContainsFunc(o.Values(), func(v Value) bool { return !fitsInt32(v.Width) })
		if err := cmp.Or(require(!wild, !samples || i == len(p.Ops)-1 && len(p.Shelves) == 0, !parts || len(p.Shelves) > 0,
			routes.follow(o), !attend.Ahead || !l.Overlap), o.check(p)); err != nil {
			return fmt.Errorf("program: op %d, %T of %+v: %w", i, o, o.Values(), err)
		}
	}
	return nil
}

// routes has the Route that wrote each buffer, until another op may have.
type routes map[int]Route

// follow notes an op, and reports whether the routes that it needs are a Route's own.
func (r routes) follow(o Op) bool {
	var kept Value
	switch o := o.(type) {
	case Route:
		r[o.Out.Buffer] = o
		return true
	case Send:
		return true
	case Section:
		clear(r)
	case routed:
		kept = o.routing().Routes
		if route, ok := r[kept.Buffer]; !ok || route.Out != kept || route.Logits.Width != o.routing().Experts {
			return false
		}
	}
	for _, v := range o.Values() {
		if v != kept || kept.Width == 0 {
			delete(r, v.Buffer)
		}
	}
	return true
}

// CheckHost returns an error if the program Borrows what its host, which may be nil, does not have.
func (p *Program) CheckHost(l Limits, host *Program, hosts Limits) error {
	if p.Borrows && (host == nil || !slices.Equal(p.Caches, host.Caches) || !slices.Equal(p.Latents, host.Latents) ||
		!slices.Equal(p.Indexes, host.Indexes) || len(p.Pools) > 0 || l != hosts) {
		return errors.New("program: it borrows caches that no host has")
	}
	return nil
}

// CheckGroup returns an error if the program needs a group and has none.
func (p *Program) CheckGroup(g Group) error {
	if g == nil && p.Exchanges() {
		return errors.New("program: it exchanges with other ranks, but has no group")
	}
	return nil
}

// CheckStep returns an error if a step's draws ask for what the model lacks, or disagree with its masks and biases.
func (o Sample) CheckStep(s *Step) error {
	words, biases := 0, 0
	for _, d := range s.Draws {
		switch {
		case int(d.Given) >= o.Vocabulary:
			return fmt.Errorf("step: a draw gives token %d of %d", d.Given, o.Vocabulary)
		case d.Biases < 0 || d.Biases > MaxBiases:
			return fmt.Errorf("step: a draw has %d biases, but the limit is %d", d.Biases, MaxBiases)
		case d.Export && !o.Exports():
			return errors.New("step: a draw asks for its state, but the program exports none")
		case d.Masked:
			words += MaskWords(o.Vocabulary)
		}
		biases += int(d.Biases)
	}
	if words != len(s.Masks) || biases != len(s.Biases) {
		return fmt.Errorf("step: %d words of masks and %d biases, but its draws need %d and %d", len(s.Masks), len(s.Biases), words, biases)
	}
	constraints := s.Constraints()
	for _, d := range s.Draws {
		if err := constraints.Take(d, o.Vocabulary).Check(o.Vocabulary); err != nil {
			return fmt.Errorf("step: %w", err)
		}
	}
	return nil
}

func require(conditions ...bool) error {
	for _, holds := range conditions {
		if !holds {
			return errShape
		}
	}
	return nil
}

func fitsInt32(n int) bool { return n >= 0 && n <= math.MaxInt32 }

func optional(vector []float32, n int) bool { return vector == nil || len(vector) == n }

func at[T any](all []T, i int) (element T, ok bool) {
	if i < 0 || i >= len(all) {
		return element, false
	}
	return all[i], true
}

// apart reports whether an op's values have the same rows, and each its own buffer.
func apart(o Op) bool {
	values := o.Values()
	for i, v := range values {
		if slices.ContainsFunc(values[:i], func(other Value) bool { return other.Buffer == v.Buffer || other.Drawn != v.Drawn }) {
			return false
		}
	}
	return true
}

func (w Weight) check() error {
	rows, columns := w.Matrix.Shape()
	format := w.Matrix.Format()
	if err := format.Check(); err != nil {
		return err
	}
	return require(w.Rows.Within(rows), w.Columns.Within(columns),
		w.Columns.Start%format.Cut() == 0, w.Columns.End%format.Cut() == 0)
}

func (o Embed) check(*Program) error {
	return errors.Join(o.Table.check(), require(o.Out.Width == o.Table.Columns.Len(), !o.Out.Drawn))
}

func (o Product) check(*Program) error {
	width := 0
	for _, l := range o.Linears {
		rows := l.Weight.Rows.Len()
		err := errors.Join(l.Weight.check(), require(l.Weight.Columns.Len() == o.In.Width, optional(l.Bias, rows),
			o.Finish != Gated || len(o.Linears) == 2 && rows == o.Out.Width))
		if err != nil {
			return err
		}
		width += rows
	}
	return require(o.Finish <= Gated || o.Finish == Squared && len(o.Linears) == 1, len(o.Linears) > 0, len(o.Linears) <= MaxLinears, o.Finish == Gated || width == o.Out.Width,
		optional(o.Norm.Weight, o.In.Width), apart(o))
}

func (o Normalize) check(*Program) error {
	return require(o.In.Width == o.Out.Width, o.In.Drawn == o.Out.Drawn, optional(o.Norm.Weight, o.In.Width), o.Finish <= Add)
}

func (o Cap) check(*Program) error { return require(o.Limit > 0) }

func (o Squares) check(*Program) error {
	return require(apart(o), !o.In.Drawn, o.Out.Width == 2, o.Columns[0].Within(o.In.Width), o.Columns[1].Within(o.In.Width))
}

func (o Angles) check(*Program) error {
	return require(o.Out.Width == 2*len(o.Frequencies), !o.Out.Drawn, fitsInt32(o.Lag))
}

func (o Rotate) check(p *Program) error {
	h, ok := at(p.Caches, o.Cache)
	normed := optional(o.QueryNorm.Weight, h.Size) && optional(o.KeyNorm.Weight, h.Size)
	if ok && o.MeanSquares.Width != 0 {
		normed = o.MeanSquares.Width == 2 && len(o.QueryNorm.Weight) == h.Queries*h.Size && len(o.KeyNorm.Weight) == h.KV()*h.Size
	}
	width := h.Width()
	if o.NoQueries {
		width = 2 * h.KV() * h.Size
	} else if o.NoKeys {
		width = h.Queries * h.Size
	}
	return require(ok, !o.NoKeys || !o.NoQueries && o.MeanSquares.Width == 0, apart(o), !o.QKV.Drawn, o.QKV.Width == width, o.Angles.Width <= h.Size, o.Angles.Width%2 == 0,
		normed, optional(o.ValueNorm.Weight, h.Size), fitsInt32(o.GrowthPeriod), o.Growth == 0 || o.GrowthPeriod > 0)
}

func (o Attend) check(p *Program) error {
	h, ok := at(p.Caches, o.Cache)
	return require(ok, apart(o), !o.QKV.Drawn, o.QKV.Width == h.Width() || o.QKV.Width == o.Out.Width && h.Gates == 0,
		o.Out.Width == h.Queries*h.Size, optional(o.Sinks, h.Queries), h.Deal.weighed(o.Masses, h.Queries), o.Sinks == nil || h.Deal.Turn == 0,
		len(o.Nudges) == 0 || o.Ahead && h.Deal.Ranks == 0 && len(o.Nudges)%max(h.Queries, 1) == 0 && len(o.Nudges)/max(h.Queries, 1)%2 == 1,
		o.Picks.Width == 0 || h.Window == 0 && !o.Ahead && h.KV() > 0 && o.Picks.Width%h.KV() == 0 && o.Picks.Width/h.KV() <= MaxPicks && isBlock(o.Block))
}

func (o Place) check(p *Program) error { return Select{In: o.Out, Out: o.In}.check(p) }

func (o Select) check(*Program) error {
	return require(o.In.Width == o.Out.Width, o.In.Buffer != o.Out.Buffer, !o.In.Drawn, o.Out.Drawn)
}

func (o Sample) check(*Program) error {
	return require(o.Logits.Drawn, o.Logits.Width == o.Tokens.Len(), o.Tokens.Within(o.Vocabulary), o.Vocabulary > 0, o.Ranks.Start >= 0,
		o.Ranks.Len() > 1 || o.Ranks.Len() == 1 && o.Tokens.Len() == o.Vocabulary,
		len(o.Gain) == o.State.Width, !o.Exports() || o.State.Drawn && o.State.Buffer != o.Logits.Buffer)
}
