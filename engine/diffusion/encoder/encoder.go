// Package encoder turns an image model's prompts into what its transformer reads.
package encoder

import (
	"context"
	"image"

	"exoc/engine/diffusion/studio"
)

// Encoder is a family's tokenizers and encoders.
type Encoder interface {
	// Check returns what Encode would find wrong with a prompt, without a device.
	Check(prompt string) error
	// Encode gives each prompt its Encoding. Each is about all of the pictures.
	Encode(ctx context.Context, s *studio.Studio, prompts []string, pictures []*image.RGBA) ([]Encoding, error)
	// Works returns those of the longest prompt, about pictures of some sizes.
	Works(pictures []image.Point) ([]studio.Work, error)
	// Sizes returns the width of a row of States, the most rows of a prompt about no picture, and the length of Pooled.
	Sizes() (width, rows, pooled int)
}

// Encoding is a prompt's states, row after row, and in FLUX a vector for all of it.
type Encoding struct{ States, Pooled []float32 }
