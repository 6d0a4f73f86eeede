package gpu

// #include "host.h"
import "C"

import (
	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// cache is one layer's, in the layout of kernels/cache.h. One of latents has a single KV head, whose keys have rope more channels.
type cache struct {
	op.Heads
	rope           int
	region, tables *driver.Region
}

func (c cache) paddedSize() int { return roundUp(c.Size, C.HEAD_UNIT) }

// sections returns how many it keeps of so many.
func (c cache) sections(all int) int { return op.CeilDiv(all, c.Deal.Stride()) }

func (c cache) argument() C.Heads {
	return C.Heads{
		queries: C.uint(c.Queries), group: C.uint(c.Group), phase: C.uint(c.Phase), heads: C.uint(c.KV()), size: C.uint(c.Size), turn: C.uint(c.Deal.Turn),
	}
}

func (c cache) turned(queries op.Value) C.Turned {
	size := queries.Width / c.Group
	return C.Turned{stride: C.uint(stride(queries)), head: C.uint(size), first: C.uint(size - c.rope)}
}

func (l *lowering) cacheKernel(e entry, c cache, constants ...any) *kernel {
	return l.use(e.with(append(constants, "SIZE", c.paddedSize(), "ROPE", c.rope, "DEALT_AMONG", c.Deal.Ranks, "KV_TYPE", uint8(l.limits.KV))...))
}

func (l *lowering) layOutCaches(p *op.Program, lent []cache) {
	for i, h := range p.Caches {
		c := cache{Heads: h, tables: l.step.pages}
		if l.limits.Windowed(h) {
			c.tables = l.step.windowPages
		}
		if !p.Borrows {
			c.region = l.device.reserve(l.limits.PagesOf(h) * h.KV() * 2 * op.PageSize * l.limits.KV.HeadBytes(c.paddedSize()))
		} else if lent != nil {
			c.region = lent[i].region
		}
		l.caches = append(l.caches, c)
	}
	for _, latent := range p.Latents {
		h := op.Heads{Queries: latent.Heads, Group: max(latent.Heads, 1), Size: latent.Size, Deal: latent.Deal}
		l.latents = append(l.latents, cache{h, latent.Rope, l.device.reserve(l.limits.PagesOf(h) * op.PageSize * latent.Bytes(l.limits.KV)), l.step.pages})
	}
}

func (l *lowering) lowerAngles(o op.Angles) launcher {
	k, frequencies := l.use(anglesKernel.with()), l.floats(o.Frequencies)
	a := arguments(C.AnglesArguments{pairs: C.uint(len(o.Frequencies)), stride: C.uint(stride(o.Out)), gain: C.float(o.Gain)})
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{s.rows(), 1, 1}, arguments: a,
			regions: regions(l.step.header, l.step.rows, frequencies, l.buffers[o.Out.Buffer]),
		}}
	}
}

func (l *lowering) lowerRotate(o op.Rotate) launcher {
	c := l.caches[o.Cache]
	k := l.cacheKernel(rotateKernel, c)
	a := C.RotateArguments{
		heads: c.argument(), stride: C.uint(stride(o.QKV)), pairs: C.uint(o.Angles.Width / 2), angle_stride: C.uint(stride(o.Angles)),
		squares_stride: C.uint(stride(o.MeanSquares)), windowed: flag(l.limits.Windowed(c.Heads)),
		scale: C.float(o.Scale), growth: C.float(o.Growth), growth_period: C.uint(o.GrowthPeriod),
	}
	if o.NoQueries {
		a.heads.queries = 0
	}
	pointers := regions(l.step.header, l.step.rows, l.buffers[o.QKV.Buffer], l.buffers[o.Angles.Buffer])
	for i, norm := range []op.Norm{o.QueryNorm, o.KeyNorm, o.ValueNorm} {
		a.normed[i], a.epsilons[i], pointers = flag(norm.Weight != nil), C.float(norm.Epsilon), append(pointers, l.floats(norm.Weight))
	}
	pointers = append(pointers, l.optional(o.MeanSquares), c.region)
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{s.rows(), op.CeilDiv(int(a.heads.queries+a.heads.heads)*C.LANES, k.threads), 1}, arguments: arguments(a), regions: pointers}}
	}
}

func (l *lowering) lowerRotateLatent(o op.RotateLatent) launcher {
	c := l.latents[o.Cache]
	k := l.cacheKernel(rotateLatentKernel, c)
	a := arguments(C.RotateLatentArguments{
		heads: c.argument(), turned: c.turned(o.Queries), in_stride: C.uint(stride(o.In)), angle_stride: C.uint(stride(o.Angles)),
		epsilon: C.float(o.Norm.Epsilon),
	})
	pointers := regions(l.step.header, l.step.rows, l.buffers[o.In.Buffer], l.buffers[o.Queries.Buffer], l.buffers[o.Angles.Buffer],
		l.floats(o.Norm.Weight), c.region)
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{s.rows(), op.CeilDiv((1+c.Queries)*C.LANES, k.threads), 1}, arguments: a, regions: pointers}}
	}
}
