package native

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"exoc/csrc/gpu/driver"
	"exoc/engine/native/gpus"
	"exoc/engine/op"
	"exoc/engine/weights"
)

func TestFit(t *testing.T) {
	const mib = 1 << 20
	table, err := weights.Random{Format: op.Format{Float: op.F32}}.Matrix("table", 1024, 1024)
	if err != nil {
		t.Fatal(err)
	}
	// A rank takes 4 MiB of weights and 1 MiB for a chunk, and in f16 1 KiB for each position.
	program := &op.Program{
		Ops:    []op.Op{op.Embed{Table: op.Whole(table), Out: op.Value{Width: 1024}}},
		Caches: []op.Heads{{Queries: 4, Group: 1, Size: 64}},
	}
	const fixed = 2 * (5*mib + rankOverhead)
	for _, tc := range []struct {
		name           string
		o              Options
		free           int64
		context, pages int
		refusal        string
	}{
		{"the model's own context", Options{}, 1 << 40, 8192, 256, ""},
		{"a default context shrinks", Options{}, fixed + 2*mib, 1024, 32, ""},
		{"f32 takes twice as much", Options{KV: "f32"}, fixed + 2*mib, 512, 16, ""},
		{"sequences share what fits", Options{Sequences: 2}, fixed + 2*mib, 1024, 32, ""},
		{"each has its own where there is room", Options{Sequences: 2}, 1 << 40, 8192, 512, ""},
		{"but only up to 32,768 tokens", Options{Sequences: 20}, 1 << 40, 8192, 1024, ""},
		{"a given cache bounds the context", Options{Cache: 100}, 1 << 40, 100, 4, ""},
		{"and never shrinks", Options{Cache: 2000, Context: 64}, fixed + 2*mib, 0, 0, "room for 2000 tokens"},
		{"a roomy model is refused sooner", Options{Roomy: true}, fixed + 2*mib, 0, 0, "room for 8192 tokens"},
		{"a small context may be asked for", Options{Context: 33}, fixed + mib/4, 33, 2, ""},
		{"a default context shrinks only so far", Options{}, fixed + mib - 1, 0, 0, "needs 11 MiB with room for 512 tokens"},
		{"a given context never shrinks", Options{Context: 1025}, fixed + 2*mib, 0, 0, "room for 1025 tokens"},
		{"the weights do not fit", Options{}, 2*rankOverhead + 10*mib, 0, 0, "needs 11 MiB with room for 512 tokens, but 10 MiB is free"},
		{"a cgroup is over its limit", Options{}, -mib, 0, 0, "0 B is free"},
	} {
		o, err := tc.o.Complete()
		if err != nil {
			t.Fatal(err)
		}
		got, err := fitted([]*op.Program{program, program}, make([]Seat, 2), 8192, o, map[int]int64{0: tc.free})
		if got.Context != tc.context || got.Pages != tc.pages || errors.Is(err, ErrNoRoom) != (tc.refusal != "") ||
			err != nil && !strings.Contains(err.Error(), tc.refusal) {
			t.Errorf("%s: got %+v and %v, want a context of %d in %d pages, or %q", tc.name, got, err, tc.context, tc.pages, tc.refusal)
		}
	}
}

