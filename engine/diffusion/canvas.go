package diffusion

import (
	"image"
	"math"

	"exoc/engine/op"
)

// canvas is the rows of a job: the tokens of its picture, then those of each input, then its text. A token is 2 by 2 latent pixels.
// It holds no pointers, so it travels to other ranks as it is.
type canvas struct {
	Grids [1 + MaxInputs]grid
	// Texts has the rows of the prompt and of the negative one, which are 0 unless a second branch guides the first.
	Texts [2]int32
	// Banded is 1 if some steps go by bands.
	Banded int32
}

type grid struct{ Across, Down int32 }

func (g grid) tokens() int { return int(g.Across) * int(g.Down) }

func (c canvas) branches() int { return 1 + min(int(c.Texts[1]), 1) }

// pictured returns the rows before the text.
func (c canvas) pictured() (rows int) {
	for _, g := range c.Grids {
		rows += g.tokens()
	}
	return rows
}

func (c canvas) text(branch int) op.Range {
	return op.Range{End: int(c.Texts[branch])}.Plus(c.pictured())
}

func (c canvas) rows() int { return max(c.text(0).End, c.text(1).End) }

func (c canvas) pages() int { return op.CeilDiv(c.rows(), op.PageSize) }

// bands cuts the picture into up to so many runs of whole rows of tokens.
func (c canvas) bands(n int) (bands []op.Range) {
	across, down := int(c.Grids[0].Across), int(c.Grids[0].Down)
	for i := range min(n, down) {
		bands = append(bands, op.Range{Start: i * down / min(n, down), End: (i + 1) * down / min(n, down)}.Times(across))
	}
	return bands
}

// angles returns each row's, as op.Angles would. A position has three axes: the picture's number, the row and the column.
func (t *Transformer) angles(c canvas) []float32 {
	all := make([]float32, 0, c.rows()*t.HeadSize)
	var frequencies [3][]float64
	for axis, channels := range t.Axes {
		for pair := range channels / 2 {
			frequencies[axis] = append(frequencies[axis], math.Pow(1e4, -2*float64(pair)/float64(channels)))
		}
	}
	add := func(position ...int32) {
		row, pair := all[len(all):][:t.HeadSize], 0
		for axis, own := range frequencies {
			for _, frequency := range own {
				sin, cos := math.Sincos(float64(position[axis]) * frequency)
				row[pair], row[t.HeadSize/2+pair], pair = float32(cos), float32(sin), pair+1
			}
		}
		all = all[:len(all)+t.HeadSize]
	}
	var corner, stride int32
	for number, g := range c.Grids {
		var origin grid
		if t.family.centred {
			origin, corner, stride = grid{g.Across - g.Across/2, g.Down - g.Down/2}, max(corner, g.Across/2, g.Down/2), 1
		}
		for i := range g.Across * g.Down {
			add(int32(number), i/g.Across-origin.Down, i%g.Across-origin.Across)
		}
	}
	for i := range max(c.Texts[0], c.Texts[1]) {
		add(corner+i*stride, corner+i*stride, corner+i*stride)
	}
	return all
}

// latentSize returns the pixels of a grid's latents.
func (g grid) latentSize() image.Point { return image.Pt(2*int(g.Across), 2*int(g.Down)) }

// regroup turns latents from [row][column][channel] into tokens of [channel][row][column], or back.
func (g grid) regroup(from []float32, back bool) []float32 {
	to, channels, across := make([]float32, len(from)), len(from)/g.tokens()/4, int(g.Across)
	for i := range from {
		token, channel, corner := i/4/channels, i/4%channels, i%4
		j := ((token/across*2+corner/2)*2*across+token%across*2+corner%2)*channels + channel
		if back {
			to[j] = from[i]
		} else {
			to[i] = from[j]
		}
	}
	return to
}
