package op

// A convolution of 3 by 3 pixels goes by tiles of 2 by 2, as in Winograd's F(2×2, 3×3): Unfold, a HeadProduct with a matrix for each of
// TileTerms, and Fold. That takes 4 multiplications for a pixel and a pair of channels, in place of 9. A step's rows are tiles, row
// after row of the picture, from its Base on.

// TileTerms is how many numbers a channel of a tile becomes.
const TileTerms = 16

// Map is a picture at the start of a shelf: rows of pixels, each with all its channels. Those are a multiple of StackUnit.
type Map struct{ Shelf, Width, Height, Channels int }

// Pixels returns their number.
func (m Map) Pixels() int { return m.Width * m.Height }

// Unfold takes the 4 by 4 pixels d around a tile, with zeros beyond the picture's edge. Term 4i+j of Out has (BᵀdB)ᵢⱼ for each channel:
//
//	Bᵀ = [1 0 -1 0; 0 1 1 0; 0 -1 1 0; 0 1 0 -1]
type Unfold struct {
	From Map
	// Doubled has each pixel of From stand for 2 by 2. Otherwise its sides are even.
	Doubled bool
	// Factors, if any, has a scale for each channel and then a shift, and each number of From counts as silu(x*scale + shift).
	// With Normed, x is first divided by the root of its pixel's mean square, or by 1e-12 if that is more.
	Factors Vector
	Normed  bool
	Out     Value
}

// Fold stores or adds AᵀmA + Bias, where m is the terms of a channel, to a tile's pixels:
//
//	Aᵀ = [1 1 1 0; 0 1 -1 -1]
type Fold struct {
	In     Value
	Bias   []float32
	Finish Finish
	// Halved keeps only the last pixel of each tile, which makes a stride of 2. Otherwise the sides of To are even.
	Halved bool
	To     Map
}

// MomentRun is how many pixels a row of Moments has. The last may have fewer.
const MomentRun = 256

// Moments writes the sum of each channel over a run of pixels, and then the sums of their squares.
type Moments struct {
	From Map
	Out  Value
}

// Values implements Op.
func (o Unfold) Values() []Value { return []Value{o.Out} }

// Values implements Op.
func (o Fold) Values() []Value { return []Value{o.In} }

// Values implements Op.
func (o Moments) Values() []Value { return []Value{o.Out} }

// Tiles returns how many are in a row of the picture, and how many such rows it has.
func (o Unfold) Tiles() (across, down int) { return o.From.tiles(o.Doubled) }

// Tiles is as Unfold's.
func (o Fold) Tiles() (across, down int) { return o.To.tiles(o.Halved) }

func (m Map) tiles(onePixelEach bool) (across, down int) {
	if onePixelEach {
		return m.Width, m.Height
	}
	return m.Width / 2, m.Height / 2
}

func area(across, down int) int { return across * down }

func (o Unfold) rows(*Program) int  { return area(o.Tiles()) }
func (o Fold) rows(*Program) int    { return area(o.Tiles()) }
func (o Moments) rows(*Program) int { return CeilDiv(o.From.Pixels(), MomentRun) }

func (m Map) fits(p *Program, anySides bool) bool {
	const longest = 1 << 15
	return min(m.Width, m.Height, m.Channels) > 0 && max(m.Width, m.Height, m.Channels) <= longest && m.Channels%StackUnit == 0 &&
		(anySides || (m.Width|m.Height)%2 == 0) && p.Holds(Vector{Shelf: m.Shelf, Len: m.Pixels() * m.Channels})
}

func (o Unfold) check(p *Program) error {
	return require(o.From.fits(p, o.Doubled), !o.Out.Drawn, o.Out.Width == TileTerms*o.From.Channels,
		o.Factors == Vector{} && !o.Normed || p.Holds(o.Factors) && o.Factors.Len == 2*o.From.Channels && o.Factors.Offset%StackUnit == 0)
}

func (o Fold) check(p *Program) error {
	return require(o.To.fits(p, o.Halved), !o.In.Drawn, o.In.Width == TileTerms*o.To.Channels, len(o.Bias) == o.To.Channels, o.Finish <= Add)
}

func (o Moments) check(p *Program) error {
	return require(o.From.fits(p, true), !o.Out.Drawn, o.Out.Width == 2*o.From.Channels)
}
