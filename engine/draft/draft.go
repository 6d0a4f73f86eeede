// Package draft guesses a reply's next tokens, so that one step can check several. A guess counts only if it is the token
// that the model samples there, so nothing in this package can change a reply: only how soon it comes.
package draft

import (
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// MaxDepth is the most guesses for one text in a step.
const MaxDepth = 15

// Drafter is a model that guesses. One goroutine uses it at a time.
type Drafter interface {
	// Depth returns the most guesses that it makes in a row.
	Depth() int
	// Extend has each text Guess once or more, or not at all if it cannot. It is called again for those that are worth more
	// guesses, and the texts all have none at first. A drafter that samples does so as the text says, whose noise goes by position.
	Extend(texts []*Text) error
	// Forget lets go of what it keeps for a text.
	Forget(*Text)
	Close() error
}

// Reader is a Drafter that goes by the model's hidden states. Its caches have the model's page numbers, so they are
// shared and kept as those are.
type Reader interface {
	Drafter
	// Read takes the rows of a step that stand, in order.
	Read([]Rows) error
}

// Laggard is a Drafter that must read a text itself before it can guess.
type Laggard interface {
	// Behind returns how many of the text's tokens it has yet to read.
	Behind(*Text) int
}

// Rows are consecutive positions of a text. The token after each is in the text.
type Rows struct {
	Text      *Text
	Positions op.Range
	// States has the rows of each tapped layer, until the next step.
	States [][]float32
}

// Text is a reply that is being guessed at.
type Text struct {
	*schedule.Sequence
	// Grammar, if set, is where the reply stands after its tokens.
	Grammar Grammar
	// Memory is the drafter's own.
	Memory any
	// Tally counts its steps so far.
	Tally Tally

	scheduler *schedule.Scheduler
	index     index
	odds      tallies
	forgone   float64 // the steps that a Laggard would have saved, had it been asked
	// These are of the last round: the text's length, the most guesses that it could take, how many it could once the
	// grammar or the drafter had its say, and those that were made.
	length, most, room int
	guesses            []guess
	passedOver         []guess // lookup's, if the drafter was asked instead
	grammar            Grammar // after the guesses
	masks              []schedule.Masker
}

type guess struct {
	token int32
	kind  kind
	// reach is the chance that this guess and all before it are right.
	reach float64
}

// Grammar is a place in a reply's rules.
type Grammar interface {
	schedule.Masker
	// After returns the place after a token, or nil if the rules forbid that.
	After(token int32) Grammar
	// Forced returns the tokens of any text that must come next.
	Forced() []int32
}

// Tally says how speculation went.
type Tally struct {
	// Steps checked Drafted guesses between them, of which Accepted were right. Steps with none count too.
	Steps    int `json:"steps"`
	Drafted  int `json:"drafted"`
	Accepted int `json:"accepted"`
}

// Guesses returns how many the text has in this round.
func (t *Text) Guesses() int { return len(t.guesses) }

// Room returns how many more guesses the text can take.
func (t *Text) Room() int { return t.room - len(t.guesses) }

// Token returns the one at a position of the text, or beyond that a guess.
func (t *Text) Token(position int) int32 {
	if position < len(t.Tokens) {
		return t.Tokens[position]
	}
	return t.guesses[position-len(t.Tokens)].token
}

// Guess adds a drafter's token, with its own estimate of being right. One for which there is no room is dropped.
func (t *Text) Guess(token int32, confidence float64) { t.add(token, drafterKind(confidence)) }

// add reports whether the text can take more.
func (t *Text) add(token int32, k kind) bool {
	if t.Room() > 0 && t.grammar != nil {
		if t.grammar = t.grammar.After(token); t.grammar == nil {
			t.room = len(t.guesses)
		}
		t.masks = append(t.masks, t.grammar)
	}
	if t.Room() > 0 {
		t.guesses = append(t.guesses, guess{token, k, t.reach() * t.odds.chance(k)})
	}
	return t.Room() > 0
}

func (t *Text) reach() float64 {
	if len(t.guesses) == 0 {
		return 1
	}
	return t.guesses[len(t.guesses)-1].reach
}

// AppendSpan adds some of the text's positions to a Reader's step, without their tokens. In Extend they may go the reader's
// Depth beyond the text's tokens, within the context. A reader has no window pages and no slots.
func (t *Text) AppendSpan(step *op.Step, positions op.Range) {
	t.scheduler.AppendSpan(step, t.Sequence, positions)
	span := &step.Spans[len(step.Spans)-1]
	step.WindowPages, span.From, span.To = step.WindowPages[:0], 0, 0
}
