package weights

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// refusal opens a model and asks for a matrix of 2 by 32. The files are tiny, so what that takes must be too.
func refusal(t *testing.T, path string) error {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c, err := Open(path)
	if err == nil {
		_, err = c.Matrix("w", 2, 32)
		must(0, c.Close())
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 4<<20 {
		t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	return err
}

func entry(name, kind, shape string, start, end int) string {
	return fmt.Sprintf(`%q: {"dtype": %q, "shape": [%s], "data_offsets": [%d, %d]}`, name, kind, shape, start, end)
}

func withEntries(entries ...string) []byte {
	return safetensorsFile("{"+strings.Join(entries, ",")+"}", 256)
}

func TestBadFolders(t *testing.T) {
	type files = map[string][]byte
	sound := withEntries(entry("w.weight", "F32", "2, 32", 0, 256))
	packed := withEntries(entry("w.weight", "U32", "2, 4", 0, 32), entry("w.scales", "F16", "2, 1", 32, 36), entry("w.biases", "BF16", "2, 1", 36, 40))
	model := func(config string, data []byte) files {
		return files{"config.json": []byte(config), "model.safetensors": data}
	}
	sharded := func(index string) files {
		return files{"config.json": []byte("{}"), "model.safetensors.index.json": []byte(index), "a.safetensors": sound}
	}
	for _, tc := range []struct {
		name  string
		files files
		want  string
	}{
		{"no config", files{"model.safetensors": sound}, "has no config.json"},
		{"a cut config", model(`{"a": `, sound), "config.json"},
		{"no weights", files{"config.json": []byte("{}"), "pytorch_model.bin": nil}, "has no .safetensors file"},
		{"an empty file", model("{}", nil), "model.safetensors"},
		{"a Git LFS pointer", model("{}", []byte("version https://git-lfs.github.com/spec/v1\n")), "run git lfs pull"},
		{"a header of garbage", model("{}", safetensorsFile("\x00\x1b\n", 0)), "read the header"},
		{"cut data", model("{}", sound[:len(sound)-1]), `end before the tensor "w.weight"`},
		{"bytes that do not fit the shape", model("{}", withEntries(entry("w.weight", "F32", "2, 32", 0, 128))), "but the bytes 0 to 128"},
		{"a shape that overflows", model("{}", withEntries(entry("w.weight", "F32", "4294967296, 4294967296", 0, 0))), "has the shape"},
		{"a negative offset", model("{}", withEntries(entry("w.weight", "F32", "2, 32", -8, 248))), "bytes -8"},
		{"tensors that overlap", model("{}", withEntries(entry("w.weight", "F16", "2, 32", 0, 128), entry("x", "F16", "2", 126, 130))), `"w.weight" and "x" overlap`},
		{"another model's shape", model("{}", withEntries(entry("w.weight", "F32", "4, 16", 0, 256))), "[4 16], but the config asks for [2 32]"},
		{"another model's names", model("{}", withEntries(entry("x\n", "F32", "2, 32", 0, 256))), `has no tensor "w.weight"`},
		{"the other FP8", model("{}", withEntries(entry("w.weight", "F8_E5M2", "2, 32", 0, 64))), `"F8_E5M2", which is not supported`},
		{"AWQ", model(`{"quantization_config": {"quant_method": "awq"}}`, sound), `"awq" is not supported`},
		{"MLX in 7 bits", model(`{"quantization": {"bits": 7, "group_size": 32}}`, packed), "7 bits"},
		{"MLX in a new mode", model(`{"quantization": {"bits": 6, "group_size": 32, "mode": "mxfp6"}}`, packed), `"mxfp6"`},
		{"MLX with a bad module", model(`{"quantization": {"bits": 4, "group_size": 32, "w": {"group_size": 0}}}`, packed), "groups of 0"},
		{"MLX with unlike scales", model(`{"quantization": {"bits": 4, "group_size": 32}}`, packed), "not in MLX's affine form"},
		{"MLX in other bits than it says", model(`{"quantization": {"bits": 8, "group_size": 32}}`, packed), "asks for [2 8]"},
		{"a missing shard", sharded(`{"weight_map": {"w.weight": "a.safetensors", "x": "b.safetensors"}}`), "b.safetensors is missing"},
		{"a shard outside", sharded(`{"weight_map": {"w.weight": "../a.safetensors"}}`), "outside the model's folder"},
		{"two models", files{"config.json": []byte("{}"), "a.safetensors": sound, "B.SAFETENSORS": sound}, "both hold the tensor"},
	} {
		t.Run(tc.name, func(t *testing.T) { wantError(t, refusal(t, folder(t, tc.files)), tc.want) })
	}
	if err := refusal(t, folder(t, model("\ufeff{\r\n}\r\n", sound))); err != nil {
		t.Errorf("a config as Notepad saves it: %v", err)
	}
}

func TestBadGGUF(t *testing.T) {
	key := func(fields ...any) []byte { return ggufFile([][]byte{pack(fields...)}, nil, nil) }
	tensors := func(list ...[]byte) []byte { return ggufFile(nil, list, make([]byte, 256)) }
	for _, tc := range []struct {
		name string
		file []byte
		want string
	}{
		{"an empty file", nil, "does not start as a GGUF file"},
		{"a web page", []byte("<!DOCTYPE html>"), "does not start as a GGUF file"},
		{"big-endian", pack([]byte("GGUF\x00\x00\x00\x03"), uint64(0), uint64(0)), "little-endian"},
		{"too many tensors", pack([]byte("GGUF"), uint32(3), uint64(1<<60), uint64(0)), "claims 1152921504606846976 tensors"},
		{"a huge string", key("a", uint32(ggufString), uint64(math.MaxUint64)), "runs past"},
		{"a huge array", key("a", uint32(ggufArray), uint32(ggufString), uint64(1<<22)), "elements in an array"},
		{"an unknown value", key("a", uint32(99)), "unknown type 99"},
		{"no alignment", key("general.alignment", uint32(ggufU32), uint32(0)), "alignment is 0"},
		{"nine dimensions", tensors(pack("w.weight", uint32(9))), "9 dimensions"},
		{"a shape that overflows", tensors(ggufMatrix("w.weight", 0, 1<<32, 1<<32, 0)), "cannot have the shape"},
		{"rows that split a block", tensors(ggufMatrix("w.weight", 12, 2, 32, 0)), "cannot have the shape"},
		{"an offset that overflows", tensors(ggufMatrix("w.weight", 0, 2, 32, math.MaxInt64)), "end before the tensor"},
		{"tensors that overlap", tensors(ggufMatrix("w.weight", 1, 2, 32, 0), ggufMatrix("x", 1, 2, 32, 96)), `"w.weight" and "x" overlap`},
		{"a tensor twice", tensors(ggufMatrix("w.weight", 1, 2, 32, 0), ggufMatrix("w.weight", 1, 2, 32, 128)), "both hold"},
		{"ternary weights", tensors(ggufMatrix("w.weight", 34, 2, 32, 0)), `"TQ1_0", which is not supported`},
		{"a type from the future", tensors(ggufMatrix("w.weight", 77, 2, 32, 0)), "number 77"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			wantError(t, refusal(t, folder(t, map[string][]byte{"m.gguf": tc.file})+"/m.gguf"), "m.gguf", tc.want)
		})
	}
}

func TestTruncatedFilesAreDamaged(t *testing.T) {
	for file, path := range map[string]string{"llama-f16/model.safetensors": "", "llama-gguf-q4_0/model.gguf": "/model.gguf"} {
		data, name := tinyFile(file), file[strings.Index(file, "/")+1:]
		for step := 0; step < len(data); step += step/2 + 1 {
			for _, kept := range []int{step, len(data) - 1 - step} {
				dir := folder(t, map[string][]byte{"config.json": []byte("{}"), name: data[:kept]})
				if err := refusal(t, dir+path); !errors.Is(err, ErrDamaged) {
					t.Errorf("the first %d bytes of %s: got %v", kept, file, err)
				}
			}
		}
	}
}

func TestGGUFValues(t *testing.T) {
	array := func(name string, kind uint32, n uint64, elements ...any) []byte {
		return pack(name, uint32(9), kind, n, pack(elements...))
	}
	file := ggufFile([][]byte{
		pack("u8", uint32(0), uint8(200)), pack("i8", uint32(1), int8(-2)), pack("u16", uint32(2), uint16(60000)),
		pack("i16", uint32(3), int16(-300)), pack("u32", uint32(4), uint32(4e9)), pack("i32", uint32(5), int32(-70000)),
		pack("f32", uint32(6), float32(0.5)), pack("bool", uint32(7), true), pack("u64", uint32(10), uint64(1<<40)),
		pack("i64", uint32(11), int64(-1<<40)), pack("f64", uint32(12), 0.1), pack("text", uint32(8), " \n"),
		array("texts", 8, 2, "", "\x00 "), array("numbers", 5, 2, int32(-1), int32(3)), array("flags", 7, 1, true),
	}, nil, nil)
	want := Metadata{
		"u8": 200., "i8": -2., "u16": 6e4, "i16": -300., "u32": 4e9, "i32": -7e4, "f32": 0.5, "bool": true, "u64": 0x1p40,
		"i64": -0x1p40, "f64": 0.1, "text": " \n", "texts": []string{"", "\x00 "}, "numbers": []float64{-1, 3}, "flags": []bool{true},
	}
	got, _, err := parseGGUF(bytes.NewReader(file), int64(len(file)))
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("error %v; (-want +got):\n%s", err, diff)
	}
}

