package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"exoc/engine/kv"
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// tightShape has at least what one sequence needs, and seldom much more.
func tightShape(noise *rand.Rand) shape {
	run := []int{1, 1, 1, 2, 3, 10}[noise.IntN(6)]
	s := shape{op.Limits{Rows: 1 + noise.IntN(90), Draws: 4, Context: 320 + 32*(run-1), PageRun: run}, 1 + noise.IntN(80)}
	s.Pages = run * (op.CeilDiv(s.Context, run*op.PageSize) + noise.IntN(3+27/run))
	if groups := 1 + noise.IntN(3); groups&1 > 0 {
		s.WindowPages = kv.WindowPages(s.Limits, s.window, 1) + run*noise.IntN(2)*noise.IntN(20)
		s.Slots = groups / 2 * (1 + noise.IntN(12))
	} else {
		s.Slots = 1 + noise.IntN(12)
	}
	return s
}

// related returns a text that starts like an earlier one.
func related(noise *rand.Rand, earlier []int32, longest int) []int32 {
	shared := len(earlier) - noise.IntN(2)*noise.IntN(len(earlier)+1)
	text := slices.Concat(earlier[:shared], tokens(noise.Int32N(2), 1+noise.IntN(100)))
	return text[:min(len(text), longest)]
}

// Whatever callers do between steps, no step reads a stale window or state, and what is admitted can go on.
func TestGroupsStayExact(t *testing.T) {
	for seed := range uint64(400) {
		noise := rand.New(rand.NewPCG(seed, 0))
		h := newHasher(tightShape(noise))
		e := h.engine(h, devices[seed%4])
		var running []*schedule.Sequence
		var earlier []int32
		for range 300 {
			if i := noise.IntN(12); i < len(running) {
				switch q := running[i]; noise.IntN(10) {
				case 0, 1:
					e.scheduler.Release(q)
					earlier, running = q.Tokens, slices.Delete(running, i, i+1)
				case 2:
					e.Keep(q, max(len(q.Tokens)-noise.IntN(4), 1))
				case 3:
					e.Keep(q, 1+noise.IntN(len(q.Tokens)))
				case 4:
					e.scheduler.Rewind(q, noise.IntN(len(q.Tokens)))
				case 5:
					q.Tokens = append(q.Tokens, tokens(1, min(noise.IntN(9), h.Context-len(q.Tokens)))...)
				case 6:
					if q.Sampling.Seed++; e.pipeline.Stages() > 1 { // a row under way has the old one
						e.scheduler.Rewind(q, len(q.Tokens))
					}
				case 7:
					earlier = slices.Clone(q.Tokens)
				}
				for _, q := range running {
					q.DrawFrom = len(q.Tokens) - 1
				}
			}
			admitted := false
			if len(running) == 0 || noise.IntN(8) == 0 {
				text := related(noise, earlier, h.Context-70)
				q := &schedule.Sequence{Tokens: text, Prompt: len(text), DrawFrom: len(text) - 1, Limit: noise.IntN(2) * h.Context, Reuses: noise.IntN(8) > 0}
				if admitted = e.scheduler.Admit(q, running); admitted {
					running = append(running, q)
				} else if len(running) == 0 {
					t.Fatalf("seed %d: a sequence alone is not admitted", seed)
				}
			}
			answers, err := e.Step(t.Context(), running...)
			if last := len(running) - 1; errors.Is(err, kv.ErrFull) && last > 0 && !admitted {
				e.scheduler.Release(running[last])
				running = running[:last]
			} else if err != nil {
				t.Fatalf("seed %d, %d sequences in %+v: %v", seed, len(running), h.shape, err)
			}
			for _, a := range answers {
				q := a.Sequence
				last := a.Position == len(q.Tokens)-1 // or else tokens came while it was under way
				if want := answerTo(q.Tokens[:a.Position+1], q.Sampling.Seed, q.Prompt, 0); a.Token != want || !last && e.pipeline.Stages() == 1 {
					t.Fatalf("seed %d: got %d at position %d of %d, want %d", seed, a.Token, a.Position, len(q.Tokens), want)
				} else if last && len(q.Tokens) < h.Context {
					q.Tokens, q.DrawFrom = append(q.Tokens, a.Token), len(q.Tokens)
				}
			}
		}
	}
}

func TestEveryRequestGetsThroughTightGroups(t *testing.T) {
	text := must(OpenText(tinyModels + "llama-f32"))
	defer text.Close()
	for seed := range uint64(40) {
		h := newHasher(tightShape(rand.New(rand.NewPCG(seed, 1))))
		e := h.engine(h, devices[seed%4])
		e.Batch = 16
		m := NewModel(text, e)
		m.EndTokens = nil
		var callers sync.WaitGroup
		for caller := range uint64(8) {
			callers.Go(func() {
				noise, earlier := rand.New(rand.NewPCG(seed, caller)), tokens(0, 70)
				for range 6 {
					r := Request{Tokens: related(noise, earlier, h.Context-70), MaxTokens: 1 + noise.IntN(70), Sampling: new(Sampling), Keep: noise.IntN(5) == 0}
					got, err := m.Generate(t.Context(), r)
					for earlier = r.Tokens; len(earlier) < len(r.Tokens)+r.MaxTokens; {
						earlier = append(earlier, answerTo(earlier, 0, len(r.Tokens), -1))
					}
					if want := earlier[len(r.Tokens):]; err != nil || !slices.Equal(got.Tokens, want) {
						t.Errorf("seed %d: got %v and %v, want %v", seed, got.Tokens, err, want)
					}
				}
			})
		}
		callers.Wait()
		must(0, m.batch.close())
	}
}

