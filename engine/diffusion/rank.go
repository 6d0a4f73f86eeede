package diffusion

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// Crew is the ranks that denoise together.
type Crew struct {
	Plan Plan
	// Group is nil for one rank.
	Group op.Group
	// Cancel, on rank 0, has Cancelled return that job's number on every other rank before long. It must not use the Group.
	Cancel    func(job int32)
	Cancelled func() int32
}

// order is a message from rank 0, which obeys its own like any other rank. It holds no pointers.
type order struct {
	Kind, Job int32
	Canvas    canvas
	// A pass takes a branch's rows through the blocks. Those are all rows, or else a Band of the picture, and with the first the text.
	Branch, Step int32
	Band         [2]int32
}

const (
	// begin is answered with an error's text. To a first stage it brings the inputs' latents and the texts.
	begin = iota
	// pass brings a step's vectors, if it is that step's first, and to a first stage the latents. It is answered with their velocities.
	pass
	end
)

// verdict is the text of an error, or zeros.
type verdict [512]byte

var errHalted = errors.New("the job was cancelled")

// rank is one rank's side of denoising.
type rank struct {
	Crew
	seat
	transformer *Transformer
	studio      *studio.Studio
	number      int
	// velocities are those that rank 0 sends itself, which would otherwise stand before its next order.
	velocities op.Mailbox

	// These are of the job under way.
	share         *share
	task          *studio.Task
	inputs        []float32
	texts         [2][]float32
	step          int32
	numbers       []float32
	failedToBegin error
}

func newRank(t *Transformer, s *studio.Studio, c Crew) *rank {
	number := c.Group.Rank()
	return &rank{Crew: c, seat: c.Plan.seat(number), transformer: t, studio: s, number: number}
}

// Follow obeys rank 0 until the group fails.
func Follow(ctx context.Context, t *Transformer, s *studio.Studio, c Crew) (err error) {
	r := newRank(t, s, c)
	for err == nil {
		err = r.obey(ctx)
	}
	return cmp.Or(err, r.close())
}

// receive waits as long as it takes, since the sender may be computing.
func (r *rank) receive(from int, data []byte) error {
	if from != r.number && len(data) > 0 {
		if err := r.Group.Await(from); err != nil {
			return err
		}
	}
	return r.Group.Receive(from, data)
}

// receiveNumbers returns memory that is valid until the next call.
func (r *rank) receiveNumbers(from, n int) ([]float32, error) {
	r.numbers = op.Sized(r.numbers, n)
	return r.numbers, r.receive(from, op.Bytes(r.numbers))
}

func (r *rank) obey(ctx context.Context) error {
	var o [1]order
	if err := r.receive(0, op.Bytes(o[:])); err != nil {
		return err
	} else if !o[0].sound() || o[0].Kind == pass && r.task == nil {
		return fmt.Errorf("rank 0 sent the order %+v, which makes no sense", o[0])
	}
	switch o[0].Kind {
	case begin:
		return r.begin(ctx, o[0])
	case pass:
		return r.pass(o[0])
	default:
		return r.close()
	}
}

func (o order) sound() bool {
	c := o.Canvas
	wild := slices.ContainsFunc(c.Grids[:], func(g grid) bool { return min(g.Across, g.Down) < 0 || g.tokens() > MaxPixels })
	return !wild && min(c.Texts[0], c.Texts[1]) >= 0 && c.rows() <= MaxPixels && c.Banded&^1 == 0 && o.Branch&^1 == 0 &&
		op.Range{Start: int(o.Band[0]), End: int(o.Band[1])}.Within(c.Grids[0].tokens())
}

func (r *rank) begin(ctx context.Context, o order) (err error) {
	t, c := r.transformer, o.Canvas
	r.step = -1
	if r.first {
		r.inputs = op.Sized(r.inputs, (c.pictured()-c.Grids[0].tokens())*t.Patch)
		err = r.receive(0, op.Bytes(r.inputs))
		for branch := 0; branch < c.branches() && err == nil; branch++ {
			r.texts[branch] = op.Sized(r.texts[branch], c.text(branch).Len()*t.width())
			err = r.receive(0, op.Bytes(r.texts[branch]))
		}
	}
	if err != nil {
		return err
	}
	var answer verdict
	if r.share, r.failedToBegin = t.record(r.Plan, r.number, c); r.failedToBegin == nil {
		r.share.Group, r.share.Halted = r.Group, func() error { return r.halted(o.Job) }
		r.task, r.failedToBegin = r.studio.Start(ctx, r.share.Work)
	}
	if r.failedToBegin != nil {
		copy(answer[:], r.failedToBegin.Error())
	} else {
		r.task.Write(r.share.Angles, 0, t.angles(c))
	}
	return r.Group.Send(0, answer[:])
}

