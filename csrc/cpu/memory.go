package cpu

// #include "cpu.h"
import "C"

import (
	"cmp"
	"errors"
	"unsafe"

	"exoc/engine/op"
)

// WorkBytes returns the memory that a program's steps may come to take on some threads, beside its weights and caches.
func WorkBytes(p *op.Program, limits op.Limits, threads int) int64 {
	memory := &arena{err: errors.ErrUnsupported} // so it only counts
	newLayout(p, limits, memory).newScratch(threads)
	for _, o := range p.Ops {
		if o, samples := o.(op.Sample); samples {
			allocate[C.float](memory, limits.Draws*o.Logits.Width)
		}
	}
	return memory.taken
}

// layout is the memory of a program's values, caches and states, and what its kernels share.
type layout struct {
	program *op.Program
	limits  op.Limits
	memory  *arena
	// halfBuffers are for the first half of a step, under Limits.Overlap.
	buffers, halfBuffers map[int]*C.float

	caches, latents, indexes, pools []C.Cache
	states                          []C.State
	shelves                         [][]float32
	sections                        C.AttendOp // only the memory that all attention ops share
	picking                         C.PickOp   // the same for picks

	inputs                 C.Inputs
	results                *C.float
	inputWidth, stackWidth int // of the widest product, and of the widest stack
}

func newLayout(p *op.Program, limits op.Limits, memory *arena) *layout {
	l := &layout{program: p, limits: limits, memory: memory, buffers: newBuffers(p, limits, memory)}
	if limits.Overlap {
		l.halfBuffers = newBuffers(p, limits, memory)
	}
	results, queries, channels, ranks := 0, 0, 0, 0
	attend := func(sections, heads int, out op.Value) {
		slots := sections * min(limits.Rows, C.SHARED_ROWS)
		queries, channels = max(queries, slots*heads), max(channels, slots*out.Width)
	}
	for _, o := range p.Ops {
		switch o := o.(type) {
		case op.Product:
			l.inputWidth = max(l.inputWidth, o.In.Width)
		case op.Attend:
			h := p.Caches[o.Cache]
			attend(cmp.Or(o.Picks.Width/max(h.KV(), 1), l.sectionsSeen(h)), h.Queries, o.Out)
		case op.AttendLatent:
			sections := cmp.Or(op.CeilDiv(o.Picks.Width, C.SECTION), l.sectionsSeen(p.Latents[o.Cache].Paging()))
			if o.Near {
				sections += l.sectionsSeen(p.Latents[o.Cache-1].Paging())
			}
			attend(sections, p.Latents[o.Cache].Heads, o.Out)
		case op.Pick:
			ranks = max(ranks, o.Lists(p.Indexes[o.Cache])*l.candidates(o))
		case op.ExpertsIn, op.HeadProduct:
			l.stackWidth = max(l.stackWidth, op.Uses(o)[0].Columns.Len())
		case op.ExpertsOut:
			l.stackWidth, results = max(l.stackWidth, o.Down.Weight.Columns.Len()), max(results, limits.RowsOf(o.Out)*o.Chosen()*o.Out.Width)
		}
	}
	l.inputs, l.results = l.newInputs(l.rows(), l.inputWidth), allocate[C.float](memory, results)
	l.sections.section_softmaxes, l.sections.section_outputs = allocate[C.Softmax](memory, queries), allocate[C.float](memory, channels)
	if rows := min(limits.Rows, C.BUNDLE_ROWS); ranks > 0 {
		l.picking.rounded, l.picking.ranks = allocate[C.IndexQueries](memory, rows), allocate[C.int32_t](memory, rows*ranks)
	}
	return l
}

// sectionsSeen returns the most sections of a cache that a bundle sees.
func (l *layout) sectionsSeen(paging op.Heads) int {
	all := op.CeilDiv(l.limits.Context, C.SECTION*paging.Deal.Stride())
	if paging.Window == 0 {
		return all
	}
	return min(all, op.CeilDiv(paging.Window+C.BUNDLE_ROWS, C.SECTION)+1)
}

// candidates returns how many ranks one of a pick's lists needs room for.
func (l *layout) candidates(o op.Pick) int {
	deal := l.program.Indexes[o.Cache].Deal
	kept := l.sectionsSeen(op.Heads{Deal: deal}) * C.SECTION
	if o.Block > 0 {
		return kept * deal.Stride() / o.Block
	}
	return kept
}

func newBuffers(p *op.Program, limits op.Limits, memory *arena) map[int]*C.float {
	buffers := map[int]*C.float{}
	for buffer, floats := range p.Buffers(limits) {
		buffers[buffer] = allocate[C.float](memory, floats)
	}
	return buffers
}

func (l *layout) rows() int { return max(l.limits.Rows, l.limits.Draws) }