func TestSplitGGUF(t *testing.T) {
	name := func(part int) string { return fmt.Sprintf("model-%05d-of-00003.gguf", part) }
	part := func(part int) []byte { return tinyFile("llama-split-gguf-q8_0/" + name(part)) }
	for i := 1; i <= 3; i++ {
		if got := len(open(t, tinyModels+"llama-split-gguf-q8_0/"+name(i)).Unused()); got != 2*9+2 {
			t.Errorf("from part %d: %d tensors, want 20", i, got)
		}
	}
	ofFive := ggufFile([][]byte{pack("split.no", uint32(ggufU16), uint16(1)), pack("split.count", uint32(ggufU16), uint16(5))}, nil, nil)
	for _, tc := range []struct {
		name  string
		parts [3][]byte
		want  string
	}{
		{"the first is missing", [3][]byte{nil, part(2), part(3)}, name(1) + " is missing"},
		{"the second is missing", [3][]byte{part(1), nil, part(3)}, name(2) + " is missing"},
		{"two are swapped", [3][]byte{part(1), part(3), part(2)}, name(2) + " is part 3 of 3"},
		{"the first is swapped", [3][]byte{part(2), part(1), part(3)}, name(1) + " is part 2 of 3"},
		{"one is of another split", [3][]byte{part(1), ofFive, part(3)}, name(2) + " is part 2 of 5"},
		{"the first is a whole model", [3][]byte{tinyFile("llama-gguf-q4_0/model.gguf"), part(2), part(3)}, name(1) + " is part 1 of 1"},
		{"one is cut", [3][]byte{part(1), part(2)[:5000], part(3)}, name(2) + ": its 5000 bytes"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			files := map[string][]byte{}
			for i, data := range tc.parts {
				if data != nil {
					files[name(i+1)] = data
				}
			}
			wantError(t, refusal(t, folder(t, files)+"/"+name(3)), tc.want)
		})
	}
	wantError(t, refusal(t, folder(t, map[string][]byte{"renamed.gguf": part(1)})+"/renamed.gguf"), "give all parts their own names")
}

