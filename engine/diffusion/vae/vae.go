// Package vae turns pictures into latents and back, as FLUX.1's AutoencoderKL does, and Qwen's AutoencoderKLQwenImage on one frame.
//
// Tensors have the names that diffusers gives them. A convolution is a matrix with a row for each output, whose columns go by
// input, frame, row and column.
package vae

import (
	"context"
	"fmt"
	"image"
	"math"

	"exoc/engine/diffusion/studio"
	"exoc/engine/weights"
)

const colours = 3

// Autoencoder implements diffusion.Autoencoder.
type Autoencoder struct {
	source weights.Source
	config
}

// Open takes the contents of config.json, or nil for the released sizes. Faults of the tensors show when a work is recorded.
func Open(source weights.Source, settings []byte) (*Autoencoder, error) {
	c, err := readConfig(source, settings)
	if err != nil {
		return nil, fmt.Errorf("the autoencoder's config.json: %w", err)
	}
	return &Autoencoder{source, c}, nil
}

// Sizes returns how many pixels of a picture's side make one latent pixel, and that one's channels.
func (a *Autoencoder) Sizes() (scale, channels int) { return 1 << (len(a.Widths) - 1), a.Latent }

// EncoderWork returns that for a picture of some size.
func (a *Autoencoder) EncoderWork(size image.Point) (studio.Work, error) {
	return a.encoder(size).work()
}

// DecoderWork does the same.
func (a *Autoencoder) DecoderWork(size image.Point) (studio.Work, error) {
	scale, _ := a.Sizes()
	return a.decoder(size.Div(scale)).work()
}

// Encode returns the mean of a picture's latents, scaled for the transformer, as [row][column][channel].
func (a *Autoencoder) Encode(ctx context.Context, s *studio.Studio, picture *image.RGBA) (latents []float32, err error) {
	err = a.encoder(picture.Rect.Size()).run(ctx, s, func(x, y int, pixel []float32) {
		for i, level := range picture.Pix[y*picture.Stride+4*x:][:colours] {
			pixel[i] = float32(level)/127.5 - 1
		}
	}, func(_, _ int, pixel []float32) {
		for i, z := range pixel[:a.Latent] {
			latents = append(latents, (z-a.Means[i])/a.Deviations[i])
		}
	})
	return latents, err
}

// Decode takes such latents, and their size in latent pixels.
func (a *Autoencoder) Decode(ctx context.Context, s *studio.Studio, latents []float32, size image.Point) (*image.RGBA, error) {
	scale, _ := a.Sizes()
	picture := image.NewRGBA(image.Rectangle{Max: size.Mul(scale)})
	if err := a.decode(ctx, s, latents, size, func(x, y int, pixel []float32) {
		levels := picture.Pix[y*picture.Stride+4*x:]
		for i, v := range pixel {
			levels[i] = uint8(math.RoundToEven(float64(min(max(v+1, 0), 2)) * 127.5))
		}
		levels[colours] = math.MaxUint8
	}); err != nil {
		return nil, err
	}
	return picture, nil
}

func (a *Autoencoder) decode(ctx context.Context, s *studio.Studio, latents []float32, size image.Point, take visitor) error {
	if len(latents) != size.X*size.Y*a.Latent {
		return fmt.Errorf("%d numbers are not %d by %d latent pixels of %d channels", len(latents), size.X, size.Y, a.Latent)
	}
	return a.decoder(size).run(ctx, s, func(x, y int, pixel []float32) {
		for i, z := range latents[(y*size.X+x)*a.Latent:][:a.Latent] {
			pixel[i] = z*a.Deviations[i] + a.Means[i]
		}
	}, take)
}
