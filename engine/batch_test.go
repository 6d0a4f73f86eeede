package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"exoc/engine/op"
)

// watched is a hasher that a test can stop between steps, and whose logits are not finite after a prompt's second token, if that is 13.
type watched struct {
	*hasher
	before func(*op.Step)
	bad    []bool
}

func (w *watched) Submit(step *op.Step, chained bool) error {
	if w.before != nil {
		w.before(step)
	}
	rows := step.AppendRows(nil)
	w.bad = append(w.bad, !chained && slices.ContainsFunc(step.Draws, func(d op.Draw) bool {
		return rows[d.Row].Token == 13 && rows[d.Row].Position == 1 && rows[d.Row].Prompt > 1
	}))
	return w.hasher.Submit(step, chained)
}

func (w *watched) Wait() ([]op.Choice, error) {
	choices, err := w.hasher.Wait()
	bad := w.bad[0]
	if w.bad = w.bad[1:]; bad {
		return nil, op.ErrNotFinite
	}
	return choices, err
}

func (w *watched) Run(step *op.Step) ([]op.Choice, error) {
	if err := w.Submit(step, false); err != nil {
		return nil, err
	}
	return w.Wait()
}

// hashing returns a model whose cache has 288 tokens, for sequences of up to 80. It has no end token.
func hashing(t *testing.T, stages int, before func(*op.Step)) *Model {
	return hashingWith(t, shape{Limits: aheadLimits}, stages, before)
}

func hashingWith(t *testing.T, s shape, stages int, before func(*op.Step)) *Model {
	h := newHasher(s)
	e := h.engine(&watched{hasher: h, before: before}, stages)
	e.Batch = 16
	m := NewModel(must(OpenText(tinyModels+"llama-f32")), e)
	m.EndTokens = nil
	t.Cleanup(func() { must(0, m.Close()) })
	return m
}

func tokens(token int32, n int) []int32 { return slices.Repeat([]int32{token}, n) }

// settled waits for the batch to have seen all that came before.
func settled(t *testing.T, m *Model) Stats {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _ = m.Generate(ctx, Request{Tokens: []int32{1}})
	return m.Stats()
}

func TestACrowdChangesNoReply(t *testing.T) {
	for _, stages := range devices[:3] {
		alone, m := hashing(t, 1, nil), hashing(t, stages, nil)
		var callers sync.WaitGroup
		for caller := 0; caller < 24 || m.Stats().Preemptions == 0 && caller < 480; caller++ { // preemptions are a matter of luck
			callers.Go(func() {
				noise := rand.New(rand.NewPCG(uint64(caller), 0))
				for range 30 {
					r := Request{Tokens: append(tokens(noise.Int32N(2), noise.IntN(70)), noise.Int32N(3)), MaxTokens: noise.IntN(80), Sampling: &Sampling{Seed: noise.Uint64N(2)}}
					want := must(alone.Generate(t.Context(), Request{Tokens: r.Tokens, MaxTokens: r.MaxTokens, Sampling: r.Sampling, Fresh: true})).Tokens
					left, enough := noise.IntN(200), errors.New("enough")
					r.Keep, r.Watch = noise.IntN(5) == 0, func(Event) error {
						if left--; left == 0 {
							return enough
						}
						return nil
					}
					got, err := m.Generate(t.Context(), r)
					if errors.Is(err, enough) {
						want = want[:len(got.Tokens)]
					}
					if err != nil && !errors.Is(err, enough) || !slices.Equal(got.Tokens, want) {
						t.Errorf("got %v and %v, want %v", got.Tokens, err, want)
					}
				}
			})
			if caller%24 == 23 {
				callers.Wait()
			}
		}
		callers.Wait()
		if s := settled(t, m); s.Preemptions == 0 || s.Running+s.Waiting != 0 {
			t.Errorf("the batch ends with %+v", s)
		}
	}
}

