package engine

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"exoc/engine/schedule"
)

func TestAQueueIsAlwaysOneStepAhead(t *testing.T) {
	h := newHasher(smallShapes()[3])
	e, q := h.engine(h, queueing), &schedule.Sequence{Tokens: []int32{1, 2, 3}, Prompt: 3, DrawFrom: 2, Limit: 70}
	for len(q.Tokens) < q.Limit {
		q.Tokens = append(q.Tokens, must(e.Step(t.Context(), q))[0].Token)
		if want := min(q.Limit-len(q.Tokens), 1); len(h.results) != want {
			t.Fatalf("%d steps are under way at %d tokens, want %d", len(h.results), len(q.Tokens), want)
		}
	}
	if h.steps != 67 {
		t.Errorf("67 tokens took %d steps", h.steps)
	}
}

// Whatever callers do between steps, each answer is the one for its text.
func TestWrongGuessesChangeNothing(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		h := newHasher(shape{Limits: aheadLimits})
		e := h.engine(h, queueing)
		all := []*schedule.Sequence{{Limit: 80}, {Limit: 40}, {Limit: 80}}
		for range 120 {
			var chosen []*schedule.Sequence
			for _, q := range all {
				switch n := len(q.Tokens); rapid.IntRange(0, 40).Draw(r, "change") {
				case 31:
					continue
				case 32:
					q.Sampling.Seed++
				case 33:
					q.Report ^= 1
				case 34:
					q.Prompt = n
				case 35:
					e.Keep(q, rapid.IntRange(0, n).Draw(r, "kept"))
				case 36, 37: // the same token or another, after its page has been free
					if n > 0 {
						last := q.Tokens[n-1]
						e.Keep(q, n-1)
						q.Tokens = append(q.Tokens, last/int32(rapid.IntRange(1, 2).Draw(r, "divisor")))
					}
				case 38:
					q.Tokens = append(q.Tokens, make([]int32, min(29, aheadLimits.Context-n))...)
				}
				if len(q.Tokens) == 0 {
					q.Tokens = append(q.Tokens, 7)
				}
				q.DrawFrom, chosen = len(q.Tokens)-1, append(chosen, q)
			}
			pending := slices.ContainsFunc(chosen, func(q *schedule.Sequence) bool { return q.Pending() == 1 })
			answers := must(e.Step(t.Context(), chosen...))
			if pending && len(answers) == 0 && !slices.ContainsFunc(chosen, func(q *schedule.Sequence) bool { return q.Pending() > 1 }) {
				r.Fatal("a step made no progress")
			}
			for _, a := range answers {
				q := a.Sequence
				if diff := cmp.Diff(answerTo(q.Tokens, q.Sampling.Seed, q.Prompt, q.Report), a.Token); diff != "" || a.Position != len(q.Tokens)-1 {
					r.Fatalf("position %d of %d (-want +got):\n%s", a.Position, len(q.Tokens), diff)
				}
				if len(q.Tokens) < aheadLimits.Context {
					q.Tokens = append(q.Tokens, a.Token)
				}
			}
		}
	})
}
