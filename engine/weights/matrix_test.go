package weights

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"exoc/engine/op"
)

const fixtureRows, fixtureColumns = 5, 512

func fixtureSource(t *testing.T, kind uint32, name string) *Checkpoint {
	tensor := ggufMatrix("w.weight", kind, fixtureRows, fixtureColumns, 0)
	c := open(t, folder(t, map[string][]byte{"m.gguf": ggufFile(nil, [][]byte{tensor}, blocksFixture(name))})+"/m.gguf")
	c.Metadata = nil // as callers do, to free it
	return c
}

func matchesBits(t *testing.T, m op.Matrix, want []byte, name string) {
	t.Helper()
	for i, got := range must(values(op.Whole(m))) {
		if want := op.F32.At(want, i); math.Float32bits(got) != math.Float32bits(want) {
			t.Errorf("%s: weight %d is %v, want %v", name, i, got, want)
			return
		}
	}
}

func matchesFixture(t *testing.T, s Source, name string) op.Matrix {
	t.Helper()
	m := must(s.Matrix("w", fixtureRows, fixtureColumns))
	matchesBits(t, m, blocksFixture(name), name)
	return m
}

// checkSize holds a matrix to 1.04 times its file. The devices' tests hold their layouts to another 1.009.
func checkSize(t *testing.T, m op.Matrix, fileBytes int64, name string) {
	t.Helper()
	if got := op.Whole(m).Bytes(); m.Format().Check() != nil || float64(got) > 1.04*float64(fileBytes) {
		t.Errorf("%s takes %d bytes for %d in the file; its check gives %v", name, got, fileBytes, m.Format().Check())
	}
}

func TestBlocksMatchGGUFPy(t *testing.T) {
	kinds := map[string]uint32{
		"Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q2_K": 10, "Q3_K": 11, "Q4_K": 12, "Q5_K": 13, "Q6_K": 14,
		"IQ4_NL": 20, "IQ4_XS": 23, "MXFP4": 39, "NVFP4": 40,
	}
	for name := range blockTypes {
		m := matchesFixture(t, fixtureSource(t, kinds[name], name+".raw"), name+".values")
		checkSize(t, m, int64(len(blocksFixture(name+".raw"))), name)
		checkShares(t, m, func(*rapid.T, op.Weight) {})
	}
}

// llama-quantize does this to the position biases of DeepSeek V4's pools.
func TestATableOfBlocksIsAVectorToo(t *testing.T) {
	for name, kind := range map[string]uint32{"Q8_0": 8, "Q4_K": 12, "NVFP4": 40} {
		got, err := fixtureSource(t, kind, name+".raw").Vector("w.weight", fixtureRows*fixtureColumns)
		if err != nil || !slices.Equal(op.Bytes(got), blocksFixture(name+".values")) {
			t.Errorf("%s differs from gguf-py's reading; the error is %v", name, err)
		}
	}
}

func TestCodebookTypesAreRefusedByName(t *testing.T) {
	for name, kind := range map[string]uint32{"IQ1_S": 19, "IQ1_M": 29, "IQ2_XXS": 16, "IQ2_XS": 17, "IQ2_S": 22, "IQ3_XXS": 18, "IQ3_S": 21} {
		_, err := fixtureSource(t, kind, "Q4_0.raw").Matrix("w", fixtureRows, fixtureColumns)
		wantError(t, err, name, "use the model's Q2_K")
	}
}

func TestIntegersAreReadAsFloats(t *testing.T) {
	table := func(kind string, numbers any) map[string][]byte {
		data := pack(numbers)
		return map[string][]byte{"config.json": []byte("{}"), "model.safetensors": pack("{"+entry("w.weight", kind, "2, 2", 0, len(data))+"}", data)}
	}
	gguf := ggufFile(nil, [][]byte{ggufMatrix("w.weight", 26, 2, 2, 0)}, pack([]int32{0, 7, 255, 70000}))
	for _, path := range []string{
		folder(t, table("I32", []int32{0, 7, 255, 70000})), folder(t, table("U32", []uint32{0, 7, 255, 70000})),
		folder(t, table("I64", []int64{0, 7, 255, 70000})), folder(t, map[string][]byte{"m.gguf": gguf}) + "/m.gguf",
	} {
		m := must(open(t, path).Matrix("w", 2, 2))
		matchesBits(t, m, op.Bytes([]float32{0, 7, 255, 70000}), path)
		checkShares(t, m, func(*rapid.T, op.Weight) {})
	}
	_, err := values(op.Whole(must(open(t, folder(t, table("I64", []int64{0, 1 << 32, 0, 0}))).Matrix("w", 2, 2))))
	wantError(t, err, "not from 0 to")
}

