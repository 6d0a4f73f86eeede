package model

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// sparing has configs of the families whose layers need more than the residual, or keep less than every position.
var sparing = map[string]string{
	"glm_moe_dsa": `"index_topk_pattern": "FSSFSS", "n_routed_experts": 8`,
	"deepseek_v4": `"compress_ratios": [0, 4, 128, 4, 128, 0, 0], "n_routed_experts": 8, "num_hash_layers": 2`,
	"minimax_m3": `"num_local_experts": 8, "moe_layer_freq": [0, 1, 1, 1, 1, 1], ` +
		`"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 1, 1, 1]}`,
	"nemotron_h": `"hybrid_override_pattern": "M*EM-E", "moe_intermediate_size": 256, "moe_shared_expert_intermediate_size": 256, "moe_latent_size": 128`,
	"gemma4_text": `"full_attention_interval": 2, "num_key_value_heads": 1, "num_kv_shared_layers": 3, "hidden_size_per_layer_input": 64, ` +
		`"use_double_wide_mlp": true`,
}

func sparingConfig(family string, more ...string) []byte {
	return []byte(`{"num_hidden_layers": 6, "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 16, "vocab_size": 1000, ` +
		strings.Join(append([]string{`"model_type": "` + family + `"`, sparing[family]}, more...), ", ") + "}")
}

// checkAlone checks a program under the least limits that it can have.
func checkAlone(p *op.Program) error {
	return p.Check(op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: p.PageRun(), PageRun: p.PageRun(), WindowPages: 1, Slots: 1})
}

// Whatever the plan, programs are sound, and each rank receives what another sends it, in that order.
func TestExchangesPairUp(t *testing.T) {
	shares := rapid.SliceOfN(rapid.Float64Range(0.01, 1), 1, 5)
	rapid.Check(t, func(t *rapid.T) {
		m := must(FromJSON(sparingConfig(rapid.SampledFrom(slices.Sorted(maps.Keys(sparing))).Draw(t, "family"))))
		plan := nn.PipelinePlan(m.Layers, shares.Draw(t, "stages"))
		for i := range plan {
			s := &plan[i]
			s.Shares, s.Context, s.Unlike = shares.Draw(t, "shares"), rapid.Bool().Draw(t, "context"), rapid.Bool().Draw(t, "unlike")
		}
		sent, received := map[[2]int][]int{}, map[[2]int][]int{}
		for rank := range plan.Size() {
			p := must(m.Record(weights.Random{}, plan, rank))
			if err := checkAlone(p); err != nil {
				t.Fatal(err)
			}
			note := func(widths map[[2]int][]int, from, to int, pieces ...op.Piece) {
				width := 0
				for _, piece := range pieces {
					width += piece.Columns.Len()
				}
				widths[[2]int{from, to}] = append(widths[[2]int{from, to}], width)
			}
			for _, o := range p.Ops {
				switch o := o.(type) {
				case op.Send:
					note(sent, rank, o.To, op.Piece{Columns: op.Range{End: o.Value.Width}})
				case op.Receive:
					note(received, o.From, rank, op.Piece{Columns: op.Range{End: o.Value.Width}})
				case op.Trade:
					for seat := range o.Sends {
						note(sent, rank, o.Ranks.Start+seat, o.Sends[seat]...)
						note(received, o.Ranks.Start+seat, rank, o.Receives[seat]...)
					}
				}
			}
		}
		if diff := cmp.Diff(sent, received); diff != "" {
			t.Errorf("(-sent +received):\n%s", diff)
		}
	})
}

func TestOnlyDrawnRowsPassTheLayersThatCacheNothing(t *testing.T) {
	var drawn []bool
	for _, o := range whole(must(FromJSON(sparingConfig("gemma4_text"))), weights.Random{}).Ops {
		if o, ok := o.(op.Product); ok && o.Finish == op.Gated {
			drawn = append(drawn, o.In.Drawn)
		}
	}
	if want := []bool{false, false, true, true, true, true}; !slices.Equal(drawn, want) {
		t.Errorf("the MLPs that take only drawn rows are %v, want %v", drawn, want)
	}
}

func TestDealtIndexesFallWithTheRanks(t *testing.T) {
	m, plan := must(FromJSON(sparingConfig("glm_moe_dsa"))), nn.TensorPlan(6, []float64{3, 2, 1, 1})
	plan[0].Context = true
	const latents, keys = 6 * (512 + 64) * 2, 2 * (128 + 4)
	if got := must(m.Record(weights.Random{}, plan, 0)).PositionBytes(op.F16); got != (latents+keys)/4 {
		t.Errorf("a rank keeps %d bytes of a position, want %d", got, (latents+keys)/4)
	}
}

func TestBadSparingConfigs(t *testing.T) {
	for _, tc := range [][3]string{
		{"glm_moe_dsa", `"index_topk_pattern": "SFFFFF"`, "first layer shares"},
		{"glm_moe_dsa", `"index_topk_pattern": "FX"`, `layer type "X"`},
		{"glm_moe_dsa", `"index_topk_pattern": "FS"`, "2 indexer_types for 6 layers"},
		{"glm_moe_dsa", `"index_topk": 0`, "picks 0"},
		{"glm_moe_dsa", `"index_head_dim": 48`, "heads of 48"},
		{"glm_moe_dsa", `"q_lora_rank": null`, "no q_lora_rank"},
		{"deepseek_v4", `"compress_ratios": [0, 2, 2, 1, 1, 0]`, `layer type "2"`},
		{"deepseek_v4", `"compress_ratios": null`, "needs compress_ratios"},
		{"deepseek_v4", `"compress_rate_hca": 96`, "compresses by 96"},
		{"deepseek_v4", `"hc_mult": 2`, "hc_mult"},
		{"deepseek_v4", `"o_groups": 3`, "3 o_groups"},
		{"deepseek_v4", `"scoring_func": "sigmoid"`, "sqrtsoftplus"},
		{"minimax_m3", `"index_n_heads": 2`, "each of the 4 KV heads"},
		{"minimax_m3", `"index_block_size": 100`, "blocks of 100"},
		{"minimax_m3", `"sparse_attention_config": {"sparse_init_block": 1}`, "sparse_init_block"},
		{"nemotron_h", `"hybrid_override_pattern": "M?"`, `layer type "?"`},
		{"nemotron_h", `"time_step_limit": [0.001, 0.1]`, "time_step_limit"},
		{"nemotron_h", `"mamba_head_dim": 40`, "40 by 128"},
		{"gemma4_text", `"hidden_size_per_layer_input": 8`, "hidden_size_per_layer_input is 8"},
	} {
		t.Run(tc[1], func(t *testing.T) {
			_, err := FromJSON(sparingConfig(tc[0], tc[1]))
			wantError(t, err, tc[2])
		})
	}
}

func TestATableOfExpertsIsChecked(t *testing.T) {
	p := whole(must(FromJSON(sparingConfig("deepseek_v4"))), presentTables{})
	i := slices.IndexFunc(p.Weights(), func(w op.Weight) bool { return w.Columns.Len() == 6 })
	wantError(t, p.Weights()[i].ReadPanel(new(op.Slab), 0, 1), "gives token 0 the experts")
}

// presentTables passes random numbers off as a checkpoint's lists of experts.
type presentTables struct{ weights.Random }

func (presentTables) Has(name string) bool { return strings.HasSuffix(name, "tid2eid.weight") }
