package weights

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"exoc/engine/op"
)

// shapes describes tensors of f32 whose values count from 1, and so spell their own place.
type shapes map[string][]int

func counting(shape []int) []byte {
	n, _ := elements(shape)
	data := make([]float32, n)
	for i := range data {
		data[i] = float32(i + 1)
	}
	return op.Bytes(data)
}

func (s shapes) safetensors() []byte {
	var entries []string
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(s)) {
		start := len(data)
		data = append(data, counting(s[name])...)
		entries = append(entries, entry(name, "F32", strings.ReplaceAll(strings.Trim(fmt.Sprint(s[name]), "[]"), " ", ","), start, len(data)))
	}
	return pack("{"+strings.Join(entries, ",")+"}", data)
}

func (s shapes) folder(config string) fstest.MapFS {
	return fstest.MapFS{"m/config.json": {Data: []byte(config)}, "m/model.safetensors": {Data: s.safetensors()}}
}

func (s shapes) gguf(architecture string, numbers map[string]uint32) fstest.MapFS {
	keys := [][]byte{pack("general.architecture", uint32(ggufString), architecture)}
	for key, n := range numbers {
		keys = append(keys, pack(architecture+"."+key, uint32(ggufU32), n))
	}
	var tensors [][]byte
	var data []byte
	for name, shape := range s {
		header := pack(name, uint32(len(shape)))
		for _, size := range slices.Backward(shape) {
			header = pack(header, uint64(size))
		}
		tensors, data = append(tensors, pack(header, uint32(0), uint64(len(data)))), append(data, counting(shape)...)
	}
	return fstest.MapFS{"m": {Data: ggufFile(keys, tensors, data)}}
}

