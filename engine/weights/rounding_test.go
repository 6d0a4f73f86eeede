package weights

import (
	"testing"

	"pgregory.net/rapid"

	"exoc/engine/op"
)

func TestQuantizeMatchesGGUFPy(t *testing.T) {
	floats := fixtureSource(t, 0, "floats")
	checkShares(t, matchesFixture(t, Quantize(floats, Rounding{Format: "q4"}), "Q4_0.rounded"), func(*rapid.T, op.Weight) {})
	checkShares(t, matchesFixture(t, Quantize(floats, Rounding{Format: "q8"}), "Q8_0.rounded"), func(*rapid.T, op.Weight) {})
}

func TestQuantizeMatchesMLX(t *testing.T) {
	c := floatsFixture(t)
	for _, module := range []string{"unrounded_f32", "unrounded_bf16"} {
		checkShares(t, matchesDigest(t, c, Quantize(c, Rounding{Format: "mxfp8"}), module), func(*rapid.T, op.Weight) {})
	}
}

func TestQuantizeChoosesFormats(t *testing.T) {
	const layer, shared = "model.layers.1.", "model.layers.1.mlp.shared_experts.up_proj"
	q4 := Rounding{Format: "q4"}
	ignoring := func(patterns ...string) Rounding { return Rounding{Format: "q4", Ignore: patterns} }
	for _, tc := range []struct {
		Rounding
		module, want string
	}{
		{q4, layer + "mlp.gate_proj", "q4"}, {q4, layer + "per_layer_input_gate", "q4"}, {q4, shared, "q4"},
		{q4, "model.embed_tokens", "q8"}, {q4, "model.embed_tokens_per_layer", "q8"}, {q4, "lm_head", "q8"}, {Rounding{Format: "mxfp8"}, "lm_head", "mxfp8"},
		{q4, "shared", "q8"}, {q4, "text_model.embeddings.token_embedding", "q8"}, {q4, "text_model.embeddings.position_embedding", ""},
		{q4, "proj_out", "q8"}, {q4, "single_transformer_blocks.0.proj_out", "q4"}, {q4, "transformer_blocks.0.img_mod.1", "q8"},
		{q4, layer + "mlp.gate", ""}, {q4, layer + "mlp.gate.tid2eid", ""}, {q4, layer + "mlp.shared_expert_gate", ""},
		{q4, layer + "attn_hc", ""}, {q4, layer + "ffn_hc", ""}, {q4, "model.hc_head", ""}, {q4, layer + "self_attn.indexer.weights_proj", ""},
		{Rounding{Format: "q4", Shared: "mxfp8"}, shared, "mxfp8"}, {Rounding{Format: "q4", Shared: "none"}, shared, ""},
		{Rounding{Shared: "q8"}, shared, "q8"}, {Rounding{Shared: "q8"}, layer + "mlp.experts.0.up_proj", ""},
		{ignoring("lm_head"), "lm_head", ""}, {ignoring("x", "layers.1"), shared, ""}, {ignoring("layers.1"), "model.layers.10.mlp.up_proj", "q4"},
		{ignoring("mlp.*_proj"), shared, ""}, {ignoring("experts"), shared, "q4"}, {ignoring("*experts*"), shared, ""},
	} {
		if got := must(Quantize(Random{}, tc.Rounding).Matrix(tc.module, 2, 64)).Format(); got != roundedFormats[tc.want] {
			t.Errorf("%+v: %s is in %s, want %q", tc.Rounding, tc.module, got.Name(), tc.want)
		}
	}
	if got := must(Quantize(Random{}, q4).Matrix("w", 2, 48)).Format(); got.Quantized() {
		t.Errorf("rows that are not whole groups are in %v", got)
	}
}

func TestCodesAreNotRoundedAgain(t *testing.T) {
	const config = `{"num_hidden_layers": 1, "num_attention_heads": 1, "qk_nope_head_dim": 32, "v_head_dim": 32}`
	const attention = "model.layers.0.self_attn."
	s := Quantize(must(scaledForms(64, 32)["MXFP8"].open(config, attention+"kv_b_proj")), Rounding{Format: "q4"})
	for module, want := range map[string]op.Format{"embed_q.0": {Float: op.F32}, "unembed_out.0": op.MXFP8} {
		if got := must(s.Matrix(attention+module, 32, 32)).Format(); got != want {
			t.Errorf("%s is in %s", module, got.Name())
		}
	}
}

func TestRoundingThatWouldDoNothing(t *testing.T) {
	for _, tc := range []struct {
		model string
		Rounding
		want string
	}{
		{"kimi_k25-int4", Rounding{Format: "q8", Shared: "mxfp8", Ignore: []string{"embed_q", "experts", "lm_head"}}, ""},
		{"deepseek_v3-bf16", Rounding{Format: "q8", Ignore: []string{"eh_proj"}}, ""},
		{"llama-mlx4", Rounding{Format: "none"}, ""},
		{"llama-mlx4", Rounding{Format: "q8"}, "already quantized"},
		{"llama-f32", Rounding{Format: "q8", Ignore: []string{"*"}}, "ignore fewer"},
		{"deepseek_v3-bf16", Rounding{Format: "q8", Shared: "q4", Ignore: []string{"shared_experts"}}, "no shared experts"},
		{"deepseek_v3-bf16", Rounding{Format: "q8", Shared: "none", Ignore: []string{"mlp.gate"}}, ""},
		{"llama-f32", Rounding{Shared: "q8"}, "no shared experts"},
		{"llama-f32", Rounding{Format: "q8", Ignore: []string{"mlp", "o_pro"}}, `"o_pro" matches no module`},
		{"llama-f32", Rounding{Format: "q8", Ignore: []string{"layers.99"}}, "end in down_proj, embed_tokens, "},
	} {
		if err := open(t, tinyModels+tc.model).CheckRounding(tc.Rounding); tc.want != "" {
			wantError(t, err, tc.want)
		} else if err != nil {
			t.Errorf("%s: %v", tc.model, err)
		}
	}
}
