package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
	"exoc/engine/schedule"
)

// These tests run on synctest's virtual clock. The whole of their model takes so long to read its weights, and for each row.
const weightsTime, rowTime = 20 * time.Millisecond, 4 * time.Millisecond

var roomyShape = shape{Limits: op.Limits{Rows: 256, Draws: 64, Context: 8192, Pages: 512}}

// rank is a hasher that waits for the stage before its own, and then takes its share of the model's time.
type rank struct {
	*hasher
	group    op.Group
	from, to op.Range
	feeds    bool
	share    float64
}

func (r *rank) Run(step *op.Step) ([]op.Choice, error) {
	if r.from.Len() > 0 {
		if err := r.group.Receive(r.from.Start, make([]byte, len(step.Tokens))); err != nil {
			return nil, err
		}
	}
	time.Sleep(time.Duration(r.share * float64(weightsTime+time.Duration(len(step.Tokens))*rowTime)))
	for to := r.to.Start; to < r.to.End && r.feeds; to++ {
		if err := r.group.Send(to, make([]byte, len(step.Tokens))); err != nil {
			return nil, err
		}
	}
	if r.to.Len() == 0 { // only those that sample have logits
		return (&watched{hasher: r.hasher}).Run(step)
	}
	return r.hasher.Run(step)
}

// staged leads stages that take the given shares of the time. Every other one has two ranks.
func staged(t *testing.T, s shape, shares ...float64) (*Engine, []*rank) {
	var plan nn.Plan
	for i := range shares {
		plan = append(plan, nn.Stage{Shares: make([]float64, 1+(i+len(shares)+1)%2)})
	}
	groups, ranks := conformance.NewGroups(plan.Size()), make([]*rank, plan.Size())
	var followers sync.WaitGroup
	t.Cleanup(func() {
		groups[0].Close()
		followers.Wait()
	})
	for stage, share := range shares {
		for i := plan.Ranks(stage).Start; i < plan.Ranks(stage).End; i++ {
			if ranks[i] = (&rank{hasher: newHasher(s), group: groups[i], feeds: i == plan.Ranks(stage).Start, share: share}); stage > 0 {
				ranks[i].from = plan.Ranks(stage - 1)
			}
			if stage+1 < len(plan) {
				ranks[i].to = plan.Ranks(stage + 1)
			}
			if i > 0 {
				followers.Go(func() {
					if err := Follow(ranks[i], groups[i], plan, s.Limits); !errors.Is(err, conformance.ErrClosed) {
						t.Errorf("rank %d: %v", i, err)
						groups[0].Close()
					}
				})
			}
		}
	}
	e := NewEngine(Lead(ranks[0], groups[0], plan), s.Limits, hashedTokens)
	e.SetWindow(s.window)
	return e, ranks
}

func even(stages int) []float64 { return slices.Repeat([]float64{1 / float64(stages)}, stages) }

func sharedText(t *testing.T) *Text {
	text := must(OpenText(tinyModels + "llama-f32"))
	t.Cleanup(func() { must(0, text.Close()) })
	text.EndTokens = nil
	return text
}

func serving(t *testing.T, text *Text, e *Engine) *Model {
	m := NewModel(text, e)
	t.Cleanup(func() { must(0, m.batch.close()) })
	return m
}

// stepping generates through Engine.Step, as a benchmark does.
func stepping(sequences, prompt, generated int) func(*testing.T, *Engine) {
	return func(t *testing.T, e *Engine) {
		var all []*schedule.Sequence
		for i := range sequences {
			all = append(all, &schedule.Sequence{Tokens: tokens(int32(i), prompt), Prompt: prompt, DrawFrom: prompt - 1})
		}
		for slices.ContainsFunc(all, func(q *schedule.Sequence) bool { return q.Pending() > 0 }) {
			for _, a := range must(e.Step(t.Context(), all...)) {
				if q := a.Sequence; len(q.Tokens) < prompt+generated {
					q.Tokens = append(q.Tokens, a.Token)
				}
			}
		}
	}
}

// calling runs calls to a model together.
func calling(text *Text, calls int, call func(ctx context.Context, m *Model, i int)) func(*testing.T, *Engine) {
	return func(t *testing.T, e *Engine) {
		m := serving(t, text, e)
		var callers sync.WaitGroup
		for i := range calls {
			callers.Go(func() { call(t.Context(), m, i) })
		}
		callers.Wait()
	}
}