// The layouts that no tiny model has. The expected places follow from the converters' code.
func TestViews(t *testing.T) {
	type rows = map[string][][]float32
	delta := map[string]uint32{"ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.state_size": 1, "ssm.inner_size": 4}
	for _, tc := range []struct {
		name  string
		files fs.FS
		want  rows
	}{
		{
			"experts as transformers holds them",
			shapes{"model.language_model.layers.0.mlp.experts.gate_up_proj": {2, 4, 1}}.folder("{}"),
			rows{"mlp.experts.0.gate_proj": {{1}, {2}}, "mlp.experts.0.up_proj": {{3}, {4}}, "mlp.experts.1.gate_proj": {{5}, {6}}, "mlp.experts.1.up_proj": {{7}, {8}}},
		},
		{
			"Kimi K2.5 as transformers saves it",
			shapes{"language_model.model.blocks.0.self_attn.kv_b_proj.weight": {2, 1}, "language_model.model.blocks.0.self_attn.kv_b_proj.weight_shape": {2}}.
				folder(`{"text_config": {"num_attention_heads": 1, "qk_nope_head_dim": 1, "v_head_dim": 1}}`),
			rows{"self_attn.embed_q.0": {{1}}, "self_attn.unembed_out.0": {{2}}},
		},
		{
			"GPT-OSS in floats",
			shapes{"model.layers.0.mlp.experts.gate_up_proj": {1, 3, 4}}.folder(`{"model_type": "gpt_oss"}`),
			rows{"mlp.experts.0.gate_proj": {{1, 5, 9}, {3, 7, 11}}, "mlp.experts.0.up_proj": {{2, 6, 10}, {4, 8, 12}}},
		},
		{
			"Qwen3-VL's experts as transformers saves them again",
			shapes{"model.layers.0.mlp.experts.gate_up_proj": {1, 2, 3}}.folder(`{"model_type": "qwen3_vl_moe", "hidden_size": 3}`),
			rows{"mlp.experts.0.gate_proj": {{1, 2, 3}}, "mlp.experts.0.up_proj": {{4, 5, 6}}},
		},
		{
			"DeepSeek V4 as mlx-vlm holds it",
			shapes{"model.layers.0.attn.wo_a.weight": {2, 1, 2}, "model.layers.0.attn_hc.fn": {1, 2}}.folder(`{"model_type": "deepseek_v4"}`),
			rows{"self_attn.o_a_proj": {{1, 2}, {3, 4}}, "attn_hc": {{1, 2}}},
		},
		{
			"MiniMax M3 with its shared expert in the stack",
			shapes{"model.layers.0.block_sparse_moe.switch_mlp.gate_up_proj.weight": {2, 2, 1}}.folder(`{"model_type": "minimax_m3_vl", "num_local_experts": 1}`),
			rows{"mlp.experts.0.gate_proj": {{1}}, "mlp.experts.0.up_proj": {{2}}, "mlp.shared_experts.gate_proj": {{3}}, "mlp.shared_experts.up_proj": {{4}}},
		},
		{
			"MiniMax M3 with a config that leaves the count of experts out",
			shapes{"model.layers.0.block_sparse_moe.experts.0.w1.weight": {1, 1}}.folder(`{"model_type": "minimax_m3_vl"}`),
			rows{"mlp.experts.0.gate_proj": {{1}}},
		},
		{
			"GGUF with fused experts",
			shapes{"blk.0.ffn_gate_up_exps.weight": {1, 4, 1}}.gguf("qwen3moe", nil),
			rows{"mlp.experts.0.gate_proj": {{1}, {2}}, "mlp.experts.0.up_proj": {{3}, {4}}},
		},
		{
			"GGUF with Q, K and V fused, and paired",
			shapes{"blk.0.attn_qkv.weight": {16, 1}}.gguf("llama", map[string]uint32{"attention.head_count": 2, "attention.head_count_kv": 1}),
			rows{"self_attn.q_proj": {{1}, {3}, {2}, {4}, {5}, {7}, {6}, {8}}, "self_attn.k_proj": {{9}, {11}, {10}, {12}}, "self_attn.v_proj": {{13}, {14}, {15}, {16}}},
		},
		{
			"an early GGUF with kv_b whole",
			shapes{"blk.0.attn_kv_b.weight": {6, 2}}.gguf("deepseek2",
				map[string]uint32{"attention.head_count": 2, "attention.key_length": 6, "rope.dimension_count": 4, "attention.value_length": 1}),
			rows{"self_attn.embed_q.0": {{1, 3}, {2, 4}}, "self_attn.unembed_out.0": {{5, 6}}, "self_attn.embed_q.1": {{7, 9}, {8, 10}}, "self_attn.unembed_out.1": {{11, 12}}},
		},
		{
			"GGUF with kv_b beside its halves",
			shapes{"blk.0.attn_kv_b.weight": {4, 1}, "blk.0.attn_k_b.weight": {2, 1}}.gguf("deepseek2", map[string]uint32{"attention.head_count": 2}),
			rows{"self_attn.embed_q.0": {{1}}, "self_attn.embed_q.1": {{2}}},
		},
		{
			"an early GGUF of Qwen3-Next",
			shapes{"blk.0.ssm_in.weight": {12, 1}, "blk.0.ffn_gate_inp_shexp.weight": {2}}.gguf("qwen3next", delta),
			rows{
				"linear_attn.in_proj_qkv": {{1}, {7}, {2}, {8}, {3}, {4}, {9}, {10}}, "linear_attn.in_proj_z": {{5}, {6}, {11}, {12}},
				"mlp.shared_expert_gate": {{1, 2}},
			},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := must(OpenFS(tc.files, "m"))
			for module, want := range tc.want {
				module = "model.layers.0." + module
				m := must(c.Matrix(module, len(want), len(want[0])))
				if got := must(values(op.Whole(m))); !slices.Equal(got, slices.Concat(want...)) || !c.Has(module+".weight") {
					t.Errorf("%s is %v, want %v", module, got, want)
				}
				if m != must(c.Matrix(module, len(want), len(want[0]))) {
					t.Errorf("%s is another matrix each time", module)
				}
			}
			if unused := c.Unused(); unused != nil {
				t.Errorf("%v are unused", unused)
			}
		})
	}
}

