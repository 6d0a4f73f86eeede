package op

// Limits on latent attention.
const (
	MaxLatent, MaxLatentRope = 512, 64
	// LatentGroup is how many channels of a Q8 cache share a scale.
	LatentGroup = 64
)

// Latent describes a rank's share of one layer's latent attention. For each position its cache holds one latent of Size
// numbers and one key of Rope, which all heads read.
type Latent struct {
	Heads, Size, Rope int
	Deal              Deal
}

// Width returns the numbers of a position.
func (l Latent) Width() int { return l.Size + l.Rope }

// Bytes returns what a position takes.
func (l Latent) Bytes(kv Float) int {
	if kv == Q8 {
		return l.Width() + CeilDiv(l.Width(), LatentGroup)*F32.Size()
	}
	return l.Width() * kv.Size()
}

// RotateLatent normalizes the latent in In, turns the key after it by Angles, and caches both. It also turns the last Rope
// channels of each head of Queries, in place. Channel 2i pairs with 2i+1.
type RotateLatent struct {
	In, Queries, Angles Value
	Norm                Norm
	Cache               int // an index into Program.Latents
}

// AttendLatent is causal attention whose values are the latents. A head's score is Scale times the sum of two products: of its
// part of Absorbed with the latent, and of the channels that RotateLatent turned with the key.
type AttendLatent struct {
	Absorbed, Queries Value
	Scale             float32
	Cache             int
	Out, Masses       Value // as in Attend
}

// Values implements Op.
func (o RotateLatent) Values() []Value { return []Value{o.In, o.Queries, o.Angles} }

// Values implements Op.
func (o AttendLatent) Values() []Value {
	return andAny([]Value{o.Absorbed, o.Queries, o.Out}, o.Masses)
}

func (l Latent) check() error {
	return require(Range{End: l.Heads}.Within(MaxExperts), l.Size > 0, l.Size <= MaxLatent, l.Size%StackUnit == 0,
		l.Rope > 0, l.Rope <= MaxLatentRope, l.Rope%8 == 0)
}

func (l Latent) fits(queries Value) bool {
	size := queries.Width / max(l.Heads, 1)
	return !queries.Drawn && queries.Width == size*l.Heads && size%8 == 0 && (size >= l.Rope || l.Heads == 0)
}

func (o RotateLatent) check(p *Program) error {
	l, ok := at(p.Latents, o.Cache)
	return require(ok, apart(o), l.fits(o.Queries), o.In.Width == l.Width(), o.Angles.Width == l.Rope, len(o.Norm.Weight) == l.Size)
}

func (o AttendLatent) check(p *Program) error {
	l, ok := at(p.Latents, o.Cache)
	return require(ok, apart(o), l.fits(o.Queries), o.Absorbed.Width == l.Heads*l.Size, o.Out.Width == o.Absorbed.Width,
		l.Deal.weighed(o.Masses, l.Heads))
}
