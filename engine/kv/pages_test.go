package kv

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"exoc/engine/op"
)

func TestPoolNeitherLeaksNorShares(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 12).Draw(t, "pages")
		pool, tables, used, peak := NewPool(size), make([]Table, 4), 0, 0
		t.Repeat(map[string]func(*rapid.T){"resize": func(t *rapid.T) {
			table, positions := &tables[rapid.IntRange(0, 3).Draw(t, "table")], rapid.IntRange(0, 6*op.PageSize).Draw(t, "positions")
			before, want := slices.Clone(*table), (positions+op.PageSize-1)/op.PageSize
			fits := used-len(before)+want <= size
			if err := pool.Resize(table, positions); fits && err != nil || !fits && !errors.Is(err, ErrFull) {
				t.Fatalf("%d pages to %d, with %d of %d in use: got %v", len(before), want, used, size, err)
			} else if !fits {
				want = len(before)
			}
			if kept := min(want, len(before)); len(*table) != want || !slices.Equal((*table)[:kept], before[:kept]) {
				t.Fatalf("%v became %v, want %d pages that start alike", before, *table, want)
			}

			all := slices.Sorted(slices.Values(slices.Concat(tables...)))
			used, peak = len(all), max(peak, len(all))
			if pool.Free() != size-used || len(slices.Compact(slices.Clone(all))) != used {
				t.Fatalf("%d of %d pages are free, and the tables are %v", pool.Free(), size, tables)
			}
			if used > 0 && (all[0] < 0 || int(all[used-1]) >= peak) {
				t.Fatalf("the pages %v are in use, though never more than %d were", all, peak)
			}
		}})
	})
}
