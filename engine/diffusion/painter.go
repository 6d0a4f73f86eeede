package diffusion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"slices"
	"sync/atomic"
	"time"

	"exoc/engine/diffusion/picture"
	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
)

// Painter is a loaded image model, in this process or another. Any goroutine may call it, and jobs take turns.
type Painter interface {
	Describe() Description
	// Paint hands a job's events to tell, which may be nil, and whose error ends it. A fault of the request is a BadRequest.
	Paint(ctx context.Context, r Request, tell func(Event) error) (Result, error)
	// Err returns why it can no longer be used, such as a rank's death, or nil.
	Err() error
	Close() error
}

// BadRequest marks an error that another request would not meet.
type BadRequest struct{ Err error }

func (e BadRequest) Error() string { return e.Err.Error() }
func (e BadRequest) Unwrap() error { return e.Err }

// ErrClosed is the result of using a Painter after Close.
var ErrClosed = errors.New("the model is closed")

// The phases of a job, in order.
const (
	Encoding  = "encoding"
	Denoising = "denoising"
	Decoding  = "decoding"
)

// Event says that a phase begins, or that a step is done.
type Event struct {
	Phase       string
	Done, Steps int
	// Partial, if set, is what the picture looks like so far.
	Partial *image.RGBA
}

// Result is a picture, and how long each phase took. That of denoising leaves out partial pictures.
type Result struct {
	Picture                       *image.RGBA
	Steps                         int
	Encoding, Denoising, Decoding time.Duration
}

// leader is the Painter of rank 0.
type leader struct {
	model     *Model
	rank      *rank
	turn      chan struct{}
	life      context.Context
	die       context.CancelCauseFunc
	jobs      int32
	cancelled atomic.Int32
}

// Lead takes over a model and rank 0's studio. The other ranks Follow.
func Lead(m *Model, s *studio.Studio, c Crew) Painter {
	l := &leader{model: m, turn: make(chan struct{}, 1)}
	l.life, l.die = context.WithCancelCause(context.Background())
	tellOthers := c.Cancel
	c.Group, c.Cancelled = &op.Mailbox{Group: c.Group}, l.cancelled.Load
	c.Cancel = func(job int32) {
		l.cancelled.Store(job)
		if tellOthers != nil {
			tellOthers(job)
		}
	}
	l.rank = newRank(m.Transformer, s, c)
	return l
}

func (l *leader) Describe() Description { return l.model.Description }

func (l *leader) Err() error { return context.Cause(l.life) }

func (l *leader) Close() error {
	l.die(ErrClosed)
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	_ = l.rank.close() // the job that left it open has had its error
	return errors.Join(l.rank.studio.Close(), l.model.Close())
}

func (l *leader) Paint(ctx context.Context, r Request, tell func(Event) error) (result Result, err error) {
	if r, err = l.model.Check(r); err != nil {
		return result, BadRequest{err}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.life, func() { cancel(l.Err()) })()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
	}
	if err := cmp.Or(l.Err(), context.Cause(ctx)); err != nil {
		return result, err
	}
	if tell == nil {
		tell = func(Event) error { return nil }
	}
	if result, err = l.paint(ctx, r, tell); errors.Is(err, studio.ErrNoRoom) {
		err = BadRequest{err}
	}
	return result, err
}

func (l *leader) paint(ctx context.Context, r Request, tell func(Event) error) (Result, error) {
	result, last := Result{Steps: r.Steps}, time.Now()
	lap := func(phase *time.Duration) { *phase, last = *phase+time.Since(last), time.Now() }
	if err := tell(Event{Phase: Encoding, Steps: r.Steps}); err != nil {
		return result, err
	}
	d, inputs, err := l.prepare(ctx, r)
	if err != nil {
		return result, err
	}
	decode := func(tokens []float32) (*image.RGBA, error) {
		defer lap(&result.Decoding)
		return l.model.autoencoder.Decode(ctx, l.rank.studio, d.Canvas.Grids[0].regroup(tokens, true), d.Canvas.Grids[0].latentSize())
	}
	d.stepped = func(done int) (err error) {
		e := Event{Phase: Denoising, Done: done, Steps: r.Steps}
		if done == 0 {
			lap(&result.Encoding)
		} else {
			lap(&result.Denoising)
		}
		if done > 0 && showsPartial(done, r.Steps, r.Partials) {
			e.Partial, err = decode(d.clean)
		}
		if err != nil {
			return err
		}
		return tell(e)
	}
	ended, failure := d.run(ctx, inputs)
	if failure != nil {
		l.die(failure)
	}
	if err = cmp.Or(failure, ended); err == nil {
		err = tell(Event{Phase: Decoding, Done: r.Steps, Steps: r.Steps})
	}
	if err == nil {
		result.Picture, err = decode(d.latents)
	}
	return result, err
}

// showsPartial spreads some partial pictures evenly over the steps but the last.
func showsPartial(done, steps, partials int) bool {
	return done < steps && done*(partials+1)/steps > (done-1)*(partials+1)/steps
}

// prepare runs all that comes before denoising, and also returns the tokens of the inputs.
func (l *leader) prepare(ctx context.Context, r Request) (d *denoising, inputs []float32, err error) {
	m, s, t := l.model, l.rank.studio, l.model.Transformer
	l.jobs++
	d = &denoising{rank: l.rank, order: order{Job: l.jobs}, guidance: r.Guidance, syncSteps: r.SyncSteps}
	c := &d.Canvas
	c.Grids[0] = m.gridOf(r.Size)
	if r.SyncSteps > 0 && r.SyncSteps < r.Steps && len(d.Plan[0]) > 1 {
		c.Banded = 1
	}
	tokens := c.Grids[0].tokens()
	d.latents = slices.Clone(r.Noise)
	if r.Noise == nil {
		d.latents = noise(r.Seed, tokens*t.Patch)
	} else if len(r.Noise) != tokens*t.Patch {
		return nil, nil, BadRequest{fmt.Errorf("the noise has %d numbers, and the picture needs %d", len(r.Noise), tokens*t.Patch)}
	}
	d.clean, d.sigmas = make([]float32, len(d.latents)), m.schedule.sigmas(r.Steps, tokens)

	var seen []*image.RGBA
	for i, input := range r.Inputs {
		size := m.inputSize(input.Rect.Size(), r.Size.X*r.Size.Y)
		latents, err := m.autoencoder.Encode(ctx, s, picture.Resize(input, size, picture.Lanczos))
		if err != nil {
			return nil, nil, err
		}
		c.Grids[1+i], seen = m.gridOf(size), append(seen, picture.Resize(input, m.seenSize(input.Rect.Size(), size), picture.Lanczos))
		inputs = append(inputs, c.Grids[1+i].regroup(latents, false)...)
	}
	prompts, err := m.encoder.Encode(ctx, s, m.prompts(r), seen)
	if err != nil {
		return nil, nil, err
	}
	for branch, p := range prompts {
		c.Texts[branch] = int32(len(p.States) / t.Text)
	}
	d.conditions, err = t.condition(ctx, s, prompts, d.sigmas, r.Guidance)
	return d, inputs, err
}
