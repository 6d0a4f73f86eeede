package gpus

import (
	"context"
	"errors"
	"slices"
	"testing"

	"exoc/csrc/cpu"
	"exoc/engine/op"
	"exoc/engine/op/reference"
)

// rareTrials have the ops and options that CommonTrials lack.
var rareTrials = []Trial{
	{Op: "product", Formats: []op.Format{{Float: op.BF16}}, Finish: op.Squared},
	{Op: "experts in", Formats: []op.Format{{Float: op.BF16}}},
	{Op: "route", Sizes: []int{64, 22, 0, 0}, Options: []string{"rooted"}},
	{Op: "route", Sizes: []int{64, 6, 0, 0}, Options: []string{"given", "rooted"}},
	{Op: "attention", Heads: op.Heads{Queries: 2, Group: 2, Size: 16}, Block: 128, Dealt: 2},
	{Op: "latent attention", Sizes: []int{2, 32, 8}, Options: []string{"picked"}},
	{Op: "latent attention", Sizes: []int{2, 32, 0}, Options: []string{"sinks", "windowed"}},
	{Op: "latent attention", Sizes: []int{2, 32, 0}, Ratio: 4, Options: []string{"near", "picked", "sinks"}},
	{Op: "latent attention", Sizes: []int{2, 32, 0}, Ratio: 128, Dealt: 3},
	{Op: "pick", Sizes: []int{3, 64}},
	{Op: "pick", Sizes: []int{2, 32}, Ratio: 4, Dealt: 2},
	{Op: "pick", Sizes: []int{2, 32}, Block: 8},
	{Op: "repick"},
	{Op: "pool", Sizes: []int{32, 4}, Options: []string{"overlapping"}},
	{Op: "turn", Sizes: []int{128, 0, 64}, Options: []string{"centred", "mixed", "normed"}},
	{Op: "turn", Sizes: []int{64, 32, 32}, Options: []string{"back", "neighbours", "normed"}},
	{Op: "gate"},
	{Op: "gate", Options: []string{"alone"}},
	{Op: "attention", Heads: op.Heads{Queries: 2, Group: 1, Size: 16}, Options: []string{"ahead", "neighbours", "nudged"}},
	{Op: "shelve"},
	{Op: "modulate"},
	{Op: "unfold", Options: []string{"activated", "normed"}},
	{Op: "fold"},
	{Op: "moments"},
	{Op: "place"},
	{Op: "streams"},
	{Op: "convolve", Options: []string{"biased"}},
	{Op: "scan", Sizes: []int{16, 32}},
}

func holdToCPU(t *testing.T, device op.Device) {
	t.Helper()
	processor, err := cpu.New(1, "")
	if err != nil {
		t.Fatal(err)
	}
	for _, trial := range rareTrials {
		trial.KV = op.F16
		if err := trial.compare(t.Context(), device, processor); err != nil {
			t.Errorf("%v: %v", trial, err)
		}
	}
}

func TestTheReferencePassesTheTrials(t *testing.T) { holdToCPU(t, reference.Device{}) }

// editing is the reference, with a change to the lists that a trial's first Pick sends.
type editing struct {
	op.Group
	sends int
	edit  func(lists []float32)
}

func (e editing) Load(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	e.Group = g
	return reference.Device{}.Load(ctx, p, l, &e)
}

func (e *editing) Send(to int, data []byte) error {
	if e.sends++; e.sends == 1 {
		e.edit(floatsOf(data))
	}
	return e.Group.Send(to, data)
}

func TestWrongPicksFailATrial(t *testing.T) {
	last := func(lists []float32) []float32 { return lists[len(lists)-trialPicks:] }
	for name, edit := range map[string]func([]float32){
		"the first positions": func(lists []float32) { copy(last(lists), lists[trialPicks*trialPicks-trialPicks:]) },
		"falling":             func(lists []float32) { slices.Reverse(last(lists)) },
		"one too few":         func(lists []float32) { lists[len(lists)-1] = -1 },
		"from the future":     func(lists []float32) { lists[len(lists)-1] = 100 },
	} {
		trial := Trial{Op: "pick", Sizes: []int{3, 32}, KV: op.F16}
		if err := trial.compare(t.Context(), editing{edit: edit}, reference.Device{}); !errors.Is(err, errWrong) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestANearTieMayFallEitherWay(t *testing.T) {
	trial := Trial{Block: trialContext / 2}
	cpus := [][]float32{{0}, {0, 1}, {5, 4.999}}
	if err := near(trial.merits([][]float32{{1}, cpus[1], cpus[2]}, cpus)[0], trial.merits(cpus, cpus)[0]); err != nil {
		t.Error(err)
	}
}
