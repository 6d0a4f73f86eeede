package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/draft"
	"exoc/engine/op"
)

// seer knows what a hasher will say, and tells it with some chance.
type seer struct {
	chance func(position int) float64
	cost   time.Duration
	// mischief, if set, takes the place of some guesses.
	mischief func(*draft.Text) error
	texts    int // that it has not forgotten
}

func always(chance float64) func(int) float64 { return func(int) float64 { return chance } }

func (*seer) Depth() int   { return draft.MaxDepth }
func (*seer) Close() error { return nil }

func (s *seer) Forget(t *draft.Text) {
	if t.Memory != nil {
		s.texts, t.Memory = s.texts-1, nil
	}
}

func (s *seer) Extend(texts []*draft.Text) error {
	time.Sleep(s.cost)
	for _, t := range texts {
		if t.Memory == nil {
			s.texts, t.Memory = s.texts+1, s
		}
		text := slices.Clone(t.Tokens)
		for range t.Guesses() {
			text = append(text, t.Token(len(text)))
		}
		luck := float64(op.Mix(t.Sampling.Seed+uint64(len(text)))%1000) / 1000
		switch token := answerTo(text, t.Sampling.Seed, t.Prompt, t.Report); {
		case luck < s.chance(len(text)-t.Prompt):
			t.Guess(token, 0.5)
		case s.mischief == nil:
			t.Guess((token+1)%hashedTokens, 0.5)
		default:
			if err := s.mischief(t); err != nil {
				return err
			}
		}
	}
	return nil
}

func mischief(noise *rand.Rand) func(*draft.Text) error {
	return func(t *draft.Text) error {
		if noise.IntN(400) == 0 {
			return errors.New("it broke")
		}
		for range noise.IntN(40) {
			t.Guess(noise.Int32N(hashedTokens+20)-10, noise.NormFloat64()*10)
		}
		return nil
	}
}

func TestDraftersChangeOnlyTheSpeed(t *testing.T) {
	text := sharedText(t)
	text.EndTokens = []int32{2}
	var total Stats
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			noise := rand.New(rand.NewPCG(seed, 3))
			s, drafter := tightShape(noise), &seer{chance: always(noise.Float64() + 0.2), cost: time.Millisecond, mischief: mischief(rand.New(rand.NewPCG(seed, 4)))}
			s.Draws, s.Slots = s.Draws+noise.IntN(8), s.Slots*(1+noise.IntN(4))
			s.Rows = max(s.Rows, s.Draws)
			plain, h := newHasher(s), newHasher(s)
			alone, e := serving(t, text, plain.engine(&watched{hasher: plain}, 1)), h.engine(&watched{hasher: h}, devices[seed%4])
			e.Speculation = &Speculation{Drafter: drafter, Depth: noise.IntN(2) * noise.IntN(20)}
			if seed%3 == 0 {
				e.Speculation.Drafter = draft.NewSmall(newHasher(s), s.Limits, s.window, hashedTokens)
			}
			var m *Model
			calling(text, 1+noise.IntN(5), func(ctx context.Context, model *Model, caller int) {
				for call := range uint64(4) {
					id := seed*100 + uint64(caller)*10 + call
					brief, cancel := context.WithTimeout(ctx, time.Duration(op.Mix(id)%200)*time.Millisecond)
					got, err := anyCall(brief, model, id)
					if cancel(); errors.Is(err, context.DeadlineExceeded) {
						continue
					}
					if diff := cmp.Diff(must(anyCall(ctx, alone, id)), got); diff != "" || err != nil {
						t.Errorf("call %d: error %v (-plain +drafted):\n%s", id, err, diff)
					}
				}
				if caller == 0 {
					m = model
				}
			})(t, e)
			if synctest.Wait(); drafter.texts != 0 {
				t.Errorf("the drafter still keeps %d texts", drafter.texts)
			}
			total.DraftedTokens, total.AcceptedTokens = total.DraftedTokens+m.Stats().DraftedTokens, total.AcceptedTokens+m.Stats().AcceptedTokens
		})
	}
	if total.AcceptedTokens < 500 || total.DraftedTokens < total.AcceptedTokens+500 {
		t.Errorf("%d guesses were checked, and %d right; that tests too little", total.DraftedTokens, total.AcceptedTokens)
	}
}

// poisoned has logits that are not finite after a wrong guess of some token.
type poisoned struct{ *hasher }

const poison = 7

