package weights

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"exoc/engine/op"
)

// floatsFixture opens the modules of small floats that libraries wrote and read.
func floatsFixture(t *testing.T) *Checkpoint {
	data := must(os.ReadFile("../../testdata/formats/floats.safetensors"))
	return open(t, folder(t, map[string][]byte{"config.json": []byte("{}"), "model.safetensors": data}))
}

// matchesDigest returns a module of floatsFixture, as a source reads it.
func matchesDigest(t *testing.T, c *Checkpoint, s Source, module string) op.Matrix {
	t.Helper()
	shape, want := must(c.Vector(module+".shape", 2)), [sha256.Size]byte{}
	must(0, must(c.tensor(module+".digest", len(want))).readAt(want[:], 0))
	m := must(s.Matrix(module, int(shape[0]), int(shape[1])))
	got := must(values(op.Whole(m)))
	if module == "modelopt_nvfp4" { // its table has no minus zero
		for i := range got {
			got[i] += 0
		}
	}
	if sha256.Sum256(op.Bytes(got)) != want || m.Format().Check() != nil {
		t.Errorf("%s in %s differs from its library's reading; its check gives %v", module, m.Format().Name(), m.Format().Check())
	}
	return m
}

func TestSmallFloatsMatchTheirLibraries(t *testing.T) {
	c := floatsFixture(t)
	for library, forms := range map[string]string{
		"transformers": "block block_bf16 tensor mxfp8 v4 v4_experts f4", "compressed": "block row tensor mxfp8 mxfp4 nvfp4",
		"modelopt": "block row tensor mxfp8 nvfp4", "mlx": "mxfp8 nvfp4 nvfp4_global",
	} {
		for form := range strings.FieldsSeq(forms) {
			checkShares(t, matchesDigest(t, c, c, library+"_"+form), func(*rapid.T, op.Weight) {})
		}
	}
	if unused := slices.DeleteFunc(c.Unused(), func(name string) bool { return strings.HasPrefix(name, "unrounded") }); len(unused) > 0 {
		t.Errorf("%v are left unused", unused)
	}
}

func TestAComponentWithNoConfigHasItsScales(t *testing.T) {
	c := must(OpenComponentFS(fstest.MapFS{"m/model.safetensors": {Data: must(os.ReadFile("../../testdata/formats/floats.safetensors"))}}, "m"))
	for _, module := range []string{"transformers_block", "compressed_row", "modelopt_nvfp4"} {
		matchesDigest(t, c, c, module)
	}
}

// array is a tensor to be written. Without data it gets numbers that suit its type.
type array struct {
	kind  string
	shape []int
	data  []byte
}

func of(kind string, shape ...int) array { return array{kind: kind, shape: shape} }

func (a array) filled(seed uint64) []byte {
	if a.data != nil {
		return a.data
	}
	count, _ := elements(a.shape)
	random, data := rand.New(rand.NewPCG(seed, 0)), make([]byte, count*elementSizes[a.kind])
	for i := range data {
		data[i] = byte(random.IntN(0x7f) | random.IntN(2)<<7)
		if a.kind == "F8_E8M0" {
			data[i] = 120 + data[i]%16
		}
	}
	if float, ok := floatTypes[a.kind]; ok {
		for i := range int(count) {
			putFloat(float, data, i, 0.5+random.Float32())
		}
	}
	return data
}

// arrays are named by what follows a module's name.
type arrays map[string]array

func (all arrays) file(module string) []byte {
	var entries []string
	var data []byte
	for i, name := range slices.Sorted(maps.Keys(all)) {
		a, start := all[name], len(data)
		data = append(data, a.filled(uint64(i))...)
		entries = append(entries, entry(module+name, a.kind, strings.ReplaceAll(strings.Trim(fmt.Sprint(a.shape), "[]"), " ", ","), start, len(data)))
	}
	return pack("{"+strings.Join(entries, ",")+"}", data)
}

