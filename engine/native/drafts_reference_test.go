//go:build reference

package native_test

import (
	"path/filepath"
	"testing"
)

func TestEveryDrafterOnEverySplit(t *testing.T) {
	var all []pairing
	for _, name := range []string{"llama-f32", "gemma3_text-bf16", "qwen3_5_moe-bf16", "deepseek_v3-bf16"} { // plain, windowed, recurrent, latent
		all = append(all, pairing{name, "lookup", "lookup"}, pairing{name, "self", "self"}, pairing{name, tiny("qwen3-f32"), "model"})
	}
	for _, name := range []string{"deepseek_v3", "glm4_moe", "glm4_moe_lite", "qwen3_5", "qwen3_5_moe", "qwen3_next", "glm5_2", "deepseek_v4", "nemotron_h_latent"} {
		all = append(all, pairing{name + "-bf16", "auto", "mtp"})
	}
	all = append(all, pairing{"minimax_m3-bf16", "auto", "lookup"}, pairing{"gemma4_small-bf16", "auto", "lookup"})
	all = append(all, pairing{"qwen3_5-mlx-bf16", tiny("qwen3_5-bf16"), "mtp"}, pairing{"qwen3_5-gguf-q4_0", tiny("qwen3_5-bf16"), "mtp"},
		pairing{"qwen3-f32", tiny("gemma3_text-bf16"), "model"}, pairing{"qwen3-f32", tiny("qwen3_5-bf16"), "model"})
	for name, kind := range map[string]string{
		"z-lab-dflash": "dflash", "z-lab-dflash-window": "dflash", "deepspec-dflash": "dflash", "deepspec-dspark": "dspark", "speculators-dspark": "dspark",
	} {
		all = append(all, pairing{"qwen3-f32", tinyDrafters + name, kind})
	}
	all = append(all, pairing{"deepseek_v3-mlx4", tinyDrafters + "z-lab-dflash", "dflash"})
	for _, p := range all {
		for split, o := range draftSplits {
			t.Run(p.model+" by "+filepath.Base(p.draft)+" "+split, func(t *testing.T) { p.changesOnlySpeed(t, o) })
		}
	}
}
