package draft

import (
	"errors"
	"math"
	"slices"

	"exoc/engine/kv"
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// small is a Drafter that is a whole model with the same vocabulary. It has caches of its own, and catches up with a
// text only when it is asked.
type small struct {
	runner     op.Runner
	limits     op.Limits
	vocabulary int
	scheduler  *schedule.Scheduler
	sequences  []*schedule.Sequence
}

// NewSmall takes over a runner. window is as for schedule.New.
func NewSmall(runner op.Runner, limits op.Limits, window, vocabulary int) Drafter {
	return &small{runner: runner, limits: limits, vocabulary: vocabulary, scheduler: schedule.New(limits, window, 1)}
}

func (*small) Depth() int     { return MaxDepth }
func (s *small) Close() error { return s.runner.Close() }

func (s *small) Forget(t *Text) {
	if own, ok := t.Memory.(*shadow); ok {
		s.scheduler.Release(&own.Sequence)
	}
	t.Memory = nil
}

// Behind does not count what the drafter's cache has, such as a chat's earlier turns.
func (s *small) Behind(t *Text) int {
	if t.Memory == nil {
		if q := s.follow(t); q != nil {
			s.scheduler.Admit(q, nil)
		}
	}
	return len(t.Tokens) - t.Memory.(*shadow).Computed()
}

// shadow is the drafter's copy of a text, with its guesses.
type shadow struct {
	schedule.Sequence
	certain int // of its tokens
}

// follow returns a text's shadow, or nil if that is beyond the drafter.
func (s *small) follow(t *Text) *schedule.Sequence {
	own, ok := t.Memory.(*shadow)
	if !ok {
		own = &shadow{Sequence: schedule.Sequence{Prompt: t.Prompt, Sampling: t.Sampling, Reuses: t.Reuses}}
		own.Biases = slices.DeleteFunc(slices.Clone(t.Biases), func(b op.Candidate) bool { return int(b.Token) >= s.vocabulary })
		t.Memory = own
	}
	q, length, same := &own.Sequence, len(t.Tokens)+t.Guesses(), own.certain
	if length > s.limits.Context {
		return nil
	}
	for same < min(len(q.Tokens), length-1) && q.Tokens[same] == t.Token(same) {
		same++
	}
	if same < len(q.Tokens) {
		s.scheduler.Keep(q, same)
	}
	for i := same; i < length; i++ {
		q.Tokens = append(q.Tokens, min(t.Token(i), int32(s.vocabulary-1)))
	}
	own.certain, q.DrawFrom = len(t.Tokens)-1, length-1
	return q
}

// Extend takes one step. A text that is further behind than that guesses in a later round.
func (s *small) Extend(texts []*Text) error {
	s.sequences = s.sequences[:0]
	for _, t := range texts {
		if q := s.follow(t); q != nil {
			s.sequences = append(s.sequences, q)
		}
	}
	defer clear(s.sequences)
	step, err := s.scheduler.Next(s.sequences)
	if errors.Is(err, kv.ErrFull) {
		s.Forget(texts[len(texts)-1])
	}
	if step == nil {
		return nil
	}
	choices, err := s.runner.Run(step)
	for i, a := range s.scheduler.Land(choices).Askers {
		for _, t := range texts {
			if own, ok := t.Memory.(*shadow); ok && err == nil && &own.Sequence == a.Sequence {
				t.Guess(choices[i].Token, Probability(choices[i]))
			}
		}
	}
	return err
}

// Probability returns that of a choice whose draw asked for a report.
func Probability(c op.Choice) float64 { return math.Exp(float64(c.Logit - c.Normalizer)) }
