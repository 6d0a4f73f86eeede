package bench

import (
	"math/rand/v2"
	"unsafe"

	"exoc/engine/native"
	"exoc/engine/op"
)

// A harness receives from these ranks what the same noise in every step will not do for.
const (
	keysFeed  = 1 + iota // other numbers at each position of the cache
	listsFeed            // other picks in each row, so that what they name comes from memory
)

// picks are lists of a count among so many positions or blocks, each the last of a ratio.
type picks struct{ count, among, ratio int }

// feed gives a harness its inputs.
type feed struct {
	op.Group
	filling bool
	lists   []float32
	next    int
}

func newFeed(k picks) *feed {
	f := &feed{Group: native.Noise()}
	for i := range 256 * k.count { // one from each stretch, so that they rise
		stretch := k.among / k.count
		f.lists = append(f.lists, float32((i%k.count*stretch+rand.IntN(stretch)+1)*k.ratio-1))
	}
	return f
}

func (f *feed) Receive(from int, data []byte) error {
	if from == keysFeed && f.filling {
		return native.Noise().Receive(from, data)
	} else if from != listsFeed {
		return f.Group.Receive(from, data)
	}
	floats := unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), len(data)/4)
	for i := 0; i < len(floats) && f.filling; i++ {
		floats[i] = -1
	}
	for len(floats) > 0 && !f.filling {
		n := copy(floats, f.lists[f.next:])
		floats, f.next = floats[n:], (f.next+n)%len(f.lists)
	}
	return nil
}
