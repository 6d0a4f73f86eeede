package gpu

// #include "host.h"
import "C"

import (
	"cmp"
	"slices"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

const (
	// attendRows and attendChannels bound the narrow rows that attend in one launch, and so the memory for their shifts.
	attendRows, attendChannels = 64, 1 << 19
	// mostReaders and mostReaderChannels bound the queries that a threadgroup holds.
	mostReaders, mostReaderChannels = 16, 4096
	// widestTiledHead is the most that one SIMD group keeps in registers. Wider heads are cut.
	widestTiledHead = 256
)

// attention is what the launches of one op.Attend or op.AttendLatent have in common.
type attention struct {
	*lowering
	cache, near                                        cache // the latter has no window if there is none
	picked                                             int   // the most slots of a list, if there are lists
	arguments                                          C.AttendArguments
	queries, turned, lists, nudges, sinks, out, masses *driver.Region
}

func (l *lowering) newAttention(c cache, queries, out, masses op.Value, sinks []float32) *attention {
	return &attention{
		lowering: l, cache: c, near: cache{region: l.nothing, tables: l.nothing},
		arguments: C.AttendArguments{
			heads: c.argument(), window: C.uint(c.Window), gates: C.uint(c.Gates), sinks: flag(sinks != nil),
			in_stride: C.uint(stride(queries)), out_stride: C.uint(stride(out)), mass_stride: C.uint(stride(masses)),
		},
		queries: l.buffers[queries.Buffer], turned: l.nothing, lists: l.nothing, nudges: l.nothing, sinks: l.floats(sinks), out: l.buffers[out.Buffer], masses: l.optional(masses),
	}
}

func (l *lowering) lowerAttend(o op.Attend) launcher {
	c := l.caches.heads[o.Cache]
	t, readers := l.newAttention(c, o.QKV, o.Out, o.Masses, o.Sinks), min(mostReaders, mostReaderChannels/c.paddedSize())
	t.arguments.ahead, t.arguments.only_drawn = flag(o.Ahead), flag(o.OnlyDrawn)
	t.nudges, t.arguments.nudges = l.floats(o.Nudges), C.uint(len(o.Nudges)/max(c.Queries, 1))
	find := t.find(o.Picks, o.Block)
	if t.picked > 0 { // a row has few sections, and would leave much of a GPU idle
		readers /= 2
	}
	switch {
	case !l.tiles() || t.picked > 0 && c.Size > widestTiledHead:
		return inTurn(find, t.narrow(readers, C.COUNT_ROWS))
	case t.picked > 0 || c.Size > widestTiledHead:
		return inTurn(find, t.narrow(readers, C.COUNT_NARROW), t.inCuts())
	default:
		return inTurn(t.narrow(readers, C.COUNT_NARROW), t.tiled(t.kernel(tiledAttendKernel), C.BUNDLE_ROWS, op.CeilDiv(c.paddedSize(), C.TILED_CHANNELS)))
	}
}

func (l *lowering) lowerAttendLatent(o op.AttendLatent) launcher {
	c := l.caches.latents[o.Cache]
	t, readers := l.newAttention(c, o.Absorbed, o.Out, o.Masses, o.Sinks), mostReaderChannels/op.MaxLatent
	t.turned, t.arguments.turned, t.arguments.scale = l.optional(o.Queries), c.turned(o.Queries), C.float(o.Scale)
	if o.Near {
		t.near = l.caches.latents[o.Cache-1]
		t.arguments.near_window = C.uint(t.near.Window)
	}
	find := t.find(o.Picks, 1)
	if c.Queries < 8*readers || c.rope == 0 { // one row would leave much of a GPU idle: it has few heads, or few sections
		readers /= 2
	}
	if !l.tiles() {
		return inTurn(find, t.narrow(readers, C.COUNT_ROWS))
	}
	return inTurn(find, t.narrow(readers, C.COUNT_NARROW), t.inCuts())
}

// find has the attention go by lists of picks, if there are any, and returns what turns them into slots.
func (t *attention) find(picks op.Value, block int) launcher {
	c := t.cache
	if picks.Width == 0 || c.KV() == 0 {
		return inTurn()
	}
	t.picked = min(picks.Width/c.KV()*c.kept(block), c.kept(t.limits.Context))
	t.arguments.list_words, t.lists = C.uint(1+t.picked), grow(&t.scratch.lists, 4*t.limits.Rows*c.KV()*(1+t.picked))
	k, pointers := t.cacheKernel(findPicksKernel, c), regions(t.step.header, t.step.rows, c.tables, t.buffers[picks.Buffer], t.lists)
	a := arguments(C.FindArguments{
		heads: c.argument(), picks: C.uint(picks.Width / c.KV()), block: C.uint(block), in_stride: C.uint(stride(picks)), list_words: t.arguments.list_words,
	})
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{s.rows(), c.KV(), 1}, arguments: a, regions: pointers}}
	}
}

// gathers reports whether each row goes by itself, even a tiled one.
func (t *attention) gathers() bool { return t.picked > 0 || t.cache.kind == C.KIND_SCATTERED }

func (t *attention) kernel(e entry, constants ...any) *kernel {
	return t.cacheKernel(e, t.cache, append(constants, "PICKED", flag(t.picked > 0), "NEAR", flag(t.near.Window > 0), "NUDGED", flag(t.arguments.nudges > 0))...)
}

