package model

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

const tinyModels = "../../testdata/models/"

// must is for steps whose failure leaves nothing to test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.ContainsAny(err.Error(), "\n\x1b") {
		t.Errorf("got the error %q, want one plain line with %q", err, words)
	}
}

func whole(m *Model, source weights.Source) *op.Program {
	return must(m.Record(source, nn.TensorPlan(m.Layers, []float64{1}), 0))
}

// reading is what a config means for the computation.
type reading struct {
	Frequencies   []float32
	Gain, Epsilon float32
	Windows       []int
	Weights       int64 // the numbers in all matrices, for the families that have only these and their frequencies
}

func TestConfigsMeanWhatTheyDoInTransformers(t *testing.T) {
	var cases map[string]struct {
		Config json.RawMessage
		reading
	}
	must(weights.ReadJSON("../../testdata/configs.json", &cases))
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			m, err := FromJSON(tc.Config)
			if err != nil {
				t.Fatal(err)
			}
			var got reading
			p := whole(m, weights.Random{})
			for _, o := range p.Ops {
				switch o := o.(type) {
				case op.Angles:
					got.Frequencies, got.Gain = o.Frequencies, o.Gain
				case op.Attend:
					got.Windows = append(got.Windows, p.Caches[o.Cache].Window)
				case op.Product:
					got.Epsilon = max(got.Epsilon, o.Norm.Epsilon)
				}
			}
			if tc.Weights > 0 {
				got = reading{Frequencies: got.Frequencies}
				for _, w := range p.Weights() {
					got.Weights += int64(w.Rows.Len()) * int64(w.Columns.Len())
				}
			}
			if diff := cmp.Diff(tc.reading, got, cmpopts.EquateApprox(2e-6, 0)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// withKeys adds keys to a tiny model's config.json. Of two with one name, the later counts.
func withKeys(model, keys string) []byte {
	config := strings.TrimSpace(string(must(os.ReadFile(tinyModels + model + "/config.json"))))
	return []byte(strings.TrimSuffix(config, "}") + "," + keys + "}")
}

func TestYaRNLengthensTheContext(t *testing.T) {
	m := must(FromJSON(withKeys("qwen2-bf16", `"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 512}`)))
	if m.Context != 2048 {
		t.Errorf("the context is %d, want 2048", m.Context)
	}
}

func open(t *testing.T, path string) *weights.Checkpoint {
	c := must(weights.Open(tinyModels + path))
	t.Cleanup(func() { must(0, c.Close()) })
	return c
}

func TestAStoredHeadWinsOverTying(t *testing.T) {
	c := open(t, "llama-f32")
	c.Config = withKeys("llama-f32", `"tie_word_embeddings": true`)
	m := must(Open(c))
	matrices := whole(m, c).Weights()
	if head := must(c.Matrix("lm_head", m.Vocabulary, m.Hidden)); matrices[len(matrices)-1].Matrix != head {
		t.Error("the last product is not by lm_head")
	}
}

func TestAHeadMayBeMissingOnlyIfTied(t *testing.T) {
	for keys, tied := range map[string]bool{
		`"text_config": {SHAPE}`:                                                            false,
		`"text_config": {SHAPE}, "tie_word_embeddings": false`:                              false,
		`"text_config": {SHAPE}, "tie_word_embeddings": true`:                               true,
		`"text_config": {SHAPE, "tie_word_embeddings": true}, "tie_word_embeddings": false`: true,
	} {
		const shape = `"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 32`
		matrices := whole(must(FromJSON([]byte(`{"model_type": "qwen3_5", `+strings.Replace(keys, "SHAPE", shape, 1)+"}"))), weights.Random{}).Weights()
		if got := len(matrices) == 9; got != tied { // the embedding, five of the delta net, and three of the MLP
			t.Errorf("%s: %d matrices", keys, len(matrices))
		}
	}
}

func TestBadConfigs(t *testing.T) {
	for keys, want := range map[string]string{
		`"model_type": "gpt2"`:                     `family "gpt2" is not supported; exoc runs deepseek_v3, `,
		`"model_type": "t5", "hidden_size": [1]`:   `family "t5"`,
		`"model_type": ""`:                         `family ""`,
		`"model_type": 3`:                          "model_type",
		`"hidden_size": "64"`:                      "hidden_size",
		`"hidden_size": 0`:                         "hidden_size is 0",
		`"num_hidden_layers": 1000000000`:          "num_hidden_layers is 1000000000",
		`"num_attention_heads": -4`:                "num_attention_heads is -4",
		`"num_key_value_heads": 3`:                 "cannot share 3 KV heads",
		`"head_dim": 15`:                           "size 15",
		`"head_dim": 1024`:                         "head_dim is 1024",
		`"rms_norm_eps": -1`:                       "rms_norm_eps",
		`"hidden_act": "gelu"`:                     `"gelu" is not supported`,
		`"sliding_window": -1`:                     "sliding_window is -1",
		`"layer_types": ["full_attention"]`:        "1 layer_types for 2 layers",
		`"layer_types": ["full_attention", "ssm"]`: `layer type "ssm" is not supported`,

		`"rope_theta": [1e4]`:        "rope_theta lists 1 layers of 2",
		`"swiglu_limits": [7, -1]`:   "swiglu_limit is -1",
		`"attn_type_list": [1, 0]`:   `attn_type_list has "0"`,
		`"topk_method": "greedy"`:    `topk_method has "greedy"`,
		`"num_kv_shared_layers": 20`: "num_kv_shared_layers is 20",
		`"moe_layers_enum": "1,x"`:   "moe_layers_enum",

		`"rope_theta": -1`:                                                         "makes no sense",
		`"rope_scaling": {"type": "longrope"}`:                                     `"longrope" is not supported`,
		`"rope_scaling": {"type": "linear"}`:                                       "makes no sense",
		`"rope_scaling": {"type": "llama3", "factor": 8}`:                          "low_freq_factor",
		`"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1e300}`: "makes no sense",
		`"model_type": "ministral3", "head_dim": 16, "rope_scaling": {"llama_4_scaling_beta": 0.1, "original_max_position_embeddings": -1}`: "original_max_position_embeddings",

		`"num_hidden_layers": 3`:                `has no tensor "model.layers.2.`,
		`"num_hidden_layers": 1`:                `has the tensor "model.layers.1.`,
		`"intermediate_size": 128`:              "[64 96], but the config asks for [64 128]",
		`"vocab_size": 301`:                     "asks for [301 64]",
		`"tie_word_embeddings": false`:          `has no tensor "lm_head.weight"`,
		`"model_type": "qwen3", "head_dim": 16`: "q_norm",
	} {
		t.Run(keys, func(t *testing.T) {
			c := open(t, "llama-f16")
			c.Config = withKeys("llama-f16", keys)
			_, err := Open(c)
			wantError(t, err, want)
			wantError(t, err, "llama-f16")
		})
	}
}

func TestBadGGUFMetadata(t *testing.T) {
	for _, tc := range []struct {
		key   string
		value any
		want  string
	}{
		{"general.architecture", "mamba", `family "mamba"`},
		{"general.architecture", nil, `family ""`},
		{"llama.expert_count", 8., "llama with experts"},
		{"llama.block_count", "2", "num_hidden_layers is 0"},
		{"llama.block_count", 1., `has the tensor "blk.1.`},
		{"llama.embedding_length", math.NaN(), "hidden_size"},
		{"llama.attention.layer_norm_rms_epsilon", math.Inf(1), "rms_norm_eps"},
		{"llama.rope.dimension_count", 8., "8 of a head's 16 channels"},
		{"llama.rope.scaling.type", "longrope", `"longrope"`},
		{"tokenizer.ggml.tokens", []string{"a"}, "asks for [1 64]"},
	} {
		t.Run(fmt.Sprint(tc.key, "=", tc.value), func(t *testing.T) {
			c := open(t, "llama-linear-bias-gguf-f16/model.gguf")
			c.Metadata[tc.key] = tc.value
			_, err := Open(c)
			wantError(t, err, tc.want)
		})
	}
}

// A config that is accepted gives a program that a device accepts. It is also tried as a drafter's, and as one that lays out a file.
func FuzzConfig(f *testing.F) {
	for _, name := range []string{"llama-llama3-f32", "mistral3-f32", "qwen3-layer-types-yarn-bf16"} {
		f.Add(must(os.ReadFile(tinyModels + name + "/config.json")))
	}
	for family := range sparing {
		f.Add(sparingConfig(family))
	}
	f.Add([]byte(`{"model_type": "mistral3", "text_config": {"text_config": {"a": "an object within"}, "b": [1, 2]}}`))
	for _, folder := range []string{
		"models/llama-mixed-mlx4", "models/kimi_k25-int4", "models/qwen3_next-bf16", "formats/deepseek_v3-fp8", "drafters/z-lab-dflash", "drafters/speculators-dspark",
	} {
		f.Add(must(os.ReadFile("../../testdata/" + folder + "/config.json")))
	}
	f.Add([]byte("\ufeff" + `{"model_type": "nemotron_h", "time_step_limit": [0.0, Infinity]}`))
	fused := &fstest.MapFile{Data: must(os.ReadFile(tinyModels + "qwen3_next-bf16/model.safetensors"))}
	f.Fuzz(func(t *testing.T, config []byte) {
		if m, err := FromJSON(config); err == nil && m.Layers*m.Hidden < 1<<20 {
			must(0, checkAlone(whole(m, weights.Random{})))
		}
		if k, layers, err := readBlock(config); err == nil {
			_ = k.check(layers, layers)
		}
		_, _ = weights.OpenFS(fstest.MapFS{"config.json": {Data: config}, "model.safetensors": fused}, ".")
	})
}

// A file with a patched header is refused, or all its weights can be read.
func FuzzOpen(f *testing.F) {
	files := []string{
		"llama-gguf-q4_0/model.gguf", "llama-llama3-gguf-f32/model.gguf", "llama-mixed-mlx4/model.safetensors",
		"qwen3_next-gguf-f16/model.gguf", "step3p5-gguf-f16/model.gguf", "gemma4_moe-gguf-f16/model.gguf", "deepseek_v3-gguf-f16/model.gguf",
		"glm5_2-gguf-f16/model.gguf", "deepseek_v4-gguf-mxfp4/model.gguf", "nemotron_h_latent-gguf-f16/model.gguf", "minimax_m3-gguf-f16/model.gguf",
		"gemma4_small-gguf-f16/model.gguf",
	}
	for file := range files {
		f.Add(uint8(file), uint16(0), []byte{})
		f.Add(uint8(file), uint16(400), []byte{'1'})
	}
	dir := f.TempDir()
	must(0, os.WriteFile(dir+"/config.json", must(os.ReadFile(tinyModels+"llama-mixed-mlx4/config.json")), 0o600))
	f.Fuzz(func(_ *testing.T, file uint8, at uint16, patch []byte) {
		const headers = 8 << 10
		name := files[int(file)%len(files)]
		data, path := must(os.ReadFile(tinyModels+name)), filepath.Join(dir, filepath.Base(name))
		copy(data[at%headers:], patch)
		if must(0, os.WriteFile(path, data, 0o600)); filepath.Ext(path) != ".gguf" {
			path = dir
		}
		c, err := weights.Open(path)
		if err != nil {
			return
		}
		defer c.Close()
		m, err := Open(c)
		if err != nil {
			return
		}
		program, slab := whole(m, c), new(op.Slab)
		must(0, checkAlone(program))
		for _, w := range program.Weights() {
			slab.Resize(w.Matrix.Format(), w.Rows.Len(), w.Columns.Len())
			must(0, w.Matrix.Read(slab, 0, 0))
		}
	})
}
