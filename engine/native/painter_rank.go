package native

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"exoc/collective/meet"
	"exoc/engine/diffusion"
	"exoc/engine/diffusion/studio"
	"exoc/engine/native/gpus"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// transformer is all that a rank which follows has of an image model.
type transformer struct {
	*diffusion.Transformer
	progress *Progress // or nil
}

func (from origin) openTransformer(r weights.Rounding) (t transformer, err error) {
	if from.Shape != nil {
		t.Transformer, err = diffusion.NewTransformer(from.Family, from.Shape.Config, from.Shape.source())
	} else {
		t.Transformer, err = diffusion.OpenTransformer(from.Path, r)
	}
	return t, err
}

func wholePlan(t *diffusion.Transformer) diffusion.Plan {
	return diffusion.Plan{nn.TensorPlan(t.Blocks(), []float64{1})}
}

func (t transformer) fingerprint() (string, error) {
	w, err := t.Work(wholePlan(t.Transformer), 0)
	if err != nil {
		return "", err
	}
	return fingerprint("an image model", t.Transformer, w.Program)
}

func (t transformer) follow(ctx context.Context, party *meet.Party, j job) error {
	t.progress.follow(t.BytesRead)
	s, crew, events, err := j.openStudio(party)
	if err != nil {
		return err
	}
	w, err := t.Work(crew.Plan, j.Rank)
	if err == nil {
		err = s.Hold(ctx, w)
	}
	if err == nil {
		t.progress.finish()
		err = party.Tell(0, "loaded")
	}
	if err == nil {
		var cancelled atomic.Int32
		crew.Cancelled = cancelled.Load
		go heed(party, events, &cancelled)
		err = party.Blame(diffusion.Follow(ctx, t.Transformer, s, crew))
	}
	return errors.Join(err, s.Close())
}

// studio returns one that has no device yet, and so can only size works.
func (s Seat) studio(chunk int, kv op.Float) *studio.Studio {
	return &studio.Studio{KV: kv, Chunk: chunk, Bytes: func(p *op.Program, l op.Limits) (int64, error) { return s.bytes(p, l) }}
}

// Studio gives one shard of completed options an empty one, on a device that can run some programs.
func (o Options) Studio(ctx context.Context, programs ...*op.Program) (*studio.Studio, []Seat, error) {
	seats, err := o.Seats(ctx, gpus.TrialsOf(o.kvType(), programs...), nil)
	if err != nil {
		return nil, nil, err
	}
	s := seats[0].studio(o.chunk(seats), o.kvType())
	if s.Memory, err = o.Room(); err == nil {
		s.Device, err = seats[0].Open()
	}
	return s, seats, err
}

// openStudio returns an empty one, and its events if the job is traced.
func (j job) openStudio(party *meet.Party) (s *studio.Studio, c diffusion.Crew, events *eventLog, err error) {
	s, c.Plan = j.Seat.studio(j.Limits.Rows, j.Limits.KV), slices.Collect(slices.Chunk(j.Plan, len(j.Plan)/j.Pipelines))
	if s.Memory = j.Memory; j.Traced {
		events = &eventLog{rank: j.Rank}
		s.Trace = events.add
	}
	if c.Group, err = j.tunedGroup(party); err == nil {
		s.Device, err = j.Seat.Open()
	}
	return s, c, events, err
}