func (l *layout) newInputs(rows, width int) C.Inputs {
	return C.Inputs{
		quantized: allocate[C.Activations](l.memory, rows*op.CeilDiv(width, C.BLOCK)),
		recast:    unsafe.Pointer(allocate[C.Words](l.memory, rows*op.CeilDiv(width, C.BLOCK))),
		normed:    allocate[C.float](l.memory, rows*width),
	}
}

func (l *layout) newScratch(threads int) *C.Scratch {
	scratch, choices, sums := make([]C.Scratch, threads), l.rows()*op.MaxChosen, max(l.rows(), C.RUN_ROWS)*C.PANEL
	for i := range scratch {
		scratch[i] = C.Scratch{
			sums:   [2]*C.float{allocate[C.float](l.memory, sums), allocate[C.float](l.memory, sums)},
			inputs: l.newInputs(C.PRIVATE_ROWS, l.inputWidth), gathered: l.newInputs(l.rows(), l.stackWidth),
			order: allocate[C.int32_t](l.memory, choices), places: allocate[C.int32_t](l.memory, choices),
			latent: allocate[C.LatentWork](l.memory, 1),
		}
	}
	return keep(l.memory, scratch, 1)
}

// pagePart is one cache's bytes in each page of its group.
type pagePart struct {
	cache *C.Cache
	bytes int
}

func (l *layout) layOutCaches(p *op.Program) {
	kv, groups := l.limits.KV, map[int][]pagePart{} // by their number of pages
	page := func(c *C.Cache, paging op.Heads, bytes int) {
		c.others, c.turn = C.int32_t(paging.Deal.Stride()-1), C.int32_t(paging.Deal.First())
		c.window, c.windowed = C.int32_t(paging.Window), C.bool(l.limits.Windowed(paging))
		pages := l.limits.PagesOf(paging)
		groups[pages] = append(groups[pages], pagePart{c, bytes})
	}
	l.caches, l.latents = make([]C.Cache, len(p.Caches)), make([]C.Cache, len(p.Latents))
	l.indexes, l.pools = make([]C.Cache, len(p.Indexes)), make([]C.Cache, len(p.Pools))
	for i, h := range p.Caches {
		headBytes := (kv.HeadBytes(h.Size) + kv.HeadBytes(roundUp(h.Size, C.PANEL))) * op.PageSize
		l.caches[i] = C.Cache{
			head_bytes: C.size_t(headBytes), _type: C.int32_t(kv), size: C.int32_t(h.Size), gates: C.int32_t(h.Gates),
			queries: C.int32_t(h.Queries), group: C.int32_t(h.Group), phase: C.int32_t(h.Phase), heads: C.int32_t(h.KV()),
		}
		page(&l.caches[i], h, h.KV()*headBytes)
	}
	for i, latent := range p.Latents {
		padded := op.Latent{Size: latent.Size, Rope: roundUp(latent.Rope, C.PANEL)}.Bytes(kv)
		l.latents[i] = C.Cache{
			head_bytes: C.size_t(padded), _type: C.int32_t(kv), size: C.int32_t(latent.Size), rope: C.int32_t(latent.Rope),
			queries: C.int32_t(latent.Heads),
		}
		page(&l.latents[i], latent.Paging(), padded*op.PageSize)
	}
	for i, index := range p.Indexes {
		l.indexes[i] = C.Cache{_type: C.int32_t(op.IndexForm(kv)), size: C.int32_t(index.Size)}
		page(&l.indexes[i], op.Heads{Deal: index.Deal}, index.Bytes(kv)*op.PageSize)
	}
	for i, pooling := range p.Pools {
		l.pools[i] = C.Cache{head_bytes: C.size_t(pooling.Bytes())}
		page(&l.pools[i], pooling.Paging(), pooling.Bytes()*op.PageSize)
	}
	for pages, parts := range groups {
		l.layOutPages(parts, pages)
	}
}

// layOutPages puts all layers of a page together, so that memory is touched only as pages come into use.
func (l *layout) layOutPages(parts []pagePart, pages int) {
	pageBytes := 0
	for _, part := range parts {
		pageBytes += part.bytes
	}
	// A head's pages must not lie a large power of two apart, or they would evict each other.
	const skew = 8 << 10
	if pageBytes%(2*skew) == 0 {
		pageBytes += skew
	}
	data := l.memory.bytes(pageBytes*pages + 1)
	for i := 0; i < len(parts) && data != nil; i++ {
		parts[i].cache.data, parts[i].cache.page_bytes, data = (*C.uint8_t)(&data[0]), C.size_t(pageBytes), data[parts[i].bytes:]
	}
}

// layOutStates puts all layers of a slot together, too.
func (l *layout) layOutStates(p *op.Program) {
	stride := int(p.StateBytes() / 4)
	data := allocateSlice[C.float](l.memory, stride*l.limits.Slots+1)
	l.states = make([]C.State, len(p.States))
	for i := 0; i < len(p.States) && data != nil; i++ {
		l.states[i], data = C.State{data: &data[0], stride: C.size_t(stride)}, data[p.States[i]:]
	}
}
