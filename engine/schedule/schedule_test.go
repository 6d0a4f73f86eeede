package schedule

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"exoc/engine/kv"
	"exoc/engine/op"
)

func prompt(tokens, drawFrom int) *Sequence {
	return &Sequence{Tokens: make([]int32, tokens), Prompt: tokens, DrawFrom: drawFrom}
}

func guessing(drafts int) *Sequence {
	return &Sequence{Tokens: []int32{5}, Drafts: make([]Draft, drafts)}
}

func TestNext(t *testing.T) {
	for _, tc := range []struct {
		name      string
		sequences []*Sequence
		rows      []int32 // of each span
	}{
		{"nothing is pending", []*Sequence{prompt(0, 0)}, nil},
		{"a long prompt comes in chunks", []*Sequence{prompt(100, 99)}, []int32{40}},
		{"a generating sequence goes first", []*Sequence{prompt(100, 99), {Tokens: []int32{5}}}, []int32{1, 39}},
		{"drafts take the draws that are left", []*Sequence{guessing(9)}, []int32{4}},
		{"but not another's", []*Sequence{guessing(9), guessing(0), prompt(1, 0)}, []int32{2, 1, 1}},
		{"draws bound a scored text", []*Sequence{prompt(100, 3)}, []int32{7}},
		{"a sequence may never draw", []*Sequence{prompt(10, math.MaxInt)}, []int32{10}},
		{"one without a page waits", []*Sequence{prompt(2, 1), prompt(3, 2), prompt(34, 33), prompt(4, 3)}, []int32{2, 3, 4}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			step, err := New(op.Limits{Rows: 40, Draws: 4, Context: 128, Pages: 3}, 0, 1).Next(tc.sequences)
			var rows []int32
			for i := 0; step != nil && i < len(step.Spans); i++ {
				rows = append(rows, step.Spans[i].Rows)
			}
			if diff := cmp.Diff(tc.rows, rows); diff != "" || err != nil {
				t.Errorf("error %v; rows (-want +got):\n%s", err, diff)
			}
		})
	}
}

// world plays the device. Every token is unique, so a cell of the cache tells who wrote it.
type world struct {
	*Scheduler
	sequences []*Sequence
	cache     map[[2]int32]int32 // by page and place
	tokens    int32
}

func (w *world) extend(q *Sequence, n int) {
	for range min(n, w.limits.Context-len(q.Tokens)) {
		w.tokens++
		q.Tokens = append(q.Tokens, w.tokens)
	}
}

func (w *world) pagesFor(positions int) int {
	return w.limits.PageRun * op.CeilDiv(positions, w.limits.PageRun*op.PageSize)
}

func (w *world) next(t *rapid.T) {
	before, decoding := map[*Sequence]int{}, map[*Sequence]bool{}
	for _, q := range w.sequences {
		before[q], decoding[q] = q.Computed(), q.Decoding()
	}
	step, err := w.Next(w.sequences)
	if step == nil {
		pending := slices.ContainsFunc(w.sequences, func(q *Sequence) bool { return q.Pending() > 0 })
		held, _ := w.Pages()
		if pending != errors.Is(err, kv.ErrFull) || pending && w.limits.Pages-held >= w.pagesFor(w.limits.Rows) {
			t.Fatalf("no step and the error %v, with %d pages held; pending: %v", err, held, pending)
		}
		return
	}
	if err := errors.Join(err, step.Check(w.limits)); err != nil {
		t.Fatal(err)
	}

	askers := w.Land(nil).Askers
	var draws []op.Draw
	var wantAskers []Asker
	prompting := false
	for i, row := range step.AppendRows(nil) {
		w.cache[[2]int32{step.Pages[row.Table+row.Position/op.PageSize], row.Position % op.PageSize}] = row.Token
		q := w.sequences[slices.IndexFunc(w.sequences, func(q *Sequence) bool { return slices.Contains(q.Tokens, row.Token) })]
		if prompting && decoding[q] || int(row.Position) != before[q] || int(row.Prompt) != q.Prompt {
			t.Fatalf("row %d is %+v, of a sequence at %d; it follows a prompt's: %v", i, row, before[q], prompting)
		}
		prompting, before[q] = !decoding[q], before[q]+1
		if position := int(row.Position); position >= q.DrawFrom {
			given := append(slices.Clone(q.Tokens), -1)[position+1]
			draws, wantAskers = append(draws, op.Draw{Sampling: q.Sampling, Row: int32(i), Given: given, Report: q.Report}), append(wantAskers, Asker{q, position})
		}
	}
	if !slices.Equal(step.Draws, draws) || !slices.Equal(askers, wantAskers) {
		t.Fatalf("got the draws %+v of %v, want %+v of %v", step.Draws, askers, draws, wantAskers)
	}
	for _, q := range w.sequences {
		if q.Computed() != before[q] {
			t.Fatalf("a sequence counts %d tokens as computed, and %d were", q.Computed(), before[q])
		}
	}
}

