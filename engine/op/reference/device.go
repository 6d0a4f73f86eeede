// Package reference spells out what each op computes, in plain Go. It sums in float64, rounds
// each value to float32 once, and does not quantize activations. Every other device is held to it.
package reference

import (
	"cmp"
	"context"
	"fmt"

	"exoc/engine/op"
)

// Device runs programs slowly and plainly.
type Device struct {
	// RoundsInputs rounds the inputs of quantized matrices to int8 as a device may, to show what that alone costs a model.
	RoundsInputs bool
}

type runner struct {
	Device
	program *op.Program
	limits  op.Limits
	group   op.Group
	weights map[op.Weight][]float32 // row-major
	buffers map[int][]float32
	caches  [][]float32 // for each slot, the keys of all heads and then their values
	latents [][]float32 // for each slot
	indexes [][]float32 // the same
	pools   [][]float32 // the same
	states  [][]float32 // for each of Limits.Slots
	shelves [][]float32
	history []int32 // the token in each slot

	exchanger op.Exchanger

	step *op.Step
	rows []op.Row
}

// Load implements op.Device.
func (d Device) Load(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	return d.load(ctx, p, l, g, new(runner))
}

// Beside implements op.Host.
func (r *runner) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	return r.load(ctx, p, l, g, r)
}