// countingFile counts the bytes that are read.
type countingFile struct {
	namedReader
	bytes *int64
}

func (f countingFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.bytes += int64(len(p))
	return f.namedReader.ReadAt(p, offset)
}

func span(t *rapid.T, n, unit int) op.Range {
	start := rapid.IntRange(0, n/unit).Draw(t, "start")
	return op.Range{Start: start, End: rapid.IntRange(start, n/unit).Draw(t, "end")}.Times(unit)
}

// checkShares reads random parts of a matrix, which must equal the whole, and calls after with each.
func checkShares(t *testing.T, m op.Matrix, after func(*rapid.T, op.Weight)) {
	rows, columns := m.Shape()
	whole := must(values(op.Whole(m)))
	rapid.Check(t, func(t *rapid.T) {
		w := op.Weight{Matrix: m, Rows: span(t, rows, 1), Columns: span(t, columns, m.Format().Cut())}
		var want []float32
		for row := w.Rows.Start; row < w.Rows.End; row++ {
			want = append(want, whole[row*columns:][w.Columns.Start:w.Columns.End]...)
		}
		if !slices.Equal(must(values(w)), want) {
			t.Fatalf("rows %v and columns %v differ from the whole", w.Rows, w.Columns)
		}
		after(t, w)
	})
}

func TestAShareReadsOnlyItself(t *testing.T) {
	defer func(gap int64) { maxGap = gap }(maxGap)
	maxGap = 0 // these whole rows are shorter than a page
	for _, tc := range []struct {
		model, module           string
		rows, columns, quantize int
		fileBits                float64 // for each weight
	}{
		{"llama-f32", "mlp.down_proj", 96, 160, 0, 32},
		{"qwen2-bf16", "mlp.down_proj", 64, 96, 0, 16},
		{"qwen2-bf16", "mlp.down_proj", 64, 96, 4, 16},
		{"llama-mlx4", "mlp.down_proj", 128, 192, 0, 4.5},
		{"llama-g32-mlx8", "mlp.down_proj", 64, 96, 0, 9},
		{"llama-spm-gguf-f16/model.gguf", "self_attn.k_proj", 32, 64, 8, 16},
		{"llama-gguf-q4_0/model.gguf", "self_attn.q_proj", 192, 96, 0, 4.5},
		{"llama-gguf-q5_0/model.gguf", "self_attn.k_proj", 64, 96, 0, 5.5},
		{"qwen3-gguf-q8_0/model.gguf", "mlp.down_proj", 96, 160, 0, 8.5},
		{"llama-gguf-q5_k/model.gguf", "self_attn.k_proj", 64, 256, 0, 5.5},
		{"llama-gguf-q4_k_m/model.gguf", "self_attn.o_proj", 256, 512, 0, 4.5},
		{"llama-gguf-q4_k_m/model.gguf", "mlp.down_proj", 256, 512, 0, 6.5625},
	} {
		t.Run(tc.model, func(t *testing.T) {
			c, read := open(t, tinyModels+tc.model), int64(0)
			for _, tensor := range c.tensors {
				tensor.file = countingFile{tensor.file, &read}
			}
			var source Source = c
			if tc.quantize != 0 {
				source = Quantize(c, Rounding{Format: fmt.Sprint("q", tc.quantize)})
			}
			checkShares(t, must(source.Matrix("model.layers.0."+tc.module, tc.rows, tc.columns)), func(t *rapid.T, w op.Weight) {
				read = 0
				must(values(w))
				if want := int64(float64(w.Rows.Len()*w.Columns.Len()) * tc.fileBits / 8); read != want {
					t.Fatalf("read %d bytes, want %d", read, want)
				}
			})
		})
	}
}

func TestRandomWeightsAreTheSameOnEveryRank(t *testing.T) {
	formats := Formats()
	formats["zero points"] = op.Format{Bits: 4, Float: op.F32, Group: 64, Offsets: true, ZeroPoints: true}
	for _, format := range formats {
		checkShares(t, must(Random{format}.Matrix("w", 4, 768)), func(*rapid.T, op.Weight) {})
	}
}

func TestAFileThatShrinksGivesAnError(t *testing.T) {
	c := fixtureSource(t, 2, "Q4_0.raw")
	must(0, os.Truncate(c.Path, 100))
	_, err := values(op.Whole(must(c.Matrix("w", fixtureRows, fixtureColumns))))
	wantError(t, err, "m.gguf ends inside", "w.weight")
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("got the error %q, want one plain line with %q", err, word)
		}
	}
}