// checkInside fails unless each tensor that can be read lies in the file.
func checkInside(t *testing.T, tensors []*tensor, size int) {
	for _, x := range tensors {
		bytes := float64(elementSizes[x.kind])
		if b := blockTypes[x.kind]; b != nil {
			bytes = float64(b.bytes) / float64(b.weights)
		}
		for _, n := range x.shape {
			bytes *= float64(n)
		}
		if x.offset < 0 || float64(x.offset)+bytes > float64(size) || slices.ContainsFunc(x.shape, func(n int) bool { return n < 0 }) {
			t.Errorf("%+v is outside %d bytes", x, size)
		}
	}
}

// A header is refused, or its tensors lie in the file, and then its head has them all.
func FuzzHeaders(f *testing.F) {
	f.Add(withEntries(`"__metadata__": {"format": "pt"}`, entry("a", "F16", "2, 32", 0, 128), entry("b", "U32", "", 128, 132), entry("c", "F4", "2, 4", 132, 136)))
	keys := [][]byte{
		pack("general.alignment", uint32(ggufU32), uint32(32)), pack("a", uint32(ggufArray), uint32(ggufString), uint64(2), "x", "yz"),
	}
	f.Add(ggufFile(keys, [][]byte{ggufMatrix("a", 2, 1, 32, 0), ggufMatrix("b", 1, 2, 2, 32)}, make([]byte, 64)))
	f.Fuzz(func(t *testing.T, data []byte) {
		for name, parse := range map[string]func(io.Reader, int64) ([]*tensor, error){
			"m.safetensors": parseSafetensors,
			"m.gguf": func(r io.Reader, size int64) ([]*tensor, error) {
				_, tensors, err := parseGGUF(r, size)
				return tensors, err
			},
		} {
			tensors, err := parse(bytes.NewReader(data), int64(len(data)))
			checkInside(t, tensors, len(data))
			if err != nil {
				continue
			}
			head := must(ReadHead(bytes.NewReader(data), name, int64(len(data))))
			file, size := openHead(bytes.NewReader(head), int64(len(head)), name)
			if again, err := parse(io.NewSectionReader(file, 0, size), size); err != nil || len(again) != len(tensors) {
				t.Errorf("the head of %s has %d tensors of %d; the error is %v", name, len(again), len(tensors), err)
			}
		}
	})
}
