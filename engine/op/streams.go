package op

// With hyper-connections the residual is several streams, side by side. A block reads a blend of them, and adds to each.

const (
	// Streams is how many there are.
	Streams = 4
	// StreamMixes is how many numbers say what becomes of them: a weight of the block's output for each, and a square matrix.
	StreamMixes = Streams + Streams*Streams
	// MaxRounds bounds Blend.Rounds.
	MaxRounds = 256
)

// Blend turns each of Logits into x = logit*Gain + Bias. Out is the sum of the streams of In, each times sigmoid(x) + Epsilon for
// one of the first x.
//
// Unless its width is 0, Mixes gets StreamMixes numbers from as many more x: first 2*sigmoid(x) for each stream, and then the matrix.
// Its rows start as their softmax plus Epsilon. Then its columns, and in each of the other Rounds its rows and columns, are divided
// by their sums plus Epsilon.
type Blend struct {
	In, Logits    Value
	Gains, Biases []float32
	Epsilon       float32
	Rounds        int
	Out, Mixes    Value
}

// Spread replaces stream j of Out by In times its weight, plus the sum of each stream i times row i, column j of the matrix.
// If Mixes has no width, each stream becomes In.
type Spread struct{ In, Mixes, Out Value }

// Values implements Op.
func (o Blend) Values() []Value { return andAny([]Value{o.In, o.Logits, o.Out}, o.Mixes) }

// Values implements Op.
func (o Spread) Values() []Value { return andAny([]Value{o.In, o.Out}, o.Mixes) }

func (o Blend) check(*Program) error {
	return require(apart(o), o.In.Width == Streams*o.Out.Width, o.Out.Width%StackUnit == 0, o.Logits.Width == Streams+o.Mixes.Width,
		len(o.Gains) == o.Logits.Width, len(o.Biases) == o.Logits.Width,
		o.Mixes.Width == 0 || o.Mixes.Width == StreamMixes && o.Rounds > 0 && o.Rounds <= MaxRounds)
}

func (o Spread) check(*Program) error {
	return require(apart(o), o.Out.Width == Streams*o.In.Width, o.In.Width%StackUnit == 0, o.Mixes.Width == 0 || o.Mixes.Width == StreamMixes)
}