func (all arrays) open(config, module string) (*Checkpoint, error) {
	return OpenFS(fstest.MapFS{"m/config.json": {Data: []byte(config)}, "m/model.safetensors": {Data: all.file(module)}}, "m")
}

// scaledForms are a matrix with each kind of scales.
func scaledForms(rows, columns int) map[string]arrays {
	eight, four := of("F8_E4M3", rows, columns), of("U8", rows, columns/2)
	high, wide := op.CeilDiv(rows, 128), op.CeilDiv(columns, 128)
	return map[string]arrays{
		"squares":       {".weight": eight, ".weight_scale_inv": of("F32", high, wide)},
		"squares of V4": {".weight": eight, ".scale": of("F8_E8M0", high, wide)},
		"rows":          {".weight": eight, ".weight_scale": of("BF16", rows, 1)},
		"one":           {".weight": eight, ".weight_scale": of("F32"), ".input_scale": of("F32")},
		"MXFP8":         {".weight": eight, ".weight_scale": of("F8_E8M0", rows, columns/32)},
		"NVFP4":         {".weight_packed": four, ".weight_scale": of("F8_E4M3", rows, columns/16), ".weight_global_scale": of("F32", 1)},
	}
}

// A part of a module must be that part of its values, which take the way of plain floats.
func TestScalesFollowViews(t *testing.T) {
	const layer, columns = "model.layers.0.", 160
	const config = `{"num_hidden_layers": 1, "num_attention_heads": 2, "qk_nope_head_dim": 96, "v_head_dim": 64,
		"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 48}`
	for form, stored := range scaledForms(320, columns) {
		whole := must(values(op.Whole(must(must(stored.open("{}", "w")).Matrix("w", 320, columns)))))
		floats := arrays{".weight": {"F32", []int{320, columns}, op.Bytes(whole)}}
		for fused, views := range map[string]map[string][2]int{
			"self_attn.kv_b_proj":        {"self_attn.embed_q.0": {columns, 96}, "self_attn.embed_q.1": {columns, 96}, "self_attn.unembed_out.1": {64, columns}},
			"linear_attn.in_proj_qkvz":   {"linear_attn.in_proj_qkv": {224, columns}, "linear_attn.in_proj_z": {96, columns}},
			"mlp.experts.0.gate_up_proj": {"mlp.experts.0.up_proj": {160, columns}},
		} {
			c, plain := must(stored.open(config, layer+fused)), must(floats.open(config, layer+fused))
			for module, shape := range views {
				m := must(c.Matrix(layer+module, shape[0], shape[1]))
				want := must(values(op.Whole(must(plain.Matrix(layer+module, shape[0], shape[1])))))
				matchesBits(t, m, op.Bytes(want), form+" "+module)
				if m != must(c.Matrix(layer+module, shape[0], shape[1])) {
					t.Errorf("%s %s: two calls give unequal matrices", form, module)
				}
				if stays := shape[1] == columns || form == "one" || strings.HasPrefix(form, "squares"); m.Format().Quantized() != stays {
					t.Errorf("%s %s is in %v", form, module, m.Format())
				}
				if form == "squares" && strings.HasSuffix(module, "q.1") {
					checkShares(t, m, func(*rapid.T, op.Weight) {})
				}
			}
		}
	}
}

