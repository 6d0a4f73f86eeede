package diffusion

import (
	"context"
	"image"
	"slices"

	"exoc/engine/diffusion/encoder"
	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
)

// Bare returns a model for timing a transformer alone. Every prompt is so many rows of noise, and every picture is blank.
func Bare(t *Transformer, textRows int) (*Model, error) {
	m, err := newModel(t, blank{channels: t.Patch / 4}, 0, nil)
	if err != nil {
		return nil, err
	}
	m.files = new(folder)
	return m, m.setEncoder(babble{t, textRows})
}

type babble struct {
	*Transformer
	rows int
}

func (babble) Check(string) error                         { return nil }
func (babble) Works([]image.Point) ([]studio.Work, error) { return nil, nil }
func (b babble) Sizes() (width, rows, pooled int)         { return b.Text, b.rows, b.Pooled }

func (b babble) Encode(_ context.Context, _ *studio.Studio, prompts []string, _ []*image.RGBA) ([]encoder.Encoding, error) {
	return slices.Repeat([]encoder.Encoding{{States: noise(1, b.rows*b.Text), Pooled: noise(2, b.Pooled)}}, len(prompts)), nil
}

// blank only decodes.
type blank struct {
	Autoencoder
	channels int
}

func (b blank) Sizes() (scale, channels int) { return 8, b.channels }

func (blank) DecoderWork(image.Point) (studio.Work, error) {
	return studio.Work{Name: "decoder", Program: new(op.Program)}, nil
}

func (blank) Decode(context.Context, *studio.Studio, []float32, image.Point) (*image.RGBA, error) {
	return new(image.RGBA), nil
}