func (p poisoned) Run(step *op.Step) ([]op.Choice, error) {
	choices, err := p.hasher.Run(step)
	if step.Spans[0].Drafts > 0 && step.Tokens[len(step.Tokens)-1] == poison {
		return nil, op.ErrNotFinite
	}
	return choices, err
}

func TestAGuessWhoseLogitsAreNotFiniteFailsNobody(t *testing.T) {
	text, s := sharedText(t), roomyShape
	s.Slots = 16
	e := NewEngine(struct{ op.Runner }{poisoned{newHasher(s)}}, s.Limits, hashedTokens)
	e.Speculation = &Speculation{Depth: 2, Drafter: &seer{chance: always(0.5), mischief: func(t *draft.Text) error { t.Guess(poison, 1); return nil }}}
	reply := must(serving(t, text, e).Generate(t.Context(), Request{Tokens: tokens(1, 9), MaxTokens: 80, Sampling: &Sampling{}}))
	for i, all := 0, slices.Concat(reply.PromptTokens, reply.Tokens); i < 80; i++ {
		if want := answerTo(all[:9+i], 0, 9, -1); all[9+i] != want {
			t.Fatalf("token %d is %d, want %d", i, all[9+i], want)
		}
	}
}

// timed is a device on which a row takes some share of the time that the weights do.
type timed struct {
	*hasher
	row float64
}

func (d timed) Run(step *op.Step) ([]op.Choice, error) {
	drift := 1 + 0.3*float64(d.steps/50%2) + 0.1*float64(op.Mix(uint64(d.steps))%3)
	time.Sleep(time.Duration(drift * float64(weightsTime) * (1 + d.row*float64(len(step.Tokens)-1))))
	return d.hasher.Run(step)
}

func TestDepthFollowsWhatGuessesGainAndCost(t *testing.T) {
	const length = 500
	text := sharedText(t)
	for _, tc := range []struct {
		name     string
		chance   func(int) float64
		row      float64
		cost     time.Duration
		replies  int
		best     int     // the fixed depth, by (1 + chance + chance² + …) / (cost of the rows and the drafter)
		atLeast  float64 // of its speed
		drafting bool
	}{
		{"good guesses, cheap rows", always(0.9), 0.03, weightsTime / 40, 1, 13, 0.9, true},
		{"fair guesses, dear rows", always(0.7), 0.2, weightsTime / 10, 1, 2, 0.93, true},
		{"bad guesses", always(0.1), 0.2, weightsTime / 10, 1, 0, 0.97, false},
		{"a dear drafter", always(0.7), 0.05, weightsTime, 1, 0, 0.97, false},
		{"a full batch", always(0.7), 0.5, weightsTime / 10, 16, 0, 0.97, false},
		{"guesses that turn good", func(i int) float64 { return min(float64(i/100), 0.95) }, 0.1, weightsTime / 10, 1, 0, 1.4, true},
	} {
		run := func(depth int) (seconds float64, stats Stats) {
			synctest.Test(t, func(t *testing.T) {
				e := NewEngine(struct{ op.Runner }{timed{newHasher(roomyShape), tc.row}}, roomyShape.Limits, hashedTokens)
				if depth != 0 {
					e.Speculation = &Speculation{Drafter: &seer{chance: tc.chance, cost: tc.cost}, Depth: max(depth, 0)}
				}
				start := time.Now()
				calling(text, tc.replies, func(ctx context.Context, m *Model, i int) {
					if must(m.Generate(ctx, Request{Tokens: []int32{int32(i)}, MaxTokens: length, Sampling: &Sampling{Seed: uint64(i) << 32}})); i == 0 {
						stats = m.Stats()
					}
				})(t, e)
				seconds = time.Since(start).Seconds()
			})
			return seconds, stats
		}
		best, _ := run(tc.best)
		got, stats := run(-1)
		t.Logf("%s: %.3f, %+v", tc.name, best/got, stats)
		if best/got < tc.atLeast || (5*stats.DraftedTokens > stats.DecodedTokens) != tc.drafting {
			t.Errorf("%s: %.2f of the speed at depth %d, want %v; %+v", tc.name, best/got, tc.best, tc.atLeast, stats)
		}
	}
}

// quick is a small model, whose rows each take a fortieth of the large one's step.
type quick struct{ *hasher }

func (d quick) Run(step *op.Step) ([]op.Choice, error) {
	time.Sleep(weightsTime / 40 * time.Duration(3+len(step.Tokens)))
	return d.hasher.Run(step)
}