func TestFitSizesEachGroup(t *testing.T) {
	const mib = 1 << 20
	// A page of 32 positions takes 1 MiB in either group, and a slot 64 MiB.
	full, sliding := op.Heads{Queries: 64, Group: 1, Size: 128}, op.Heads{Queries: 64, Group: 1, Size: 128, Window: 1024}
	windowed := []*op.Program{{Caches: []op.Heads{full}}, {Caches: []op.Heads{sliding}}}
	hybrid := []*op.Program{{Caches: []op.Heads{full}}, {States: []int{16 * mib}}}
	for _, tc := range []struct {
		name                      string
		programs                  []*op.Program
		o                         Options
		freeMiB                   int64
		pages, windowPages, slots int
	}{
		{"a window and a page for one running and two kept, and a chunk", windowed, Options{Sequences: 1}, 1 << 20, 4096, 3*33 + 8, 0},
		{"by default windows take up to 512 MiB", windowed, Options{}, 1 << 20, 4096, 15*33 + 8, 0},
		{"a short context needs no second table", windowed, Options{Context: 2048}, 1 << 20, 64, 0, 0},
		{"windows take what a given context leaves", windowed, Options{Context: 1 << 17}, 4096 + 100, 4096, 2*33 + 8, 0},
		{"one window is enough", windowed, Options{Context: 1 << 17}, 4096 + 41, 4096, 41, 0},
		{"but less is not", windowed, Options{Context: 1 << 17}, 4096 + 40, 0, 0, 0},
		{"two slots for each whole context, and four more", hybrid, Options{Sequences: 8, Context: 4096}, 1 << 20, 1024, 0, 20},
		{"a server's large batch takes no more", hybrid, Options{Sequences: 64}, 1 << 20, 4096, 0, 8},
		{"by default slots take 512 MiB", hybrid, Options{}, 1 << 20, 4096, 0, 8},
		{"slots and tokens share what is spare", hybrid, Options{}, 16 + 128 + 600, 16 + 600 - 256, 0, 6},
		{"two slots are enough", hybrid, Options{Sequences: 8}, 16 + 128, 16, 0, 2},
		{"but fewer are not", hybrid, Options{}, 16 + 127, 0, 0, 0},
	} {
		o, _ := tc.o.Complete()
		got, err := fitted(tc.programs, make([]Seat, 2), 1<<17, o, map[int]int64{0: tc.freeMiB*mib + 2*rankOverhead})
		if got.Pages != tc.pages || got.WindowPages != tc.windowPages || got.Slots != tc.slots || errors.Is(err, ErrNoRoom) != (tc.pages == 0) {
			t.Errorf("%s: got %+v and %v, want %d pages, %d window pages and %d slots", tc.name, got, err, tc.pages, tc.windowPages, tc.slots)
		}
	}
}

func TestFitOnGPUs(t *testing.T) {
	const mib = 1 << 20
	// A rank takes 1 MiB for every 4 positions, beside which all else is small.
	program := &op.Program{Caches: slices.Repeat([]op.Heads{{Queries: 1, Group: 1, Size: 64}}, 1024)}
	card := func(index int, free int64, unified bool) Seat {
		return Seat{GPU: &gpus.Verdict{Card: gpus.Card{Index: index}, Info: driver.Info{Name: "the card", Free: free, Unified: unified}}}
	}
	for _, tc := range []struct {
		name          string
		seats         []Seat
		asked         int
		machine       int64
		context, rows int
		refusal       string
	}{
		{"a default context leaves half of what is spare", []Seat{card(0, 1170*mib, false)}, 0, 100 * mib, 512 + 2080, 512, ""},
		{"one that is asked for may take it all", []Seat{card(0, 1170*mib, false)}, 4400, 100 * mib, 4400, 512, ""},
		{"the fuller card decides", []Seat{card(0, 1<<40, false), card(1, 1170*mib, false)}, 0, 100 * mib, 512 + 2080, 512, ""},
		{"ranks on one card add up", []Seat{card(0, 200*mib, false), card(0, 200*mib, false)}, 0, 100 * mib, 0, 0, "not enough memory on the card"},
		{"unified memory is the machine's too", []Seat{card(0, 1<<40, true)}, 0, 100 * mib, 0, 0, "not enough memory: "},
		{"and a default context there is not the model's whole", []Seat{card(0, 1<<40, true)}, 0, 1 << 40, 32768, 512, ""},
		{"a rank on the CPU keeps chunks short", []Seat{card(0, 1<<40, false), {}}, 0, rankOverhead*2 + 256*mib, 1024, 256, ""},
	} {
		o, _ := Options{Context: tc.asked}.Complete()
		got, err := fitted(slices.Repeat([]*op.Program{program}, len(tc.seats)), tc.seats, 1<<17, o, map[int]int64{0: tc.machine})
		if got.Context != tc.context || got.Rows != tc.rows || (err != nil) != (tc.refusal != "") || err != nil && !strings.Contains(err.Error(), tc.refusal) {
			t.Errorf("%s: got %+v and %v, want a context of %d and %d rows, or %q", tc.name, got, err, tc.context, tc.rows, tc.refusal)
		}
	}
}

func fitted(programs []*op.Program, seats []Seat, modelContext int, o Options, free map[int]int64) (op.Limits, error) {
	l := layout{programs: programs, seats: seats}
	o.Draft = draftOff
	err := l.fit(modelContext, o, free, false)
	return l.limits, err
}
