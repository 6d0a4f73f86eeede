package bench

import (
	"fmt"
	"slices"

	"exoc/engine/op"
)

// sparseDepth is where sparse attention is timed.
const sparseDepth = 1 << 16

// pickHarness times a Pick from keys of 128, by weights unless it has blocks.
func pickHarness(name string, rows, heads, count int, deal op.Deal, o op.Pick) harness {
	index, copies := op.Index{Size: 128, Deal: deal}, 1
	key := op.Value{Width: index.Size}
	o.Queries = op.Value{Buffer: 1, Width: heads * index.Size}
	inputs := []op.Value{o.Queries}
	if o.Block == 0 {
		o.Weights = op.Value{Buffer: 2, Width: heads}
		inputs = append(inputs, o.Weights)
	}
	if o.Out = (op.Value{Buffer: 3, Width: count * o.Lists(index)}); rows < prefillRows {
		copies = 4
	}
	return harness{name: fmt.Sprintf("pick/%s/%d", name, rows), rows: rows, depth: sparseDepth, copies: copies, build: func() *op.Program {
		p := received(inputs, op.Receive{Value: key, From: keysFeed})
		for o.Cache = 0; o.Cache < copies; o.Cache++ {
			p.Ops, p.Indexes = append(p.Ops, op.KeepIndex{In: key, Cache: o.Cache}, o), append(p.Indexes, index)
		}
		return p
	}}
}

// repickHarness joins the picks of GLM-5 on four ranks.
func repickHarness(rows int) harness {
	const parts, count, copies = 4, 2048, 4
	o := op.Repick{
		In: op.Value{Width: parts * count}, Scores: op.Value{Buffer: 1, Width: parts * count}, Parts: parts, Lists: 1, Out: op.Value{Buffer: 2, Width: count},
	}
	return harness{name: fmt.Sprint("repick/", rows), rows: rows, copies: copies, picks: picks{count, sparseDepth, 1}, build: func() *op.Program {
		return received([]op.Value{o.Scores}, append([]op.Op{op.Receive{Value: o.In, From: listsFeed}}, slices.Repeat([]op.Op{o}, copies)...)...)
	}}
}

// picking has a harness go deep, where its rows see only some picks.
func picking(h harness, lists op.Value, k picks) harness {
	build := h.build
	h.depth, h.picks, h.build = sparseDepth, k, func() *op.Program {
		p := build()
		if lists.Width > 0 {
			p.Ops = slices.Insert(p.Ops, 0, op.Op(op.Receive{Value: lists, From: listsFeed}))
		}
		return p
	}
	return h
}

// blocksHarness is MiniMax M3's attention.
func blocksHarness(kv op.Float, rows int) harness {
	const count, block = 16, 128
	heads := op.Heads{Queries: 64, Group: 16, Size: 128}
	o := op.Attend{
		QKV: op.Value{Width: heads.Width()}, Picks: op.Value{Buffer: 1, Width: heads.KV() * count}, Block: block, Out: op.Value{Buffer: 2, Width: heads.Queries * heads.Size},
	}
	return picking(harness{name: fmt.Sprintf("picked-blocks/%v/%d", kv, rows), q8: kv == op.Q8, rows: rows, copies: 1, build: func() *op.Program {
		p := received([]op.Value{o.QKV}, op.Rotate{QKV: o.QKV, Angles: op.Value{Buffer: 3}, Scale: 1}, o)
		p.Caches = []op.Heads{heads}
		return p
	}}, o.Picks, picks{count, sparseDepth / block, 1})
}

// pooledHarness is DeepSeek V4 Flash's attention, to a window and to so many pooled rows, or all.
func pooledHarness(rows, ratio, count int) harness {
	near := op.Latent{Heads: 64, Size: 512, Window: 128}
	in := op.Value{Width: near.Size}
	o := op.AttendLatent{
		Absorbed: op.Value{Buffer: 1, Width: near.Heads * near.Size}, Scale: 0.01, Cache: 1, Picks: op.Value{Buffer: 2, Width: count}, Near: true,
		Sinks: ones(near.Heads), Out: op.Value{Buffer: 3, Width: near.Heads * near.Size},
	}
	return picking(harness{name: fmt.Sprintf("pooled-latent/%d/%d", ratio, rows), rows: rows, copies: 1, build: func() *op.Program {
		p := received([]op.Value{in, o.Absorbed}, op.KeepLatent{In: in}, op.KeepLatent{In: in, Cache: 1}, o)
		p.Latents = []op.Latent{near, {Heads: near.Heads, Size: near.Size, Deal: op.Deal{Ratio: ratio}}}
		return p
	}}, o.Picks, picks{count, sparseDepth / ratio, ratio})
}

// poolHarness times rows of which the last ends a pool.
func poolHarness(rows int, pooling op.Pooling) harness {
	const copies = 4
	o := op.Pool{In: op.Value{Width: pooling.Width()}, Biases: ones(pooling.Ratio * pooling.Width() / 2), Out: op.Value{Buffer: 1, Width: pooling.Size}}
	return harness{name: fmt.Sprintf("pool/%d/%d", pooling.Ratio, rows), rows: rows, depth: 2*prefillRows - rows, copies: copies, build: func() *op.Program {
		p := repeated(o.In, copies, func(i int) []op.Op {
			o.Cache = i
			return []op.Op{o}
		})
		p.Pools = slices.Repeat([]op.Pooling{pooling}, copies)
		return p
	}}
}

func sparseHarnesses(rows int) []harness {
	all := []harness{
		pickHarness("glm5", rows, 32, 2048, op.Deal{}, op.Pick{}), pickHarness("v4", rows, 64, 512, op.Deal{Ratio: 4}, op.Pick{}),
		pickHarness("m3", rows, 4, 16, op.Deal{}, op.Pick{Block: 128, Recent: 1}), repickHarness(rows),
		pooledHarness(rows, 4, 512), pooledHarness(rows, 128, 0),
		poolHarness(rows, op.Pooling{Size: 512, Ratio: 4, Overlap: true}), poolHarness(rows, op.Pooling{Size: 512, Ratio: 128}),
	}
	for _, kv := range []op.Float{op.F16, op.Q8} {
		lists := op.Value{Buffer: 5, Width: 2048} // GLM-5's attention has Kimi's shape
		all = append(all, picking(latentHarness("picked-latent", kv, rows, lists), lists, picks{lists.Width, sparseDepth, 1}), blocksHarness(kv, rows))
	}
	return all
}
