package gpu

// #include "host.h"
import "C"

import (
	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// cache is one layer's, in a layout of kernels/cache.h. Latents and an index have a single KV head, whose keys have rope more channels.
type cache struct {
	op.Heads
	kind, rope     int
	form           op.Float
	region, tables *driver.Region
}

// caches are all of a program's.
type caches struct {
	heads, latents, indexes []cache
	pools                   []pool
}

func (c cache) paddedSize() int { return roundUp(c.Size, C.HEAD_UNIT) }

// kept returns the most that it keeps of so many positions.
func (c cache) kept(positions int) int { return op.CeilDiv(positions, c.Deal.Stride()) }

func (c cache) argument() C.Heads {
	return C.Heads{
		queries: C.uint(c.Queries), group: C.uint(c.Group), phase: C.uint(c.Phase), heads: C.uint(c.KV()), size: C.uint(c.Size), first: C.uint(c.Deal.First()),
	}
}

func (c cache) turned(queries op.Value) C.Turned {
	size := queries.Width / c.Group
	return C.Turned{stride: C.uint(stride(queries)), head: C.uint(size), first: C.uint(size - c.rope)}
}

func (l *lowering) cacheKernel(e entry, c cache, constants ...any) *kernel {
	return l.use(e.with(append(constants,
		"KIND", c.kind, "SIZE", c.paddedSize(), "ROPE", c.rope, "DEALT_AMONG", c.Deal.Ranks, "RATIO", max(c.Deal.Ratio, 1), "KV_TYPE", uint8(c.form))...))
}

func (l *lowering) tablesOf(paging op.Heads) *driver.Region {
	if l.limits.Windowed(paging) {
		return l.step.windowPages
	}
	return l.step.pages
}

func (l *lowering) reservePages(paging op.Heads, positionBytes int) *driver.Region {
	return l.device.reserve(l.limits.PagesOf(paging) * op.PageSize * positionBytes)
}

func (l *lowering) layOutCaches(p *op.Program, lent caches) {
	kv, all := l.limits.KV, &l.caches
	add := func(own, lent []cache, c cache, positionBytes int) []cache {
		if c.tables = l.tablesOf(c.Heads); !p.Borrows {
			c.region = l.reservePages(c.Heads, positionBytes)
		} else if lent != nil {
			c.region, c.kind = lent[len(own)].region, lent[len(own)].kind
		}
		return append(own, c)
	}
	for _, h := range p.Caches {
		c := cache{Heads: h, kind: C.KIND_HEADS, form: kv}
		all.heads = add(all.heads, lent.heads, c, 2*h.KV()*kv.HeadBytes(c.paddedSize()))
	}
	picked := map[int]bool{}
	for _, o := range p.Ops {
		if o, ok := o.(op.AttendLatent); ok && o.Picks.Width > 0 {
			picked[o.Cache] = true
		}
	}
	for i, latent := range p.Latents {
		c := cache{Heads: latent.Paging(), kind: C.KIND_LATENTS, rope: latent.Rope, form: kv}
		if c.Queries, c.Group, c.Size = latent.Heads, max(latent.Heads, 1), latent.Size; picked[i] || latent.Rope == 0 {
			c.kind = C.KIND_SCATTERED
		}
		all.latents = add(all.latents, lent.latents, c, latent.Bytes(kv))
	}
	for _, index := range p.Indexes {
		c := cache{Heads: op.Heads{Group: 1, Size: index.Size, Deal: index.Deal}, kind: C.KIND_INDEX, form: op.IndexForm(kv)}
		all.indexes = add(all.indexes, lent.indexes, c, index.Bytes(kv))
	}
	for _, pooling := range p.Pools {
		all.pools = append(all.pools, pool{pooling, l.reservePages(pooling.Paging(), pooling.Bytes())})
	}
}

func (l *lowering) lowerAngles(o op.Angles) launcher {
	k, frequencies := l.use(anglesKernel.with()), l.floats(o.Frequencies)
	a := arguments(C.AnglesArguments{pairs: C.uint(len(o.Frequencies)), stride: C.uint(stride(o.Out)), lag: C.uint(o.Lag), gain: C.float(o.Gain)})
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{s.rows(), 1, 1}, arguments: a,
			regions: regions(l.step.header, l.step.rows, frequencies, l.buffers[o.Out.Buffer]),
		}}
	}
}

func (l *lowering) lowerRotate(o op.Rotate) launcher {
	c := l.caches.heads[o.Cache]
	k := l.cacheKernel(rotateKernel, c)
	a := C.RotateArguments{
		heads: c.argument(), stride: C.uint(stride(o.QKV)), pairs: C.uint(o.Angles.Width / 2), neighbours: flag(o.Neighbours), angle_stride: C.uint(stride(o.Angles)),
		squares_stride: C.uint(stride(o.MeanSquares)), windowed: flag(l.limits.Windowed(c.Heads)),
		scale: C.float(o.Scale), growth: C.float(o.Growth), growth_period: C.uint(o.GrowthPeriod),
	}
	if o.NoQueries {
		a.heads.queries = 0
	} else if o.NoKeys {
		a.heads.heads = 0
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

// lowerKeep is for an op.RotateLatent, or one that has only In and so keeps that as it is.
func (l *lowering) lowerKeep(c cache, o op.RotateLatent) launcher {
	if c.rope == 0 {
		c.Queries = 0
	}
	k := l.cacheKernel(rotateLatentKernel, c)
	a := arguments(C.RotateLatentArguments{
		heads: c.argument(), turned: c.turned(o.Queries), in_stride: C.uint(stride(o.In)), angle_stride: C.uint(stride(o.Angles)),
		windowed: flag(l.limits.Windowed(c.Heads)), epsilon: C.float(o.Norm.Epsilon),
	})
	pointers := regions(l.step.header, l.step.rows, l.buffers[o.In.Buffer], l.optional(o.Queries), l.optional(o.Angles), l.floats(o.Norm.Weight), c.region)
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{s.rows(), op.CeilDiv((1+c.Queries)*C.LANES, k.threads), 1}, arguments: a, regions: pointers}}
	}
}

// pool is the cache of an op.Pool.
type pool struct {
	op.Pooling
	region *driver.Region
}

func (l *lowering) lowerPool(o op.Pool) launcher {
	k, p := l.use(poolKernel.with()), l.caches.pools[o.Cache]
	pointers := regions(l.step.header, l.step.rows, l.tablesOf(p.Paging()), l.buffers[o.In.Buffer], l.floats(o.Biases), p.region, l.buffers[o.Out.Buffer])
	return func(s shape) []launch {
		doing := func(keeps, pools bool) launch {
			return launch{
				kernel: k, groups: [3]int{op.CeilDiv(p.Size, k.threads), s.rows(), 1}, regions: pointers,
				arguments: arguments(C.PoolArguments{size: C.uint(p.Size), ratio: C.uint(p.Ratio), halves: C.uint(p.Halves()), keeps: flag(keeps), pools: flag(pools)}),
			}
		}
		if s.rows() == 1 {
			return []launch{doing(true, true)}
		}
		return []launch{doing(true, false), doing(false, true)}
	}
}
