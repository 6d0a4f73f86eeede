package cpu

// #include "cpu.h"
import "C"

import (
	"errors"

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
	limits op.Limits
	memory *arena
	// halfBuffers are for the first half of a step, under Limits.Overlap.
	buffers, halfBuffers map[int]*C.float

	caches, latents []C.Cache
	states          []C.State
	sections        C.AttendOp // only the memory that all attention ops share

	inputs                 C.Inputs
	results                *C.float
	inputWidth, stackWidth int // of the widest product, and of the widest stack
}

func newLayout(p *op.Program, limits op.Limits, memory *arena) *layout {
	l := &layout{limits: limits, memory: memory, buffers: newBuffers(p, limits, memory)}
	if limits.Overlap {
		l.halfBuffers = newBuffers(p, limits, memory)
	}
	results, queries, channels := 0, 0, 0
	attend := func(deal op.Deal, heads int, out op.Value) {
		slots := op.CeilDiv(limits.Context, C.SECTION*deal.Stride()) * min(limits.Rows, C.SHARED_ROWS)
		queries, channels = max(queries, slots*heads), max(channels, slots*out.Width)
	}
	for _, o := range p.Ops {
		switch o := o.(type) {
		case op.Product:
			l.inputWidth = max(l.inputWidth, o.In.Width)
		case op.Attend:
			attend(p.Caches[o.Cache].Deal, p.Caches[o.Cache].Queries, o.Out)
		case op.AttendLatent:
			attend(p.Latents[o.Cache].Deal, p.Latents[o.Cache].Heads, o.Out)
		case op.ExpertsIn, op.HeadProduct:
			l.stackWidth = max(l.stackWidth, op.Uses(o)[0].Columns.Len())
		case op.ExpertsOut:
			l.stackWidth, results = max(l.stackWidth, o.Down.Weight.Columns.Len()), max(results, limits.RowsOf(o.Out)*o.Chosen()*o.Out.Width)
		}
	}
	l.inputs, l.results = l.newInputs(l.rows(), l.inputWidth), allocate[C.float](memory, results)
	l.sections.section_softmaxes, l.sections.section_outputs = allocate[C.Softmax](memory, queries), allocate[C.float](memory, channels)
	return l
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
		words:     allocate[C.Words](l.memory, rows*op.CeilDiv(width, C.BLOCK)),
		normed:    allocate[C.float](l.memory, rows*width),
	}
}

func (l *layout) newScratch(threads int) *C.Scratch {
	scratch, choices := make([]C.Scratch, threads), l.rows()*op.MaxChosen
	for i := range scratch {
		scratch[i] = C.Scratch{
			sums:   [2]*C.float{allocate[C.float](l.memory, l.rows()*C.PANEL), allocate[C.float](l.memory, l.rows()*C.PANEL)},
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
	deal := func(c *C.Cache, d op.Deal, pages, bytes int) {
		c.others, c.turn = C.int32_t(d.Stride()-1), C.int32_t(d.Turn)
		groups[pages] = append(groups[pages], pagePart{c, bytes})
	}
	l.caches, l.latents = make([]C.Cache, len(p.Caches)), make([]C.Cache, len(p.Latents))
	for i, h := range p.Caches {
		headBytes, windowed := (kv.HeadBytes(h.Size)+kv.HeadBytes(roundUp(h.Size, C.PANEL)))*op.PageSize, l.limits.Windowed(h)
		l.caches[i] = C.Cache{
			head_bytes: C.size_t(headBytes), _type: C.int32_t(kv), size: C.int32_t(h.Size),
			queries: C.int32_t(h.Queries), group: C.int32_t(h.Group), phase: C.int32_t(h.Phase), heads: C.int32_t(h.KV()),
			window: C.int32_t(h.Window), gates: C.int32_t(h.Gates), windowed: C.bool(windowed),
		}
		deal(&l.caches[i], h.Deal, l.limits.PagesOf(h), h.KV()*headBytes)
	}
	for i, latent := range p.Latents {
		l.latents[i] = C.Cache{
			_type: C.int32_t(kv), size: C.int32_t(latent.Size), rope: C.int32_t(latent.Rope),
			queries: C.int32_t(latent.Heads), group: C.PANEL, heads: C.int32_t(op.CeilDiv(latent.Heads, C.PANEL)),
		}
		latent.Rope = roundUp(latent.Rope, C.PANEL)
		deal(&l.latents[i], latent.Deal, l.limits.Pages/latent.Deal.Stride(), latent.Bytes(kv)*op.PageSize)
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
