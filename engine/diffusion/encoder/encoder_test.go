package encoder

import (
	"image"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
	"exoc/engine/op/reference"
	"exoc/engine/weights"
)

// These are as in tiny_encoders.py.
const (
	tiny   = "../../../testdata/images/encoders/"
	t5Rows = 72
)

var prompts = []string{"A café's sign, at 3 o'clock", " ", "the quick brown fox the quick brown fox <|endoftext|> jumps"}

func drawn(sizes ...image.Point) (all []*image.RGBA) {
	for _, size := range sizes {
		picture := image.NewRGBA(image.Rectangle{Max: size})
		for p := range points(size) {
			red := uint8(p.X*p.X*7 + p.Y*29 + p.X*p.Y*3)
			picture.SetRGBA(p.X, p.Y, color.RGBA{red, red + 90, red + 180, 255})
		}
		all = append(all, picture)
	}
	return all
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openPart(t *testing.T, folder string) Part {
	c := must(weights.OpenComponent(folder))
	t.Cleanup(func() { _ = c.Close() })
	return Part{c, c.Config}
}

func tinyFlux(t *testing.T) Encoder {
	return must(OpenFlux(openPart(t, tiny+"clip"), openPart(t, tiny+"t5"), os.DirFS(tiny+"clip"), os.DirFS(tiny+"t5"), t5Rows))
}

func tinyQwen(t *testing.T, inputs int) Encoder {
	return must(OpenQwen(openPart(t, tiny+"qwen"), os.DirFS(tiny+"qwen"), must(os.ReadFile(tiny+"qwen/preprocessor_config.json")), inputs))
}

// newStudio takes steps that end inside sequences and windows.
func newStudio(t *testing.T) *studio.Studio {
	s := &studio.Studio{Device: reference.Device{}, KV: op.F32, Chunk: 50}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func expect(t *testing.T, folder, name string, got []float32, bound float64) {
	t.Helper()
	worst := 0.0
	for i, want := range must(openPart(t, filepath.Join(folder, "expected")).Source.Vector(name, len(got))) {
		worst = max(worst, math.Abs(float64(got[i]-want)))
	}
	if t.Logf("%s %s is off by %.2g", filepath.Base(folder), name, worst); !(worst <= bound) {
		t.Fail()
	}
}

func TestFluxEqualsTransformers(t *testing.T) {
	for i, got := range must(tinyFlux(t).Encode(t.Context(), newStudio(t), prompts, nil)) {
		expect(t, tiny+"t5", strconv.Itoa(i), got.States, 1e-4)
		expect(t, tiny+"clip", strconv.Itoa(i), got.Pooled, 1e-4)
	}
}

func TestQwenEqualsDiffusers(t *testing.T) {
	for inputs := range 3 {
		pictures := drawn(image.Pt(20, 16), image.Pt(8, 12))[:inputs]
		for i, got := range must(tinyQwen(t, inputs).Encode(t.Context(), newStudio(t), prompts[:2], pictures)) {
			expect(t, tiny+"qwen", strconv.Itoa(inputs)+"."+strconv.Itoa(i), got.States, 1e-4)
		}
	}
}

func TestPicturesScaleAsInTheProcessor(t *testing.T) {
	v := must(openTower(Part{}, nil, 1))
	for sizes := range slices.Chunk(must(openPart(t, tiny+"qwen/expected").Source.Vector("sizes", 7*4)), 4) {
		from, want := image.Pt(int(sizes[0]), int(sizes[1])), image.Pt(int(sizes[2]), int(sizes[3]))
		if got := v.grid(from).Mul(28); got != want {
			t.Errorf("%v becomes %v, want %v", from, got, want)
		}
	}
}

func TestTypedPadsAreText(t *testing.T) {
	q, grids := tinyQwen(t, 1).(*qwen), []image.Point{{3, 2}}
	plain, typed := must(q.chat("", grids)), must(q.chat(visionStart+"<|image_pad|>"+visionEnd, grids))
	if !slices.Equal(typed.pictures, plain.pictures) || len(typed.tokens) != len(plain.tokens)+3 ||
		!slices.Equal(typed.positions[:len(plain.positions)], plain.positions) {
		t.Errorf("pictures at %v of %d rows, against %v of %d", typed.pictures, len(typed.tokens), plain.pictures, len(plain.tokens))
	}
}

func TestBadPromptsAreRefused(t *testing.T) {
	for most, e := range map[int]Encoder{t5Rows: tinyFlux(t), qwenRows: tinyQwen(t, 0)} {
		for prompt, want := range map[string]string{strings.Repeat("7 ", 2000): "up to " + strconv.Itoa(most), "a\xff": "offset 1"} {
			_, failed := e.Encode(t.Context(), newStudio(t), []string{prompt}, nil)
			for _, err := range []error{e.Check(prompt), failed} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%.10q: error %v, want %q", prompt, err, want)
				}
			}
		}
	}
}

// The counts are those of the released checkpoints' matrices.
func TestNoConfigMeansReleasedSizes(t *testing.T) {
	random := weights.Random{Format: op.Format{Float: op.BF16}}
	part := Part{Source: random}
	flux := must(must(OpenFlux(part, part, os.DirFS(tiny+"clip"), os.DirFS(tiny+"t5"), 512)).Works(nil))
	edit := must(must(OpenQwen(part, os.DirFS(tiny+"qwen"), nil, 1)).Works([]image.Point{{1024, 1024}}))
	var millions []int64
	for _, w := range append(flux, edit...) {
		if err := w.Program.Check(newStudio(t).Limits(w)); err != nil {
			t.Error(err)
		}
		millions = append(millions, w.Program.WeightBytes()/2e6)
	}
	if want := []int64{4762, 122, 676, 7070}; !slices.Equal(millions, want) {
		t.Errorf("%v millions of weights, want %v", millions, want)
	}
}

func FuzzConfigs(f *testing.F) {
	for _, name := range []string{"clip", "t5", "qwen"} {
		f.Add(must(os.ReadFile(tiny + name + "/config.json")))
	}
	f.Add([]byte(`{"num_heads":0,"num_attention_heads":-1,"rope_scaling":null,"vision_config":{"patch_size":0}}`))
	f.Fuzz(func(t *testing.T, config []byte) {
		part := Part{Config: config}
		_ = new(clip).open(part, os.DirFS(tiny+"clip"))
		_ = (&t5{rows: 1}).open(part, os.DirFS(tiny+"t5"))
		if e, err := OpenQwen(part, os.DirFS(tiny+"qwen"), config, 1); err == nil {
			if grid := e.(*qwen).tower.grid(image.Pt(30, 200)); min(grid.X, grid.Y) < 1 {
				t.Errorf("a picture has %v cells", grid)
			}
		}
	})
}
