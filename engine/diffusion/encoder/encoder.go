// Package encoder turns an image model's prompts into what its transformer reads.
package encoder

import (
	"context"
	"encoding/json"
	"fmt"
	"image"

	"exoc/engine/diffusion/studio"
	"exoc/engine/weights"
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

// Part is an encoder's open files. No tensor is read before it is needed.
type Part struct {
	Source weights.Source
	// Config is nil for the released sizes.
	Config []byte
}

// readConfig leaves what a config, which may be nil, does not have.
func readConfig(name string, config []byte, into ...any) error {
	for _, fields := range into {
		if err := json.Unmarshal(config, fields); config != nil && err != nil {
			return fmt.Errorf("the config of the %s is damaged; download it again: %w", name, err)
		}
	}
	return nil
}

// only refuses all values of a config's key but one.
func only(name, key, value, supported string) error {
	if value != supported {
		return fmt.Errorf("the %s has the %s %.20q; only %s is supported", name, key, value, supported)
	}
	return nil
}

func tooLong(tokens, most int) error {
	if tokens > most {
		return fmt.Errorf("the prompt takes %d tokens, but this model reads up to %d; shorten it", tokens, most)
	}
	return nil
}
