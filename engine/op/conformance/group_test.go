package conformance

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"exoc/engine/op"
)

func TestGroupSumsAmongSomeRanks(t *testing.T) {
	var ranks sync.WaitGroup
	for _, g := range NewGroups(4)[1:] {
		ranks.Go(func() {
			data := []float32{float32(g.Rank()), 1}
			if err := g.Sum(op.Range{Start: 1, End: 4}, data, 2, op.F32); err != nil || !slices.Equal(data, []float32{6, 3}) {
				t.Errorf("rank %d got %v, %v", g.Rank(), data, err)
			}
		})
	}
	ranks.Wait()
}

func TestGroupErrors(t *testing.T) {
	groups := NewGroups(2)
	if err := groups[0].Send(1, []byte{1, 2}); err != nil {
		t.Fatal(err)
	}
	if groups[1].Receive(0, make([]byte, 3)) == nil {
		t.Error("received a message of another size")
	}
	go groups[0].Close()
	if err := groups[1].Await(0); !errors.Is(err, ErrClosed) {
		t.Errorf("a wait ends with %v", err)
	}
}

func TestFormatsAreAllThere(t *testing.T) {
	// For each float type: plain; in 3 groups, 4 widths with 4 kinds of scale, 2 narrow widths and zero points;
	// and 6 bits in groups of 16 with 2. Five more stand alone. NVFP4 has 3 kinds of scale for a row, and FP8 3 kinds in 3 groups.
	if got, want := len(Formats()), 3*(1+3*(4*4+2+1)+2)+5+3+3*3; got != want {
		t.Errorf("%d formats, want %d", got, want)
	}
}