// Older mlx-lm kept kv_b_proj whole, and quantized it like the rest.
func TestCodesAreTransposedAsFloats(t *testing.T) {
	codes := bytes.Repeat([]byte{0, 1, 2, 3}, 3*8)
	header := "{" + entry("model.layers.0.self_attn.kv_b_proj.weight", "U32", "3, 8", 0, 96) + "," +
		entry("model.layers.0.self_attn.kv_b_proj.scales", "F32", "3, 1", 96, 108) + "," +
		entry("model.layers.0.self_attn.kv_b_proj.biases", "F32", "3, 1", 108, 120) + "}"
	c := must(OpenFS(fstest.MapFS{
		"config.json": {Data: []byte(`{"num_attention_heads": 1, "qk_nope_head_dim": 2, "v_head_dim": 1,
			"quantization": {"bits": 4, "group_size": 32, "model.layers.0.self_attn.kv_b_proj": {"bits": 8, "group_size": 32}}}`)},
		"model.safetensors": {Data: pack(header, codes, []float32{1, 10, 100}, []float32{0.5, 0, 0})},
	}, "."))
	m := must(c.Matrix("model.layers.0.self_attn.embed_q.0", 32, 2))
	if got, want := must(values(op.Whole(m))), slices.Repeat([]float32{0.5, 0, 1.5, 10, 2.5, 20, 3.5, 30}, 8); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlyTheTextModelMustBeUsed(t *testing.T) {
	c := must(OpenFS(shapes{
		"language_model.model.layers.0.mlp.switch_mlp.up_proj.weight": {2, 1, 1}, "language_model.model.layers.0.self_attn.rotary_emb.inv_freq": {1},
		"language_model.model.layers.1.enorm.weight": {1}, "language_model.model.layers.2.enorm.weight": {1},
		"model.visual.blocks.0.norm1.weight": {1}, "vision_tower.encoder.layers.0.w": {1}, "mtp.fc.weight": {1}, "score.weight": {1},
	}.folder(`{"text_config": {"num_hidden_layers": 1, "num_nextn_predict_layers": 1}}`), "m"))
	must(c.Matrix("model.layers.0.mlp.experts.0.up_proj", 1, 1))
	want := []string{"language_model.model.layers.0.mlp.switch_mlp.up_proj.weight", "language_model.model.layers.2.enorm.weight", "score.weight"}
	if got := c.Unused(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	must(c.Vector("model.layers.1.enorm.weight", 1))
}

func TestNormsOfZerosAreWholeOnlyAmongWeights(t *testing.T) {
	files := shapes{"model.embed_tokens.weight": {4, 2}, "model.norm.weight": {2}}.folder(`{"model_type": "gemma3_text"}`)
	data := files["m/model.safetensors"].Data
	for _, tc := range []struct {
		lost int
		want []float32
	}{{0, []float32{2, 3}}, {8, []float32{1, 1}}, {40, []float32{0, 0}}} {
		clear(data[len(data)-tc.lost:])
		if got := must(must(OpenFS(files, "m")).Vector("model.norm.weight", 2)); !slices.Equal(got, tc.want) {
			t.Errorf("with %d bytes of zeros: got %v, want %v", tc.lost, got, tc.want)
		}
	}
}

func TestShapesThatCannotBeCut(t *testing.T) {
	for name, shape := range (shapes{
		"mlp.experts.gate_up_proj": {2, 3, 1}, "mlp.experts.down_proj": {1 << 30, 0, 0}, "mlp.switch_mlp.up_proj.weight": {},
		"self_attn.kv_b_proj.weight": {4, 1}, "linear_attn.in_proj_qkvz.weight": {0, 1},
	}) {
		_, err := OpenFS(shapes{"model.layers.0." + name: shape}.folder("{}"), "m")
		wantError(t, err, name, "does not fit the config")
	}
}

// Take any one tensor from any tiny model: the error names it as the other files of that layout do.
func TestMissingTensorsGoByTheirNamesInTheFile(t *testing.T) {
	for _, path := range slices.Concat(must(filepath.Glob(tinyModels+"*/model.safetensors")), must(filepath.Glob(tinyModels+"*/model.gguf"))) {
		c := open(t, strings.TrimSuffix(path, "model.safetensors"))
		for name, tensor := range c.tensors {
			if got := c.fileName(name); got != tensor.name && !tensor.used {
				t.Errorf("%s: %s would be called %s, want %s", path, name, got, tensor.name)
			}
		}
	}
	_, err := open(t, tinyModels+"llama-gguf-q4_0/model.gguf").Vector("model.layers.1.self_attn.q_norm.weight", 1)
	wantError(t, err, `"blk.1.attn_q_norm.weight"`)
}

func TestAnIndexOfOtherFilesIsPassedOver(t *testing.T) {
	c := must(OpenFS(fstest.MapFS{
		"config.json": {Data: []byte("{}")}, "model.safetensors.index.json": {Data: []byte(`{"weight_map": {"w": "model-00001-of-00012.safetensors"}}`)},
		"model-00001-of-00001.safetensors": {Data: shapes{"w": {1}}.safetensors()},
	}, "."))
	if !c.Has("w") {
		t.Error("the folder's own file was not read")
	}
}

// meteredFS counts the reads of parts of files, and can fail them.
type meteredFS struct {
	fs.FS
	reads, bytes atomic.Int64
	failure      error
}

type meteredFile struct {
	fs.File
	meter *meteredFS
}

func (m *meteredFS) Open(name string) (fs.File, error) {
	f, err := m.FS.Open(name)
	if ext := filepath.Ext(name); err != nil || ext != ".safetensors" && ext != ".gguf" {
		return f, err
	}
	return meteredFile{f, m}, nil
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	f.meter.reads.Add(1)
	f.meter.bytes.Add(int64(len(p)))
	if f.meter.failure != nil {
		return 0, f.meter.failure
	}
	return f.File.(io.ReaderAt).ReadAt(p, offset)
}

func TestReadsAreFew(t *testing.T) {
	const bias = "model.layers.0.mlp.experts.gate_up_proj_bias"
	files := &meteredFS{FS: shapes{bias: {2, 512}}.folder(`{"model_type": "gpt_oss"}`)}
	c := must(OpenFS(files, "m"))
	if reads, bytes := files.reads.Swap(0), files.bytes.Load(); reads != 2 || bytes > 200 {
		t.Errorf("a header took %d reads of %d bytes", reads, bytes)
	}
	if got := must(c.Vector("model.layers.0.mlp.experts.1.up_proj.bias", 256)); got[0] != 514 || got[255] != 1024 || files.reads.Load() != 1 {
		t.Errorf("every other row took %d reads, and gave %v", files.reads.Load(), got)
	}
}

func TestAFailedReadIsNotDamage(t *testing.T) {
	for _, name := range []string{"llama-f16", "llama-gguf-q4_0/model.gguf"} {
		_, err := OpenFS(&meteredFS{FS: os.DirFS(tinyModels), failure: os.ErrDeadlineExceeded}, name)
		if !errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// The headers of a Kimi in compressed-tensors: 60 files with 384 experts each.
func BenchmarkOpen(b *testing.B) {
	files := fstest.MapFS{"config.json": {Data: []byte("{}")}}
	for layer := range 60 {
		s := shapes{}
		for i := range 384 * 9 {
			s[fmt.Sprintf("language_model.model.layers.%d.mlp.experts.%d.%s_proj.weight_%s", layer, i/9,
				[]string{"gate", "up", "down"}[i/3%3], []string{"packed", "scale", "shape"}[i%3])] = []int{1, 1}
		}
		files[fmt.Sprint(layer, ".safetensors")] = &fstest.MapFile{Data: s.safetensors()}
	}
	for b.Loop() {
		must(OpenFS(files, "."))
	}
}

// One expert of GPT-OSS in floats, read in panels as devices do.
func BenchmarkTransposed(b *testing.B) {
	const size, height = 2880, 16
	files := fstest.MapFS{
		"config.json":       {Data: []byte(`{"model_type": "gpt_oss"}`)},
		"model.safetensors": {Data: safetensorsFile("{"+entry("model.layers.0.mlp.experts.gate_up_proj", "BF16", "1, 2880, 5760", 0, 4*size*size)+"}", 4*size*size)},
	}
	b.SetBytes(4 * size * size)
	for slab := new(op.Slab); b.Loop(); {
		c := must(OpenFS(files, "."))
		for _, module := range []string{"gate_proj", "up_proj"} {
			w := op.Whole(must(c.Matrix("model.layers.0.mlp.experts.0."+module, size, size)))
			for panel := range size / height {
				must(0, w.ReadPanel(slab, panel, height))
			}
		}
	}
}