func TestEachExpertOfAStackHasItsOwnScales(t *testing.T) {
	const rows, columns, experts = 4, 64, "model.layers.0.mlp.experts."
	ones := func(n int) []byte { return slices.Repeat([]byte{0x38}, n) }
	eight, four := array{"F8_E4M3", []int{2, rows, columns}, ones(2 * rows * columns)}, slices.Repeat([]byte{0x22}, rows*columns)
	scales := func(shape []int, x ...float32) array { return array{"F32", shape, op.Bytes(x)} }
	nvfp4 := func(second array) arrays {
		return arrays{
			"": {"U8", []int{2, rows, columns / 2}, four}, "_weight_scale_2": second, "_input_scale": of("F32", 2),
			"_weight_scale": {"F8_E4M3", []int{2, rows, columns / 16}, ones(2 * rows * columns / 16)},
		}
	}
	for name, tc := range map[string]struct {
		stored arrays
		want   [4]float32 // for gate and up of one expert, then of the other
	}{
		"Mistral's":       {arrays{"": eight, "_scale_inv": scales([]int{2, 1, 1}, 3, 5), "_activation_scale": of("F32", 2)}, [4]float32{3, 3, 5, 5}},
		"one for all":     {arrays{"": eight, "_weight_scale": scales(nil, 7)}, [4]float32{7, 7, 7, 7}},
		"one for each":    {nvfp4(scales([]int{2}, 3, 5)), [4]float32{3, 3, 5, 5}},
		"gate and up too": {nvfp4(scales([]int{2, 2}, 2, 3, 5, 7)), [4]float32{2, 3, 5, 7}},
	} {
		c := must(tc.stored.open(`{"num_hidden_layers": 1}`, experts+"gate_up_proj"))
		var parts []op.Weight
		var want []float32
		for i, module := range []string{"0.gate_proj", "0.up_proj", "1.gate_proj", "1.up_proj"} {
			parts = append(parts, op.Whole(must(c.Matrix(experts+module, rows/2, columns))))
			want = append(want, slices.Repeat(tc.want[i:i+1], rows/2*columns)...)
		}
		stack := must(StackRows(parts...))
		left, right := stack, stack
		left.Columns.End, right.Columns.Start = columns/2, columns/2
		if stack.Matrix.Format().Cut() <= columns/2 {
			stack = must(StackColumns(right, left))
		}
		if matchesBits(t, stack.Matrix, op.Bytes(want), name); len(c.Unused()) > 0 {
			t.Errorf("%s: %v are left unused", name, c.Unused())
		}
	}
}

// llama.cpp multiplies an expert's product by its scale. A power of two makes that exact.
func TestGGUFTensorScales(t *testing.T) {
	const half = fixtureColumns / 2
	fp8 := slices.Repeat([]byte{0x38}, fixtureRows*fixtureColumns)
	for kind, codes := range map[uint32][]byte{40: blocksFixture("NVFP4.raw"), 43: fp8} {
		file := ggufFile([][]byte{pack("general.architecture", uint32(ggufString), "qwen3moe")}, [][]byte{
			pack("blk.0.ffn_up_exps.scale", uint32(1), uint64(2), uint32(0), uint64(0)),
			pack("blk.0.ffn_up_exps.input_scale", uint32(1), uint64(2), uint32(0), uint64(32)),
			pack("blk.0.ffn_up_exps.weight", uint32(3), []uint64{half, fixtureRows, 2}, kind, uint64(64)),
		}, pack([16]float32{2, 0.25}, codes))
		c := must(OpenFS(fstest.MapFS{"m": {Data: file}}, "m"))
		for expert, scale := range []float32{2, 0.25} {
			want := slices.Repeat([]float32{scale}, fixtureRows*half)
			for i, all := 0, blocksFixture("NVFP4.values"); kind == 40 && i < len(want); i++ {
				want[i] *= op.F32.At(all, expert*len(want)+i)
			}
			matchesBits(t, must(c.Matrix(fmt.Sprint("model.layers.0.mlp.experts.", expert, ".up_proj"), fixtureRows, half)), op.Bytes(want), fmt.Sprint(kind))
		}
		if len(c.Unused()) > 0 {
			t.Errorf("%v are left unused", c.Unused())
		}
	}
}

