package model

import "exoc/engine/nn"

var llama = family{
	defaults: Config{Context: 2048, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 1e4}},
	gguf:     "llama",
	record:   dense(func(*nn.Attention, *Model, int) {}),
}
