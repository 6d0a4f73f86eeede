package cpu

// #include "cpu.h"
import "C"

import (
	"fmt"
	"unsafe"

	"exoc/engine/op"
)

// The constants that Go and C both state must agree, or these lines do not compile.
var (
	_ = [1]int{}[C.PAGE-op.PageSize]
	_ = [1]int{}[C.MAX_LINEARS-op.MaxLinears]
	_ = [1]int{}[C.MAX_HEAD-op.MaxHeadSize]
	_ = [1]int{}[C.GROUP-op.ActivationGroup]
	_ = [1]int{}[C.BLOCK-op.ScaleBlock]
	_ = [1]int{}[C.TYPE_Q8-op.Q8]
	_ = [1]int{}[C.FINISH_SQUARED-op.Squared]
	_ = [1]int{}[C.PANEL-op.StackUnit]
	_ = [1]int{}[C.PANEL-op.DeltaUnit]
	_ = [1]int{}[C.MAX_EXPERTS-op.MaxExperts]
	_ = [1]int{}[C.MAX_CHOSEN-op.MaxChosen]
	_ = [1]int{}[C.MAX_GROUPS-op.MaxGroups]
	_ = [1]int{}[C.MAX_LATENT-op.MaxLatent-op.MaxLatentRope]
	_ = [1]int{}[C.LATENT_GROUP-op.LatentGroup]
	_ = [1]int{}[C.TAPS-op.Taps]
	_ = [1]int{}[C.MAX_DELTA_HEAD-op.MaxDeltaHead]
	_ = [1]int{}[C.SCAN_UNIT-op.ScanUnit]
	_ = [1]int{}[C.MAX_INDEX-op.MaxIndexSize]
	_ = [1]int{}[C.MAX_INDEX_HEADS-op.MaxIndexHeads]
	_ = [1]int{}[C.MAX_PICKS-op.MaxPicks]
	_ = [1]int{}[C.SECTION-op.MaxBlock]
	_ = [1]int{}[C.STREAMS-op.Streams]
	_ = [1]int{}[C.TILE_TERMS-op.TileTerms]
	_ = [1]int{}[C.MOMENT_RUN-op.MomentRun]
	_ = [1]int{}[C.sizeof_Activation-unsafe.Sizeof(op.Activation{})]
	_ = [1]int{}[C.sizeof_Row-unsafe.Sizeof(op.Row{})]
	_ = [1]int{}[C.sizeof_Bias-unsafe.Sizeof(op.Candidate{})]
)

// stretch is the kernels up to an exchange point, and that point, which is nil at the program's end.
type stretch struct {
	calls    []C.Call
	exchange op.Op
	next     *C.ProductOp // the first after it, if any
	names    []string     // of the calls
	wait     string       // of the exchange
}

// lowering turns ops into kernel calls.
type lowering struct {
	*layout
	isa     isa
	weights map[op.Weight]packed
	sampler *sampler // of the first lane
}

func (l *lowering) value(v op.Value) C.Value {
	return C.Value{data: l.buffers[v.Buffer], width: C.int32_t(v.Width), drawn: C.bool(v.Drawn)}
}

// from returns a value whose rows start at a column.
func (l *lowering) from(v op.Value, column int) C.Value {
	value := l.value(v)
	value.data = (*C.float)(unsafe.Add(unsafe.Pointer(value.data), 4*column))
	return value
}

func activation(a op.Activation) C.Activation {
	return *(*C.Activation)(unsafe.Pointer(new(a.Filled())))
}

func (l *lowering) floats(values []float32, pad int) *C.float {
	return (*C.float)(keep(l.memory, values, pad))
}

func (l *lowering) norm(n op.Norm) C.Norm {
	return C.Norm{weight: l.floats(n.Weight, 1), epsilon: C.float(n.Epsilon)}
}

// call binds a kernel to a copy of its arguments.
func call[T any](set isa, memory *arena, kernel C.KernelName, arguments T) C.Call {
	return C.Call{kernel: set.kernels.kernels[kernel], op: unsafe.Pointer(keep(memory, []T{arguments}, 1))}
}

func (l *lowering) product(o op.Product) C.ProductOp {
	p := C.ProductOp{
		in: l.value(o.In), out: l.value(o.Out), norm: l.norm(o.Norm),
		count: C.int32_t(len(o.Linears)), finish: C.int32_t(o.Finish), shared: l.inputs, activation: activation(o.Activation),
	}
	for i, linear := range o.Linears {
		p.matrices[i], p.biases[i] = l.weights[linear.Weight].matrix, l.floats(linear.Bias, C.PANEL)
	}
	return p
}

