// Package engine generates text with a loaded model, on any device and any group of ranks.
// It is pure Go. Package native loads models and returns this package's Model.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"exoc/engine/kv"
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// Engine steps sequences of tokens through a model. One goroutine uses it at a time.
type Engine struct {
	// Batch is how many of a Model's requests run at once. It starts as the most that a step can draw for.
	Batch int
	// LeastChunk is the fewest rows of a prompt that are worth reading beside decoding sequences.
	LeastChunk int
	// Bytes is the memory that the model may come to take.
	Bytes int64
	// Lazy are the programs whose caches the system still counts as free until they are used.
	Lazy []*op.Program
	// Speculation, if set, has a Model's replies guess ahead.
	Speculation *Speculation

	pipeline   Pipeline
	queue      op.Queue // the runner, if it is one
	ahead      bool     // it has a step that was guessed
	limits     op.Limits
	vocabulary int
	scheduler  *schedule.Scheduler
	landed     *schedule.Flight // the step that the answers are of
	answers    []Answer
	states     [][]float32              // its hidden states, for each tap
	watched    interface{ Err() error } // the runner, if it can fail between steps
	failure    error
}

// Answer is what follows one position of a sequence.
type Answer struct {
	schedule.Asker
	op.Choice
}

// NewEngine takes over a runner that was loaded with the given limits.
func NewEngine(runner op.Runner, limits op.Limits, vocabulary int) *Engine {
	watched, _ := runner.(interface{ Err() error })
	e := &Engine{Batch: limits.Draws, watched: watched, limits: limits, vocabulary: vocabulary}
	switch runner := runner.(type) {
	case Pipeline:
		e.pipeline = runner
	case op.Queue:
		e.pipeline, e.queue = queued{runner}, runner
	default:
		e.pipeline = &oneStage{Runner: runner}
	}
	e.SetWindow(limits.Context)
	return e
}

// SetWindow gives the most positions that a windowed layer of any rank sees, so that sequences give back the window
// pages behind those. It must come before the first step.
func (e *Engine) SetWindow(positions int) {
	e.scheduler = schedule.New(e.limits, positions, e.pipeline.Stages())
}

// Limits returns the sizes that the model was loaded with.
func (e *Engine) Limits() op.Limits { return e.limits }

// Vocabulary returns the number of tokens.
func (e *Engine) Vocabulary() int { return e.vocabulary }

// Step computes the next rows of the sequences together, and returns their answers, which are valid
// until the next call. The caller appends the sampled tokens that it wants to go on from.
//
// On a pipeline it starts as many steps as keep the stages busy, and waits only for the oldest. So its answers
// may be to rows that an earlier call started, as their sequence then was. Those rows count as pending until then.
func (e *Engine) Step(ctx context.Context, sequences ...*schedule.Sequence) ([]Answer, error) {
	if e.failure != nil {
		return nil, e.failure
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	for _, q := range sequences {
		if err := e.check(q, e.scheduler.MostUnderWay()*e.limits.Rows+1); err != nil {
			return nil, err
		}
	}
	e.answers, e.scheduler.Least = e.answers[:0], e.LeastChunk
	err := e.start(sequences)
	if err == nil && e.scheduler.UnderWay() > 0 {
		err = e.finish()
	}
	if err != nil && !errors.Is(err, kv.ErrFull) && !errors.Is(err, op.ErrNotFinite) {
		e.failure = err // ranks may have stopped at different points
	}
	return e.answers, err
}

// start fills the pipeline. A queue is also given the step that is likely to come next.
func (e *Engine) start(sequences []*schedule.Sequence) error {
	if e.ahead && !e.scheduler.Adopt(sequences) {
		if _, err := e.queue.Wait(); err != nil && !errors.Is(err, op.ErrNotFinite) {
			return err
		}
	}
	for e.ahead = false; ; {
		step, err := e.scheduler.Next(sequences)
		if e.scheduler.UnderWay() == 0 {
			return err
		} else if step == nil { // one that lacks room may find it once a step has landed
			break
		} else if err := e.pipeline.Start(step); err != nil {
			return err
		}
	}
	if e.queue != nil {
		if step := e.scheduler.Ahead(sequences); step != nil {
			e.ahead = true
			return e.queue.Submit(step, true)
		}
	}
	return nil
}

// finish waits for the oldest step under way.
func (e *Engine) finish() error {
	if err := e.takeStates(); err != nil {
		return err
	}
	choices, err := e.pipeline.Finish()
	if e.landed = e.scheduler.Land(choices); err != nil {
		return err
	}
	for i, asker := range e.landed.Askers {
		if asker.Sequence != nil {
			e.answers = append(e.answers, Answer{asker, choices[i]})
		}
	}
	return nil
}

// check looks at so many of a sequence's pending tokens, so that a bad one fails before any rank sees it.
func (e *Engine) check(q *schedule.Sequence, tokens int) error {
	if len(q.Tokens) > e.limits.Context {
		return fmt.Errorf("%d tokens do not fit a context of %d", len(q.Tokens), e.limits.Context)
	}
	return cmp.Or(checkTokens(q.Tokens[q.Computed():][:min(q.Pending(), tokens)], e.vocabulary), q.Sampling.Check())
}

func checkTokens(tokens []int32, vocabulary int) error {
	for _, token := range tokens {
		if token < 0 || int(token) >= vocabulary {
			return fmt.Errorf("token %d is not among the model's %d; its tokenizer and its weights are not of one model", token, vocabulary)
		}
	}
	return nil
}

// Confirm is for a sequence that had Drafts, once the caller has appended the tokens that it wants.
func (e *Engine) Confirm(q *schedule.Sequence) { e.scheduler.Confirm(q) }

// Keep drops all but a sequence's first tokens. Some of those may have to be computed again. Keeping none frees all its pages.
func (e *Engine) Keep(q *schedule.Sequence, tokens int) { e.scheduler.Keep(q, tokens) }

// Close unloads the model.
func (e *Engine) Close() error {
	if e.pipeline == nil {
		return nil
	}
	pipeline := e.pipeline
	e.pipeline, e.failure = nil, ErrClosed
	return pipeline.Close()
}