func TestStagesOverlap(t *testing.T) {
	text := sharedText(t)
	generating := func(calls int, request func(i int) (prompt, reply int)) func(*testing.T, *Engine) {
		return calling(text, calls, func(ctx context.Context, m *Model, i int) {
			time.Sleep(time.Duration(i)) // so that they come in order
			prompt, reply := request(i)
			must(m.Generate(ctx, Request{Tokens: tokens(int32(i), prompt), MaxTokens: reply}))
		})
	}
	for _, tc := range []struct {
		name      string
		work      func(*testing.T, *Engine)
		two, four float64 // the least speed on so many stages, against one
	}{
		{"a long prompt", stepping(1, 4096, 0), 1.8, 3.3},
		{"a short prompt", stepping(1, 300, 0), 1.4, 2.3},
		{"one decoder", stepping(1, 1, 20), 0.99, 0.99},
		{"64 decoders", stepping(64, 1, 40), 1.8, 3.1},
		{"13 decoders", stepping(13, 1, 40), 1.4, 1.9},
		{"decoders that join and leave", generating(96, func(i int) (int, int) { return 20, 10 + i%30 }), 1.6, 2.5},
		{"a prompt beside decoders", generating(3, func(i int) (int, int) { return 1 + i/2*1000, 100 - i/2*99 }), 1.4, 1.8},
		{"perplexity", calling(text, 1, func(ctx context.Context, m *Model, _ int) {
			must(m.Perplexity(ctx, strings.Repeat("A", 4096), 512, nil))
		}), 1.8, 3.3},
		{"embeddings", calling(text, 100, func(ctx context.Context, m *Model, i int) {
			must(m.Embed(ctx, tokens(int32(i), 30), 0))
		}), 1.7, 3},
	} {
		took := func(stages int) (seconds float64) {
			synctest.Test(t, func(t *testing.T) {
				e, _ := staged(t, roomyShape, even(stages)...)
				start := time.Now()
				tc.work(t, e)
				seconds = time.Since(start).Seconds()
			})
			return seconds
		}
		one := took(1)
		if two, four := one/took(2), one/took(4); two < tc.two || four < tc.four {
			t.Errorf("%s: 2 and 4 stages are %.2f and %.2f times as fast as one, want %v and %v", tc.name, two, four, tc.two, tc.four)
		}
	}
}

func TestTheLeaderWaitsForASlowStageSoCancellingIsPrompt(t *testing.T) {
	text := sharedText(t)
	synctest.Test(t, func(t *testing.T) {
		e, ranks := staged(t, roomyShape, 0.01, 0.01, 1)
		m := serving(t, text, e)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := m.Generate(ctx, Request{Tokens: tokens(1, 8000)}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Hour)
		if synctest.Wait(); ranks[0].steps > 5 || e.scheduler.UnderWay() > 0 || m.Stats().HeldPages > 0 {
			t.Errorf("%d steps began, %d are under way, and the batch has %+v", ranks[0].steps, e.scheduler.UnderWay(), m.Stats())
		}
	})
}

func TestAPromptKeepsNoDecoderOfAPipelineWaiting(t *testing.T) {
	text := sharedText(t)
	for _, shares := range [][]float64{even(2), even(4), {0.05, 0.95}, {0.7, 0.1, 0.2}} {
		synctest.Test(t, func(t *testing.T) {
			e, _ := staged(t, roomyShape, shares...)
			var longest time.Duration
			calling(text, 2, func(ctx context.Context, m *Model, i int) {
				if i == 0 {
					time.Sleep(time.Second)
					must(m.Generate(ctx, Request{Tokens: tokens(1, 1000), MaxTokens: 1}))
					return
				}
				last := time.Now()
				must(m.Generate(ctx, Request{Tokens: []int32{2}, MaxTokens: 200, Watch: func(Event) error {
					longest, last = max(longest, time.Since(last)), time.Now()
					return nil
				}}))
			})(t, e)
			if usual := weightsTime + rowTime; longest > 6*usual {
				t.Errorf("%v: a token took %v, and a usual one %v", shares, longest, usual)
			}
		})
	}
}

