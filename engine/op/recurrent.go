package op

// Recurrent ops keep a state for each sequence, in the slots that its spans name. Its layout is the device's own.

const (
	// Taps is how many positions a convolution sees.
	Taps = 4
	// MaxDeltaHead is the widest head of a Delta. Its sizes are multiples of DeltaUnit.
	MaxDeltaHead, DeltaUnit = 128, 32
	// ScanUnit divides the heads of a Scan, which are no wider. Its StateWidth is sized as a Delta's head is.
	ScanUnit = 16
)

// Convolve is a causal convolution of each of In's first channels, and then silu. Its state is their last Taps-1 inputs.
type Convolve struct {
	In      Value
	Weights []float32 // [tap][channel], the oldest first
	Bias    []float32 // for each channel, if any
	State   int       // an index into Program.States
	Out     Value
}

// StateSize returns the floats of a slot.
func (o Convolve) StateSize() int { return (Taps - 1) * o.Out.Width }

// Delta is the gated delta rule. Each value head has a state S of KeySize by ValueSize, and at each position
//
//	q, k = each times 1/sqrt(its squares + 1e-6); q /= sqrt(KeySize)
//	S *= exp(Decay * softplus(a + StepBias))
//	S += k ⊗ sigmoid(b) * (v - Sᵀk)
//	out = Norm(Sᵀq) * silu(z)
type Delta struct {
	// QKV has all heads' q, then k, then v. Gates ends with all value heads' z, then b, then a.
	QKV, Gates         Value
	KeyHeads, Group    int // Group value heads read each key head
	KeySize, ValueSize int
	// Cyclic has value head h read key head h % KeyHeads, and not h / Group.
	Cyclic             bool
	Decays, StepBiases []float32 // for each value head
	Norm               Norm
	State              int
	Out                Value
}

// ValueHeads returns their number.
func (o Delta) ValueHeads() int { return o.KeyHeads * o.Group }

// StateSize returns the floats of a slot.
func (o Delta) StateSize() int { return o.ValueHeads() * o.KeySize * o.ValueSize }

// GatesStart returns the column of Gates at which z starts.
func (o Delta) GatesStart() int { return o.Gates.Width - o.ValueHeads()*(o.ValueSize+2) }

// Scan is Mamba2's. Each head has a state S of HeadSize by StateWidth, and at each position
//
//	t = softplus(dt + StepBias)
//	S = S*exp(Decay*t) + t*x ⊗ B
//	out = (S·C + Skip*x) * silu(z)
type Scan struct {
	// In has all heads' x, then all groups' B, then C. Gates ends with all heads' z, then dt.
	In, Gates                 Value
	Groups, Group             int // Group heads read each B and C
	HeadSize, StateWidth      int
	Decays, StepBiases, Skips []float32 // for each head
	State                     int
	Out                       Value
}

// Heads returns their number.
func (o Scan) Heads() int { return o.Groups * o.Group }

// StateSize returns the floats of a slot.
func (o Scan) StateSize() int { return o.Heads() * o.HeadSize * o.StateWidth }

// GatesStart returns the column of Gates at which z starts.
func (o Scan) GatesStart() int { return o.Gates.Width - o.Heads()*(o.HeadSize+1) }

// Values implements Op.
func (o Scan) Values() []Value { return []Value{o.In, o.Gates, o.Out} }

// Values implements Op.
func (o Convolve) Values() []Value { return []Value{o.In, o.Out} }

// Values implements Op.
func (o Delta) Values() []Value { return []Value{o.QKV, o.Gates, o.Out} }

func (o Convolve) check(p *Program) error {
	size, ok := at(p.States, o.State)
	return require(ok, size == o.StateSize(), apart(o), !o.In.Drawn, o.Out.Width <= o.In.Width, o.Out.Width%DeltaUnit == 0,
		len(o.Weights) == Taps*o.Out.Width, optional(o.Bias, o.Out.Width))
}

func (o Delta) check(p *Program) error {
	size, ok := at(p.States, o.State)
	return require(ok, size == o.StateSize(), apart(o), !o.QKV.Drawn, isHead(o.KeySize, DeltaUnit), isHead(o.ValueSize, DeltaUnit),
		fitsInt32(o.KeyHeads), o.Group > 0, fitsInt32(o.Group), o.Out.Width == o.ValueHeads()*o.ValueSize,
		o.QKV.Width == 2*o.KeyHeads*o.KeySize+o.Out.Width, o.GatesStart() >= 0, o.GatesStart()%DeltaUnit == 0,
		len(o.Decays) == o.ValueHeads(), len(o.StepBiases) == o.ValueHeads(), len(o.Norm.Weight) == o.ValueSize)
}

func (o Scan) check(p *Program) error {
	size, ok := at(p.States, o.State)
	return require(ok, size == o.StateSize(), apart(o), !o.In.Drawn, isHead(o.HeadSize, ScanUnit), isHead(o.StateWidth, DeltaUnit),
		fitsInt32(o.Groups), o.Group > 0, fitsInt32(o.Group), o.Out.Width == o.Heads()*o.HeadSize,
		o.In.Width == o.Out.Width+2*o.Groups*o.StateWidth, o.GatesStart() >= 0, o.GatesStart()%DeltaUnit == 0,
		len(o.Decays) == o.Heads(), len(o.StepBiases) == o.Heads(), len(o.Skips) == o.Heads())
}

func isHead(size, unit int) bool { return size > 0 && size <= MaxDeltaHead && size%unit == 0 }
