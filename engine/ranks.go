package engine

import (
	"errors"
	"fmt"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// The leader, rank 0, sends every step to all other ranks, which replay it. If it is not in the
// last stage itself, that stage's first rank sends the choices back. A step with no draw has
// no reply, so the stages of a pipeline work on successive chunks of a prompt at once.

// Lead returns a runner that drives a whole plan from its rank 0.
func Lead(own op.Runner, group op.Group, plan nn.Plan) op.Runner {
	return &leader{Runner: own, group: group, ranks: plan.Size(), sampler: plan.Ranks(len(plan) - 1).Start}
}

type leader struct {
	op.Runner
	group          op.Group
	ranks, sampler int
	message        stepMessage
	reply          reply
}

func (l *leader) Run(step *op.Step) ([]op.Choice, error) {
	if err := l.message.send(l.group, l.ranks, step); err != nil {
		return nil, err
	}
	choices, err := l.Runner.Run(step)
	if err != nil || l.sampler == 0 || len(step.Draws) == 0 {
		return choices, err
	}
	return l.reply.receive(l.group, l.sampler, step.Draws)
}

// Follow replays the leader's steps on another rank, until the group fails.
func Follow(own op.Runner, group op.Group, plan nn.Plan, limits op.Limits) error {
	var step op.Step
	var answer reply
	var message stepMessage
	for {
		if err := message.receive(group, &step, limits); err != nil {
			return err
		}
		choices, err := own.Run(&step)
		if err != nil && !errors.Is(err, op.ErrNotFinite) { // the leader reports that one
			return err
		}
		if len(step.Draws) > 0 && group.Rank() == plan.Ranks(len(plan)-1).Start {
			if err := answer.send(group, choices, len(step.Draws)); err != nil {
				return err
			}
		}
	}
}

// stepMessage carries a step: the lengths of its slices, then all their bytes.
type stepMessage struct {
	lengths [4]int32
	body    []byte
}

func stepParts(s *op.Step) [4][]byte {
	return [...][]byte{op.Bytes(s.Tokens), op.Bytes(s.Spans), op.Bytes(s.Pages), op.Bytes(s.Draws)}
}

// send gives a step to all ranks but the leader.
func (m *stepMessage) send(group op.Group, ranks int, step *op.Step) error {
	m.lengths = [...]int32{int32(len(step.Tokens)), int32(len(step.Spans)), int32(len(step.Pages)), int32(len(step.Draws))}
	m.body = m.body[:0]
	for _, part := range stepParts(step) {
		m.body = append(m.body, part...)
	}
	for rank := 1; rank < ranks; rank++ {
		if err := group.Send(rank, op.Bytes(m.lengths[:])); err != nil {
			return err
		}
		if err := group.Send(rank, m.body); err != nil {
			return err
		}
	}
	return nil
}

func (m *stepMessage) receive(group op.Group, step *op.Step, limits op.Limits) error {
	if err := group.Await(0); err != nil {
		return err
	}
	if err := group.Receive(0, op.Bytes(m.lengths[:])); err != nil {
		return err
	}
	for i, limit := range [...]int{limits.Rows, limits.Rows, limits.Rows * op.CeilDiv(limits.Context, op.PageSize), limits.Draws} {
		if m.lengths[i] < 0 || int(m.lengths[i]) > limit {
			return fmt.Errorf("rank 0 sent a step of the sizes %v, beyond the limits %+v", m.lengths, limits)
		}
	}
	step.Tokens, step.Spans = op.Sized(step.Tokens, int(m.lengths[0])), op.Sized(step.Spans, int(m.lengths[1]))
	step.Pages, step.Draws = op.Sized(step.Pages, int(m.lengths[2])), op.Sized(step.Draws, int(m.lengths[3]))
	parts := stepParts(step)
	m.body = op.Sized(m.body, len(parts[0])+len(parts[1])+len(parts[2])+len(parts[3]))
	if err := group.Receive(0, m.body); err != nil {
		return err
	}
	body := m.body
	for _, part := range parts {
		body = body[copy(part, body):]
	}
	return nil
}

// reply carries choices: a flat one for each draw, then all their likeliest tokens.
type reply struct {
	flat    []flatChoice
	tops    []op.Candidate
	choices []op.Choice
}

type flatChoice struct {
	op.Candidate
	normalizer float32
	tops       int32 // negative if the logits were not finite
}

// send takes no choices to mean logits that were not finite.
func (r *reply) send(group op.Group, choices []op.Choice, draws int) error {
	r.flat, r.tops = r.flat[:0], r.tops[:0]
	for _, c := range choices {
		r.flat, r.tops = append(r.flat, flatChoice{c.Candidate, c.Normalizer, int32(len(c.Top))}), append(r.tops, c.Top...)
	}
	for len(r.flat) < draws {
		r.flat = append(r.flat, flatChoice{tops: -1})
	}
	if err := group.Send(0, op.Bytes(r.flat)); err != nil {
		return err
	}
	return group.Send(0, op.Bytes(r.tops))
}

func (r *reply) receive(group op.Group, from int, draws []op.Draw) ([]op.Choice, error) {
	r.flat = op.Sized(r.flat, len(draws))
	if err := group.Receive(from, op.Bytes(r.flat)); err != nil {
		return nil, err
	}
	total := 0
	for i, c := range r.flat {
		if c.tops < 0 {
			return nil, op.ErrNotFinite
		} else if c.tops > max(draws[i].Report, 0) {
			return nil, fmt.Errorf("rank %d sent %d tokens where %d were asked for", from, c.tops, draws[i].Report)
		}
		total += int(c.tops)
	}
	r.tops, r.choices = op.Sized(r.tops, total), r.choices[:0]
	tops := r.tops
	for _, c := range r.flat {
		r.choices, tops = append(r.choices, op.Choice{Candidate: c.Candidate, Normalizer: c.normalizer, Top: tops[:c.tops]}), tops[c.tops:]
	}
	return r.choices, group.Receive(from, op.Bytes(r.tops))
}