func TestBadScales(t *testing.T) {
	eight, four, groups := of("F8_E4M3", 256, 512), of("U8", 256, 256), of("F8_E4M3", 256, 32)
	all := func(x float64, shape ...int) array {
		count, _ := elements(shape)
		return array{"F32", shape, op.Bytes(slices.Repeat([]float32{float32(x)}, int(count)))}
	}
	for name, tc := range map[string]struct {
		stored arrays
		want   string
	}{
		"none":               {arrays{".weight": eight}, `"w.weight" has the type F8_E4M3, but no scales`},
		"none for 4 bits":    {arrays{".weight_packed": four}, "but no scales"},
		"none for V4":        {arrays{".weight": of("I8", 256, 256)}, "but no scales"},
		"no second level":    {arrays{".weight": four, ".weight_scale": groups}, "weight_scale_2"},
		"turned":             {arrays{".weight": eight, ".weight_scale_inv": of("F32", 4, 2)}, `cannot be scaled by "w.weight_scale_inv" ("F32" [4 2])`},
		"too few":            {arrays{".weight": eight, ".weight_scale": of("F32", 2)}, "cannot be scaled"},
		"empty":              {arrays{".weight": eight, ".weight_scale": of("F32", 0)}, "cannot be scaled"},
		"integers":           {arrays{".weight": eight, ".weight_scale": of("I32", 2, 4)}, "cannot be scaled"},
		"AWQ's":              {arrays{".weight": four, ".weight_scale": of("F32", 256, 4)}, "cannot be scaled"},
		"a needless level":   {arrays{".weight": eight, ".weight_scale": of("F32"), ".weight_scale_2": of("F32")}, `by "w.weight_scale_2"`},
		"a level of squares": {arrays{".weight": four, ".weight_scale": groups, ".weight_scale_2": of("F32", 2, 4)}, `by "w.weight_scale_2"`},
		"other codes":        {arrays{".weight": of("F8_E4M3", 256, 256), ".weight_scale": of("F32")}, "the config asks for"},
		"a NaN":              {arrays{".weight": eight, ".weight_scale_inv": all(math.NaN(), 2, 4)}, "gives no numbers"},
		"an infinity":        {arrays{".weight": eight, ".weight_scale": all(math.Inf(1))}, "gives no numbers"},
		"a NaN among powers": {arrays{".weight": eight, ".scale": {"F8_E8M0", []int{2, 4}, []byte{1, 2, 3, 4, 5, 6, 7, 255}}}, "gives no numbers"},
		"a divisor of zero":  {arrays{".weight_packed": four, ".weight_scale": groups, ".weight_global_scale": all(0, 1)}, "gives no numbers"},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := must(tc.stored.open("{}", "w")).Matrix("w", 256, 512)
			if err == nil {
				_, err = values(op.Whole(m))
			}
			wantError(t, err, "model.safetensors", tc.want)
		})
	}
	c := must(arrays{".weight": eight, ".weight_scale": of("F32"), ".pre_quant_scale": of("F32", 512)}.open("{}", "w"))
	if must(c.Matrix("w", 256, 512)); !slices.Equal(c.Unused(), []string{"w.pre_quant_scale"}) {
		t.Errorf("a scale that changes the result must be left over, but %v are", c.Unused())
	}
}

func TestConfigsOfSmallFloats(t *testing.T) {
	for settings, want := range map[string]string{
		`"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]`: "",
		`"quant_method": "fp8", "weight_block_size": null`:                                            "",
		`"quant_method": "mxfp8", "weight_block_size": [1, 32]`:                                       "",
		`"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"`:                                     "",
		`"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"`:                                 "",
		`"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": {
			"a": {"weights": {"type": "float", "num_bits": 8, "block_structure": [128, 128]}, "input_activations": {"num_bits": 8}},
			"b": {"weights": {"type": "float", "num_bits": 4, "group_size": 16}}, "c": {"weights": null}}`: "",
		`"quant_method": "fp8", "weight_block_size": [96, 96]`:  "blocks of [96 96]",
		`"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"`: `"NVFP4_AWQ" is not supported`,
	} {
		if err := CheckFormat([]byte(`{"quantization_config": {` + settings + `}}`)); want != "" {
			wantError(t, err, want)
		} else if err != nil {
			t.Errorf("%s: %v", settings, err)
		}
	}
}

