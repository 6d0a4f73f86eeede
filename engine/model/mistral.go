package model

import "exoc/engine/nn"

// Mistral is Llama with a sliding window. In GGUF it is called llama, and has no window.
var mistral = family{
	defaults: Config{KVHeads: 8, Context: 131072, Epsilon: 1e-6, Window: new(4096), Rope: nn.RopeConfig{Theta: 1e4}},
	record:   dense(func(a *nn.Attention, m *Model, layer int) { a.Window = m.window(layer, 0) }),
}

// Ministral 3 also makes its queries larger beyond the context that it was trained on.
var ministral3 = family{
	defaults: Config{
		KVHeads: 8, HeadSize: 128, Context: 262144, Epsilon: 1e-5,
		Rope: nn.RopeConfig{Type: "yarn", Theta: 1e6, Factor: 16, Trained: 16384, MScale: 1, MScaleAll: 1, QueryGrowth: 0.1},
	},
	gguf: "mistral3",
	record: dense(func(a *nn.Attention, m *Model, layer int) {
		a.Window, a.Growth, a.GrowthPeriod = m.window(layer, 0), m.Rope.QueryGrowth, int(m.Rope.Trained)
	}),
}