func (l *lowering) stack(r op.Routing, o op.Product) C.StackOp {
	return C.StackOp{product: l.product(o), routes: l.value(r.Routes), first: C.int32_t(r.Own.Start), count: C.int32_t(r.Own.Len()), results: l.results}
}

func (l *lowering) delta(o op.Delta) C.DeltaOp {
	return C.DeltaOp{
		qkv: l.value(o.QKV), gates: l.from(o.Gates, o.GatesStart()), out: l.value(o.Out), norm: l.norm(o.Norm), state: l.states[o.State],
		key_heads: C.int32_t(o.KeyHeads), value_heads: C.int32_t(o.ValueHeads()), key_size: C.int32_t(o.KeySize), value_size: C.int32_t(o.ValueSize),
		cyclic: C.bool(o.Cyclic), decays: l.floats(o.Decays, 1), step_biases: l.floats(o.StepBiases, 1),
	}
}

func (l *lowering) scan(o op.Scan) C.ScanOp {
	return C.ScanOp{
		in: l.value(o.In), gates: l.from(o.Gates, o.GatesStart()), out: l.value(o.Out), state: l.states[o.State],
		groups: C.int32_t(o.Groups), group: C.int32_t(o.Group), head_size: C.int32_t(o.HeadSize), state_width: C.int32_t(o.StateWidth),
		decays: l.floats(o.Decays, 1), step_biases: l.floats(o.StepBiases, 1), skips: l.floats(o.Skips, 1),
	}
}

func (l *lowering) attend(o op.Attend) C.AttendOp {
	a := l.sections
	a.qkv, a.out, a.masses, a.picks = l.value(o.QKV), l.value(o.Out), l.value(o.Masses), l.value(o.Picks)
	a.cache, a.sinks, a.block, a.ratio = l.caches[o.Cache], l.floats(o.Sinks, 1), C.int32_t(o.Block), 1
	a.ahead, a.only_drawn = C.bool(o.Ahead), C.bool(o.OnlyDrawn)
	a.nudges, a.terms = l.floats(o.Nudges, 1), C.int32_t(len(o.Nudges)/max(int(a.cache.queries), 1))
	return a
}

func (l *lowering) attendLatent(o op.AttendLatent) C.AttendOp {
	a := l.sections
	a.qkv, a.out, a.masses, a.picks = l.value(o.Queries), l.value(o.Out), l.value(o.Masses), l.value(o.Picks)
	a.cache, a.sinks, a.block, a.ratio = l.latents[o.Cache], l.floats(o.Sinks, 1), 1, C.int32_t(max(l.program.Latents[o.Cache].Deal.Ratio, 1))
	a.latent, a.absorbed, a.scale = true, l.value(o.Absorbed), C.float(o.Scale)
	if o.Near {
		a.near = l.latents[o.Cache-1]
	}
	return a
}

func (l *lowering) pick(o op.Pick) C.PickOp {
	p, index := l.picking, l.program.Indexes[o.Cache]
	p.queries, p.weights, p.out, p.scores = l.value(o.Queries), l.value(o.Weights), l.value(o.Out), l.value(o.Scores)
	p.cache, p.candidates = l.indexes[o.Cache], C.int32_t(l.candidates(o))
	p.lists, p.block, p.recent = C.int32_t(o.Lists(index)), C.int32_t(o.Block), C.int32_t(o.Recent)
	return p
}

