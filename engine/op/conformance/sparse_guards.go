package conformance

import "exoc/engine/op"

// sparseProgram has one of each op that the model lacks. It would compute nonsense.
func sparseProgram() (*op.Program, op.Limits) {
	buffers := 0
	v := func(width int) op.Value {
		buffers++
		return op.Value{Buffer: buffers, Width: width}
	}
	zeros := func(n int) []float32 { return make([]float32, n) }
	scan := op.Scan{
		In: v(96), Gates: v(34), Groups: 1, Group: 2, HeadSize: 16, StateWidth: 32, Decays: zeros(2), StepBiases: zeros(2), Skips: zeros(2), Out: v(32),
	}
	p := program(
		op.Angles{Frequencies: zeros(4), Lag: 3, Out: v(8)},
		op.Turn{Value: v(64), Size: 32, Bias: zeros(32), Norm: op.Norm{Weight: zeros(32)}, Angles: v(16), First: 16, Mixed: true},
		op.Gate{Value: v(32), Ups: op.Piece{Value: v(96), Columns: op.Range{Start: 32, End: 64}}},
		op.Place{In: op.Value{Width: 5, Drawn: true}, Out: v(5)},
		op.KeepIndex{In: v(32)},
		op.Pick{Queries: v(64), Block: 4, Recent: 1, Out: v(6)},
		op.Repick{In: v(12), Scores: v(12), Parts: 2, Lists: 2, Out: v(6)},
		op.Rotate{QKV: v(32), Angles: v(0), NoKeys: true},
		op.Attend{QKV: v(32), Picks: v(6), Block: 4, Out: v(32)},
		op.KeepLatent{In: v(32)},
		op.AttendLatent{Absorbed: v(64), Cache: 1, Picks: v(3), Near: true, Sinks: zeros(2), Out: v(64)},
		op.Pool{In: v(128), Biases: zeros(256), Out: v(32)},
		op.Blend{In: v(128), Logits: v(24), Gains: zeros(24), Biases: zeros(24), Rounds: 2, Out: v(32), Mixes: v(20)},
		op.Spread{In: v(32), Mixes: v(20), Out: v(128)},
		op.Convolve{In: v(32), Weights: zeros(op.Taps * 32), Bias: zeros(32), State: 1, Out: v(32)},
		scan,
		op.Route{Logits: v(30), Sigmoid: true, Rooted: true, Given: v(2), Gains: zeros(30), Out: v(4)},
	)
	p.Caches = []op.Heads{{Queries: 4, Group: 2, Size: 8}}
	p.Latents = []op.Latent{{Heads: 2, Size: 32, Window: 5}, {Heads: 2, Size: 32, Deal: op.Deal{Ratio: 4}}}
	p.Indexes, p.Pools = []op.Index{{Size: 32}}, []op.Pooling{{Size: 32, Ratio: 4, Overlap: true}}
	p.States = []int{scan.StateSize(), (op.Taps - 1) * 32}
	return p, op.Limits{Rows: 2, Draws: 1, Context: 2, Pages: 2, Slots: 1, PageRun: 2, KV: op.F16}
}

// with adds a cache that no op uses.
func with(cache any) func(*op.Program, *op.Limits) {
	return func(p *op.Program, _ *op.Limits) {
		switch c := cache.(type) {
		case op.Heads:
			p.Caches = append(p.Caches, c)
		case op.Latent:
			p.Latents = append(p.Latents, c)
		case op.Index:
			p.Indexes = append(p.Indexes, c)
		case op.Pooling:
			p.Pools = append(p.Pools, c)
		}
	}
}

