package op

// MaxRatio is the most positions that are pooled into one.
const MaxRatio = 128

// Pooling describes the cache of a Pool, which keeps its inputs as they are, in F32, for a window.
type Pooling struct {
	Size, Ratio int
	// Overlap has a pool also take in the Ratio positions before its own.
	Overlap bool
}

// Halves returns how many of them a Pool's values and gates each have.
func (p Pooling) Halves() int {
	if p.Overlap {
		return 2
	}
	return 1
}

// Width returns the numbers of a position.
func (p Pooling) Width() int { return 2 * p.Halves() * p.Size }

// Bytes returns what a position takes.
func (p Pooling) Bytes() int { return p.Width() * F32.Size() }

// Paging returns a cache that is paged like this one.
func (p Pooling) Paging() Heads { return Heads{Window: p.Halves() * p.Ratio} }

// Pool gives each row that ends a run of Ratio positions the mean of their values. Each channel of a position weighs the
// exponential of its gate plus its bias. Other rows get zeros.
//
// In has the values and then the gates. With Overlap each has two halves: the second is for a position's own pool, and the first
// for the next.
type Pool struct {
	In     Value
	Biases []float32 // [position % Ratio][gate]
	Cache  int       // an index into Program.Pools
	Out    Value
}

// Values implements Op.
func (o Pool) Values() []Value { return []Value{o.In, o.Out} }

func isRatio(n int) bool { return n <= MaxRatio && isBlock(n) }

func (p Pooling) fit() bool {
	return p.Size > 0 && p.Size <= MaxLatent && p.Size%StackUnit == 0 && isRatio(p.Ratio)
}

func (o Pool) check(p *Program) error {
	pooling, ok := at(p.Pools, o.Cache)
	return require(ok, apart(o), !o.In.Drawn, o.In.Width == pooling.Width(), o.Out.Width == pooling.Size, len(o.Biases) == pooling.Ratio*o.In.Width/2)
}
