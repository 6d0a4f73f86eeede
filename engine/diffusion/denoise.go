package diffusion

import (
	"cmp"
	"context"
	"slices"

	"exoc/engine/op"
)

// denoising is rank 0's side of a job. It keeps the latents, and takes Euler's steps.
//
// Once the synchronous steps are over, a step goes by bands, one for each stage. A band starts as soon as its own last step has
// landed, so the pipeline stays full, and attends to later bands as they were a step before.
type denoising struct {
	*rank
	order
	conditions
	sigmas    []float32
	guidance  float32
	syncSteps int
	// latents are the picture's tokens. clean is what they would be with no noise left, by the last velocities.
	latents, clean []float32
	// stepped is told how many steps are done.
	stepped func(steps int) error

	flights []order // under way, the oldest first
}

// run returns what ended the job early, or else a failure, after which the ranks are of no more use.
func (d *denoising) run(ctx context.Context, inputs []float32) (ended, failure error) {
	ctx, cancel := context.WithCancelCause(ctx)
	job := d.Job
	stop := context.AfterFunc(ctx, func() { d.Cancel(job) })
	defer cancel(nil)
	defer stop()

	if ended, failure = d.start(ctx, inputs); ended == nil && failure == nil {
		ended = d.stepped(0)
	}
	if ended != nil {
		cancel(ended)
	}
	land := func() {
		step, err := d.land()
		failure = err
		if err == nil && step > 0 && ctx.Err() == nil {
			if err := d.stepped(step); err != nil {
				cancel(err)
			}
		}
	}
	for step := 0; step < len(d.vectors) && ctx.Err() == nil; step++ {
		bands := d.Canvas.bands(1)
		if d.Canvas.Banded != 0 && step >= d.syncSteps {
			bands = d.Canvas.bands(len(d.Plan[0]))
		}
		for _, band := range bands {
			for failure == nil && len(d.flights) > 0 && int(d.flights[0].Step) < step && int(d.flights[0].Band[0]) < band.End {
				land()
			}
			if failure != nil {
				return nil, failure
			}
			failure = d.launch(ctx, step, band)
		}
	}
	for failure == nil && len(d.flights) > 0 {
		land()
	}
	d.Kind = end
	if failure == nil {
		failure = cmp.Or(d.tell(d.everyRank(), nil), d.obey(ctx))
	}
	return context.Cause(ctx), failure
}

func (d *denoising) everyRank() op.Range { return op.Range{End: d.Plan.Flat().Size()} }

// tell sends some ranks the order, and what goes with it for each.
func (d *denoising) tell(ranks op.Range, with func(seat) [][]float32) error {
	for to := ranks.Start; to < ranks.End; to++ {
		err := d.Group.Send(to, op.Bytes([]order{d.order}))
		if with != nil {
			for _, numbers := range with(d.Plan.seat(to)) {
				err = cmp.Or(err, d.Group.Send(to, op.Bytes(numbers)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *denoising) start(ctx context.Context, inputs []float32) (refusal, failure error) {
	d.Kind = begin
	failure = d.tell(d.everyRank(), func(s seat) [][]float32 {
		if !s.first {
			return nil
		}
		return slices.Insert(slices.Clone(d.conditions.texts), 0, inputs)
	})
	if failure == nil {
		failure = d.obey(ctx)
	}
	refusal = d.failedToBegin
	for from := 0; from < d.everyRank().End && failure == nil; from++ {
		var answer verdict
		failure = d.receive(from, answer[:])
		refusal = cmp.Or(refusal, answer.err(from))
	}
	return refusal, failure
}

// launch starts a band of every branch, and does rank 0's part.
func (d *denoising) launch(ctx context.Context, step int, band op.Range) error {
	d.Kind, d.Step, d.Band = pass, int32(step), [2]int32{int32(band.Start), int32(band.End)}
	d.flights = append(d.flights, d.order)
	for branch := range d.Canvas.branches() {
		d.Branch = int32(branch)
		err := d.tell(d.Plan.ranksOf(branch), func(s seat) (all [][]float32) {
			if own := d.transformer.vectorsOf(s); band.Start == 0 && branch < len(d.Plan) {
				all = append(all, d.vectors[step][own.Start:own.End])
			}
			if own := band.Times(d.transformer.Patch); s.first {
				all = append(all, d.latents[own.Start:own.End])
			}
			return all
		})
		// Rank 0 sends rows as it obeys, which must come before the next order to those ranks.
		if err == nil && (len(d.Plan) == 1 || branch == d.Canvas.branches()-1) {
			err = d.obey(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// land takes the step of the oldest band under way. If that is a step's last, it returns how many are done.
func (d *denoising) land() (steps int, err error) {
	flight, width := d.flights[0], d.transformer.Patch
	d.flights = d.flights[1:]
	own := op.Range{Start: int(flight.Band[0]), End: int(flight.Band[1])}.Times(width)
	var velocities [2][]float32
	for branch := range d.Canvas.branches() {
		velocities[branch] = make([]float32, own.Len())
		from, receive := d.Plan.seat(d.Plan.ranksOf(branch).End-1).ranks.Start, d.receive
		if from == 0 {
			receive = d.velocities.Receive
		}
		if err := receive(from, op.Bytes(velocities[branch])); err != nil {
			return 0, err
		}
	}
	if velocities[1] != nil {
		guide(velocities[0], velocities[1], width, d.guidance)
	}
	sigma, next := d.sigmas[flight.Step], d.sigmas[flight.Step+1]
	for i, velocity := range velocities[0] {
		x := d.latents[own.Start+i]
		d.latents[own.Start+i], d.clean[own.Start+i] = x+(next-sigma)*velocity, x-sigma*velocity
	}
	if own.End < len(d.latents) {
		return 0, nil
	}
	return int(flight.Step) + 1, nil
}
