package kv

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"exoc/engine/op"
)

func text(parts ...int) (tokens []int32) {
	for i := 0; i < len(parts); i += 2 {
		tokens = append(tokens, slices.Repeat([]int32{int32(parts[i])}, parts[i+1])...)
	}
	return tokens
}

func compute(t *testing.T, p *Pool, tokens []int32) *Table {
	table := new(Table)
	p.Reuse(table, tokens)
	if err := p.Grow(table, len(tokens), Spare); err != nil {
		t.Fatal(err)
	}
	p.Note(table, tokens[table.Len():])
	return table
}

func reusable(p *Pool, tokens []int32) int {
	var table Table
	p.Reuse(&table, tokens)
	return table.Len()
}

func TestWhatIsReused(t *testing.T) {
	for _, tc := range []struct {
		name     string
		held     bool
		next     []int32
		reusable int
	}{
		{"all of an idle text", false, text(1, 70, 2, 9), 70},
		{"the start of its last page", false, text(1, 66, 2, 9), 66},
		{"only whole pages of a text in use", true, text(1, 70, 2, 9), 64},
		{"no part of a page that others follow", false, text(1, 40, 2, 9), 32},
		{"nothing of the same page after another start", false, text(2, 32, 1, 32), 0},
		{"no more than is asked for", false, text(1, 64), 64},
	} {
		p := NewPool(op.Limits{Pages: 9}, 0)
		if first := compute(t, p, text(1, 70)); !tc.held {
			p.Release(first)
		}
		if got := reusable(p, tc.next); got != tc.reusable {
			t.Errorf("%s: got %d positions, want %d", tc.name, got, tc.reusable)
		}
	}
}

func TestTheLongestIdleTextLosesItsEndFirst(t *testing.T) {
	p := NewPool(op.Limits{Pages: 7}, 0)
	for _, token := range []int{1, 2, 1} {
		p.Release(compute(t, p, text(token, 96)))
	}
	compute(t, p, text(3, 96))
	if one, two := reusable(p, text(1, 96)), reusable(p, text(2, 96)); one != 96 || two != 32 {
		t.Errorf("%d and %d positions are left, want 96 and 32", one, two)
	}
}

func hashes(tokens []int32) []uint64 {
	all, hash := make([]uint64, len(tokens)), uint64(0)
	for i, token := range tokens {
		hash = op.Mix(hash + uint64(token) + 1)
		all[i] = hash
	}
	return all
}

// The model's cache holds, at each place, a hash of the whole text that it was computed from.
func TestEveryTableHoldsItsOwnText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(t *rapid.T, high int) int { return rapid.IntRange(0, high).Draw(t, "n") }
		type sequence struct {
			table  Table
			tokens []int32
		}
		size, run := upTo(t, 14), rapid.SampledFrom([]int{1, 2, 3, 10}).Draw(t, "run")
		pageSize := run * op.PageSize
		pool, all, cache := NewPool(op.Limits{Pages: size * run, PageRun: run}, 0), make([]sequence, 4), make([]uint64, size*pageSize)
		place := func(q *sequence, i int) int { return int(q.table.Pages[i/pageSize])*pageSize + i%pageSize }
		more := func(t *rapid.T, q *sequence) []int32 {
			return slices.Concat(q.tokens, text(0, upTo(t, 70*run), upTo(t, 1), upTo(t, 20)))
		}
		t.Repeat(map[string]func(*rapid.T){
			"compute": func(t *rapid.T) {
				q := &all[upTo(t, 3)]
				next, free, held := more(t, q), pool.free(), len(q.table.Pages)
				room := len(next) + upTo(t, 1)
				if err := pool.Grow(&q.table, room, Spare); errors.Is(err, ErrFull) != (op.CeilDiv(room, pageSize)-held > free) {
					t.Fatalf("%d positions with %d pages held and %d free: got %v", room, held, free, err)
				} else if err != nil {
					return
				}
				pool.Note(&q.table, next[len(q.tokens):])
				for i, hash := range hashes(next)[len(q.tokens):] {
					cache[place(q, len(q.tokens)+i)] = hash
				}
				q.tokens = next
			},
			"reuse": func(t *rapid.T) {
				q := &all[upTo(t, 3)]
				next := more(t, q)
				pool.Reuse(&q.table, next)
				q.tokens = next[:q.table.Len()]
			},
			"cut": func(t *rapid.T) {
				q := &all[upTo(t, 3)]
				want := upTo(t, len(q.tokens))
				pool.Cut(&q.table, want)
				got := q.table.Len()
				if q.tokens = q.tokens[:got]; got != want && got != want/pageSize*pageSize {
					t.Fatalf("a cut at %d leaves %d", want, got)
				}
			},
			"release": func(t *rapid.T) {
				q := &all[upTo(t, 3)]
				pool.Release(&q.table)
				q.tokens = nil
			},
			"": func(t *rapid.T) {
				held := map[int32]bool{}
				for j := range all {
					for i, want := range hashes(all[j].tokens) {
						if cache[place(&all[j], i)] != want {
							t.Fatalf("position %d of sequence %d holds another text", i, j)
						}
					}
					for _, page := range all[j].table.Pages {
						held[page] = true
					}
				}
				if len(held)+pool.free() != size {
					t.Fatalf("%d pages are held and %d free, of %d", len(held), pool.free(), size)
				}
			},
		})
	})
}
