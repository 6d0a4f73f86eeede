package op

// Value names a row-major f32 array that lives on the device during a step.
type Value struct {
	// Buffer tells values apart. Writing a value ends the life of any other in its buffer.
	Buffer int
	Width  int
	// Drawn values have a row for each of the step's draws; others, one for each token.
	Drawn bool
}

// Op is one instruction of a Program. Package reference spells out what each computes.
type Op interface {
	// Values returns what the op reads and writes.
	Values() []Value
	check(*Program) error
}

// Norm is an RMSNorm: x * Weight / sqrt(mean(x²) + Epsilon). With no Weight it does nothing.
type Norm struct {
	Weight  []float32
	Epsilon float32
}

// Embed looks up each token's row. Tokens outside the table's Rows get zeros.
type Embed struct {
	Table Weight
	Out   Value
}

// Linear is a matrix with an optional bias for each of its rows.
type Linear struct {
	Weight Weight
	Bias   []float32
}

// Finish says what a Product does with its results.
type Finish uint8

// The ways to finish a Product.
const (
	Store   Finish = iota // Out = the results, side by side
	Add                   // Out += the results
	Gated                 // Out = the Activation of the first result and the second
	Squared               // Out = max(the result, 0)², of one matrix. A NaN stays.
)

// MaxLinears is how many matrices one Product takes.
const MaxLinears = 4

// Product normalizes In and multiplies it by several matrices.
type Product struct {
	In         Value
	Norm       Norm
	Linears    []Linear
	Finish     Finish
	Activation Activation
	Out        Value
}

// Normalize computes Out = Scale * Norm(In), or with Add, Out = Scale * (Out + Norm(In)). In may be Out.
type Normalize struct {
	In     Value
	Norm   Norm
	Finish Finish
	Scale  float32
	Out    Value
}

// Cap replaces each x by Limit * tanh(x/Limit). An infinity becomes a NaN.
type Cap struct {
	Value Value
	Limit float32
}

// Angles writes Gain*cos(position*frequency) for every frequency, and then the sines.
type Angles struct {
	Frequencies []float32
	Gain        float32
	Lag         int // is taken from each position, down to 0
	Out         Value
}

// Heads describes a rank's share of one layer's attention.
type Heads struct {
	Queries int  // query heads
	Group   int  // query heads for each KV head, in the whole model
	Phase   int  // where in its group the first query head stands
	Size    int  // numbers in a head
	Window  int  // how many positions a row sees, its own included; 0 for all
	Gates   int  // for each query head: 0, 1 or Size. Its output is multiplied by their sigmoids
	Deal    Deal // only with no Window
}

// MaxHeadSize is the widest head that devices take.
const MaxHeadSize = 512

// KV returns how many KV heads the query heads read. Query h reads head (h+Phase)/Group.
func (h Heads) KV() int {
	if h.Queries == 0 {
		return 0
	}
	return CeilDiv(h.Phase+h.Queries, h.Group)
}

// Width returns the size of the queries, keys, values and gates, side by side.
func (h Heads) Width() int { return (h.Queries+2*h.KV())*h.Size + h.Queries*h.Gates }

// Squares sums the squares of each of two runs of In's columns, and multiplies them by two factors.
type Squares struct {
	In      Value
	Columns [2]Range
	Factors [2]float32
	Out     Value
}

// Rotate normalizes each head, turns a query's or a key's first channels by Angles (channel i
// pairs with i + Angles.Width/2), and scales the queries. Queries stay in QKV; keys and
// values go to the cache.
//
// A few channels of a key are far larger than the rest, and would cost those their precision in a Q8
// cache. There each run of n channels is first mixed by a Hadamard matrix, where n is the largest power of
// two that divides the head. Queries are mixed too, and keys divided by n, so their products stay the same.
type Rotate struct {
	QKV, Angles                   Value
	Cache                         int // an index into Program.Caches
	QueryNorm, KeyNorm, ValueNorm Norm
	// MeanSquares, unless its width is 0, has the mean squares that the norms of all queries and of all keys go by.
	// Those norms then have a weight for each channel of each head.
	MeanSquares Value
	// Queries are multiplied by Scale * (1 + Growth*ln(1 + floor(position/GrowthPeriod))).
	Scale, Growth float32
	GrowthPeriod  int
	// Neighbours pairs channel 2i with 2i+1 instead.
	Neighbours bool
	// NoQueries says that QKV has only the keys and values, of rows that only fill the cache.
	NoQueries bool
	// NoKeys says that it has only the queries, of a layer that reads another's cache. Nothing is cached.
	NoKeys bool
}

