package model

import "exoc/engine/nn"

// Qwen2 has biases on Q, K and V, which blocks take from any checkpoint that has them.
var qwen2 = family{defaults: qwenDefaults(0), gguf: "qwen2", record: dense(qwenWindow)}

// Qwen3 norms each query and key head instead.
var qwen3 = family{
	defaults: qwenDefaults(128),
	gguf:     "qwen3",
	record: dense(func(a *nn.Attention, m *Model, layer int) {
		qwenWindow(a, m, layer)
		a.HeadNorms = true
	}),
}

func qwenDefaults(headSize int) Config {
	return Config{HeadSize: headSize, Context: 32768, Epsilon: 1e-6, Window: new(4096), FullLayers: 28, Rope: nn.RopeConfig{Theta: 1e4}}
}

func qwenWindow(a *nn.Attention, m *Model, layer int) {
	if m.UseWindow {
		a.Window = m.window(layer, m.FullLayers)
	}
}