// badSparsePrograms each spoil it in one way.
var badSparsePrograms = map[string]func(*op.Program, *op.Limits){
	"heads with a ratio":        with(op.Heads{Group: 1, Size: 8, Deal: op.Deal{Ratio: 2}}),
	"a ratio of three":          with(op.Latent{Size: 32, Deal: op.Deal{Ratio: 3}}),
	"a negative ratio":          with(op.Latent{Size: 32, Deal: op.Deal{Ratio: -4}}),
	"a ratio beyond the run":    with(op.Latent{Size: 32, Deal: op.Deal{Ratio: 128}}),
	"a turn beyond the ranks":   with(op.Latent{Size: 32, Deal: op.Deal{Ranks: 2, Turn: 2, Ratio: 4}}),
	"a window with a ratio":     with(op.Latent{Size: 32, Window: 5, Deal: op.Deal{Ratio: 4}}),
	"a window with a rope":      with(op.Latent{Size: 32, Rope: 8, Window: 5}),
	"a negative latent window":  with(op.Latent{Size: 32, Window: -1}),
	"an index too wide":         with(op.Index{Size: op.MaxIndexSize + 32}),
	"an index of odd size":      with(op.Index{Size: 40}),
	"an index beyond the run":   with(op.Index{Size: 32, Deal: op.Deal{Ratio: 4}}),
	"a pool too long":           with(op.Pooling{Size: 32, Ratio: 2 * op.MaxRatio}),
	"a pool of nothing":         with(op.Pooling{Size: 32}),
	"a pool of odd size":        with(op.Pooling{Size: 8, Ratio: 4}),
	"a negative lag":            edit(func(o *op.Angles) { o.Lag = -1 }),
	"a turn of no size":         edit(func(o *op.Turn) { o.Size = 0 }),
	"a turn of half a head":     edit(func(o *op.Turn) { o.Value.Width = 48 }),
	"a turn beyond the head":    edit(func(o *op.Turn) { o.First = 24 }),
	"a turn before the head":    edit(func(o *op.Turn) { o.First = -8 }),
	"a turn's short bias":       edit(func(o *op.Turn) { o.Bias = o.Bias[1:] }),
	"a bias with no norm":       edit(func(o *op.Turn) { o.Norm = op.Norm{} }),
	"a turn's short norm":       edit(func(o *op.Turn) { o.Bias, o.Norm.Weight = nil, o.Norm.Weight[1:] }),
	"too wide to mix":           edit(func(o *op.Turn) { *o = op.Turn{Value: op.Value{Width: 256}, Size: 256, Mixed: true} }),
	"ups beyond their value":    edit(func(o *op.Gate) { o.Ups.Value.Width = 63 }),
	"too few ups":               edit(func(o *op.Gate) { o.Value.Width = 64 }),
	"placing what is not drawn": edit(func(o *op.Place) { o.In.Drawn = false }),
	"a narrow place":            edit(func(o *op.Place) { o.Out.Width-- }),
	"a key with no index":       edit(func(o *op.KeepIndex) { o.Cache = 1 }),
	"a narrow key":              edit(func(o *op.KeepIndex) { o.In.Width-- }),
	"a pick with no index":      edit(func(o *op.Pick) { o.Cache = -1 }),
	"a pick with no query":      edit(func(o *op.Pick) { o.Queries.Width = 0 }),
	"half a query":              edit(func(o *op.Pick) { o.Queries.Width += 16 }),
	"too many index heads":      edit(func(o *op.Pick) { o.Queries.Width, o.Out.Width = 32*(op.MaxIndexHeads+1), op.MaxIndexHeads+1 }),
	"unequal lists":             edit(func(o *op.Pick) { o.Out.Width++ }),
	"too many picks":            edit(func(o *op.Pick) { o.Out.Width = 2 * (op.MaxPicks + 1) }),
	"no block and no weights":   edit(func(o *op.Pick) { o.Block, o.Recent = 0, 0 }),
	"a block and weights":       edit(func(o *op.Pick) { o.Weights.Width = 2 }),
	"too few weights":           edit(func(o *op.Pick) { o.Weights.Width, o.Block, o.Recent = 1, 0, 0 }),
	"a block of three":          edit(func(o *op.Pick) { o.Block = 3 }),
	"more recent than picked":   edit(func(o *op.Pick) { o.Recent = 4 }),
	"scores of a whole index":   edit(func(o *op.Pick) { o.Scores.Width = o.Out.Width }),
	"a dealt pick with none":    func(p *op.Program, _ *op.Limits) { p.Indexes[0].Deal.Ranks = 2 },
	"blocks with a ratio":       func(p *op.Program, _ *op.Limits) { p.Indexes[0].Deal.Ratio = 2 },
	"too few scores":            edit(func(o *op.Repick) { o.Scores.Width-- }),
	"too many parts":            edit(func(o *op.Repick) { o.Parts++ }),
	"no lists":                  edit(func(o *op.Repick) { o.Lists = 0 }),
	"neither keys nor queries":  edit(func(o *op.Rotate) { o.NoQueries = true }),
	"keys where none are":       edit(func(o *op.Rotate) { o.QKV.Width = 64 }),
	"a list short":              edit(func(o *op.Attend) { o.Picks.Width-- }),
	"picks of no block":         edit(func(o *op.Attend) { o.Block = 0 }),
	"a block too long":          edit(func(o *op.Attend) { o.Block = 2 * op.MaxBlock }),
	"picks ahead":               edit(func(o *op.Attend) { o.Ahead = true }),
	"picks in a window":         func(p *op.Program, _ *op.Limits) { p.Caches[0].Window = 5 },
	"gates that are not there":  func(p *op.Program, _ *op.Limits) { p.Caches[0].Gates = 1 },
	"a narrow latent":           edit(func(o *op.KeepLatent) { o.In.Width-- }),
	"queries with no rope":      edit(func(o *op.AttendLatent) { o.Queries.Width = 16 }),
	"nothing near":              edit(func(o *op.AttendLatent) { o.Cache, o.Picks.Width = 0, 0 }),
	"latents picked in window":  edit(func(o *op.AttendLatent) { o.Cache, o.Near = 0, false }),
	"too many latents picked":   edit(func(o *op.AttendLatent) { o.Picks.Width = op.MaxPicks + 1 }),
	"a sink short":              edit(func(o *op.AttendLatent) { o.Sinks = o.Sinks[1:] }),
	"near with no window":       func(p *op.Program, _ *op.Limits) { p.Latents[0].Window = 0 },
	"a pool with no cache":      edit(func(o *op.Pool) { o.Cache = 1 }),
	"a pool's short biases":     edit(func(o *op.Pool) { o.Biases = o.Biases[1:] }),
	"a narrow pool":             edit(func(o *op.Pool) { o.Out.Width-- }),
	"a stream short":            edit(func(o *op.Blend) { o.In.Width -= 32 }),
	"a gain short":              edit(func(o *op.Blend) { o.Gains = o.Gains[1:] }),
	"logits for no mixes":       edit(func(o *op.Blend) { o.Mixes.Width = 0 }),
	"no rounds":                 edit(func(o *op.Blend) { o.Rounds = 0 }),
	"too many rounds":           edit(func(o *op.Blend) { o.Rounds = op.MaxRounds + 1 }),
	"too few mixes":             edit(func(o *op.Spread) { o.Mixes.Width-- }),
	"a spread in place":         edit(func(o *op.Spread) { o.In.Buffer = o.Out.Buffer }),
	"a convolution's bias":      edit(func(o *op.Convolve) { o.Bias = o.Bias[1:] }),
	"another's state":           edit(func(o *op.Scan) { o.State = 1 }),
	"a skip short":              edit(func(o *op.Scan) { o.Skips = o.Skips[1:] }),
	"no room for the steps":     edit(func(o *op.Scan) { o.Gates.Width = 32 }),
	"no C":                      edit(func(o *op.Scan) { o.In.Width -= 32 }),
	"a rooted softmax":          edit(func(o *op.Route) { o.Sigmoid = false }),
	"too few given":             edit(func(o *op.Route) { o.Given.Width-- }),
	"too many chosen":           edit(func(o *op.Route) { o.Given.Width, o.Out.Width = 0, 2*(op.MaxChosen+1) }),
}