// pointers returns those that all kernels of attention have, and then a kernel's own.
func (t *attention) pointers(own ...*driver.Region) []*driver.Region {
	return slices.Concat(regions(t.step.header, t.step.rows, t.step.draws, t.cache.tables, t.cache.region, t.near.tables, t.near.region, t.lists, t.queries, t.turned, t.nudges), own)
}

// entries returns where those of a row end at most, at some depth.
func (t *attention) entries(depth int) int {
	positions := min(depth*C.SECTION, t.limits.Context)
	kept := t.cache.kept(positions)
	return min(kept, cmp.Or(t.picked, kept)) + min(positions, t.near.Window)
}

func (t *attention) shifts(depth int) int {
	return min(op.CeilDiv(t.entries(depth), C.SECTION), C.SHIFTS)
}

func (t *attention) madds(s shape, rows int) int {
	c, entries := t.cache, t.entries(s.depth)
	if c.Window > 0 {
		entries = min(entries, c.Window+C.SECTION)
	}
	return rows * entries * c.Queries * (2*c.Size + c.rope)
}

// inCuts takes tiled rows with kernels/attend_cuts.h.
func (t *attention) inCuts() launcher {
	pairs := C.CUT_PAIRS
	if t.gathers() {
		pairs = min(pairs, roundUp(t.cache.Group, 16))
	}
	return t.tiled(t.kernel(entry{"attend_cuts", pairs / 16 * C.CUTS * C.LANES, tiledAttendKernel.parts}, "PAIRS", pairs), pairs, 1)
}

// tiled takes a kernel of which so many threadgroups share each run of so many pairs.
func (t *attention) tiled(k *kernel, pairs, parts int) launcher {
	c, pointers := t.cache, t.pointers(t.sinks, t.step.bundles, t.out, t.masses)
	return func(s shape) (all []launch) {
		a, rows, bundles := t.arguments, min(s.tiled, C.BUNDLE_ROWS), s.bundles
		if t.gathers() {
			rows, bundles = 1, s.tiled
		}
		// At a great depth one launch would outlast a batch. A power of two leaves no small one at the end.
		together := powerOfTwo(max(batchMadds/max(t.madds(s, rows), 1), 1))
		for first := 0; first < bundles; first += together {
			some := min(bundles-first, together)
			a.first = C.uint(first)
			all = append(all, launch{
				kernel: k, groups: [3]int{op.CeilDiv(rows*c.Group, pairs) * parts, some, c.KV()},
				arguments: arguments(a), madds: t.madds(s, min(some*rows, s.tiled)), regions: pointers,
			})
		}
		return all
	}
}

// narrow takes the rows of one of a step's counts, with up to so many queries in a threadgroup.
func (t *attention) narrow(readers int, count C.uint) launcher {
	c := t.cache
	parts, channels := op.CeilDiv(c.Group, readers), c.Queries*c.paddedSize()
	attend, merge := t.kernel(narrowAttendKernel, "HEADS", op.CeilDiv(c.Group, parts)), t.kernel(mergeShiftsKernel)
	together := min(max(attendChannels/max(channels, 1), 1), attendRows)
	most := min(t.limits.Rows, together) * t.shifts(depthOf(t.limits.Context))
	softmaxes, partials := grow(&t.scratch.softmaxes, most*c.Queries*C.sizeof_Softmax), grow(&t.scratch.partials, 4*most*channels)
	return func(s shape) (all []launch) {
		a, shifts, rows := t.arguments, t.shifts(s.depth), s.narrow
		if count == C.COUNT_ROWS {
			rows = s.rows()
		}
		for first := 0; first < rows; first += together {
			some := min(rows-first, together)
			a.count, a.first, a.shifts, a.parts = count, C.uint(first), C.uint(shifts), C.uint(parts)
			all = append(all, launch{
				kernel: attend, groups: [3]int{some, c.KV() * parts, shifts}, arguments: arguments(a), madds: t.madds(s, some),
				regions: t.pointers(softmaxes, partials),
			}, launch{
				kernel: merge, groups: [3]int{c.Queries, some, 1}, simds: op.CeilDiv(c.paddedSize(), 4*C.LANES), arguments: arguments(a),
				regions: regions(t.step.header, t.step.rows, t.lists, softmaxes, partials, t.queries, t.sinks, t.out, t.masses),
			})
		}
		return all
	}
}

func (l *lowering) lowerMerge(o op.Merge) launcher {
	size := o.Out.Width / max(o.Heads(), 1)
	each := quadIfWhole(size)
	k, pointers := l.use(mergePartsKernel.with("EACH", each)), regions(l.step.header, l.buffers[o.In.Buffer], l.buffers[o.Masses.Buffer], l.buffers[o.Out.Buffer])
	a := arguments(C.MergeArguments{
		parts: C.uint(o.Parts), heads: C.uint(o.Heads()), size: C.uint(size),
		in_stride: C.uint(stride(o.In)), mass_stride: C.uint(stride(o.Masses)), out_stride: C.uint(stride(o.Out)),
	})
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{op.CeilDiv(o.Out.Width, each*k.threads), s.rows(), 1}, arguments: a, regions: pointers}}
	}
}