func (v verdict) err(rank int) error {
	if v[0] == 0 {
		return nil
	}
	text := bytes.TrimRight(v[:], "\x00")
	if rest, ok := bytes.CutPrefix(text, []byte(studio.ErrNoRoom.Error())); ok {
		return fmt.Errorf("rank %d: %w%s", rank, studio.ErrNoRoom, rest)
	}
	return fmt.Errorf("rank %d: %s", rank, text)
}

// halted has a stage's ranks agree, since they wait for each other within a step.
func (r *rank) halted(job int32) error {
	all := make([]byte, r.ranks.Len())
	if r.Cancelled() >= job {
		all[0] = 1
	}
	if len(all) > 1 {
		if err := r.Group.Gather(r.ranks, []byte{all[0]}, all); err != nil {
			return err
		}
	}
	if slices.Contains(all, 1) {
		return errHalted
	}
	return nil
}

// pass still sends and receives in a job that is halted, so that no rank is left waiting.
func (r *rank) pass(o order) error {
	t, s, c, branch := r.transformer, r.share, o.Canvas, int(o.Branch)
	if o.Step != r.step {
		vectors, err := r.receiveNumbers(0, t.vectorsOf(r.seat).Len())
		r.step = o.Step
		if err != nil {
			return err
		}
		r.task.Write(s.Modulation, 0, vectors)
	}
	band := op.Range{Start: int(o.Band[0]), End: int(o.Band[1])}
	rows := [2]op.Range{band, c.text(branch)} // of each stream
	if band.Len() == c.Grids[0].tokens() {
		rows[0].End = c.pictured()
	} else if band.Start > 0 {
		rows[1].End = rows[1].Start
	}
	if err := r.takeIn(rows, band, branch); err != nil {
		return err
	}
	all := studio.Sequence{Rows: op.Range{End: c.text(branch).End}, FirstPage: branch / len(r.Plan) * int(c.Banded) * c.pages()}
	for _, block := range s.blocks {
		for _, sections := range block {
			for stream, own := range rows {
				r.task.Attend(sections[stream%len(sections)], own, all)
			}
		}
	}
	if err := r.handOn(rows, band); err != nil || errors.Is(r.task.Err(), errHalted) {
		return err
	}
	return r.task.Err()
}

func (r *rank) takeIn(rows [2]op.Range, band op.Range, branch int) error {
	t, s := r.transformer, r.share
	if !r.first {
		for _, own := range slices.Backward(rows[:]) {
			x, err := r.receiveNumbers(nn.Feeder(r.before, r.number), own.Len()*t.width())
			if err != nil {
				return err
			}
			r.task.Write(s.Residual, own.Start*t.width(), x)
		}
		return nil
	}
	latents, err := r.receiveNumbers(0, band.Len()*t.Patch)
	if rows[0].End > band.End {
		latents = append(latents, r.inputs...)
	}
	r.task.Write(s.patches, band.Start*t.Patch, latents)
	r.task.Run(s.enter, rows[0])
	r.task.Write(s.Residual, rows[1].Start*t.width(), r.texts[branch][:rows[1].Len()*t.width()])
	return err
}

func (r *rank) handOn(rows [2]op.Range, band op.Range) error {
	t, s := r.transformer, r.share
	read := func(shelf int, numbers op.Range) []byte {
		r.numbers = r.task.Read(shelf, numbers.Start, op.Sized(r.numbers, numbers.Len()))
		return op.Bytes(r.numbers)
	}
	if r.last {
		r.task.Run(s.exit, band)
		if r.answers && r.number == 0 {
			return r.velocities.Send(0, read(s.patches, band.Times(t.Patch)))
		} else if r.answers {
			return r.Group.Send(0, read(s.patches, band.Times(t.Patch)))
		}
	}
	for to := r.after.Start; to < r.after.End; to++ {
		// The text goes first, since a Send after a large one waits for a stage that may be busy.
		for i := len(rows) - 1; i >= 0 && nn.Feeder(r.ranks, to) == r.number; i-- {
			if err := r.Group.Send(to, read(s.Residual, rows[i].Times(t.width()))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rank) close() (err error) {
	if r.task != nil {
		err = r.task.Close()
	}
	r.task, r.share, r.numbers = nil, nil, nil
	if errors.Is(err, errHalted) {
		return nil
	}
	return err
}