func (l *lowering) kernel(o op.Op) (c C.Call, err error) {
	set, memory := l.isa, l.memory
	switch o := o.(type) {
	case op.Embed:
		c = call(set, memory, C.KERNEL_EMBED, C.EmbedOp{table: l.weights[o.Table].matrix, first_token: C.int32_t(o.Table.Rows.Start), out: l.value(o.Out)})
	case op.Product:
		c = call(set, memory, C.KERNEL_PRODUCT, l.product(o))
	case op.Normalize:
		c = call(set, memory, C.KERNEL_NORMALIZE, C.NormalizeOp{
			in: l.value(o.In), out: l.value(o.Out), norm: l.norm(o.Norm), scale: C.float(o.Scale), add: o.Finish == op.Add,
		})
	case op.Cap:
		c = call(set, memory, C.KERNEL_CAP, C.CapOp{value: l.value(o.Value), limit: C.float(o.Limit)})
	case op.Squares:
		s := C.SquaresOp{in: l.value(o.In), out: l.value(o.Out)}
		for i, columns := range o.Columns {
			s.starts[i], s.lengths[i], s.factors[i] = C.int32_t(columns.Start), C.int32_t(columns.Len()), C.float(o.Factors[i])
		}
		c = call(set, memory, C.KERNEL_SQUARES, s)
	case op.Route:
		c = call(set, memory, C.KERNEL_ROUTE, C.RouteOp{
			logits: l.value(o.Logits), out: l.value(o.Out), bias: l.floats(o.Bias, C.PANEL), gains: l.floats(o.Gains, C.PANEL),
			groups: C.int32_t(o.Groups), kept_groups: C.int32_t(o.KeptGroups), sigmoid: C.bool(o.Sigmoid), renormalize: C.bool(o.Renormalize),
			rooted: C.bool(o.Rooted), given: l.value(o.Given),
		})
	case op.ExpertsIn:
		c = call(set, memory, C.KERNEL_EXPERTS_IN, l.stack(o.Routing, o.Product()))
	case op.ExpertsOut:
		c = call(set, memory, C.KERNEL_EXPERTS_OUT, l.stack(o.Routing, op.Product{In: o.In, Linears: []op.Linear{o.Down}, Finish: o.Finish, Out: o.Out}))
	case op.HeadProduct:
		c = call(set, memory, C.KERNEL_HEAD_PRODUCT,
			l.stack(op.Routing{Own: op.Range{End: o.Heads}}, op.Product{In: o.In, Linears: []op.Linear{{Weight: o.Stack}}, Out: o.Out}))
	case op.Angles:
		c = call(set, memory, C.KERNEL_ANGLES, C.AnglesOp{
			frequencies: l.floats(o.Frequencies, 1), gain: C.float(o.Gain), lag: C.int32_t(o.Lag), out: l.value(o.Out),
		})
	case op.Rotate:
		cache := l.caches[o.Cache]
		if o.NoQueries {
			cache.queries = 0
		}
		c = call(set, memory, C.KERNEL_ROTATE, C.RotateOp{
			qkv: l.value(o.QKV), angles: l.value(o.Angles), mean_squares: l.value(o.MeanSquares), cache: cache,
			query_norm: l.norm(o.QueryNorm), key_norm: l.norm(o.KeyNorm), value_norm: l.norm(o.ValueNorm),
			scale: C.float(o.Scale), growth: C.float(o.Growth), growth_period: C.int32_t(o.GrowthPeriod), no_keys: C.bool(o.NoKeys),
			neighbours: C.bool(o.Neighbours),
		})
	case op.Attend:
		c = call(set, memory, C.KERNEL_ATTEND, l.attend(o))
	case op.RotateLatent:
		c = call(set, memory, C.KERNEL_ROTATE_LATENT, C.RotateLatentOp{
			in: l.value(o.In), queries: l.value(o.Queries), angles: l.value(o.Angles), cache: l.latents[o.Cache], norm: l.norm(o.Norm),
		})
	case op.AttendLatent:
		c = call(set, memory, C.KERNEL_ATTEND, l.attendLatent(o))
	case op.Merge:
		c = call(set, memory, C.KERNEL_MERGE, C.MergeOp{in: l.value(o.In), masses: l.value(o.Masses), out: l.value(o.Out), heads: C.int32_t(o.Heads())})
	case op.Convolve:
		c = call(set, memory, C.KERNEL_CONVOLVE, C.ConvolveOp{
			in: l.value(o.In), out: l.value(o.Out), weights: l.floats(o.Weights, 1), bias: l.floats(o.Bias, 1), state: l.states[o.State],
		})
	case op.Delta:
		c = call(set, memory, C.KERNEL_DELTA, l.delta(o))
	case op.Scan:
		c = call(set, memory, C.KERNEL_SCAN, l.scan(o))
	case op.Turn:
		c = call(set, memory, C.KERNEL_TURN, C.TurnOp{
			value: l.value(o.Value), angles: l.value(o.Angles), size: C.int32_t(o.Size), first: C.int32_t(o.First),
			bias: l.floats(o.Bias, 1), norm: l.norm(o.Norm), own_weights: len(o.Norm.Weight) > o.Size,
			neighbours: C.bool(o.Neighbours), back: C.bool(o.Back), mixed: C.bool(o.Mixed),
		})
	case op.Gate:
		c = call(set, memory, C.KERNEL_GATE, C.GateOp{
			value: l.value(o.Value), ups: l.from(o.Ups.Value, o.Ups.Columns.Start), activation: activation(o.Activation),
		})
	case op.Blend:
		c = call(set, memory, C.KERNEL_BLEND, C.BlendOp{
			in: l.value(o.In), logits: l.value(o.Logits), out: l.value(o.Out), mixes: l.value(o.Mixes),
			gains: l.floats(o.Gains, 1), biases: l.floats(o.Biases, 1), epsilon: C.float(o.Epsilon), rounds: C.int32_t(o.Rounds),
		})
	case op.Spread:
		c = call(set, memory, C.KERNEL_SPREAD, C.SpreadOp{in: l.value(o.In), mixes: l.value(o.Mixes), out: l.value(o.Out)})
	case op.KeepLatent:
		c = call(set, memory, C.KERNEL_KEEP_LATENT, C.KeepOp{in: l.value(o.In), cache: l.latents[o.Cache]})
	case op.KeepIndex:
		c = call(set, memory, C.KERNEL_KEEP_INDEX, C.KeepOp{in: l.value(o.In), cache: l.indexes[o.Cache]})
	case op.Pool:
		c = call(set, memory, C.KERNEL_POOL, C.PoolOp{
			in: l.value(o.In), out: l.value(o.Out), cache: l.pools[o.Cache], biases: l.floats(o.Biases, 1), ratio: C.int32_t(l.program.Pools[o.Cache].Ratio),
		})
	case op.Pick:
		c = call(set, memory, C.KERNEL_PICK, l.pick(o))
	case op.Repick:
		c = call(set, memory, C.KERNEL_REPICK, C.RepickOp{in: l.value(o.In), scores: l.value(o.Scores), out: l.value(o.Out), lists: C.int32_t(o.Lists)})
	case op.Place:
		c = call(set, memory, C.KERNEL_PLACE, C.SelectOp{in: l.value(o.In), out: l.value(o.Out)})
	case op.Select:
		c = call(set, memory, C.KERNEL_SELECT, C.SelectOp{in: l.value(o.In), out: l.value(o.Out)})
	case op.Fetch:
		c = call(set, memory, C.KERNEL_FETCH, C.SelectOp{in: l.shelf(o.Shelf, o.Out.Width), out: l.value(o.Out)})
	case op.Stash:
		c = call(set, memory, C.KERNEL_STASH, C.SelectOp{in: l.value(o.In), out: l.shelf(o.Shelf, o.In.Width)})
	case op.Modulate:
		c = call(set, memory, C.KERNEL_MODULATE, C.ModulateOp{
			in: l.value(o.In), out: l.value(o.Out), scale: l.vector(o.Scale), shift: l.vector(o.Shift), epsilon: C.float(o.Epsilon), add: o.Finish == op.Add,
		})
	case op.Unfold:
		c = call(set, memory, C.KERNEL_UNFOLD, C.UnfoldOp{
			from: l.picture(o.From), out: l.value(o.Out), factors: l.vector(o.Factors), doubled: C.bool(o.Doubled), normed: C.bool(o.Normed),
		})
	case op.Fold:
		c = call(set, memory, C.KERNEL_FOLD, C.FoldOp{
			in: l.value(o.In), to: l.picture(o.To), bias: l.floats(o.Bias, 1), halved: C.bool(o.Halved), add: o.Finish == op.Add,
		})
	case op.Moments:
		c = call(set, memory, C.KERNEL_MOMENTS, C.MomentsOp{from: l.picture(o.From), out: l.value(o.Out)})
	default:
		err = fmt.Errorf("the CPU has no kernel for %T", o)
	}
	return c, err
}

// stretches cuts the ops at their exchange points.
func (l *lowering) stretches(ops []op.Op) ([]stretch, error) {
	all := make([]stretch, 1)
	for _, o := range ops {
		last := &all[len(all)-1]
		switch o := o.(type) {
		case op.Sum, op.Send, op.Receive, op.Trade:
			last.exchange, last.wait = o, op.Name(o)
			all = append(all, stretch{})
		case op.Sample:
			if l.sampler == nil {
				l.sampler = newSampler(l, o)
			}
			last.calls, last.names = append(last.calls, l.sampler.remember), append(last.names, "Remember")
		default:
			c, err := l.kernel(o)
			if err != nil {
				return nil, err
			}
			last.calls, last.names = append(last.calls, c), append(last.names, op.Name(o))
			if _, ok := o.(op.Product); ok && len(all) > 1 && all[len(all)-2].next == nil {
				all[len(all)-2].next = (*C.ProductOp)(c.op)
			}
		}
	}
	for i, s := range all {
		if first := keep(l.memory, s.calls, 1); first != nil {
			all[i].calls = unsafe.Slice(first, len(s.calls))
		}
	}
	return all, nil
}
