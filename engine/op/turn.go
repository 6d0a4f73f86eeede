package op

// Turn readies each head of a value, in place. It does those of these that it has, in order.
type Turn struct {
	Value Value
	Size  int // of a head; a multiple of StackUnit
	// Bias makes the norm a LayerNorm: the head's mean is taken from it first, and the Bias is added last.
	Bias []float32
	// Norm has a weight for each channel of one head, or of all.
	Norm Norm
	// Angles, unless its width is 0, turns so many channels from First on. They pair as in Rotate, or with Neighbours as in
	// RotateLatent. Back turns them the other way.
	Angles           Value
	First            int
	Neighbours, Back bool
	// Mixed multiplies the head by a Hadamard matrix, as Rotate does for a Q8 cache, and by nothing else.
	Mixed bool
}

// Gate replaces each number of Value by its Activation, with that of Ups as the up, or if that has no width with 1.
type Gate struct {
	Value      Value
	Ups        Piece
	Activation Activation
}

// Values implements Op.
func (o Turn) Values() []Value { return andAny([]Value{o.Value}, o.Angles) }

// Values implements Op.
func (o Gate) Values() []Value { return andAny([]Value{o.Value}, o.Ups.Value) }

func (o Turn) check(*Program) error {
	return require(apart(o), !o.Value.Drawn, o.Size > 0, o.Size%StackUnit == 0, o.Value.Width%max(o.Size, 1) == 0,
		optional(o.Norm.Weight, o.Size) || len(o.Norm.Weight) == o.Value.Width, o.Bias == nil || len(o.Bias) == o.Size && len(o.Norm.Weight) == o.Size,
		Range{End: o.Angles.Width}.Plus(o.First).Within(o.Size), o.Angles.Width%8 == 0, o.First%8 == 0, o.Angles.Width <= MaxIndexSize,
		!o.Mixed || o.Size <= MaxIndexSize, o.Angles.Width == 0 || o.Size <= MaxHeadSize)
}

func (o Gate) check(*Program) error {
	return require(apart(o), o.Ups.Columns.Within(o.Ups.Value.Width), o.Ups.Columns.Len() == o.Value.Width || o.Ups.Value.Width == 0,
		o.Value.Width%StackUnit == 0, o.Ups.Columns.Start%StackUnit == 0)
}
