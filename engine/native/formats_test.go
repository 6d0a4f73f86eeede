package native_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"exoc/engine/draft"
	"exoc/engine/model"
	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/op/reference"
	"exoc/engine/weights"
)

const blockFP8, mixedNVFP4 = "../formats/deepseek_v3-fp8", "../formats/qwen3_next-nvfp4-fp8"

func TestSmallFloatsMatchTransformers(t *testing.T) {
	for _, name := range []string{blockFP8, mixedNVFP4} {
		m := readTiny(name)
		e := loadReference(t, reference.Device{}, m.path, uneven(3, true))
		m.check(t, name+" on the reference", logitsOf(t, e, m.tokens, len(m.tokens)-4), 1e-3, 1e-3)
		e = loadTokens(t, m.path, native.Options{Shares: []float64{2, 1}, KV: "f32", Threads: 1})
		m.judge(t)(t, name+" on the CPU", logitsOf(t, e, m.tokens, len(m.tokens)-4))
	}
}

func TestMTPLayersOfSmallFloats(t *testing.T) {
	for _, name := range []string{blockFP8, mixedNVFP4} {
		file := closing(t, must(weights.Open(tinyFile(name))), nil)
		own := closing(t, must(weights.OpenMTP(tinyFile(name))), nil)
		program := must(draft.MTP(must(model.Open(file)), file, own)).Programs[0]
		if !slices.ContainsFunc(program.Weights(), func(w op.Weight) bool { return w.Matrix.Format().Table == op.E4M3 }) {
			t.Errorf("the MTP layer of %s has no FP8", name)
		}
	}
}

func TestHeadsOfSmallFloatsCanBePlanned(t *testing.T) {
	for _, name := range []string{blockFP8, mixedNVFP4, "deepseek_v4-mxfp4"} {
		dir, o := t.TempDir(), native.Options{Quantize: "q8"}
		must(0, os.WriteFile(filepath.Join(dir, "config.json"), must(os.ReadFile(filepath.Join(tinyFile(name), "config.json"))), 0o600))
		path := filepath.Join(dir, "model.safetensors")
		data := must(os.ReadFile(filepath.Join(tinyFile(name), "model.safetensors")))
		must(0, os.WriteFile(path, must(weights.ReadHead(bytes.NewReader(data), path, int64(len(data)))), 0o600))
		got, want := must(native.NewSketch(t.Context(), dir, o)).Weights, must(native.NewSketch(t.Context(), tinyFile(name), o)).Weights
		if floats := must(native.NewSketch(t.Context(), dir, native.Options{})).Weights; got != want || got >= floats {
			t.Errorf("%s takes %d bytes by its heads, %d by its files, and %d unquantized", name, got, want, floats)
		}
	}
}

// Of the six ranks, some have no group.
func TestAModuleForEachGroupOfV4(t *testing.T) {
	const groups = 4
	type entry struct {
		Type  string `json:"dtype,omitempty"`
		Shape []int  `json:"shape,omitempty"`
		Bytes [2]int `json:"data_offsets"`
	}
	m, dir := readTiny("deepseek_v4-mlx-bf16"), t.TempDir()
	data := must(os.ReadFile(filepath.Join(m.path, "model.safetensors")))
	start := 8 + binary.LittleEndian.Uint64(data)
	var header map[string]entry
	must(0, json.Unmarshal(data[8:start], &header))
	delete(header, "__metadata__")
	for name, whole := range maps.Clone(header) {
		if module, ok := strings.CutSuffix(name, ".wo_a.weight"); ok {
			delete(header, name)
			for i := range groups {
				at := func(i int) int { return whole.Bytes[0] + i*(whole.Bytes[1]-whole.Bytes[0])/groups }
				header[fmt.Sprint(module, ".wo_a.", i, ".weight")] = entry{whole.Type, []int{whole.Shape[0] / groups, whole.Shape[1]}, [2]int{at(i), at(i + 1)}}
			}
		}
	}
	text := must(json.Marshal(header))
	must(0, os.WriteFile(filepath.Join(dir, "model.safetensors"), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data[start:]), 0o600))
	must(0, os.WriteFile(filepath.Join(dir, "config.json"), must(os.ReadFile(filepath.Join(m.path, "config.json"))), 0o600))
	m.path = dir
	m.onRanks(t, 2, false)
	m.onRanks(t, 6, false)
}

func TestAPatternMustMatchAModule(t *testing.T) {
	o := native.Options{Quantize: "q4", QuantizeIgnore: []string{"lm_head", "o_pro"}}
	_, loading := native.LoadEngine(t.Context(), tinyFile(blockFP8), o)
	_, planning := native.NewSketch(t.Context(), tinyFile(blockFP8), o)
	for _, err := range []error{loading, planning} {
		if err == nil || !strings.Contains(err.Error(), `"o_pro" matches no module`) {
			t.Errorf("got the error %v", err)
		}
	}
}

// Kimi's experts are in int4, and all else is in bf16.
func TestQuantizingAPartlyQuantizedModel(t *testing.T) {
	m := readTiny("kimi_k25-int4")
	o := native.Options{Quantize: "MXFP8", QuantizeShared: "q8", QuantizeIgnore: []string{" LM_head"}, KV: "f32", Threads: 1}
	loaded, err := native.LoadEngine(t.Context(), m.path, o)
	formats := map[string]bool{}
	for _, w := range closing(t, loaded, err).Programs[0].Weights() {
		if rows, _ := w.Matrix.Shape(); rows >= len(m.logits[0]) { // the embedding and the head
			formats["ends in "+w.Matrix.Format().Name()] = true
		}
		formats[w.Matrix.Format().Name()] = true
	}
	for _, want := range []string{"q4/32/bf16", "q8/32/f16", op.MXFP8.Name(), "ends in bf16", "ends in " + op.MXFP8.Name()} {
		if !formats[want] {
			t.Errorf("there are no weights of %q, only %v", want, formats)
		}
	}
	rounding := m.typicalError(logitsOf(t, loaded.Engine, m.tokens, len(m.tokens)))
	m.logits, o.Shares = logitsOf(t, loadTokens(t, m.path, o), m.tokens, len(m.tokens)), []float64{1, 2}
	if miss := m.typicalError(logitsOf(t, loadTokens(t, m.path, o), m.tokens, len(m.tokens))); !(miss < rounding/10) {
		t.Errorf("two ranks are typically off from one by %.2g, and rounding itself costs %.2g", miss, rounding)
	}
}
