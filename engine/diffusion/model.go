// Package diffusion generates and edits pictures with FLUX.1 and Qwen-Image, on any device and any group of ranks.
// It is pure Go. Package native loads models and returns a Painter.
package diffusion

import (
	"context"
	"fmt"
	"image"

	"exoc/engine/diffusion/encoder"
	"exoc/engine/diffusion/studio"
)

// Autoencoder turns pictures into latents as the transformer has them, and back. Those are [row][column][channel].
type Autoencoder interface {
	// Sizes returns how many pixels of a picture's side make one latent pixel, and that one's channels.
	Sizes() (scale, channels int)
	Encode(ctx context.Context, s *studio.Studio, picture *image.RGBA) ([]float32, error)
	// Decode takes the size in latent pixels. If it meets numbers that are not finite, it returns op.ErrNotFinite.
	Decode(ctx context.Context, s *studio.Studio, latents []float32, size image.Point) (*image.RGBA, error)
	// EncoderWork and DecoderWork return those for a picture of some size.
	EncoderWork(size image.Point) (studio.Work, error)
	DecoderWork(size image.Point) (studio.Work, error)
}

// Model is the parts of an image model, whose files are open.
type Model struct {
	Description
	Transformer *Transformer
	encoder     encoder.Encoder
	autoencoder Autoencoder
	schedule    schedule
	// glance, if not 0, is the area at which the encoder sees an input. Otherwise it sees what the transformer does.
	glance int
	files  *folder
}

// newModel returns one with no encoder yet. The scheduler's config may be nil.
func newModel(t *Transformer, a Autoencoder, inputs int, scheduler []byte) (*Model, error) {
	scale, channels := a.Sizes()
	if 4*channels != t.Patch {
		return nil, fmt.Errorf("its transformer reads tokens of %d numbers, and its autoencoder makes %d; %s, but not Fill, Canny or Depth", t.Patch, 4*channels, supportedModels)
	}
	m := &Model{Transformer: t, autoencoder: a, schedule: t.family.schedule}
	m.Description = Description{Family: Flux, Inputs: inputs, Steps: [3]int{10, 25, 50}, Guidance: 3.5, Unit: 2 * scale}
	switch {
	case t.family == families[Qwen]:
		m.Family, m.Guidance, m.Negative = Qwen, 4, true
	case !t.Guided: // schnell
		m.Steps, m.Guidance, m.schedule.Dynamic = [3]int{1, 2, 4}, 0, false
	case inputs > 0:
		m.Guidance = 2.5
	}
	if inputs > 1 {
		m.glance = 384 * 384
	}
	if scheduler == nil {
		return m, nil
	}
	return m, m.schedule.read(scheduler)
}

func (m *Model) setEncoder(e encoder.Encoder) error {
	m.encoder = e
	if width, _, pooled := e.Sizes(); width != m.Transformer.Text || pooled != m.Transformer.Pooled {
		return fmt.Errorf("its transformer reads texts of %d and %d, but its encoders make %d and %d; they are not of one model", m.Transformer.Text, m.Transformer.Pooled, width, pooled)
	}
	return nil
}

// Close closes the files.
func (m *Model) Close() error { return m.files.close() }

// BytesRead counts those of the weights so far. Any goroutine may call it.
func (m *Model) BytesRead() (bytes int64) {
	for _, c := range m.files.parts {
		bytes += c.BytesRead()
	}
	return bytes
}

// Check is Settle, and also checks the prompts' lengths.
func (m *Model) Check(r Request) (Request, error) {
	r, err := m.Settle(r)
	for _, prompt := range m.prompts(r) {
		if err == nil {
			err = m.encoder.Check(prompt)
		}
	}
	return r, err
}

// prompts returns one for each branch.
func (m *Model) prompts(r Request) []string {
	switch {
	case !m.Negative || r.Guidance <= 1:
		return []string{r.Prompt}
	case r.Negative == "":
		return []string{r.Prompt, " "} // as its makers have it
	default:
		return []string{r.Prompt, r.Negative}
	}
}

func (m *Model) gridOf(size image.Point) grid {
	return grid{int32(size.X / m.Unit), int32(size.Y / m.Unit)}
}

// seenSize returns the size at which the encoder sees an input, given its own and the one that the transformer sees.
func (m *Model) seenSize(own, scaled image.Point) image.Point {
	if m.glance > 0 {
		return withArea(own, m.glance)
	}
	return scaled
}

// Works returns what a rank runs for a picture of some size, with the longest prompts and one input if the model edits.
// Its share of the transformer comes first.
func (m *Model) Works(plan Plan, rank int, size image.Point) ([]studio.Work, error) {
	_, rows, _ := m.encoder.Sizes()
	c, seen := canvas{Grids: [1 + MaxInputs]grid{m.gridOf(size)}, Texts: [2]int32{int32(rows)}}, []image.Point(nil)
	if m.Inputs > 0 {
		c.Grids[1], seen = c.Grids[0], []image.Point{m.seenSize(size, size)}
	}
	share, err := m.Transformer.record(plan, rank, c)
	if err != nil || rank > 0 {
		return []studio.Work{share.Work}, err
	}
	conditioner, err := m.Transformer.recordConditioner(rows, m.Steps[len(m.Steps)-1])
	if err != nil {
		return nil, err
	}
	decoder, err := m.autoencoder.DecoderWork(size)
	if err != nil {
		return nil, err
	}
	others, err := m.encoder.Works(seen)
	works := append([]studio.Work{share.Work, conditioner.Work, decoder}, others...)
	if err != nil || m.Inputs == 0 {
		return works, err
	}
	encoder, err := m.autoencoder.EncoderWork(size)
	return append(works, encoder), err
}

// HostBytes returns about what rank 0 keeps beside its works during a job of so many steps.
func (m *Model) HostBytes(steps int) int64 {
	return 4 * int64(steps) * int64(m.Transformer.vectorsBefore(m.Transformer.Blocks()))
}
