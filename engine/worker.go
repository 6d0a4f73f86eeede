package engine

import (
	"context"

	"exoc/engine/chat"
	"exoc/engine/draft"
	"exoc/engine/grammar"
	"exoc/engine/op"
)

// Worker is the side of a model that computes, in this process or another. Any goroutine may call it.
type Worker interface {
	// Work does a task, and hands its events to tell, whose error ends it. With an error it returns as much as there was.
	Work(ctx context.Context, t Task, tell func(Event) error) (Outcome, error)
	Capacity() Capacity
	Condition() Condition
	// Err returns why it can no longer be used, such as a rank's death, or nil.
	Err() error
	Close() error
}

// Task is a checked request for one reply. It can be sent as JSON, if zero fields are left out.
type Task struct {
	Prompt []int32
	// Said is the start of the reply, which another worker made. It gives no events.
	Said       []int32
	Sampling   Sampling
	Biases     []op.Candidate
	Constraint *Constraint
	Stop       []string
	MaxTokens  int
	// Report is how many of the likeliest tokens to give. With -1 there are no log probabilities at all.
	Report int32
	// Specials has the text show control tokens.
	Specials, Fresh, Plain bool
	// Embed asks for the prompt's last hidden state in place of a reply.
	Embed bool

	grammar *grammar.Grammar // that of Constraint, within the process that checked it
	pin     *PromptCache
}

// Constraint is what a reply's grammar is made from.
type Constraint struct {
	Rules Rules
	// Conversation is nil for a raw prompt. Prompt is what the template made of it.
	Conversation *chat.Conversation
	Prompt       string
}

// Outcome is how a task ended.
type Outcome struct {
	// Last has the text that was held back.
	Last                    Event
	Reason, StopString      string
	PrefillRate, DecodeRate float64
	Draft                   *draft.Tally
	State                   []float32
}

// Capacity has the tokens of a worker's longest text, the tokens that it chooses among, and the replies that it makes at once.
type Capacity struct{ Context, Vocabulary, Batch int }

// Condition describes a worker's batch, the bytes that it may come to take, and how many of those it has not yet.
type Condition struct {
	Stats
	Bytes, Promised int64
}

// local is the Worker of an engine in this process.
type local struct {
	*batch
	model *Model
}

func (l local) Capacity() Capacity {
	return Capacity{l.engine.limits.Context, l.engine.vocabulary, l.engine.Batch}
}

func (l local) Condition() Condition {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	e := l.engine
	c := Condition{Stats: l.stats, Bytes: e.Bytes}
	for _, p := range e.Lazy {
		c.Promised += p.CacheBytes(e.limits) - p.CacheBytes(l.used)
	}
	return c
}

func (l local) Err() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if watched := l.engine.watched; l.failure == nil && watched != nil {
		return watched.Err()
	}
	return l.failure
}

func (l local) Close() error { return l.close() }

func (l local) Work(ctx context.Context, t Task, tell func(Event) error) (_ Outcome, err error) {
	if t.Embed {
		return l.embed(ctx, t.Prompt)
	} else if err := l.model.checkPrompt(t.Prompt, max(len(t.Said), 1)); err != nil {
		return Outcome{}, err
	}
	if t.grammar == nil && t.Constraint != nil {
		if t.grammar, err = l.model.compile(t.Constraint); err != nil {
			return Outcome{}, err
		}
	}
	return l.generate(ctx, t, tell)
}