func TestAPromptCacheOutlastsOthersAndGivesWay(t *testing.T) {
	m := hashing(t, queueing, nil)
	ask := func(r Request) Reply {
		r.MaxTokens, r.Sampling = max(r.MaxTokens, 1), new(Sampling)
		return must(m.Generate(t.Context(), r))
	}
	first := ask(Request{Tokens: tokens(1, 60), MaxTokens: 5, Keep: true})
	for token := range int32(20) {
		ask(Request{Tokens: tokens(20+token, 70)})
	}
	next := ask(Request{After: first.Cache, Tokens: []int32{7}})
	if want := slices.Concat(tokens(1, 60), first.Tokens, []int32{7}); !slices.Equal(next.PromptTokens, want) || next.CachedTokens != 64 {
		t.Errorf("%d tokens of %v were cached, want 64 of %v", next.CachedTokens, next.PromptTokens, want)
	}
	var caches []*PromptCache
	for token := range int32(20) { // far more than fit
		caches = append(caches, ask(Request{Tokens: tokens(20+token, 70), Keep: true}).Cache)
	}
	if again := ask(Request{After: first.Cache, Tokens: []int32{7}}); !slices.Equal(again.Tokens, next.Tokens) || again.CachedTokens != 0 {
		t.Errorf("after giving way it says %v with %d cached, want %v", again.Tokens, again.CachedTokens, next.Tokens)
	}
	for _, c := range caches {
		c.Close()
	}
	if s := settled(t, m); s.HeldPages != 0 {
		t.Errorf("%d pages are still held", s.HeldPages)
	}
}

// together starts requests while the batch is held, so that it finds them all at once.
func together(t *testing.T, s shape, stages int, requests ...Request) (*Model, []Result) {
	var m *Model
	var hold sync.Once
	m = hashingWith(t, s, stages, func(*op.Step) {
		hold.Do(func() {
			for s := m.Stats(); s.Running+s.Waiting < len(requests); s = m.Stats() {
				runtime.Gosched()
			}
		})
	})
	results := slices.Collect(m.GenerateAll(t.Context(), slices.Values(requests)))
	slices.SortFunc(results, func(x, y Result) int { return x.Index - y.Index })
	return m, results
}

func TestLikePromptsAreReadOnce(t *testing.T) {
	for _, stages := range devices {
		m, results := together(t, shape{Limits: aheadLimits}, stages, slices.Repeat([]Request{{Tokens: tokens(1, 65), MaxTokens: 9}}, 4)...)
		cached := 0
		for _, r := range results {
			cached += r.CachedTokens
		}
		if read := m.Stats().ReadTokens; read > 65+3*op.PageSize/2 || cached < 3*op.PageSize {
			t.Errorf("%d stages: %d tokens were read and %d reused, for 4 prompts of 65", stages, read, cached)
		}
	}
}

func TestLogitsThatAreNotFiniteFailOneRequest(t *testing.T) {
	for i, s := range slices.Repeat(smallShapes(), len(devices)) {
		sound := Request{Tokens: []int32{1, 2}, MaxTokens: 30, Sampling: new(Sampling)}
		m, results := together(t, s, devices[i/len(smallShapes())], sound, sound, Request{Tokens: []int32{5, 13}}, sound)
		want := must(m.Generate(t.Context(), sound)).Tokens
		for i, r := range results {
			if errors.Is(r.Err, op.ErrNotFinite) != (i == 2) || i != 2 && !slices.Equal(r.Tokens, want) {
				t.Errorf("request %d got %v and %v", i, r.Tokens, r.Err)
			}
		}
	}
}

func TestGenerateAllGoesOnPastAFailureAndStopsWhenLeft(t *testing.T) {
	m, asked := hashing(t, 1, nil), 0
	endless := func(yield func(Request) bool) {
		for ; yield(Request{Raw: strings.Repeat("A", asked%5), MaxTokens: 3, Keep: true}); asked++ {
		}
	}
	seen := 0
	for r := range m.GenerateAll(t.Context(), endless) {
		if r.Cache.Close(); (r.Err != nil) != (r.Index%5 == 0) {
			t.Errorf("request %d got %v", r.Index, r.Err)
		}
		if seen++; seen == 100 {
			break
		}
	}
	if s := settled(t, m); asked > 200 || s.Running+s.Waiting+s.HeldPages != 0 {
		t.Errorf("%d requests were read, and the batch ends with %+v", asked, s)
	}
}

func TestCloseEndsEveryCall(t *testing.T) {
	started := make(chan struct{})
	start, closed := sync.OnceFunc(func() { close(started) }), make(chan struct{})
	var m *Model
	m = hashing(t, 1, func(*op.Step) {
		start()
		<-m.batch.life.Done()
	})
	go func() {
		defer close(closed)
		<-started
		must(0, m.Close())
	}()
	for r := range m.GenerateAll(t.Context(), slices.Values(slices.Repeat([]Request{{Tokens: tokens(1, 70)}}, 40))) {
		if !errors.Is(r.Err, ErrClosed) {
			t.Errorf("got %v", r.Err)
		}
	}
	<-closed
}
