package gpu_test

import (
	"slices"
	"strings"
	"testing"

	"exoc/csrc/gpu"
	"exoc/engine/op"
	"exoc/engine/weights"
)

func TestSectionsAreRecordedWhenNeededAndServeAnyBase(t *testing.T) {
	const sections, rows = 300, 1 << 12
	x := op.Value{Width: 32}
	l, p := new(ledger), &op.Program{Shelves: []int{rows * x.Width}, Ops: slices.Repeat([]op.Op{op.Section{}, op.Fetch{Out: x}, op.Stash{In: x}}, sections)}
	runner := load(t, newDevice(t, l, gpu.Options{}), p, longLimits, nil).(op.Shelved)
	run := func(section, base, rows int) {
		step := stepAt(0, rows, rows)
		step.Section, step.Base, l.submitted = int32(section), int32(base), nil
		must(runner.Run(step))
	}
	for base := 0; base < rows; base += 64 {
		run(7, base, 64)
	}
	if l.recorded != 2 || l.waiting != 1 {
		t.Errorf("%d batches were recorded, and %d are under way; want one for each of two slots, and the last", l.recorded, l.waiting)
	}
	for i := range 32 * sections {
		run(i/32, 0, 1+16*(i%32))
	}
	if must(0, runner.Read(0, 0, nil)); l.recorded-l.released > 16*(sections+1) || l.waiting != 0 {
		t.Errorf("%d batches were recorded and %d released, and a read left %d under way", l.recorded, l.released, l.waiting)
	}
}

func TestAGuestFreesOnlyItsOwn(t *testing.T) {
	l, p := new(ledger), llama(hollow{weights.Random{Format: q4}}, 2, 256)
	host := load(t, newDevice(t, l, gpu.Options{}), &op.Program{Held: p.Weights()[1:]}, op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: 1}, nil).(op.Host)
	held, want := l.bytes, must(gpu.Bytes(gpu.Features{Tiles: true}, p, longLimits, &op.Program{Held: p.Weights()[1:]}))
	for range 2 {
		guest := must(host.Beside(t.Context(), p, longLimits, nil))
		must(guest.Run(stepAt(0, 1, 0)))
		taken := l.bytes - held
		if must(0, guest.Close()); taken != want || l.bytes != held || l.released != l.recorded {
			t.Errorf("a guest took %d bytes of the %d planned, and left %d, and %d batches", taken, want, l.bytes-held, l.recorded-l.released)
		}
	}
}

func TestAShelfBeyondTheLargestBufferIsRefused(t *testing.T) {
	p := &op.Program{Shelves: []int{1<<31 - 1}}
	if bytes := must(gpu.Bytes(gpu.Features{}, p, longLimits)); bytes < 4<<31 {
		t.Errorf("it counts as %d bytes", bytes)
	}
	if _, err := newDevice(t, new(ledger), gpu.Options{}).Load(t.Context(), p, longLimits, nil); err == nil || !strings.Contains(err.Error(), "picture takes 8.0 GiB") {
		t.Errorf("got %v", err)
	}
}

func TestPromptsLookAheadOnTiles(t *testing.T) {
	for kernel, h := range map[string]op.Heads{"attend_tiled": {Queries: 24, Group: 1, Size: 128}, "attend_cuts": {Queries: 1, Group: 1, Size: 512}} {
		const rows, positions = 1024, 16896
		o := op.Attend{QKV: op.Value{Width: h.Queries * h.Size}, Ahead: true, Out: op.Value{Buffer: 1, Width: h.Queries * h.Size}}
		l, step := new(ledger), stepAt(0, rows, positions)
		step.Spans[0].Beyond, step.Pages = positions-rows, make([]int32, positions/op.PageSize)
		limits := op.Limits{Rows: rows, Draws: 1, Context: positions, Pages: 1, KV: op.F16}
		must(load(t, newDevice(t, l, gpu.Options{}), &op.Program{Caches: []op.Heads{h}, Ops: []op.Op{o}}, limits, nil).Run(step))
		if all := slices.Concat(l.submitted...); len(all) != 2 || all[1].Kernel != kernel {
			t.Errorf("%+v takes %d launches, the last of %v", h, len(all), all[len(all)-1].Kernel)
		}
	}
}