func TestASmallModelReadsThePromptOnlyForALongReply(t *testing.T) {
	text, s := sharedText(t), roomyShape
	for length, atLeast := range map[int]float64{8: 0.9, 200: 2} {
		rate := func(drafts bool) (rate float64) {
			synctest.Test(t, func(t *testing.T) {
				e := NewEngine(struct{ op.Runner }{timed{newHasher(s), 0.05}}, s.Limits, hashedTokens)
				if drafts {
					e.Speculation = &Speculation{Drafter: draft.NewSmall(quick{newHasher(s)}, s.Limits, s.window, hashedTokens)}
				}
				r := Request{Tokens: tokens(1, 300), MaxTokens: length, Sampling: &Sampling{}, Score: true} // as the drafter does, or the hash would differ
				rate = must(serving(t, text, e).Generate(t.Context(), r)).DecodeRate
			})
			return rate
		}
		if gain := rate(true) / rate(false); gain < atLeast {
			t.Errorf("a reply of %d tokens runs at %.2f of its plain speed; want %v", length, gain, atLeast)
		}
	}
}

func TestForcedTextIsGuessedWithNoDrafter(t *testing.T) {
	text := sharedText(t)
	text.EndTokens = []int32{2}
	const forced = `{"QRSTUVWXYZ":"ABCDEFGHIJKLMNOP"}`
	e := NewEngine(struct{ op.Runner }{newHasher(roomyShape)}, roomyShape.Limits, hashedTokens)
	e.Speculation = &Speculation{Depth: 8}
	reply := must(serving(t, text, e).Generate(t.Context(), Request{Tokens: []int32{5}, MaxTokens: 99, Rules: Rules{Schema: []byte(`{"const":` + forced + `}`)}}))
	if reply.Draft.Accepted < len(forced)/2 {
		t.Errorf("%q took %+v", reply.Text, reply.Draft)
	}
}

func TestForcedTextGetsNoLeadingSpace(t *testing.T) {
	for _, name := range []string{"llama-f32", "llama-spm-gguf-f16/model.gguf"} {
		text := must(OpenText(tinyModels + name))
		defer text.Close()
		for _, want := range []string{"", `name":`, " the end", "\n\nthe"} {
			var got []byte
			for _, token := range continuation(text.Tokenizer, want) {
				got = append(got, text.Tokenizer.Bytes(token)...)
			}
			if string(got) != want {
				t.Errorf("%s: the tokens of %q spell %q", name, want, got)
			}
		}
	}
}

func TestASmallModelGoesOnFromAnEarlierTurn(t *testing.T) {
	text, s := sharedText(t), roomyShape
	synctest.Test(t, func(t *testing.T) {
		e := NewEngine(struct{ op.Runner }{timed{newHasher(s), 0.05}}, s.Limits, hashedTokens)
		e.Speculation = &Speculation{Drafter: draft.NewSmall(quick{newHasher(s)}, s.Limits, s.window, hashedTokens)}
		m, r := serving(t, text, e), Request{Tokens: tokens(1, 300), MaxTokens: 300, Sampling: &Sampling{}, Score: true}
		r.Tokens, r.MaxTokens = slices.Concat(r.Tokens, must(m.Generate(t.Context(), r)).Tokens, tokens(2, 5)), 12
		if got := must(m.Generate(t.Context(), r)).Draft; got.Accepted < 6 {
			t.Errorf("the second turn took %+v", got)
		}
	})
}

func TestGuessesBeyondAReplyDoNotCount(t *testing.T) {
	text, s, all := sharedText(t), roomyShape, tokens(1, 9)
	for range 6 {
		all = append(all, answerTo(all, 0, 9, -1))
	}
	text.EndTokens = all[len(all)-1:]
	e := NewEngine(struct{ op.Runner }{newHasher(s)}, s.Limits, hashedTokens)
	e.Speculation = &Speculation{Depth: draft.MaxDepth, Drafter: &seer{chance: always(1)}}
	m := serving(t, text, e)
	reply := must(m.Generate(t.Context(), Request{Tokens: all[:9], Sampling: &Sampling{}}))
	if got := m.Stats(); reply.Draft.Accepted == 0 || got.AcceptedTokens != int64(reply.Draft.Accepted) || got.DecodedTokens != int64(len(reply.Tokens)-1) {
		t.Errorf("%d tokens took %+v, and the totals are %+v", len(reply.Tokens), reply.Draft, got)
	}
}