func (w *world) check(t *rapid.T) {
	needed := 0
	for _, q := range w.sequences {
		needed += w.pagesFor(q.Computed())
		var step op.Step
		w.pool.AppendTables(&step, &q.table, op.CeilDiv(q.Computed(), op.PageSize))
		for i, token := range q.Tokens[:q.Computed()] {
			if got := w.cache[[2]int32{step.Pages[i/op.PageSize], int32(i % op.PageSize)}]; got != token {
				t.Fatalf("position %d holds token %d, want %d", i, got, token)
			}
		}
	}
	if held, _ := w.Pages(); held != needed || w.Used().Pages < held {
		t.Fatalf("%d pages are needed, %d held and %d used", needed, held, w.Used().Pages)
	}
}

func TestAWarmStepAllocatesNothing(t *testing.T) {
	s := New(op.Limits{Rows: 64, Draws: 1, Context: 4096, Pages: 128, WindowPages: 8, Slots: 4}, 64, 1)
	q := prompt(4096, 4095)
	sequences := []*Sequence{q}
	for q.Pending() > 0 {
		_, _ = s.Next(sequences)
		s.Land(nil)
	}
	q.Prompt, q.DrawFrom, q.Limit, q.Reuses = 100, 0, 4096, true
	decode := func() {
		for range 70 {
			q.Tokens, q.DrawFrom = append(q.Tokens, 0), len(q.Tokens)
			if step, err := s.Next(sequences); step == nil {
				t.Fatal(err)
			}
			s.Land(nil)
		}
	}
	// The first pass gives each page the room for its snapshots.
	for s.Keep(q, 0); len(q.Tokens) < 4000; {
		decode()
	}
	if s.Keep(q, 0); testing.AllocsPerRun(20, decode) > 0 {
		t.Error("70 steps allocate")
	}
}

func TestStepsKeepLimitsOrderAndCaches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(t *rapid.T, low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
		run := rapid.SampledFrom([]int{1, 2, 3, 10}).Draw(t, "run")
		w := &world{
			Scheduler: New(op.Limits{Rows: upTo(t, 1, 70), Draws: upTo(t, 1, 8), Context: 150 + 30*run, Pages: run * upTo(t, 1, 12), PageRun: run}, 0, 1),
			cache:     map[[2]int32]int32{},
		}
		for i := range 4 {
			q := &Sequence{Prompt: upTo(t, 1, 70+30*run), DrawFrom: upTo(t, 0, 100), Report: int32(i), Sampling: op.Sampling{Seed: uint64(i)}}
			w.extend(q, q.Prompt)
			w.sequences = append(w.sequences, q)
		}
		t.Repeat(map[string]func(*rapid.T){
			"": w.check, "step": w.next, "step again": w.next,
			"append": func(t *rapid.T) { w.extend(w.sequences[upTo(t, 0, 3)], upTo(t, 1, 40)) },
			"keep": func(t *rapid.T) {
				q := w.sequences[upTo(t, 0, 3)]
				w.Keep(q, upTo(t, 0, len(q.Tokens)))
			},
		})
	})
}
