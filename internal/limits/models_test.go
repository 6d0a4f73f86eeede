package limits

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

const models, tiny = "../../testdata/models/", models + "llama-f32"

type object = map[string]any

// Sizes that must be multiples of something count in those units.
var modelLimits = []limit{
	{"layers", 1024, "1024", shaped("llama-f32", "num_hidden_layers", 1)},
	{"heads", 1024 / 2, "1024", shaped("llama-f32", "num_attention_heads", 2)},
	{"head size", 512 / 32, "512", shaped("llama-f32", "head_dim", 32)},
	{"hidden size", 131_072 / 32, "131072", shaped("llama-f32", "hidden_size", 32)},
	{"MLP size", 524_288 / 32, "524288", shaped("llama-f32", "intermediate_size", 32)},
	{"vocabulary", 1 << 22, "4194304", shaped("llama-f32", "vocab_size", 1)},
	{"experts", 1024, "1024", shaped("qwen3_moe-bf16", "num_experts", 1)},
	{"chosen experts", 24, "24", shaped("qwen3_moe-bf16", "num_experts_per_tok", 1, object{"num_experts": 256})},
	{"groups of experts", 32, "up to 32", shaped("deepseek_v32-bf16", "n_group", 1, object{"n_routed_experts": 128})},
	{"latent", 512 / 32, "512", shaped("deepseek_v32-bf16", "kv_lora_rank", 32)},
	{"turned key", 64 / 16, "64", shaped("deepseek_v32-bf16", "qk_rope_head_dim", 16, object{"index_head_dim": 128})},
	{"delta net head", 128 / 32, "128", shaped("qwen3_next-bf16", "linear_key_head_dim", 32)},
	{"Mamba head", 128 / 16, "128", shaped("nemotron_h-bf16", "mamba_head_dim", 16)},
	{"Mamba state", 128 / 32, "128", shaped("nemotron_h-bf16", "ssm_state_size", 32)},
	{"indexer heads", 64, "64", shaped("deepseek_v32-bf16", "index_n_heads", 1)},
	{"indexer head size", 128 / 32, "128", shaped("deepseek_v32-bf16", "index_head_dim", 32)},
	{"picks", 4096, "4096", shaped("deepseek_v32-bf16", "index_topk", 1)},
	{"context", 1 << 24, "16777216", func(r *rig, n int) error {
		return r.run(nil, "run", r.model(object{"max_position_embeddings": n}), "Hello", "--max-tokens", "4")
	}},
	{"safetensors header", 100_000_000, "100 MB", func(r *rig, n int) error {
		model, file := r.model(nil), must(os.ReadFile(tiny+"/model.safetensors"))
		end := 8 + binary.LittleEndian.Uint64(file)
		r.file("model/model.safetensors", io.MultiReader(littleEndian(n), filled(string(file[8:end]), " ", "", n), bytes.NewReader(file[end:])))
		return r.run(nil, "run", model, "Hello", "--max-tokens", "4")
	}},
}

func littleEndian(n int) io.Reader {
	return bytes.NewReader(binary.LittleEndian.AppendUint64(nil, uint64(n)))
}

// shaped runs random weights in the shape of a tiny model with one size changed.
func shaped(model, key string, unit int, others ...object) func(*rig, int) error {
	return func(r *rig, n int) error {
		return r.run(nil, "bench", "decode", "--tokens", "2", "--shape", r.config(models+model, append(slices.Clone(others), object{key: n * unit})...))
	}
}

func (r *rig) config(model string, changes ...object) string {
	var config object
	must(0, json.Unmarshal(bytes.ReplaceAll(must(os.ReadFile(model+"/config.json")), []byte("Infinity"), []byte("1e30")), &config))
	for _, change := range changes {
		maps.Copy(config, change)
	}
	return r.file("model/config.json", bytes.NewReader(must(json.Marshal(config))))
}

// model returns a copy of the tiny one, with changes to its config.
func (r *rig) model(changes object) string {
	for _, name := range []string{"model.safetensors", "tokenizer.json", "tokenizer_config.json"} {
		r.file("model/"+name, bytes.NewReader(must(os.ReadFile(filepath.Join(tiny, name)))))
	}
	return filepath.Dir(r.config(tiny, changes))
}
