package vae

import (
	"context"
	"errors"
	"image"
	"math"
	"slices"
	"strings"
	"testing"

	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
	"exoc/engine/op/reference"
	"exoc/engine/weights"
)

const folder = "../../../testdata/images/vae/"

// size is that of the fixtures' picture.
var size = image.Pt(24, 16)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tiny returns an autoencoder, a studio whose steps end within the picture's rows, and what diffusers computed.
func tiny(t *testing.T, kind string) (a *Autoencoder, s *studio.Studio, expected func(name string, length int) []float32) {
	files, results := must(weights.OpenComponent(folder+kind)), must(weights.OpenComponent(folder+kind+"-expected"))
	s = &studio.Studio{Device: reference.Device{}, KV: op.F32, Chunk: 20}
	t.Cleanup(func() {
		if err := errors.Join(s.Close(), files.Close(), results.Close()); err != nil {
			t.Error(err)
		}
	})
	return must(Open(files, files.Config)), s, func(name string, length int) []float32 { return must(results.Vector(name, length)) }
}

func near(t *testing.T, what string, got, want []float32, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d numbers, want %d", what, len(got), len(want))
	}
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			t.Fatalf("%s: number %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

func TestAgreesWithDiffusers(t *testing.T) {
	for _, kind := range []string{"flux", "qwen"} {
		t.Run(kind, func(t *testing.T) {
			a, s, expected := tiny(t, kind)
			scale, channels := a.Sizes()
			numbers, small := size.X*size.Y*colours, size.Div(scale)
			latents, decoded := expected("latents", small.X*small.Y*channels), expected("decoded", numbers)

			picture := image.NewRGBA(image.Rectangle{Max: size}.Inset(-3)).SubImage(image.Rectangle{Max: size}).(*image.RGBA)
			for i, level := range expected("picture", numbers) {
				picture.Pix[picture.PixOffset(i/colours%size.X, i/colours/size.X)+i%colours] = uint8(level)
			}
			near(t, "latents", must(a.Encode(t.Context(), s, picture)), latents, 1e-3)

			var got, levels []float32
			if err := a.decode(t.Context(), s, latents, small, func(_, _ int, pixel []float32) {
				for _, v := range pixel {
					got = append(got, min(max(v, -1), 1))
				}
			}); err != nil {
				t.Fatal(err)
			}
			near(t, "decoded", got, decoded, 1e-3)

			if picture = must(a.Decode(t.Context(), s, latents, small)); !picture.Opaque() {
				t.Error("the picture is not opaque")
			}
			for i := range numbers {
				levels = append(levels, float32(picture.Pix[i/colours*4+i%colours])/127.5-1)
			}
			near(t, "levels", levels, decoded, 1.0/255+1e-3)
		})
	}
}

func TestDecodeFails(t *testing.T) {
	a, s, _ := tiny(t, "qwen")
	latents, small := make([]float32, 4*a.Latent), image.Pt(2, 2)
	if _, err := a.Decode(t.Context(), s, latents[1:], small); err == nil {
		t.Error("too few latents were decoded")
	}
	latents[1] = float32(math.Inf(1))
	if _, err := a.Decode(t.Context(), s, latents, small); !errors.Is(err, op.ErrNotFinite) {
		t.Errorf("an infinity gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := a.Decode(ctx, s, latents, small); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled job gave %v", err)
	}
}

// The largest map is the one after the last doubling: 256 channels in FLUX, and 96 in Qwen.
func TestReleasedSizes(t *testing.T) {
	for settings, channels := range map[string]int{`{}`: 256, `{"_class_name": "AutoencoderKLQwenImage"}`: 96} {
		a := must(Open(weights.Random{}, []byte(settings)))
		for _, record := range []func(image.Point) (studio.Work, error){a.DecoderWork, a.EncoderWork} {
			w, other := must(record(image.Pt(1024, 1024))), must(record(image.Pt(48, 16)))
			limits := (&studio.Studio{KV: op.F16, Chunk: 256}).Limits(w)
			if err := w.Program.Check(limits); err != nil {
				t.Error(err)
			}
			if bytes := w.Program.CacheBytes(limits); bytes > 3*int64(channels)<<22 {
				t.Errorf("%s: the %s takes %d MiB, which is more than three maps", settings, w.Name, bytes>>20)
			}
			if !slices.Equal(w.Program.Weights(), other.Program.Weights()) {
				t.Errorf("%s: the %s has other weights at another size", settings, w.Name)
			}
			if _, err := record(image.Pt(8192, 8192)); !errors.Is(err, studio.ErrNoRoom) {
				t.Errorf("%s: a vast picture gave the %s %v", settings, w.Name, err)
			}
		}
	}
}

func TestBadConfigs(t *testing.T) {
	const qwen = `{"_class_name": "AutoencoderKLQwenImage", `
	for settings, want := range map[string]string{
		`{`:                                  "config.json",
		`{"_class_name": "AutoencoderTiny"}`: "AutoencoderTiny",
		`{"act_fn": "relu"}`:                 "relu",
		`{"block_out_channels": []}`:         "widths",
		`{"block_out_channels": [1024]}`:     "512 channels",
		`{"norm_num_groups": 0}`:             "0 groups",
		`{"norm_num_groups": 7}`:             "7 groups",
		`{"scaling_factor": 0}`:              "positive scale",
		qwen + `"attn_scales": [0.5]}`:       "[0.5]",
		qwen + `"z_dim": 4}`:                 "4 latent channels",
	} {
		if _, err := Open(weights.Random{}, []byte(settings)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want an error with %q", settings, err, want)
		}
	}
}
