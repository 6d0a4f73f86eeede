package diffusion

import (
	"slices"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// Plan is how the transformer lies on its ranks: one pipeline of stages over its blocks, or two of as many stages, each of which then
// takes one branch of a guided step. Ranks are numbered through them in order. Rank 0 also has the model's other parts.
type Plan []nn.Plan

// Flat returns the stages of all.
func (p Plan) Flat() nn.Plan { return slices.Concat(p...) }

// turns returns how many branches of a job each pipeline takes.
func (p Plan) turns(c canvas) int { return op.CeilDiv(c.branches(), len(p)) }

// ranksOf returns those that take a branch.
func (p Plan) ranksOf(branch int) op.Range {
	own := branch % len(p)
	return op.Range{End: p[own].Size()}.Plus(own * p[0].Size())
}

// seat is a rank's place in its pipeline.
type seat struct {
	blocks op.Range
	// These are the ranks of its stage, and of those around it.
	ranks, before, after op.Range
	first, last          bool
	// answers says that it sends the velocities to rank 0.
	answers bool
}

func (p Plan) seat(rank int) (s seat) {
	flat, stage := p.Flat(), 0
	for !flat.Ranks(stage).Contains(rank) {
		stage++
	}
	s.blocks, s.ranks = flat[stage].Layers, flat.Ranks(stage)
	if s.first = stage%len(p[0]) == 0; !s.first {
		s.before = flat.Ranks(stage - 1)
	}
	if s.last = (stage+1)%len(p[0]) == 0; !s.last {
		s.after = flat.Ranks(stage + 1)
	}
	s.answers = s.last && rank == s.ranks.Start
	return s
}
