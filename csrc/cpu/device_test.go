package cpu_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"exoc/csrc/cpu"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
)

var (
	best    = flag.String("best", "", "the instruction set that dispatch must pick")
	onlyISA = flag.String("isa", "", "test only this instruction set")
)

func newDevice(t *testing.T, threads int, set string) *cpu.Device {
	t.Helper()
	device, err := cpu.New(threads, set)
	if err != nil {
		t.Fatal(err)
	}
	return device
}

func onEachSet(t *testing.T, test func(t *testing.T, set string)) {
	sets := cpu.InstructionSets()
	if *onlyISA != "" {
		sets = []string{*onlyISA}
	}
	for _, set := range sets {
		t.Run(set, func(t *testing.T) { test(t, set) })
	}
}

func TestConformance(t *testing.T) {
	onEachSet(t, func(t *testing.T, set string) {
		twins := []op.Device{newDevice(t, 3, set)}
		// All sets share the code that deals work among threads.
		if set == cpu.InstructionSets()[0] && !testing.Short() || os.Getenv("EXOC_SWEEP") != "" {
			twins = append(twins, newDevice(t, 2, set), newDevice(t, 7, set))
		}
		conformance.Run(t, newDevice(t, 1, set), twins...)
	})
}

func TestDispatch(t *testing.T) {
	sets, picked := cpu.InstructionSets(), newDevice(t, 1, "").InstructionSet()
	if picked != sets[0] || sets[len(sets)-1] != "portable" {
		t.Errorf("picked %s from %v; want the first, and portable last", picked, sets)
	}
	if *best != "" && picked != *best {
		t.Errorf("picked %s, want %s", picked, *best)
	}
	for _, set := range sets {
		if got := newDevice(t, 1, strings.ToUpper(set)).InstructionSet(); got != set {
			t.Errorf("asked for %s, got %s", set, got)
		}
	}
}

func TestNewRefuses(t *testing.T) {
	for _, tc := range []struct {
		threads   int
		set, want string
	}{{0, "", "0 threads"}, {cpu.MaxThreads + 1, "", "threads"}, {1, "mmx", "portable"}} {
		if _, err := cpu.New(tc.threads, tc.set); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("New(%d, %q) gives %v, want an error with %q", tc.threads, tc.set, err, tc.want)
		}
	}
}

func TestClosedRunner(t *testing.T) {
	runner, err := newDevice(t, 2, "").Load(t.Context(), &op.Program{}, op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: 1}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := runner.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := runner.Run(&op.Step{Tokens: []int32{0}, Spans: []op.Span{{Rows: 1}}, Pages: []int32{0}}); err == nil {
		t.Error("a closed runner ran a step")
	}
}