// roomy runs a test on a windowed and on a recurrent model, each with the groups of so many places.
func roomy(t *testing.T, places int, test func(t *testing.T, m *Model, h *hasher)) {
	for _, s := range []shape{{op.Limits{WindowPages: kv.WindowPages(op.Limits{Rows: 256}, 128, places)}, 128}, {op.Limits{Slots: 2 * places}, 0}} {
		for _, stages := range devices[:3] {
			t.Run(fmt.Sprint(s.Slots, " slots, stages ", stages), func(t *testing.T) {
				s.Rows, s.Draws, s.Context, s.Pages = 256, 8, 1<<14, 1<<10
				h := newHasher(s)
				m := NewModel(must(OpenText(tinyModels+"llama-f32")), h.engine(h, stages))
				defer m.Close()
				m.EndTokens = nil
				test(t, m, h)
			})
		}
	}
}

func TestSnapshotsAreWhereTheyPay(t *testing.T) {
	roomy(t, 6, func(t *testing.T, m *Model, _ *hasher) {
		ask := func(name string, least int, r Request, parts ...[]int32) Reply {
			t.Helper()
			r.Tokens, r.MaxTokens = slices.Concat(parts...), max(r.MaxTokens, 1)
			reply := must(m.Generate(t.Context(), r))
			if reply.CachedTokens < least {
				t.Errorf("%s: %d of %d tokens were cached, want at least %d", name, reply.CachedTokens, len(reply.PromptTokens), least)
			}
			return reply
		}
		system, long := tokens(1, 330), Request{MaxTokens: 900}
		first := ask("a first prompt", 0, long, system, tokens(2, 400))
		second := ask("a next turn", 730+899, long, first.PromptTokens, first.Tokens, tokens(3, 100))
		ask("one that drops the reply and the prompt's end", 1730-8-31, Request{}, second.PromptTokens[:1730-8], tokens(4, 50))
		ask("a second prompt", 0, Request{}, system, tokens(5, 400))
		ask("a third with the same start", 320, Request{}, system, tokens(6, 400))

		document := tokens(7, 12000)
		ask("a long prompt", 0, Request{}, document, tokens(8, 100))
		ask("another question at its end", 12100-128-511, Request{}, document, tokens(9, 100))
		ask("another ending", 12100-1024-511, Request{}, document[:11200], tokens(9, 100))

		kept := ask("a kept reply", 0, Request{Keep: true, MaxTokens: 100}, tokens(10, 500))
		for token := range int32(20) {
			ask("others", 0, Request{}, tokens(20+token, 300))
		}
		ask("what follows it", 576, Request{After: kept.Cache}, []int32{1})
	})
}

func TestChoicesShareTheirPrompt(t *testing.T) {
	roomy(t, 6, func(t *testing.T, m *Model, h *hasher) {
		for r := range m.GenerateAll(t.Context(), slices.Values(slices.Repeat([]Request{{Tokens: tokens(1, 1000), MaxTokens: 1}}, 4))) {
			must(0, r.Err)
		}
		if most := 1000 + 3*(8+31); h.rows > most {
			t.Errorf("%d rows were computed, want at most %d", h.rows, most)
		}
	})
}

func TestSnapshotsTakeFewSteps(t *testing.T) {
	roomy(t, 3, func(t *testing.T, m *Model, h *hasher) {
		must(m.Generate(t.Context(), Request{Tokens: tokens(1, 10000), MaxTokens: 500}))
		if most := op.CeilDiv(10000, 256) + 499 + min(h.Slots, 1); h.steps > most && m.batch.engine.pipeline.Stages() == 1 || h.rows != 10499 {
			t.Errorf("%d rows took %d steps, want 10499 in at most %d", h.rows, h.steps, most)
		}
	})
}

func TestTakingBackPartOfAStepComputesNoEarlierRow(t *testing.T) {
	for _, s := range smallShapes() {
		h := newHasher(s)
		e, q := h.engine(h, 1), &schedule.Sequence{Tokens: tokens(1, 3)}
		for len(q.Tokens) < 70 {
			before := q.Computed()
			q.Tokens, q.DrawFrom = append(q.Tokens, 1, 2, 3), len(q.Tokens)+2
			must(e.Step(t.Context(), q))
			if e.Keep(q, len(q.Tokens)-2); q.Computed() < before {
				t.Fatalf("%+v: a step from %d went back to %d", s, before, q.Computed())
			}
			for q.DrawFrom = len(q.Tokens); q.Pending() > 0; {
				must(e.Step(t.Context(), q))
			}
		}
	}
}
