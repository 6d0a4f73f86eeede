package op

// Sparse attention reads only the positions that a row picks, by small keys of their own.

// Limits on picking.
const (
	MaxIndexSize, MaxIndexHeads = 128, 64
	MaxPicks                    = 4096 // in a list
	MaxBlock                    = 256
)

// exactFloats is how many positions a list can tell apart.
const exactFloats = 1 << 24

// Index describes a cache of those keys. They have the Q8 form, with one scale each, unless Limits.KV is F32: they only rank
// positions, and their makers keep them in 8 bits or fewer.
type Index struct {
	Size int // a multiple of StackUnit
	Deal Deal
}

// IndexForm returns how an Index is stored.
func IndexForm(kv Float) Float {
	if kv == F32 {
		return F32
	}
	return Q8
}

// Bytes returns what a key takes.
func (i Index) Bytes(kv Float) int { return IndexForm(kv).HeadBytes(i.Size) }

// KeepIndex caches In as it is.
type KeepIndex struct {
	In    Value
	Cache int // an index into Program.Indexes
}

// Pick chooses the best of the positions up to a row's own that a cache keeps.
//
// With Weights, Out is one list, and a position's score is the sum over the heads of weight * max(query·key, 0). Without, it has a
// list for each head, whose score is query·key. For a Q8 cache, a device may round each query as a key is rounded.
//
// A list holds its positions in rising order, and then as many -1 as there were too few. Among equal scores, 0 and -0 too, the
// lower position is better. A NaN counts as minus infinity.
//
// Lists may come from another machine. Given one of any other form, an op may compute anything, but stays in its memory.
type Pick struct {
	Queries, Weights Value
	Cache            int
	// Block, if not 0, has the lists hold the numbers of blocks of so many positions, which score as the best that they have.
	// The last Recent, up to the row's own, score infinity if they have any. It goes with no Weights, and no Ratio.
	Block, Recent int
	Out           Value
	// Scores is for a cache that is dealt. It gets the score of each pick, for a Repick, and anything for a -1.
	Scores Value
}

// Lists returns how many Out has.
func (o Pick) Lists(index Index) int {
	if o.Weights.Width > 0 {
		return 1
	}
	return o.Queries.Width / index.Size
}

// Repick joins Picks from several parts of a context into what one Pick from all of it would give. In has the Out of each in turn,
// and Scores their scores. A block that several have counts once, with its best. Every device gives the same.
type Repick struct {
	In, Scores   Value
	Parts, Lists int
	Out          Value
}

// Values implements Op.
func (o KeepIndex) Values() []Value { return []Value{o.In} }

// Values implements Op.
func (o Pick) Values() []Value { return andAny([]Value{o.Queries, o.Out}, o.Weights, o.Scores) }

// Values implements Op.
func (o Repick) Values() []Value { return []Value{o.In, o.Scores, o.Out} }

func (i Index) fit(l Limits) bool {
	return i.Size > 0 && i.Size <= MaxIndexSize && i.Size%StackUnit == 0 && l.Context <= exactFloats && i.Deal.fits(l, i.Deal.Stride())
}

func isBlock(positions int) bool {
	return positions > 0 && positions <= MaxBlock && positions&(positions-1) == 0
}

func (o KeepIndex) check(p *Program) error {
	index, ok := at(p.Indexes, o.Cache)
	return require(ok, !o.In.Drawn, o.In.Width == index.Size)
}

func (o Pick) check(p *Program) error {
	index, ok := at(p.Indexes, o.Cache)
	if !ok || o.Queries.Width < index.Size {
		return errShape
	}
	heads, count := o.Queries.Width/index.Size, o.Out.Width/o.Lists(index)
	return require(apart(o), !o.Out.Drawn, o.Queries.Width == heads*index.Size, heads <= MaxIndexHeads,
		o.Out.Width == count*o.Lists(index), count > 0, count <= MaxPicks, index.Deal.weighed(o.Scores, o.Out.Width),
		o.Weights.Width == heads && o.Block == 0 && o.Recent == 0 ||
			o.Weights.Width == 0 && isBlock(o.Block) && Range{End: o.Recent}.Within(count) && index.Deal.Ratio == 0)
}

func (o Repick) check(*Program) error {
	count := o.Out.Width / max(o.Lists, 1)
	return require(apart(o), !o.Out.Drawn, o.Parts > 0, o.Parts <= MaxExperts, o.In.Width == o.Parts*o.Out.Width, o.Scores.Width == o.In.Width,
		o.Out.Width == count*o.Lists, count > 0, count <= MaxPicks)
}
