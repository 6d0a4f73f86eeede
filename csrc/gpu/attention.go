package gpu

// #include "host.h"
import "C"

import (
	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

const (
	// attendRows and attendChannels bound the narrow rows that attend in one launch, and so the memory for their shifts.
	attendRows, attendChannels = 64, 1 << 19
	// mostReaders and mostReaderChannels bound the queries that a threadgroup holds.
	mostReaders, mostReaderChannels = 16, 4096
	// widestTiledHead is the most that tiles keep in registers. Wider heads attend as narrow rows do.
	widestTiledHead = 256
)

// attention is what the launches of one op.Attend or op.AttendLatent have in common.
type attention struct {
	*lowering
	cache                               cache
	arguments                           C.AttendArguments
	queries, turned, sinks, out, masses *driver.Region
}

func (l *lowering) newAttention(c cache, queries, out, masses op.Value) *attention {
	a := C.AttendArguments{
		heads: c.argument(), window: C.uint(c.Window), gates: C.uint(c.Gates),
		in_stride: C.uint(stride(queries)), out_stride: C.uint(stride(out)), mass_stride: C.uint(stride(masses)),
	}
	return &attention{l, c, a, l.buffers[queries.Buffer], l.nothing, l.nothing, l.buffers[out.Buffer], l.optional(masses)}
}

func (l *lowering) lowerAttend(o op.Attend) launcher {
	c := l.caches[o.Cache]
	t, readers := l.newAttention(c, o.QKV, o.Out, o.Masses), min(mostReaders, mostReaderChannels/c.paddedSize())
	t.sinks, t.arguments.sinks, t.arguments.ahead = l.floats(o.Sinks), flag(o.Sinks != nil), flag(o.Ahead)
	if !l.tiles() || c.Size > widestTiledHead || o.Ahead {
		return t.narrow(readers, C.COUNT_ROWS)
	}
	return inTurn(t.narrow(readers, C.COUNT_NARROW), t.tiled(tiledAttendKernel, t.sinks, C.BUNDLE_ROWS, op.CeilDiv(c.paddedSize(), C.TILED_CHANNELS)))
}

func (l *lowering) lowerAttendLatent(o op.AttendLatent) launcher {
	c := l.latents[o.Cache]
	t, readers := l.newAttention(c, o.Absorbed, o.Out, o.Masses), mostReaderChannels/op.MaxLatent
	t.turned, t.arguments.turned, t.arguments.scale = l.buffers[o.Queries.Buffer], c.turned(o.Queries), C.float(o.Scale)
	if c.Queries < 8*readers { // one row would leave much of a GPU idle
		readers /= 2
	}
	if !l.tiles() {
		return t.narrow(readers, C.COUNT_ROWS)
	}
	return inTurn(t.narrow(readers, C.COUNT_NARROW), t.tiled(tiledLatentKernel, t.turned, C.LATENT_PAIRS, 1))
}

func (c cache) madds(s shape, rows int) int {
	positions := c.sections(s.sections) * C.SECTION
	if c.Window > 0 {
		positions = min(positions, c.Window+C.SECTION)
	}
	return rows * positions * c.Queries * (2*c.Size + c.rope)
}

// tiled takes a kernel with the pointer that is its own. So many threadgroups share each run of so many pairs.
func (t *attention) tiled(e entry, own *driver.Region, pairs, parts int) launcher {
	c, k := t.cache, t.cacheKernel(e, t.cache)
	pointers := regions(t.step.header, t.step.rows, c.tables, t.queries, own, c.region, t.step.bundles, t.out, t.masses)
	return func(s shape) (all []launch) {
		a, rows := t.arguments, min(s.tiled, C.BUNDLE_ROWS)
		together := max(batchMadds/max(c.madds(s, rows), 1), 1) // at a great depth one launch would outlast a batch
		for first := 0; first < s.bundles; first += together {
			bundles := min(s.bundles-first, together)
			a.first = C.uint(first)
			all = append(all, launch{
				kernel: k, groups: [3]int{op.CeilDiv(rows*c.Group, pairs) * parts, c.KV(), bundles},
				arguments: arguments(a), madds: c.madds(s, min(bundles*rows, s.tiled)), regions: pointers,
			})
		}
		return all
	}
}

// narrow takes the rows of one of a step's counts, with up to so many queries in a threadgroup.
func (t *attention) narrow(readers int, count C.uint) launcher {
	c := t.cache
	parts, channels := op.CeilDiv(c.Group, readers), c.Queries*c.paddedSize()
	attend, merge := t.cacheKernel(narrowAttendKernel, c, "HEADS", op.CeilDiv(c.Group, parts)), t.cacheKernel(mergeShiftsKernel, c)
	together := min(max(attendChannels/max(channels, 1), 1), attendRows)
	most := min(t.limits.Rows, together) * min(c.sections(sectionClass(t.limits.Context)), C.SHIFTS)
	softmaxes, partials := grow(&t.scratch.softmaxes, most*c.Queries*C.sizeof_Softmax), grow(&t.scratch.partials, 4*most*channels)
	return func(s shape) (all []launch) {
		a, shifts, rows := t.arguments, min(c.sections(s.sections), C.SHIFTS), s.narrow
		if count == C.COUNT_ROWS {
			rows = s.rows()
		}
		for first := 0; first < rows; first += together {
			some := min(rows-first, together)
			a.count, a.first, a.shifts, a.parts = count, C.uint(first), C.uint(shifts), C.uint(parts)
			all = append(all, launch{
				kernel: attend, groups: [3]int{some, c.KV() * parts, shifts}, arguments: arguments(a), madds: c.madds(s, some),
				regions: regions(t.step.header, t.step.rows, c.tables, t.queries, t.turned, c.region, softmaxes, partials),
			}, launch{
				kernel: merge, groups: [3]int{c.Queries, some, 1}, simds: op.CeilDiv(c.paddedSize(), 4*C.LANES), arguments: arguments(a),
				regions: regions(t.step.header, t.step.rows, softmaxes, partials, t.queries, t.sinks, t.out, t.masses),
			})
		}
		return all
	}
}

func (l *lowering) lowerMerge(o op.Merge) launcher {
	size, each := o.Out.Width/max(o.Heads(), 1), 1
	if size%4 == 0 {
		each = 4
	}
	k, pointers := l.use(mergePartsKernel.with("EACH", each)), regions(l.step.header, l.buffers[o.In.Buffer], l.buffers[o.Masses.Buffer], l.buffers[o.Out.Buffer])
	a := arguments(C.MergeArguments{
		parts: C.uint(o.Parts), heads: C.uint(o.Heads()), size: C.uint(size),
		in_stride: C.uint(stride(o.In)), mass_stride: C.uint(stride(o.Masses)), out_stride: C.uint(stride(o.Out)),
	})
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{op.CeilDiv(o.Out.Width, each*k.threads), s.rows(), 1}, arguments: a, regions: pointers}}
	}
}
