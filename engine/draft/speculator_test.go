package draft

import (
	"testing"
	"time"

	"exoc/engine/op"
	"exoc/engine/schedule"
)

// parrot guesses its word, and then nothing.
type parrot string

func (parrot) Depth() int   { return MaxDepth }
func (parrot) Forget(*Text) {}
func (parrot) Close() error { return nil }

func (p parrot) Extend(texts []*Text) error {
	for _, t := range texts {
		if t.Guesses() < len(p) {
			t.Guess(int32(p[t.Guesses()]), 0.5)
		}
	}
	return nil
}

// forbids is a grammar that allows all tokens but one.
type forbids int32

func (forbids) AppendMask(dst []uint32) ([]uint32, bool) { return dst, false }
func (forbids) Forced() []int32                          { return nil }

func (f forbids) After(token int32) Grammar {
	if token == int32(f) {
		return nil
	}
	return f
}

func TestLookupAndADrafterStandInForEachOther(t *testing.T) {
	for _, tc := range []struct {
		name    string
		drafter parrot
		grammar Grammar
		want    string
	}{
		{"the drafter is asked about a weak match", "xyz", nil, "xyz"},
		{"it has no guess", "", nil, "bcd"},
		{"its guess is forbidden", "xyz", forbids('x'), "bcd"},
		{"lookup's first is", "xyz", forbids('b'), "xyz"},
		{"lookup's second is", "xyz", forbids('c'), "xyz"},
	} {
		limits := op.Limits{Rows: 16, Draws: 16, Context: 64, Pages: 2}
		scheduler, q := schedule.New(limits, 0, 1), &schedule.Sequence{Tokens: []int32("abcde"), Prompt: 5, DrawFrom: 4, Limit: 64}
		if _, err := scheduler.Next([]*schedule.Sequence{q}); err != nil {
			t.Fatal(err)
		}
		scheduler.Land(nil)
		q.Tokens = append(q.Tokens, 'a')

		s := New(tc.drafter, scheduler, limits, 256)
		text := s.NewText(q)
		s.Depth, text.Grammar = 3, tc.grammar
		s.Note(1, time.Millisecond)
		s.Propose([]*Text{text})
		var got []int32
		for _, d := range q.Drafts {
			got = append(got, d.Token)
		}
		if string(got) != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, string(got), tc.want)
		}
	}
}