// Releases do put a module's scales in another shard than its codes.
func TestScalesInAnotherShard(t *testing.T) {
	files := map[string][]byte{
		"config.json":   []byte("{}"),
		"a.safetensors": arrays{".weight": of("F8_E4M3", 2, 32)}.file("w"), "b.safetensors": arrays{".weight_scale": of("F32")}.file("w"),
	}
	for name, data := range files {
		if name != "config.json" {
			files[name] = must(ReadHead(strings.NewReader(string(data)), name, int64(len(data))))
		}
	}
	c := open(t, folder(t, files))
	touched := c.Watch()
	c.KeepHeaders()
	must(values(op.Whole(must(c.Matrix("w", 2, 32)))))
	if got := touched(); !slices.Equal(got, []string{"a.safetensors", "b.safetensors"}) {
		t.Errorf("the module needs the files %v", got)
	}
}

// Whatever the types and shapes of its tensors, a module is refused, or else can be read and multiplied.
func FuzzScales(f *testing.F) {
	f.Add(uint8(0), uint8(0), uint8(129), uint8(4), []byte{2, 2}, []byte(nil), uint8(0))
	f.Add(uint8(1), uint8(3), uint8(3), uint8(1), []byte{4, 4}, []byte{1}, uint8(1))
	f.Add(uint8(2), uint8(4), uint8(1), uint8(0), []byte{2, 1}, []byte(nil), uint8(0))
	f.Fuzz(func(t *testing.T, codeKind, scaleKind, high, wide uint8, groups, whole []byte, use uint8) {
		shape := func(sizes []byte) (s []int) {
			for i, size := range sizes[:min(len(sizes), 4)] {
				s = append(s, int(size)>>(i/2*6))
			}
			return s
		}
		rows, columns, kind := int(high)+1, 32*(int(wide%12)+1), []string{"F8_E4M3", "U8", "I8", "U32"}[codeKind%4]
		stored := arrays{
			".weight": of(kind, rows, columns/[]int{1, 2, 2, 8}[codeKind%4]),
			[]string{".weight_scale", ".scales"}[codeKind/4%2]: of([]string{"F32", "BF16", "U8", "F8_E4M3", "F8_E8M0", "I32"}[scaleKind%6], shape(groups)...),
		}
		if use%4 > 0 {
			stored["."+tensorScales[use%4-1].name] = of("F32", shape(whole)...)
		}
		m, err := must(stored.open("{}", "w")).Matrix("w", rows, columns)
		if err != nil {
			return
		} else if err := m.Format().Check(); err != nil {
			t.Fatal(err)
		}
		if _, err := values(op.Whole(m)); err != nil && !strings.Contains(err.Error(), "gives no numbers") {
			t.Fatal(err)
		}
	})
}

func BenchmarkReadSmallFloats(b *testing.B) {
	const rows, columns = 1024, 7168
	forms := scaledForms(rows, columns)
	forms["bf16 to q8"], forms["bf16 to mxfp8"] = arrays{".weight": of("BF16", rows, columns)}, arrays{".weight": of("BF16", rows, columns)}
	for name, stored := range forms {
		b.Run(name, func(b *testing.B) {
			source := Quantize(must(stored.open("{}", "w")), Rounding{Format: strings.TrimPrefix(name, "bf16 to ")})
			w, slab := op.Whole(must(source.Matrix("w", rows, columns))), new(op.Slab)
			b.SetBytes(w.Bytes())
			for b.Loop() {
				for panel := range rows / 16 {
					must(0, w.ReadPanel(slab, panel, 16))
				}
			}
		})
	}
}
