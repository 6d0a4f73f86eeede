package cluster

import (
	"context"
	"image"
	"math"
	"slices"

	"exoc/cluster/store"
	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/diffusion/picture"
	"exoc/engine/native"
)

// maxInputPixels is far more than a model sees of an input, and little enough that all inputs fit a request.
const maxInputPixels = maxRequestBytes / pixelBytes / (diffusion.MaxInputs + 1)

// farPainter is the diffusion.Painter of a model that may run anywhere.
type farPainter struct {
	description diffusion.Description
	send        func(context.Context, diffusion.Request, func(diffusion.Event) error) (diffusion.Result, error)
}

func (p farPainter) Describe() diffusion.Description { return p.description }
func (farPainter) Err() error                        { return nil }
func (farPainter) Close() error                      { return nil }

func (p farPainter) Paint(ctx context.Context, r diffusion.Request, tell func(diffusion.Event) error) (diffusion.Result, error) {
	r, err := p.description.Settle(r)
	if err != nil {
		return diffusion.Result{}, diffusion.BadRequest{Err: err}
	}
	r.Inputs = slices.Clone(r.Inputs)
	for i, input := range r.Inputs {
		r.Inputs[i] = within(input, maxInputPixels)
	}
	if tell == nil {
		tell = func(diffusion.Event) error { return nil }
	}
	return p.send(ctx, r, tell)
}

// within shrinks a picture to about so many pixels, if it has more.
func within(p *image.RGBA, pixels int) *image.RGBA {
	scale := math.Sqrt(float64(pixels) / float64(p.Rect.Dx()*p.Rect.Dy()))
	if scale >= 1 {
		return p
	}
	side := func(own int) int { return int(math.Round(scale * float64(own))) }
	return picture.Resize(p, image.Pt(side(p.Rect.Dx()), side(p.Rect.Dy())), picture.Lanczos)
}

// paint starts a job afresh when its instance is lost. The seed is the same, so it shows no partial picture twice.
func (s *seeker) paint(ctx context.Context, r diffusion.Request, tell func(diffusion.Event) error) (result diffusion.Result, err error) {
	shown := 0 // the step of the last
	speak := func() error { return tell(diffusion.Event{Phase: diffusion.Encoding, Steps: r.Steps}) }
	err = s.persist(ctx, "picture", new(engine.Task), speak, func(i Instance) (_ bool, err error) { // no replica has a cache that would help
		result, err = painting.send(ctx, s.n, i, r, func(e diffusion.Event) error {
			if e.Done <= shown {
				e.Partial = nil
			} else if e.Partial != nil {
				shown = e.Done
			}
			return tell(e)
		})
		return false, err
	})
	return result, err
}

// Paints reports whether a model is an image model. It may ask another node or the hub.
func (n *Node) Paints(ctx context.Context, model store.Ref) (bool, error) {
	return n.Store.IsImage(ctx, model)
}

func (n *Node) refusePainter(ctx context.Context, model store.Ref) error {
	if paints, err := n.Paints(ctx, model); !paints {
		return err
	}
	return native.ErrPaints
}

func (n *Node) describe(ctx context.Context, model store.Ref) (d diffusion.Description, _ error) {
	path, err := n.Store.Outline(ctx, model)
	if err != nil {
		return d, err
	} else if !diffusion.IsModel(nil, path) {
		return d, native.ErrWrites
	}
	return diffusion.Describe(nil, path)
}