// Attend is attention of the queries in QKV over a cache. A row sees up to its own position. With no gates, QKV may end after them.
type Attend struct {
	QKV   Value
	Cache int
	// Ahead has it see on to the end of its span, while a window still counts back from the row. Steps cannot then Overlap.
	Ahead bool
	// Sinks, if any, has a score for each query head that joins its softmax and has no value. They go with position 0.
	Sinks []float32
	Out   Value
	// Masses is for a cache that is dealt. It gets the log of the sum of the exponentials of each head's scores, for a Merge.
	// A row that sees none of this rank's positions gets minus infinity, and zeros in Out.
	Masses Value
	// Picks, unless its width is 0, has a Pick's list for each KV head. Its readers see only the positions in those Blocks.
	// The cache then has no window, and Ahead is off.
	Picks Value
	Block int
	// Nudges, if any, has an odd number of terms for each query head, of which one is added to each score: the middle one if the key's
	// position is the row's, the next if it is one later, and so on, up to the first and the last. It goes with Ahead.
	Nudges []float32
	// OnlyDrawn lets a device leave anything in the rows of Out and Masses that no draw names.
	OnlyDrawn bool
}

// Select copies the rows that the step's draws name.
type Select struct{ In, Out Value }

// Place copies them back, and zeros the other rows. Draws of one row must have the same numbers.
type Place struct{ In, Out Value }

// Sample answers the step's draws. Logits holds this rank's Tokens of a Vocabulary that
// Ranks share, and each of them gets the same answers. It is a program's last op.
type Sample struct {
	Logits     Value
	Tokens     Range
	Vocabulary int
	Ranks      Range
	// State is what the head was given, and Gain the weight of its norm. A program that exports nothing has neither.
	State Value
	Gain  []float32
}

// Exports reports whether draws may ask for their state.
func (o Sample) Exports() bool { return len(o.Gain) > 0 }

// Export writes a row of State, times Gain, at the start of some memory, and returns that part.
func (o Sample) Export(to, row []float32) []float32 {
	for i, gain := range o.Gain {
		to[i] = row[i] * gain
	}
	return to[:len(o.Gain):len(o.Gain)]
}

// Values implements Op.
func (o Embed) Values() []Value { return []Value{o.Out} }

// Values implements Op.
func (o Product) Values() []Value { return []Value{o.In, o.Out} }

// Values implements Op.
func (o Angles) Values() []Value { return []Value{o.Out} }

// Values implements Op.
func (o Rotate) Values() []Value { return andAny([]Value{o.QKV, o.Angles}, o.MeanSquares) }

// andAny appends values that are left out if their width is 0.
func andAny(values []Value, optional ...Value) []Value {
	for _, v := range optional {
		if v.Width != 0 {
			values = append(values, v)
		}
	}
	return values
}

// Values implements Op.
func (o Squares) Values() []Value { return []Value{o.In, o.Out} }

// Values implements Op.
func (o Normalize) Values() []Value { return []Value{o.In, o.Out} }

// Values implements Op.
func (o Cap) Values() []Value { return []Value{o.Value} }

// Values implements Op.
func (o Attend) Values() []Value { return andAny([]Value{o.QKV, o.Out}, o.Masses, o.Picks) }

// Values implements Op.
func (o Place) Values() []Value { return []Value{o.In, o.Out} }

// Values implements Op.
func (o Select) Values() []Value { return []Value{o.In, o.Out} }

// Values implements Op.
func (o Sample) Values() []Value {
	if o.Exports() {
		return []Value{o.Logits, o.State}
	}
	return []Value{o.Logits}
}
