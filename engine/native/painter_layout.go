package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"slices"

	"exoc/engine/diffusion"
	"exoc/engine/native/gpus"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// painterLayout is how an image model lies on its ranks.
type painterLayout struct {
	plan  diffusion.Plan
	seats []Seat
	// loads are for the usual picture. memory is for each rank's studio, and level is the need that all of those meet.
	loads  []workload
	memory []int64
	level  int
}

func (l painterLayout) inTurn() bool { return l.memory[0] < l.loads[0].whole() }

func (l painterLayout) split() string {
	if len(l.plan[0]) > 1 && len(l.plan[0]) == l.plan[0].Size() {
		return splitPipeline
	}
	return splitTensor
}

// painterPlanner finds one.
type painterPlanner struct {
	premises
	o Options
	m *diffusion.Model
	// These are set for sites. compute has each rank's multiply-adds a second, or 0.
	ways    Ways
	compute map[int]float64
}

// lay learns what the ranks have, and settles on it. With ErrNoRoom it returns the last layout that it tried.
func (p *painterPlanner) lay(ctx context.Context) (l painterLayout, err error) {
	seat, err := p.learn(ctx, transformer{Transformer: p.m.Transformer}, p.o)
	if err != nil {
		return l, err
	}
	works, err := p.m.Works(wholePlan(p.m.Transformer), 0, image.Pt(leastSide, leastSide).Mul(p.m.Unit))
	if err != nil {
		return l, err
	}
	var programs []*op.Program
	for _, w := range works {
		programs = append(programs, w.Program)
	}
	_, err = seat(ctx, gpus.TrialsOf(p.o.kvType(), programs...), func(seats []Seat) (err error) {
		l, err = p.arrange(seats)
		return err
	})
	return l, err
}

// arrange takes the first plan that has room for the usual picture, or else the first that has any.
func (p *painterPlanner) arrange(seats []Seat) (best painterLayout, err error) {
	plans, err := p.plans(seats)
	for i, plan := range plans {
		l := painterLayout{plan: plan, seats: seats}
		switch failure := p.fit(&l); {
		case failure == nil && l.level >= usualNeed, failure != nil && !errors.Is(failure, ErrNoRoom):
			return l, failure
		case i == 0 || err != nil:
			best, err = l, failure
		}
	}
	return best, err
}

// plans returns those that the options allow: first with two pipelines, and for each count the quicker first.
func (p *painterPlanner) plans(seats []Seat) (plans []diffusion.Plan, _ error) {
	counts, o := []int{1}, p.o
	halves := len(seats)%2 == 0 && o.Stages <= len(seats)/2
	switch {
	case o.Pipelines == 2 && !p.m.Negative:
		return nil, errors.New("two pipelines are for a model that takes a negative prompt, such as Qwen-Image; leave them out")
	case o.Pipelines == 2 && !halves:
		return nil, fmt.Errorf("%d shards do not make two pipelines of %d stages; use an even number, with one for each stage", len(seats), max(o.Stages, 1))
	case o.Pipelines == 2:
		counts = []int{2}
	case o.Pipelines == 0 && p.m.Negative && halves:
		counts = []int{2, 1}
	}
	for _, count := range counts {
		own := []diffusion.Plan{p.plan(seats, count, o)}
		if machines := len(machineRuns(seats[:len(seats)/count])); o.Split == auto && o.Stages == 0 && machines > 1 {
			own = append(own, p.plan(seats, count, Options{Stages: machines, Shares: o.Shares}))
		}
		slices.SortStableFunc(own, func(a, b diffusion.Plan) int { return cmp.Compare(p.stepSeconds(a, seats), p.stepSeconds(b, seats)) })
		plans = append(plans, own...)
	}
	return plans, nil
}

// plan gives each stage blocks by the sum of its ranks' shares. Those are of the weights, and so of the streams.
func (p *painterPlanner) plan(seats []Seat, pipelines int, o Options) (plan diffusion.Plan) {
	t, each := p.m.Transformer, len(seats)/pipelines
	blocksIn := func(streams int) int { return streams - min(streams, 2*t.Double)/2 }
	for first := 0; first < len(seats); first += each {
		shares, stages := o.Shares[first:][:each], o.stages(seats[first:][:each])
		own := nn.PipelinePlan(t.Streams(op.Range{End: t.Blocks()}), stageShares(shares, stages))
		for i, r := range stages {
			s := &own[i]
			s.Layers, s.Shares, s.Payload = op.Range{Start: blocksIn(s.Layers.Start), End: blocksIn(s.Layers.End)}, shares[r.Start:r.End], op.F32
		}
		plan = append(plan, own)
	}
	return plan
}

// stepSeconds estimates a step of the usual picture. Stages take turns, but that a second branch follows close behind the first.
func (p *painterPlanner) stepSeconds(plan diffusion.Plan, seats []Seat) (seconds float64) {
	ways := p.ways
	if ways == nil {
		ways = p.network.ways(seats)
	}
	for number, pipeline := range plan {
		var all, slowest float64
		for i, stage := range pipeline {
			ranks, cost := pipeline.Ranks(i).Plus(number*pipeline.Size()), p.m.Transformer.Cost(stage.Layers, p.m.Rows(usualSide*p.m.Unit))
			own, total := 0.0, stageShares(stage.Shares, []op.Range{{End: ranks.Len()}})[0]
			for j, share := range stage.Shares {
				s := seats[ranks.Start+j]
				own = max(own, (cost.Products+cost.Attention)*share/total/cmp.Or(p.compute[ranks.Start+j], s.typicalRate()*s.habits().intensity))
			}
			if own += cost.Sums * fabricOf(ranks, ways).seconds(exchange{summed: cost.Bytes}, 1, 0); i > 0 {
				own += ways(ranks.Start-1, ranks.Start).Seconds(cost.Bytes)
			}
			all, slowest = all+own, max(slowest, own)
		}
		if p.m.Negative && len(plan) == 1 {
			all += slowest
		}
		seconds = max(seconds, all)
	}
	return seconds
}
