package nn

import "math/bits"

// Block is a part of a layer. It finds its weights under the layer's module.
type Block interface {
	// Check returns an error unless devices can run the block on a stream of some width.
	Check(hidden int) error
	Apply(g *Graph, layer string, x Tensor) Partial
}

// fits reports whether a size is a multiple of a unit, from one of those up to some most.
func fits(size, unit, most int) bool { return size > 0 && size <= most && size%unit == 0 }

func powerOfTwo(n, most int) bool { return n <= most && bits.OnesCount(uint(n)) == 1 && n > 0 }
