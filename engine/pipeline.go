package engine

import (
	"errors"

	"exoc/engine/op"
)

// Pipeline is a Runner whose steps pass through stages, in order, so that each stage can work on another.
// An Engine calls Start and Finish, and never Run, so a wrapper must pass all of these on.
type Pipeline interface {
	op.Runner
	Stages() int
	// Start returns once the first stage can take another step. One stage takes one step at a time.
	Start(*op.Step) error
	// Finish returns what Run would for the oldest step under way.
	Finish() ([]op.Choice, error)
}

// oneStage is the pipeline of a plain runner.
type oneStage struct {
	op.Runner
	choices []op.Choice
	err     error
}

func (*oneStage) Stages() int { return 1 }

func (s *oneStage) Start(step *op.Step) error {
	if s.choices, s.err = s.Run(step); errors.Is(s.err, op.ErrNotFinite) {
		return nil
	}
	return s.err
}

func (s *oneStage) Finish() ([]op.Choice, error) { return s.choices, s.err }

// queued is the pipeline of a queue.
type queued struct{ op.Queue }

func (queued) Stages() int                    { return 1 }
func (q queued) Start(step *op.Step) error    { return q.Submit(step, false) }
func (q queued) Finish() ([]op.Choice, error) { return q.Wait() }