// anyCall makes a call of some kind, and returns all of its result that no cache or clock changes.
func anyCall(ctx context.Context, m *Model, seed uint64) (any, error) {
	noise := rand.New(rand.NewPCG(seed, 0))
	prompt := related(noise, tokens(0, 150), 250)
	switch noise.IntN(7) {
	case 0:
		return m.Embed(ctx, prompt, 0)
	case 1:
		return m.Perplexity(ctx, strings.Repeat(fmt.Sprint(seed, "ABC"), 40), 4+noise.IntN(100), nil)
	case 2:
		_, err := m.Generate(ctx, Request{Tokens: []int32{5, 13}})
		if errors.Is(err, op.ErrNotFinite) {
			return "not finite", nil
		}
		return nil, err
	}
	r := Request{Tokens: prompt, MaxTokens: 1 + noise.IntN(40), Sampling: &Sampling{Seed: seed}, Logprobs: noise.IntN(2), Keep: noise.IntN(5) == 0}
	if noise.IntN(3) == 0 {
		r.Rules.Schema = []byte(`{"type": "array", "items": {"type": "integer"}, "minItems": 50}`)
	}
	reply, err := m.Generate(ctx, r)
	return []any{reply.Tokens, reply.Logprobs}, err
}

func TestPipelinesAnswerAsOneRankDoes(t *testing.T) {
	text := sharedText(t)
	text.EndTokens = []int32{2} // for grammars
	for seed := range uint64(24) {
		synctest.Test(t, func(t *testing.T) {
			noise := rand.New(rand.NewPCG(seed, 2))
			s, shares := tightShape(noise), make([]float64, 2+noise.IntN(4))
			for i := range shares {
				shares[i] = noise.Float64()
			}
			h := newHasher(s)
			alone := serving(t, text, h.engine(&watched{hasher: h}, 1))
			e, _ := staged(t, s, shares...)
			calling(text, 6, func(ctx context.Context, m *Model, caller int) {
				for call := range uint64(4) {
					id := seed*100 + uint64(caller)*10 + call
					ctx, cancel := context.WithTimeout(ctx, time.Duration(op.Mix(id)%uint64(time.Minute)))
					got, err := anyCall(ctx, m, id)
					if cancel(); errors.Is(err, context.DeadlineExceeded) {
						continue
					}
					if diff := cmp.Diff(must(anyCall(t.Context(), alone, id)), got); diff != "" || err != nil {
						t.Errorf("call %d: error %v (-one rank +stages):\n%s", id, err, diff)
					}
				}
			})(t, e)
		})
	}
}

// mute answers without allocating.
type mute struct {
	op.Runner
	choices [8]op.Choice
}

func (m *mute) Run(step *op.Step) ([]op.Choice, error) { return m.choices[:len(step.Draws)], nil }

// counted counts a rank's messages.
type counted struct {
	op.Group
	sends int
}

func (c *counted) Send(to int, data []byte) error {
	c.sends++
	return c.Group.Send(to, data)
}

func TestAStepIsOneMessageAndAllocatesNothing(t *testing.T) {
	for _, plan := range []nn.Plan{nn.TensorPlan(1, even(1)), nn.TensorPlan(1, even(2)), nn.PipelinePlan(3, even(3))} {
		groups, limits := conformance.NewGroups(plan.Size()), op.Limits{Rows: 8, Draws: 8, Context: 64, Pages: 8}
		var followers sync.WaitGroup
		for _, group := range groups[1:] {
			followers.Go(func() { _ = Follow(new(mute), group, plan, limits) }) // it ends with the group
		}
		own, steps := &counted{Group: groups[0]}, 0
		e, all := NewEngine(Lead(new(mute), own, plan), limits, 1), []*schedule.Sequence{{}, {}, {}}
		decode := func() {
			for _, q := range all {
				e.Keep(q, 0)
				q.Tokens = append(q.Tokens, 0)
			}
			for ; slices.ContainsFunc(all, func(q *schedule.Sequence) bool { return q.Pending() > 0 }); steps++ {
				for _, a := range must(e.Step(t.Context(), all...)) {
					if len(a.Sequence.Tokens) < limits.Context {
						a.Sequence.Tokens = append(a.Sequence.Tokens, 0)
					}
				}
			}
		}
		if allocations := testing.AllocsPerRun(30, decode); allocations > 0 || own.sends != steps*(plan.Size()-1) {
			t.Errorf("%v: %v allocations for 64 tokens, and %d messages for %d steps", plan, allocations, own.sends, steps)
		}
		groups[0].Close()
		followers.Wait()
	}
}
