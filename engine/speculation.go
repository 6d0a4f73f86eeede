package engine

import (
	"slices"

	"exoc/engine/draft"
	"exoc/engine/grammar"
	"exoc/engine/op"
	"exoc/engine/schedule"
	"exoc/engine/token"
)

// Speculation says how a Model guesses ahead. The zero value uses lookup alone.
type Speculation struct {
	// Drafter, if set, is asked when lookup has little to say. The model closes it.
	Drafter draft.Drafter
	// Failed is told if the drafter fails. Replies go on without it.
	Failed func(error)
	// Depth, if above 0, is how many guesses each step checks. Otherwise that follows what they gain and cost.
	Depth int
	// A draft.Reader's hidden states come through Group, from the ranks in Taps, in rows of some Width.
	Group op.Group
	Taps  []int
	Width int
}

// takeStates receives those of the oldest step under way. They come before its choices.
func (e *Engine) takeStates() error {
	s := e.Speculation
	if s == nil {
		return nil
	}
	e.states = slices.Grow(e.states[:0], len(s.Taps))[:len(s.Taps)]
	for i, rank := range s.Taps {
		e.states[i] = op.Sized(e.states[i], e.scheduler.OldestRows()*s.Width)
		if err := s.Group.Receive(rank, op.Bytes(e.states[i])); err != nil {
			return err
		}
	}
	return nil
}

// speculation is the batch's side of it.
type speculation struct {
	*draft.Speculator
	texts  []*draft.Text
	rows   []draft.Rows
	states [][]float32
}

func newSpeculation(e *Engine) *speculation {
	if e.Speculation == nil {
		return nil
	}
	s := &speculation{Speculator: draft.New(e.Speculation.Drafter, e.scheduler, e.limits, e.vocabulary)}
	s.Failed, s.Depth = e.Speculation.Failed, e.Speculation.Depth
	return s
}

func (s *speculation) propose(running []*job) {
	s.texts = s.texts[:0]
	for _, j := range running {
		if j.text != nil && !j.plain && !j.suspect {
			s.texts = append(s.texts, j.text)
		}
	}
	s.Propose(s.texts)
	clear(s.texts)
}

// read gives the drafter the rows of a flight that stand, also for jobs that end with it, since their pages are kept.
func (s *speculation) read(e *Engine, running []*job) {
	s.rows, s.states = s.rows[:0], s.states[:0]
	for _, j := range running {
		i := slices.IndexFunc(e.landed.Parts, func(p schedule.Part) bool { return p.Sequence == &j.Sequence })
		if i < 0 || j.text == nil || len(e.states) == 0 {
			continue
		}
		p, width := e.landed.Parts[i], e.Speculation.Width
		rows := min(p.Rows+p.Accepted, len(j.Tokens)-1-p.Position)
		if rows < 1 {
			continue
		}
		for _, all := range e.states {
			s.states = append(s.states, all[p.Row*width:][:rows*width])
		}
		s.rows = append(s.rows, draft.Rows{Text: j.text, Positions: op.Range{End: rows}.Plus(p.Position), States: s.states[len(s.states)-len(e.states):]})
	}
	s.Read(s.rows)
	clear(s.rows)
}

// rules is a matcher as a draft.Grammar.
type rules struct {
	*grammar.Matcher
	tokenizer *token.Tokenizer
}

func (r rules) After(token int32) draft.Grammar {
	if r.Matcher = r.Clone(); r.Accept(token) != nil {
		return nil
	}
	return r
}

func (r rules) Forced() []int32 {
	const mostBytes = 8 * draft.MaxDepth
	return continuation(r.tokenizer, r.ForcedText(mostBytes))
}

// continuation returns the tokens of a text that follows another, without the space that SentencePiece starts one with.
func continuation(t *token.Tokenizer, text string) []int32 {
	for _, before := range []string{"", "\n"} {
		tokens, _ := t.Encode(before + text) // with an error there is only no guess
		first, length := len(tokens), 0
		for ; first > 0 && length < len(text); first-- {
			length += len(t.Bytes(tokens[first-1]))
		}
		if length == len(text) {
			return tokens[first:]
		}
	}
	return nil
}
