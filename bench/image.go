package bench

import (
	"context"
	"errors"
	"fmt"
	"image"
	"math/rand/v2"
	"strings"
	"time"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/vae"
	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// ImageSettings describe a benchmark of a part of an image model, at its released widths and with random weights.
type ImageSettings struct {
	// Shape is a family of package diffusion.
	Shape string
	Size  image.Point
	// Steps are timed after one more.
	Steps   int
	Options native.Options
	// These are for Denoise. Of FLUX's Layers a third, rounded up, have two streams. Tokens are the prompt's.
	Format         string
	Layers, Tokens int
}

// ImageResult is the median time of a step, or of a picture.
type ImageResult struct {
	Model   string  `json:"model"`
	Shards  int     `json:"shards"`
	Size    string  `json:"size"`
	Seconds float64 `json:"seconds"`
	// PeakFraction is only known of a step.
	PeakFraction float64 `json:"peak_fraction"`
	Machine      Machine `json:"machine"`
}

// The released models have so many pixels along the side of a token, and of a latent pixel with so many channels.
const tokenSide, latentSide, latentChannels = 16, 8, 16

func (s *ImageSettings) complete() (r ImageResult, err error) {
	if s.Shape = strings.ToLower(s.Shape); s.Shape != diffusion.Flux && s.Shape != diffusion.Qwen {
		return r, fmt.Errorf("there is no shape %q; use %s or %s", s.Shape, diffusion.Flux, diffusion.Qwen)
	} else if s.Steps < 1 || s.Steps >= diffusion.MaxSteps {
		return r, fmt.Errorf("cannot time %d steps; choose from 1 to %d", s.Steps, diffusion.MaxSteps-1)
	} else if _, err := (diffusion.Description{Unit: tokenSide}).Settle(s.request()); err != nil {
		return r, err
	} else if err := s.Options.CheckForPainter(); err != nil {
		return r, err
	}
	s.Options, err = s.Options.Complete()
	return ImageResult{Shards: s.Options.Shards, Size: fmt.Sprintf("%dx%d", s.Size.X, s.Size.Y)}, err
}

func (s *ImageSettings) request() diffusion.Request {
	return diffusion.Request{Prompt: "noise", Size: s.Size, Steps: s.Steps + 1}
}

// Denoise times a step of some blocks. Qwen-Image's is guided, and so has two passes.
func Denoise(ctx context.Context, s ImageSettings) (r ImageResult, err error) {
	const mostLayers, mostTokens = 256, 4096
	if r, err = s.complete(); err != nil {
		return r, err
	} else if s.Layers < 1 || s.Layers > mostLayers || s.Tokens < 1 || s.Tokens > mostTokens {
		return r, fmt.Errorf("cannot time %d layers with %d tokens; choose from 1 to %d, and from 1 to %d", s.Layers, s.Tokens, mostLayers, mostTokens)
	}
	name, format, err := randomFormat(s.Format, "Q8_0", &s.Options)
	if err != nil {
		return r, err
	}
	double, passes := s.Layers, 2.0
	if s.Shape == diffusion.Flux {
		double, passes = op.CeilDiv(s.Layers, 3), 1
	}
	r.Model = fmt.Sprintf("the %s shape in %d layers, random %s", s.Shape, s.Layers, name)
	config := fmt.Appendf(nil, `{"num_layers": %d, "num_single_layers": %d}`, double, s.Layers-double)
	p, err := native.LoadRandomPainter(ctx, s.Shape, native.Shape{Config: config, Format: format}, s.Tokens, s.Options)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	took, err := r.time(p.Seats, p.Options.Threads, func(lap func()) error {
		_, err := p.Paint(ctx, s.request(), func(e diffusion.Event) error {
			if e.Phase == diffusion.Denoising && e.Done > 0 {
				lap()
			}
			return nil
		})
		return err
	})
	if err != nil {
		return r, err
	}
	cost := p.Model.Transformer.Cost(op.Range{End: s.Layers}, s.Tokens+s.Size.X*s.Size.Y/tokenSide/tokenSide)
	done := work{floatMadds: passes * cost.Attention}
	if format.Integral() {
		done.int8Madds = passes * cost.Products
	} else {
		done.floatMadds += passes * cost.Products
	}
	r.PeakFraction = done.peakShare(r.Machine, took)
	return r, nil
}

// DecodePicture times the autoencoder's decoder.
func DecodePicture(ctx context.Context, s ImageSettings) (r ImageResult, err error) {
	if r, err = s.complete(); err != nil {
		return r, err
	} else if o := s.Options; o.Shards > 1 || o.Quantize != "none" || o.Trace != "" {
		return r, errors.New("the decoder runs on one device, and is not quantized; leave out the shards, the quantization and any trace")
	}
	r.Model = fmt.Sprintf("the %s shape's decoder, random BF16", s.Shape)
	class := map[string]string{diffusion.Flux: "AutoencoderKL", diffusion.Qwen: "AutoencoderKLQwenImage"}[s.Shape]
	a, err := vae.Open(weights.Random{Format: op.Format{Float: op.BF16}}, fmt.Appendf(nil, `{"_class_name": %q}`, class))
	if err != nil {
		return r, err
	}
	w, err := a.DecoderWork(s.Size)
	if err != nil {
		return r, err
	}
	studio, seats, err := s.Options.Studio(ctx, w.Program)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, studio.Close()) }()
	size := s.Size.Div(latentSide)
	latents := normals(size.X * size.Y * latentChannels)
	_, err = r.time(seats, s.Options.Threads, func(lap func()) (err error) {
		for i := 0; i <= s.Steps && err == nil; i++ {
			_, err = a.Decode(ctx, studio, latents, size)
			lap()
		}
		return err
	})
	return r, err
}

func normals(n int) []float32 {
	all := make([]float32, n)
	for i := range all {
		all[i] = float32(rand.NormFloat64())
	}
	return all
}

// time takes the median between the laps of some work, and measures the machine around it.
func (r *ImageResult) time(seats []native.Seat, threads int, run func(lap func()) error) (time.Duration, error) {
	var times []time.Duration
	var last time.Time
	err := r.Machine.measureShared(seats, threads)
	if err == nil {
		err = run(func() {
			if !last.IsZero() {
				times = append(times, time.Since(last))
			}
			last = time.Now()
		})
	}
	if err != nil {
		return 0, err
	}
	r.Seconds = median(times).Seconds()
	return median(times), r.Machine.measureShared(seats, threads)
}
