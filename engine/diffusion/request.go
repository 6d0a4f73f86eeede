package diffusion

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"slices"
	"strings"
)

// Limits on a request.
const (
	MaxSide, MaxPixels = 4096, 2048 * 2048
	MaxSteps           = 100
	MaxGuidance        = 20
	MaxInputs          = 3
	// MaxRatio is how many times its shorter side an input's longer may be.
	MaxRatio = 8
)

// Qualities name a model's Steps.
var Qualities = []string{"low", "medium", "high"}

// Description is what a request needs to know of a model.
type Description struct {
	Family string
	// Inputs is the most pictures that it edits. If it edits at all, it needs one.
	Inputs int
	// Steps has those of each quality.
	Steps [3]int
	// Guidance is its usual one, or 0 if it takes none. With Negative, that takes a second pass, for a negative prompt.
	Guidance float32
	Negative bool
	// Unit divides the sides of its pictures.
	Unit int
}

// Request asks for one picture. Zero values are the model's defaults. It can be sent as JSON.
type Request struct {
	Prompt, Negative string
	// Inputs are opaque pictures to edit.
	Inputs []*image.RGBA
	// Size is by default 1024 by 1024, or as many pixels in the shape of the last input.
	Size image.Point
	// Quality is one of Qualities, by default medium. It only chooses the Steps.
	Quality  string
	Steps    int
	Guidance float32
	Seed     uint64
	// SyncSteps, if not 0, lets a pipeline take the steps after so many in bands, side by side. That changes the picture a little.
	SyncSteps int
	// Partials is how many pictures to show on the way. There is at most one for each step but the last.
	Partials int
	// Noise, if set, takes the place of the seed's. It has the picture's tokens, row after row.
	Noise []float32
}

// Settle checks a request, and fills in its defaults.
func (d Description) Settle(r Request) (Request, error) {
	quality := slices.Index(Qualities, strings.ToLower(cmp.Or(r.Quality, "medium")))
	switch {
	case strings.TrimSpace(r.Prompt) == "":
		return r, errors.New("the prompt is empty; say what the picture should show")
	case quality < 0:
		return r, fmt.Errorf("the quality %.20q is not known; use %s", r.Quality, strings.Join(Qualities, " or "))
	case min(r.Steps, r.SyncSteps, r.Partials) < 0 || max(r.Steps, r.SyncSteps, r.Partials) > MaxSteps:
		return r, fmt.Errorf("there are %d steps, %d synchronous ones and %d partial pictures; each must be from 0 to %d", r.Steps, r.SyncSteps, r.Partials, MaxSteps)
	case r.Guidance != 0 && d.Guidance == 0:
		return r, errors.New("this model takes no guidance; leave it out")
	case r.Guidance != 0 && !(r.Guidance >= 1 && r.Guidance <= MaxGuidance):
		return r, fmt.Errorf("the guidance is %v; it must be from 1 to %d", r.Guidance, MaxGuidance)
	case r.Negative != "" && !d.Negative:
		return r, errors.New("this model takes no negative prompt; leave it out, or use Qwen-Image")
	case r.Negative != "" && r.Guidance == 1:
		return r, errors.New("a negative prompt does nothing at a guidance of 1; raise that, or leave the prompt out")
	}
	if err := d.checkInputs(r.Inputs); err != nil {
		return r, err
	}
	if r.Size == (image.Point{}) {
		r.Size = image.Pt(1024, 1024)
		if len(r.Inputs) > 0 {
			r.Size = d.inputSize(r.Inputs[len(r.Inputs)-1].Rect.Size(), usualArea)
		}
	}
	if min(r.Size.X, r.Size.Y) < d.Unit || max(r.Size.X, r.Size.Y) > MaxSide || r.Size.X*r.Size.Y > MaxPixels || r.Size.X%d.Unit != 0 || r.Size.Y%d.Unit != 0 {
		return r, fmt.Errorf("cannot make a picture of %dx%d; its sides must be multiples of %d up to %d, with up to %d pixels in all",
			r.Size.X, r.Size.Y, d.Unit, MaxSide, MaxPixels)
	}
	r.Steps, r.Guidance = cmp.Or(r.Steps, d.Steps[quality]), cmp.Or(r.Guidance, d.Guidance)
	r.Partials = min(r.Partials, r.Steps-1)
	return r, nil
}

func (d Description) checkInputs(inputs []*image.RGBA) error {
	switch {
	case d.Inputs == 0 && len(inputs) > 0:
		return errors.New("this model does not edit pictures; use FLUX.1 Kontext or Qwen-Image-Edit")
	case d.Inputs > 0 && len(inputs) == 0:
		return errors.New("this model edits pictures; give it one")
	case len(inputs) > d.Inputs:
		return fmt.Errorf("there are %d pictures to edit; this model takes up to %d", len(inputs), d.Inputs)
	}
	for _, input := range inputs {
		if input == nil {
			return errors.New("a picture to edit is missing")
		}
		size := input.Rect.Size()
		if short, long := min(size.X, size.Y), max(size.X, size.Y); short < 1 || long > MaxRatio*short || input.Stride < 4*size.X ||
			len(input.Pix) < (size.Y-1)*input.Stride+4*size.X {
			return fmt.Errorf("cannot edit a picture of %dx%d; crop it, so that one side is at most %d times the other", size.X, size.Y, MaxRatio)
		}
	}
	return nil
}

// inputSize returns that to which an input is scaled beside a picture of some area. Near the usual area, that is as the makers have it.
func (d Description) inputSize(own image.Point, area int) image.Point {
	if area > usualArea*7/8 && area < usualArea*9/8 {
		area = usualArea
		if d.Family == Flux {
			return kontextSize(own)
		}
	}
	return withArea(own, area)
}
