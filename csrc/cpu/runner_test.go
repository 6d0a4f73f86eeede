package cpu

import (
	"math/rand/v2"
	"testing"

	"exoc/engine/op"
	"exoc/engine/op/conformance"
)

func TestGuestsFreeWhatTheyAloneHave(t *testing.T) {
	opened := func(r op.Runner, err error) *runner {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return r.(*runner)
	}
	weight := func() op.Weight {
		return op.Whole(conformance.NewMatrix(rand.New(rand.NewPCG(1, 2)), op.Format{}, 32, 32))
	}
	device, limits, shared := &Device{2, supported()[0]}, op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: 1}, weight()
	host := opened(device.Load(t.Context(), &op.Program{Held: []op.Weight{shared}}, limits, nil))
	p := &op.Program{Held: []op.Weight{shared, weight()}, Shelves: []int{1 << 20}}
	guests := []*runner{opened(host.Beside(t.Context(), p, limits, nil)), opened(host.Beside(t.Context(), p, limits, nil))}
	own := host.weights[p.Held[1]].batch
	for i, guest := range guests {
		if err := guest.Close(); err != nil || len(guest.memory.mappings) > 0 || len(host.weights) != 2-i || len(own.mappings) != 1-i {
			t.Errorf("guest %d closed with %v, and left %d mappings and %d weights", i, err, len(guest.memory.mappings), len(host.weights))
		}
	}
	forgotten := opened(host.Beside(t.Context(), p, limits, nil))
	if err := host.Close(); err != nil || len(host.weights) > 0 || forgotten.Write(0, 0, []float32{1}) == nil {
		t.Errorf("the host closed with %v, and left %d weights, or its guest open", err, len(host.weights))
	}
}