func (d Device) load(ctx context.Context, p *op.Program, l op.Limits, g op.Group, host *runner) (op.Runner, error) {
	if err := cmp.Or(p.Check(l), p.CheckHost(l, host.program, host.limits)); err != nil {
		return nil, err
	}
	slots := l.Pages * op.PageSize
	r := &runner{
		Device: d, program: p, limits: l, group: g,
		weights: map[op.Weight][]float32{}, buffers: map[int][]float32{}, history: make([]int32, slots),
	}
	r.exchanger = op.Exchanger{Group: g, Numbers: r.all}
	for _, w := range p.Weights() {
		var err error
		if r.weights[w], err = Decode(w); err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	for buffer, floats := range p.Buffers(l) {
		r.buffers[buffer] = make([]float32, floats)
	}
	for _, h := range p.Caches {
		r.caches = append(r.caches, make([]float32, l.PagesOf(h)*op.PageSize*2*h.KV()*h.Size))
	}
	for _, latent := range p.Latents {
		r.latents = append(r.latents, make([]float32, l.PagesOf(latent.Paging())*op.PageSize*latent.Width()))
	}
	for _, index := range p.Indexes {
		r.indexes = append(r.indexes, make([]float32, slots/index.Deal.Stride()*index.Size))
	}
	if p.Borrows {
		r.caches, r.latents, r.indexes = host.caches, host.latents, host.indexes
	}
	for _, pooling := range p.Pools {
		r.pools = append(r.pools, make([]float32, l.PagesOf(pooling.Paging())*op.PageSize*pooling.Width()))
	}
	for _, floats := range p.States {
		r.states = append(r.states, make([]float32, l.Slots*floats))
	}
	for _, floats := range p.Shelves {
		r.shelves = append(r.shelves, make([]float32, floats))
	}
	return r, nil
}

// Decode returns a weight's numbers, row after row.
func Decode(w op.Weight) ([]float32, error) {
	var slab op.Slab
	slab.Resize(w.Matrix.Format(), w.Rows.Len(), w.Columns.Len())
	numbers := make([]float32, slab.Rows*slab.Columns)
	if len(numbers) == 0 {
		return numbers, nil
	}
	if err := w.Matrix.Read(&slab, w.Rows.Start, w.Columns.Start); err != nil {
		return nil, err
	}
	for i := range numbers {
		numbers[i] = slab.At(i/slab.Columns, i%slab.Columns)
	}
	return numbers, nil
}

// Run implements op.Runner.
func (r *runner) Run(step *op.Step) (choices []op.Choice, err error) {
	sections := r.program.Sections()
	if err := cmp.Or(step.Check(r.limits), sections.Check(step)); err != nil {
		return nil, err
	}
	for _, o := range r.program.Ops {
		if o, ok := o.(op.Sample); ok {
			if err := o.CheckStep(step); err != nil {
				return nil, err
			}
		}
	}
	r.step, r.rows = step, step.AppendRows(r.rows[:0])
	for _, o := range r.program.Ops[sections[step.Section].Ops.Start:sections[step.Section].Ops.End] {
		switch o := o.(type) {
		case op.Embed:
			r.embed(o)
		case op.Product:
			r.product(o)
		case op.Angles:
			r.angles(o)
		case op.Rotate:
			r.rotate(o)
		case op.Attend:
			r.attend(o)
		case op.Normalize:
			r.normalize(o)
		case op.Cap:
			r.limit(o)
		case op.Squares:
			r.squares(o)
		case op.Route:
			r.route(o)
		case op.ExpertsIn:
			r.expertsIn(o)
		case op.ExpertsOut:
			r.expertsOut(o)
		case op.HeadProduct:
			r.headProduct(o)
		case op.RotateLatent:
			r.rotateLatent(o)
		case op.AttendLatent:
			r.attendLatent(o)
		case op.Convolve:
			r.convolve(o)
		case op.Delta:
			r.delta(o)
		case op.Select:
			for i, d := range step.Draws {
				copy(r.row(o.Out, i), r.row(o.In, int(d.Row)))
			}
		case op.Place:
			clear(r.all(o.Out))
			for i, d := range step.Draws {
				copy(r.row(o.Out, int(d.Row)), r.row(o.In, i))
			}
		case op.Turn:
			r.turn(o)
		case op.Gate:
			r.gate(o)
		case op.KeepLatent:
			r.keepLatent(o)
		case op.KeepIndex:
			r.keepIndex(o)
		case op.Pick:
			r.pick(o)
		case op.Repick:
			r.repick(o)
		case op.Pool:
			r.pool(o)
		case op.Blend:
			r.blend(o)
		case op.Spread:
			r.spread(o)
		case op.Scan:
			r.mamba(o)
		case op.Fetch:
			copy(r.all(o.Out), r.shelves[o.Shelf][int(step.Base)*o.Out.Width:])
		case op.Stash:
			copy(r.shelves[o.Shelf][int(step.Base)*o.In.Width:], r.all(o.In))
		case op.Modulate:
			r.modulate(o)
		case op.Unfold:
			r.unfold(o)
		case op.Fold:
			r.fold(o)
		case op.Moments:
			r.moments(o)
		case op.Merge:
			r.merge(o)
		case op.Sum, op.Send, op.Receive, op.Trade:
			err = r.exchanger.Run(o, step, r.limits)
		case op.Sample:
			choices, err = r.sample(o)
		default:
			err = fmt.Errorf("the reference does not define %T", o)
		}
		if err != nil {
			return nil, err
		}
	}
	return choices, nil
}

// Close implements op.Runner.
func (*runner) Close() error { return nil }

func (r *runner) all(v op.Value) []float32 { return r.buffers[v.Buffer][:r.step.RowsOf(v)*v.Width] }

func (r *runner) row(v op.Value, i int) []float32 { return part(r.all(v), i, v.Width) }

// slot returns where the pages keep a position of a row's sequence.
func (r *runner) slot(row op.Row, position int) int {
	return r.slotIn(op.Heads{}, row, position)
}

func (r *runner) slotIn(paging op.Heads, row op.Row, position int) int {
	tables := r.step.Pages
	if r.limits.Windowed(paging) {
		tables = r.step.WindowPages
	}
	return (int(tables[int(row.Table)+position/op.PageSize])*op.PageSize + position%op.PageSize) / paging.Deal.Stride()
}

// seen returns the kept positions before an end that a row's window holds.
func seen(paging op.Heads, row op.Row, end int) (positions []int) {
	first := paging.Deal.First()
	if paging.Window > 0 {
		first = max(int(row.Position)+1-paging.Window, 0)
	}
	for p := first; p < end; p += paging.Deal.Stride() {
		positions = append(positions, p)
	}
	return positions
}

// part returns piece i of an array that is cut into pieces of one size.
func part(all []float32, i, size int) []float32 { return all[i*size:][:size] }
