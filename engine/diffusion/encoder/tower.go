package encoder

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"iter"
	"math"
	"slices"

	"exoc/engine/diffusion/picture"
	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
)

const colors = 3

// tower is Qwen2.5-VL's vision encoder. A row of it is a patch, and a square of those is a cell, which becomes a row of the text model.
type tower struct {
	stack
	patch, merge, window int // sides: in pixels, in patches and in cells
	out                  int
	frames               int // of a patch, for each of which a picture is repeated
	frequencies          []float32
	preprocessor
}

type preprocessor struct {
	Least     int             `json:"min_pixels"`
	Most      int             `json:"max_pixels"`
	Mean      [colors]float32 `json:"image_mean"`
	Deviation [colors]float32 `json:"image_std"`
}

func openTower(part Part, processor []byte, out int) (*tower, error) {
	config := struct {
		Layers     int    `json:"depth"`
		Width      int    `json:"hidden_size"`
		Inner      int    `json:"intermediate_size"`
		Heads      int    `json:"num_heads"`
		Patch      int    `json:"patch_size"`
		Frames     int    `json:"temporal_patch_size"`
		Merge      int    `json:"spatial_merge_size"`
		Window     int    `json:"window_size"`
		Whole      []int  `json:"fullatt_block_indexes"`
		Activation string `json:"hidden_act"`
	}{32, 1280, 3420, 16, 14, 2, 2, 112, []int{7, 15, 23, 31}, "silu"}
	const name = "vision encoder"
	v := &tower{out: out}
	v.Mean, v.Deviation = [colors]float32{0.48145466, 0.4578275, 0.40821073}, [colors]float32{0.26862954, 0.26130258, 0.27577711}
	var newer struct {
		Size struct {
			Least int `json:"shortest_edge"`
			Most  int `json:"longest_edge"`
		} `json:"size"`
	}
	err := cmp.Or(readConfig("preprocessor", processor, &v.preprocessor, &newer), readConfig(name, part.Config, &struct {
		Vision any `json:"vision_config"`
	}{&config}))
	v.Least, v.Most = cmp.Or(v.Least, newer.Size.Least, 56*56), cmp.Or(v.Most, newer.Size.Most, 3584*3584)
	v.patch, v.merge, v.window = config.Patch, config.Merge, config.Window/max(config.Patch, 1)/max(config.Merge, 1)
	v.frames = config.Frames
	v.stack = stack{
		Part: part, name: name, layers: config.Layers, width: config.Width, inner: config.Inner, heads: config.Heads, epsilon: 1e-6,
		whole: config.Whole, rotary: true,
		modules: modules{"visual.blocks.%d.", "norm1", "attn.qkv", "", "", "attn.proj", "norm2", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"},
	}
	const longest = 1 << 10 // of a cell, and of a small picture once it is scaled up
	if err := cmp.Or(err, only(name, "hidden_act", config.Activation, "silu"), v.check(v.patch, v.merge, v.window, v.frames)); err != nil {
		return nil, err
	} else if v.headSize%4 != 0 || v.patch*v.merge*v.frames > longest || v.Least > longest*longest || v.Most < 1 || !(slices.Min(v.Deviation[:]) > 0) {
		return nil, fmt.Errorf("the settings of the %s or of its preprocessor make no sense; check their configs", name)
	}
	v.frequencies, err = frequencies(1e4, v.headSize/2)
	v.frequencies = slices.Repeat(v.frequencies, 2) // for the row, and for the column
	return v, err
}

// grid returns the cells across and down to which a picture is scaled: the nearest, unless its area would be out of bounds.
func (v *tower) grid(size image.Point) image.Point {
	cell, area := v.patch*v.merge, float64(size.X*size.Y)
	scaled := func(round func(side float64) float64) image.Point {
		return image.Pt(int(round(float64(size.X))), int(round(float64(size.Y))))
	}
	grid := scaled(func(side float64) float64 { return math.RoundToEven(side / float64(cell)) })
	if pixels := grid.X * grid.Y * cell * cell; pixels > v.Most {
		return scaled(func(side float64) float64 {
			return max(math.Floor(side/math.Sqrt(area/float64(v.Most))/float64(cell)), 1)
		})
	} else if least := max(v.Least, 1); pixels < least {
		return scaled(func(side float64) float64 { return math.Ceil(side * math.Sqrt(float64(least)/area) / float64(cell)) })
	}
	return grid
}

// look is the tower's pass over one picture.
type look struct {
	*pass
	cells          []image.Point // window after window
	pixels, merged int           // shelves
	merging        [2]int        // the sections before and after the merger's activation
}

func (v *tower) record(grid image.Point) look {
	patches := v.merge * v.merge
	l := look{pass: v.begin(grid.X * grid.Y * patches)}
	var lengths []int
	for corner := range points(image.Pt(op.CeilDiv(grid.X, v.window), op.CeilDiv(grid.Y, v.window))) {
		window := image.Rect(0, 0, v.window, v.window).Add(corner.Mul(v.window)).Intersect(image.Rectangle{Max: grid})
		for cell := range points(window.Size()) {
			l.cells = append(l.cells, window.Min.Add(cell))
		}
		lengths = append(lengths, window.Dx()*window.Dy()*patches)
	}
	l.windows = sequencesOf(lengths)

	numbers := colors * v.frames * v.patch * v.patch
	l.pixels, l.merged = l.Shelf(l.rows*numbers), l.Shelf(len(l.cells)*v.out)
	l.stash(l.Multiply("residual", l.Fetch("pixels", l.pixels, numbers), op.Norm{}, l.Linear("visual.patch_embed.proj", v.width, numbers)))
	l.addLayers(nil, "visual.merger.ln_q")

	wide := patches * v.width
	project := func(module string, outputs, shelf int) int {
		section := l.Section()
		l.Emit(op.Stash{In: l.Multiply("inner", l.Fetch("residual", l.residual, wide), op.Norm{}, l.Linear(module, outputs, wide)), Shelf: shelf})
		return section
	}
	l.merging = [2]int{project("visual.merger.mlp.0", wide, l.residual), project("visual.merger.mlp.2", v.out, l.merged)}
	return l
}

// merge makes a row of each cell's patches. The host applies its GELU, since devices have only the tanh form.
func (l look) merge(t *studio.Task) {
	cells := op.Range{End: len(l.cells)}
	t.Run(l.merging[0], cells)
	inner := l.read(t, 0, 0)
	for i, x := range inner {
		inner[i] = x * float32(math.Erfc(-float64(x)/math.Sqrt2)) / 2
	}
	t.Write(l.residual, 0, inner)
	t.Run(l.merging[1], cells)
}

// points yields those of a rectangle, row after row.
func points(size image.Point) iter.Seq[image.Point] {
	return func(yield func(image.Point) bool) {
		for i := 0; i < size.X*size.Y && yield(image.Pt(i%size.X, i/size.X)); i++ {
		}
	}
}

// see returns a row of the text model for each cell of a picture, row after row.
func (v *tower) see(ctx context.Context, s *studio.Studio, input *image.RGBA) ([]float32, error) {
	grid := v.grid(input.Rect.Size())
	l, scaled := v.record(grid), picture.Resize(input, grid.Mul(v.patch*v.merge), picture.Bicubic)
	pixels, angles := make([]float32, 0, colors*v.frames*scaled.Rect.Dx()*scaled.Rect.Dy()), make([]float32, 0, l.rows*v.headSize)
	for _, cell := range l.cells {
		for within := range points(image.Pt(v.merge, v.merge)) {
			patch := cell.Mul(v.merge).Add(within)
			angles = appendAngles(angles, v.frequencies, func(pair int) int { return [...]int{patch.Y, patch.X}[pair/(v.headSize/4)] })
			for plane := range colors * v.frames {
				color := plane / v.frames
				for at := range points(image.Pt(v.patch, v.patch)) {
					at = at.Add(patch.Mul(v.patch))
					pixels = append(pixels, (float32(scaled.Pix[scaled.PixOffset(at.X, at.Y)+color])/255-v.Mean[color])/v.Deviation[color])
				}
			}
		}
	}
	t, err := l.start(ctx, s)
	if err != nil {
		return nil, err
	}
	t.Write(l.pixels, 0, pixels)
	t.Write(l.angles, 0, angles)
	t.Run(0, op.Range{End: l.rows})
	l.run(t)
	l.merge(t)
	merged := t.Read(l.merged, 0, make([]float32, len(l.cells)*v.out))
	rows := make([]float32, len(merged))
	for i, cell := range l.cells {
		copy(rows[(cell.Y*grid.X+cell.X)*v.out:], merged[i*v.out:][:v.out])
	}
	return rows, t.Close()
}
