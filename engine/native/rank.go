package native

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"exoc/collective/meet"
	"exoc/engine"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// order is a message from rank 0. The last is a job, which a rank answers once it has loaded.
type order struct {
	Seating *seating `json:",omitempty"`
	Job     *job     `json:",omitempty"`
}

// job is all that a rank needs to know.
type job struct {
	Origin   origin
	Tokens   int
	Rounding weights.Rounding
	Taps     []int
	Plan     nn.Plan
	Limits   op.Limits
	Rank     int
	Seat     Seat
	Traced   bool
	Filled   bool // as in Shape
	// Pipelines is 0 but for an image model, whose Plan has the stages of them all. Its studio may take Memory.
	Pipelines int
	Memory    int64
}

// note is a message from rank 0 to a rank that is loaded. It cancels a picture's job, asks for the events since some time, or else for the clock.
type note struct {
	Cancel int32
	Since  time.Time
}

// heed takes notes until the party ends.
func heed(party *meet.Party, events *eventLog, cancelled *atomic.Int32) {
	for err := error(nil); err == nil; {
		var n note
		switch err = party.Hear(party.Alive(), 0, &n); {
		case err != nil:
		case n.Cancel > 0:
			cancelled.Store(max(cancelled.Load(), n.Cancel))
		case n.Since.IsZero():
			err = party.Tell(0, time.Now())
		default:
			err = party.Tell(0, events.take(n.Since))
		}
	}
}

// subject is a model of either kind, as a rank has opened it.
type subject interface {
	fingerprint() (string, error)
	// follow loads a job's share, and obeys rank 0 until the party ends or something fails.
	follow(context.Context, *meet.Party, job) error
}

func (j job) open() (subject, error) {
	if j.Pipelines > 0 {
		return j.Origin.openTransformer(j.Rounding)
	}
	return j.Origin.open()
}

// origin says where a child finds the weights: in files, or made up in a shape.
type origin struct {
	Path  string `json:",omitempty"`
	Shape *Shape `json:",omitempty"`
	// Family is that of an image model's shape.
	Family string `json:",omitempty"`
}

// opened is a model whose weights can be read.
type opened struct {
	origin
	source weights.Source
	// sketch is for planning the other ranks. It is the source, or only its headers if this machine lacks their files.
	sketch   weights.Source
	progress *Progress // or nil
	*model.Model
}

func (from origin) open() (o opened, err error) {
	if o.origin = from; from.Shape != nil {
		o.source = from.Shape.source()
		o.sketch = o.source
		o.Model, err = from.Shape.model()
		return o, err
	}
	file, err := weights.Open(from.Path)
	if err != nil {
		return o, err
	}
	sketch := file
	if file.Partial() {
		if sketch, err = weights.Open(from.Path); err == nil {
			defer sketch.Close()
			sketch.KeepHeaders()
		}
	}
	if err == nil {
		o.Model, err = model.Open(sketch)
	}
	if err != nil {
		return o, errors.Join(err, file.Close())
	}
	o.source, o.sketch = file, sketch
	return o, nil
}

// close may be called again.
func (m opened) close() {
	if file, ok := m.source.(*weights.Checkpoint); ok {
		_ = file.Close() // nothing was written
	}
}

// serve is loading, on a launch's other ranks.
func (l *Launch) serve(ctx context.Context, m subject, o Options) error {
	ctx, release := tie(ctx, l.party)
	defer release()
	f, err := l.offer(m, o)
	if err == nil {
		err = l.party.Tell(0, f)
	}
	for err == nil {
		var next order
		var seat Seat
		if err = l.party.Hear(ctx, 0, &next); err == nil && next.Job != nil {
			err = m.follow(ctx, l.party, *next.Job)
		} else if err == nil {
			if seat, err = next.Seating.seat(ctx, o, l.rank); err == nil {
				err = l.party.Tell(0, seat)
			}
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if errors.Is(context.Cause(l.party.Alive()), meet.ErrEnded) {
		return ErrServed
	}
	return err
}

func (m opened) follow(ctx context.Context, party *meet.Party, j job) error {
	m.Tokens, m.Taps = j.Tokens, j.Taps
	program, err := record(m.source, m.Model, j.Rounding, j.Plan, j.Rank)
	if err != nil {
		return err
	}
	own, err := j.load(ctx, program, party)
	if m.close(); err != nil {
		return err
	}
	m.progress.finish()
	if err = party.Tell(0, "loaded"); err == nil {
		if j.Traced {
			go heed(party, own.events, new(atomic.Int32))
		}
		err = party.Blame(engine.Follow(own.Runner, party.Group(), j.Plan, j.Limits))
	}
	return errors.Join(err, own.Close())
}

// rank is a job that is loaded.
type rank struct {
	op.Runner
	group  op.Group  // or nil
	events *eventLog // or nil
}

// tunedGroup tunes the rank's stage, which comes first, while no rank is busy with anything else. A rank alone has no party, and no group.
func (j job) tunedGroup(party *meet.Party) (op.Group, error) {
	if party == nil {
		return nil, nil
	}
	for stage := range j.Plan {
		if ranks := j.Plan.Ranks(stage); ranks.Contains(j.Rank) && ranks.Len() > 1 {
			return party.Group(), party.Blame(party.Group().Tune(ranks))
		}
	}
	return party.Group(), nil
}

func (j job) load(ctx context.Context, program *op.Program, party *meet.Party) (r rank, err error) {
	if r.group, err = j.tunedGroup(party); err != nil {
		return r, err
	}
	if j.Rank == 0 && len(j.Taps) > 0 {
		r.group = &op.Mailbox{Group: r.group}
	}
	device, err := j.Seat.Open()
	if err != nil {
		return r, err
	}
	if r.Runner, err = device.Load(ctx, program, j.Limits, r.group); err != nil {
		return r, err
	}
	if j.Filled {
		if err := fillCaches(ctx, r.Runner, program, j.Limits); err != nil {
			return r, errors.Join(err, r.Close())
		}
	}
	if !j.Traced {
		return r, nil
	}
	traced, ok := r.Runner.(op.Traced)
	if !ok {
		return r, errors.Join(errors.New("the device "+j.Seat.String()+" cannot be traced; leave the trace out"), r.Close())
	}
	r.events = &eventLog{rank: j.Rank}
	traced.Trace(r.events.add)
	return r, nil
}
