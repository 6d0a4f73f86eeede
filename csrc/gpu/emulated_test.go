//go:build emulator

package gpu_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/csrc/gpu/emulator"
	"exoc/cuda"
	cudastandin "exoc/cuda/standin"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
	"exoc/engine/op/reference"
	"exoc/engine/weights"
	"exoc/metal"
	metalstandin "exoc/metal/standin"
)

func TestConformance(t *testing.T) {
	for name, dialect := range map[string]driver.Dialect{"metal": metal.Dialect(), "cuda": cuda.Dialect()} {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, newDevice(t, emulator.New(dialect, emulator.Options{}), gpu.Options{}),
				newDevice(t, emulator.New(dialect, emulator.Options{Reverse: true, MaxBuffer: 16 << 20}), gpu.Options{}))
		})
	}
}

func TestTensorOps(t *testing.T) {
	open := func(reverse bool) *gpu.Device {
		return newDevice(t, emulator.New(metal.Dialect(), emulator.Options{MatrixUnits: true, Reverse: reverse}), gpu.Options{})
	}
	conformance.RunSome(t, []string{"product row counts", "experts", "activations", "model"}, open(false), open(true))
}

// The suite's experts are too few for the sort to go round, and too narrow for SIMD groups to share a panel.
func TestManyWideExperts(t *testing.T) {
	const experts, chosen, hidden, rows = 200, 4, 160, 9
	layer := mixture(weights.Random{Format: q4}, experts, chosen, hidden, 288)
	x := op.Value{Buffer: 1, Width: hidden}
	p := &op.Program{Ops: slices.Concat([]op.Op{op.Receive{Value: op.Value{Width: experts}}, op.Receive{Value: x}}, layer, []op.Op{op.Send{Value: x}})}
	noise, inputs := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*experts)
	for i := range inputs {
		inputs[i] = noise.Float32() - 0.5
	}
	run := func(d op.Device, rows, prompt int) []float32 {
		groups, out := conformance.NewGroups(2), make([]float32, rows*hidden)
		must(0, errors.Join(groups[0].Send(1, op.Bytes(inputs[:rows*experts])), groups[0].Send(1, op.Bytes(inputs[:rows*hidden]))))
		must(load(t, d, p, op.Limits{Rows: rows, Draws: 1, Context: rows, Pages: 1, KV: op.F16}, groups[1]).Run(stepAt(0, rows, prompt)))
		must(0, groups[0].Receive(1, op.Bytes(out)))
		return out
	}
	device, want := newDevice(t, emulator.New(cuda.Dialect(), emulator.Options{}), gpu.Options{}), run(reference.Device{}, rows, 0)
	narrow := run(device, rows, 0)
	if diff := cmp.Diff(want, narrow, cmpopts.EquateApprox(0, 1e-5)) + cmp.Diff(want, run(device, rows, 3), cmpopts.EquateApprox(0, 1e-3)); diff != "" {
		t.Errorf("(-reference +gpu):\n%s", diff)
	}
	if diff := cmp.Diff(narrow[:hidden], run(device, 1, 0)); diff != "" {
		t.Errorf("(-among others +alone):\n%s", diff)
	}
}

func emulate(dialect string) func(name, text string) metalstandin.Kernel {
	return func(name, text string) metalstandin.Kernel {
		k := emulator.Compile(dialect, name, text)
		return func(groups [3]int, threads int, arguments []byte, regions [][]byte) error {
			return k.Run(groups, threads, arguments, regions, false)
		}
	}
}

// pointers counts those of a kernel, which is last in its text.
func pointers(_, text string) int {
	const product = "PRODUCT_POINTERS"
	_, line, _ := strings.Cut(text[strings.LastIndex(text, "\nKERNEL("):], "Arguments")
	line, _, _ = strings.Cut(line, "{")
	return strings.Count(line, "*") + 8*strings.Count(line, product)
}

// testedDrivers are the real drivers, on stand-ins for their libraries that run kernels in the emulator.
func testedDrivers(t *testing.T, test func(*testing.T, driver.Driver)) {
	for name, profile := range map[string]metalstandin.Profile{"M3": metalstandin.M3OnMacOS15, "M5": metalstandin.M5OnMacOS26} {
		t.Run(name, func(t *testing.T) {
			runtime := metalstandin.New(metalstandin.Options{Profile: profile, Compile: emulate("metal"), Regions: pointers})
			t.Cleanup(func() {
				if err := runtime.Faults(); err != nil {
					t.Error(err)
				}
			})
			test(t, must(metal.OpenWith(runtime.Symbol)))
		})
	}
	t.Run("H100", func(t *testing.T) {
		test(t, must(cuda.OpenWith(cudastandin.New(t, cudastandin.Options{Compile: emulate("cuda")}).Link, 0, "")))
	})
}

func TestDriversOnStandIns(t *testing.T) {
	testedDrivers(t, func(t *testing.T, d driver.Driver) {
		conformance.RunSome(t, []string{"select", "exchange", "trade", "halves", "activations", "model", "guests", "held weights", "shelves", "failed loads"}, newDevice(t, d, gpu.Options{}))
	})
}

func TestATradeKeepsTheColumnsThatItDoesNotFill(t *testing.T) {
	x, y, groups := op.Value{Width: 2}, op.Value{Buffer: 1, Width: 2}, conformance.NewGroups(2)
	last := func(v op.Value) [][]op.Piece { return [][]op.Piece{{{Value: v, Columns: op.Range{Start: 1, End: 2}}}} }
	p := &op.Program{Ops: []op.Op{
		op.Receive{Value: x}, op.Normalize{In: x, Scale: -1, Out: y}, op.Trade{Ranks: op.Range{Start: 1, End: 2}, Sends: last(x), Receives: last(y)}, op.Send{Value: y},
	}}
	device, numbers := newDevice(t, emulator.New(cuda.Dialect(), emulator.Options{}), gpu.Options{}), []float32{3, 4}
	must(0, groups[0].Send(1, op.Bytes(numbers)))
	must(load(t, device, p, op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: 1}, groups[1]).Run(stepAt(0, 1, 0)))
	if must(0, groups[0].Receive(1, op.Bytes(numbers))); !slices.Equal(numbers, []float32{-3, 4}) {
		t.Errorf("got %v, want -3 and 4", numbers)
	}
}
