package cpu_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"exoc/engine/op"
	"exoc/engine/op/conformance"
)

// logistic returns e^x / (1 + e^x): attention over scores of 0 and x, with values of 0 and 1.
// Below -17 the divisor rounds to 1, which lays the kernels' exponential bare.
func logistic(t *testing.T, set string, x []float32) []float32 {
	t.Helper()
	heads := op.Heads{Queries: len(x), Group: len(x), Size: 1}
	qkv, out := op.Value{Width: heads.Width()}, op.Value{Buffer: 1, Width: len(x)}
	program := &op.Program{Caches: []op.Heads{heads}, Ops: []op.Op{
		op.Receive{Value: qkv},
		op.Rotate{QKV: qkv, Angles: op.Value{Buffer: 2}, Scale: 1},
		op.Attend{QKV: qkv, Out: out},
		op.Send{Value: out},
	}}
	group := conformance.NewGroups(1)[0]
	runner, err := newDevice(t, 1, set).Load(t.Context(), program, op.Limits{Rows: 2, Draws: 1, Context: 2, Pages: 1}, group)
	if err != nil {
		t.Fatal(err)
	}
	sendErr := group.Send(0, op.Bytes(slices.Concat(make([]float32, qkv.Width), x, []float32{1, 1})))
	_, runErr := runner.Run(&op.Step{Tokens: []int32{0, 0}, Spans: []op.Span{{Rows: 2}}, Pages: []int32{0}})
	group.Close()
	y := make([]float32, 2*len(x))
	if err := errors.Join(sendErr, runErr, group.Receive(0, op.Bytes(y)), runner.Close()); err != nil {
		t.Fatal(err)
	}
	return y[len(x):]
}

func TestExp(t *testing.T) {
	x := make([]float32, 200_000)
	if testing.Short() {
		x = x[:2000]
	}
	for i := range x {
		x[i] = float32(-87 + 70*float64(i)/float64(len(x)))
	}
	onEachSet(t, func(t *testing.T, set string) {
		worst := 0.0
		for i, y := range logistic(t, set, x) {
			worst = max(worst, math.Abs(float64(y)/math.Exp(float64(x[i]))-1))
		}
		if t.Logf("relative error %.3g", worst); !(worst <= 2e-7) {
			t.Error("want at most 2e-7")
		}
		edges, want := []float32{0, -87.001, -104, -1e4, -1e30, 88, 1e30}, []float32{0.5, 0, 0, 0, 0, 1, 1}
		if got := logistic(t, set, edges); !slices.Equal(got, want) {
			t.Errorf("at %v got %v, want %v", edges, got, want)
		}
	})
}
