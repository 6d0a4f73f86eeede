package engine

import (
	"errors"
	"math/rand/v2"
	"sync"

	"exoc/engine/grammar"
)

// ErrClosed is the result of using a model after Close.
var ErrClosed = errors.New("the model is closed")

// Model is a loaded model. Calls from several goroutines run together, in one batch, and share
// whatever their prompts have in common with each other and with earlier ones.
type Model struct {
	*Text
	Worker
	batch      *batch // nil unless the worker is in this process
	sampled    int    // how many tokens it chooses among
	vocabulary func() *grammar.Vocabulary
}

var errElsewhere = errors.New("this needs a model that is loaded in this process")

// NewModel takes over a model's text side and its engine.
func NewModel(text *Text, engine *Engine) *Model {
	worker := &local{batch: newBatch(engine)}
	worker.model = NewFront(text, worker)
	worker.model.batch = worker.batch
	return worker.model
}

// NewFront takes over a model's text side, and a worker that computes for it.
func NewFront(text *Text, worker Worker) *Model {
	m := &Model{Text: text, Worker: worker, sampled: worker.Capacity().Vocabulary}
	m.vocabulary = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(m.Tokenizer, m.sampled, m.EndTokens) })
	return m
}

// Context returns how many tokens a prompt and its reply may have together.
func (m *Model) Context() int { return m.Capacity().Context }

// Memory returns the bytes that the model may come to take, and how many of those it has not yet.
func (m *Model) Memory() (bytes, promised int64) {
	c := m.Condition()
	return c.Bytes, c.Promised
}

// DefaultSampling returns the model's own settings, with a fresh seed.
func (m *Model) DefaultSampling() Sampling {
	s := m.Defaults
	s.Seed = rand.Uint64()
	return s
}

// Stats describes the batch as it was before the step that is running.
func (m *Model) Stats() Stats { return m.Condition().Stats }

// Close ends all calls with ErrClosed, unloads the model and ends its ranks.
func (m *Model) Close() error { return errors.Join(m.Worker.Close(), m.Text.Close()) }
