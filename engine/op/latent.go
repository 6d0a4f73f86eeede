package op

// Limits on latent attention.
const (
	MaxLatent, MaxLatentRope = 512, 64
	// LatentGroup is how many channels of a Q8 cache share a scale.
	LatentGroup = 64
)

// Latent describes a rank's share of one layer's latent attention. For each position its cache holds one latent of Size
// numbers and one key of Rope, which all heads read. Only a cache with no Rope has a Window, or a Ratio in its Deal.
type Latent struct {
	Heads, Size, Rope int
	Window            int // as in Heads
	Deal              Deal
}

// Paging returns a cache that is paged like this one.
func (l Latent) Paging() Heads { return Heads{Window: l.Window, Deal: l.Deal} }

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

// KeepLatent caches In as it is, where there is no Rope. A position that is not finite spoils just the rows that see it.
type KeepLatent struct {
	In    Value
	Cache int
}

// AttendLatent is causal attention whose values are the latents. A head's score is Scale times the sum of two products: of its
// part of Absorbed with the latent, and of the channels that RotateLatent turned with the key.
type AttendLatent struct {
	Absorbed, Queries Value // the latter has no width if the cache has no Rope
	Scale             float32
	Cache             int
	// Picks, unless its width is 0, is a Pick's list. The row sees only those of its positions that the cache keeps.
	// The cache then has no Window.
	Picks Value
	// Near has the same softmax also take in the cache before Cache, which has the same sizes and a Window. It goes with position 0.
	Near bool
	// These are as in Attend. Only a cache with no Rope has Sinks.
	Sinks       []float32
	Out, Masses Value
}

// Values implements Op.
func (o KeepLatent) Values() []Value { return []Value{o.In} }

// Values implements Op.
func (o RotateLatent) Values() []Value { return []Value{o.In, o.Queries, o.Angles} }

// Values implements Op.
func (o AttendLatent) Values() []Value {
	return andAny([]Value{o.Absorbed, o.Out}, o.Queries, o.Masses, o.Picks)
}

func (l Latent) fit(limits Limits) bool {
	return require(Range{End: l.Heads}.Within(MaxExperts), l.Size > 0, l.Size <= MaxLatent, l.Size%StackUnit == 0,
		l.Rope >= 0, l.Rope <= MaxLatentRope, l.Rope%8 == 0, fitsInt32(l.Window), l.Rope == 0 || l.Window == 0 && l.Deal.Ratio == 0,
		l.Window == 0 || l.Deal == Deal{}, l.Deal.fits(limits, l.Deal.slotRun())) == nil
}

func (l Latent) takes(queries Value) bool {
	if l.Rope == 0 {
		return queries.Width == 0
	}
	size := queries.Width / max(l.Heads, 1)
	return !queries.Drawn && queries.Width == size*l.Heads && size%8 == 0 && (size >= l.Rope || l.Heads == 0)
}

func (o RotateLatent) check(p *Program) error {
	l, ok := at(p.Latents, o.Cache)
	return require(ok, l.Rope > 0, apart(o), l.takes(o.Queries), o.In.Width == l.Width(), o.Angles.Width == l.Rope, len(o.Norm.Weight) == l.Size)
}

func (o KeepLatent) check(p *Program) error {
	l, ok := at(p.Latents, o.Cache)
	return require(ok, l.Rope == 0, !o.In.Drawn, o.In.Width == l.Size)
}

func (o AttendLatent) check(p *Program) error {
	l, ok := at(p.Latents, o.Cache)
	near, _ := at(p.Latents, o.Cache-1)
	return require(ok, apart(o), !o.Out.Drawn, l.takes(o.Queries), o.Absorbed.Width == l.Heads*l.Size, o.Out.Width == o.Absorbed.Width,
		l.Deal.weighed(o.Masses, l.Heads), o.Picks.Width <= MaxPicks, o.Picks.Width == 0 || l.Window == 0,
		!o.Near || l.Rope == 0 && l.Window == 0 && l.Deal.Turn == 0 && near.Window > 0 && near.Size == l.Size,
		o.Sinks == nil || len(o.Sinks) == l.Heads && l.Rope == 0 && l.Deal.Turn == 0)
}
