package engine

import (
	"errors"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// The leader, rank 0, sends every step to all other ranks, which replay it. If it is not in the last stage itself,
// that stage's first rank replies, even to a step with no draw. Sending never waits, so those replies are
// all that keeps the leader from running far ahead of a slower stage.

// Lead returns a pipeline that drives a whole plan from its rank 0.
func Lead(own op.Runner, group op.Group, plan nn.Plan) Pipeline {
	return &leader{oneStage: oneStage{Runner: own}, group: group, stages: len(plan), samplers: plan.Ranks(len(plan) - 1)}
}

type leader struct {
	oneStage
	group    op.Group
	stages   int
	samplers op.Range // the last stage
	parcel   parcel
	reply    reply
	// These are of the steps that await a reply: all their draws, and how many each has.
	draws  []op.Draw
	counts []int
}

func (l *leader) Stages() int { return l.stages }

func (l *leader) Start(step *op.Step) error {
	for rank := 1; rank < l.samplers.End; rank++ {
		sent := *step
		if rank < l.samplers.Start { // masks are large
			sent.Masks = nil
		}
		if err := l.parcel.sendStep(l.group, rank, &sent); err != nil {
			return err
		}
	}
	if l.stages > 1 {
		l.draws, l.counts = append(l.draws, step.Draws...), append(l.counts, len(step.Draws))
	}
	return l.oneStage.Start(step)
}

func (l *leader) Finish() ([]op.Choice, error) {
	if l.stages == 1 {
		return l.oneStage.Finish()
	}
	choices, err := l.reply.receive(l.group, l.samplers.Start, l.draws[:l.counts[0]])
	l.draws, l.counts = append(l.draws[:0], l.draws[l.counts[0]:]...), append(l.counts[:0], l.counts[1:]...)
	return choices, err
}

func (l *leader) Run(step *op.Step) ([]op.Choice, error) {
	if err := l.Start(step); err != nil {
		return nil, err
	}
	return l.Finish()
}

// Follow replays the leader's steps on another rank, until the group fails.
func Follow(own op.Runner, group op.Group, plan nn.Plan, limits op.Limits) error {
	var step op.Step
	var answer reply
	var message parcel
	for {
		if err := message.receiveStep(group, &step, limits); err != nil {
			return err
		}
		choices, err := own.Run(&step)
		if err != nil && !errors.Is(err, op.ErrNotFinite) { // the leader reports that one
			return err
		}
		if group.Rank() == plan.Ranks(len(plan)-1).Start {
			if err := answer.send(group, choices, len(step.Draws)); err != nil {
				return err
			}
		}
	}
}
