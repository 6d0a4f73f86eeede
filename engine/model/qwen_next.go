package model

import "exoc/engine/nn"

// In Qwen3-Next three layers in four are gated delta nets, and the fourth is gated attention. Qwen3.5 and 3.6 differ only in their
// files, and in whether they have experts.
var (
	qwen3Next = qwenHybrid(512, 10)
	qwen35MoE = qwenHybrid(256, 8)
	qwen35    = qwenHybrid(0, 0)
)

func qwenHybrid(experts, chosen int) family {
	return family{
		defaults: Config{
			KVHeads: 2, HeadSize: 256, Context: 32768, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 1e4, Partial: 0.25}, Period: 4,
			Experts: experts, Chosen: chosen, ExpertInner: 512, SharedInner: 512, Renormalize: true,
			DeltaKeyHeads: 16, DeltaValueHeads: 32, DeltaKeySize: 128, DeltaValueSize: 128, ConvolutionTaps: 4,
		},
		layerTypes: []string{"full_attention", "linear_attention"},
		mtpLayer:   "full_attention",
		layer:      qwenHybridLayer,
	}
}

func qwenHybridLayer(c *Config, i int) layer {
	a, e := c.attention(i), c.experts()
	a.Norms, a.Gate, e.SharedGate = nn.EachHead, nn.ChannelGates, true
	l := layer{mixer: a, mlp: c.denseOrSparse(i, c.mlp(), e)}
	if !c.full(i) {
		l.mixer = nn.DeltaNet{
			KeyHeads: c.DeltaKeyHeads, ValueHeads: c.DeltaValueHeads, KeySize: c.DeltaKeySize, ValueSize: c.DeltaValueSize,
			Taps: c.ConvolutionTaps, Cyclic: c.CyclicHeads, Epsilon: c.Epsilon,
		}
	}
	return l
}
