package weights

import (
	"fmt"
	"slices"
	"strings"

	"exoc/engine/op"
)

// scaling is the scales of a tensor of small floats. One may span rows that a layout parts, so they are never cut.
// They go with the codes, and each view finds its own by where its rows lie in the file.
type scaling struct {
	// offset, rowBytes and shape are those of the codes in the file.
	offset, rowBytes int64
	shape            []int
	// groups scales the codes, and whole scales groups.
	groups, whole *tensor
	use           tensorScale
}

// tensorScale is what a library does with the scale of a whole matrix, once that is divided by unit.
type tensorScale struct {
	name string
	how  op.RowScale
	unit float32
}

var (
	groupScaleNames = []string{"weight_scale_inv", "weight_scale", "scale_inv", "scale"}
	tensorScales    = []tensorScale{
		{"weight_scale_2", op.Times, 1},     // ModelOpt
		{"weight_global_scale", op.Over, 1}, // compressed-tensors
		{"global_scale", op.Times, 6 * 448}, // MLX keeps the largest weight
	}
	plainScale = tensorScale{"scale", op.Times, 1}
)

// scalesActivations reports whether a tensor is only for engines that round inputs or caches to small floats.
func scalesActivations(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	if _, after, stacked := strings.Cut(last, "_proj_"); stacked {
		last = after
	}
	switch last {
	case "input_scale", "input_global_scale", "input_zero_point", "input_scale_ub", "activation_scale", "output_scale", "prob_output_scale",
		"q_scale", "k_scale", "v_scale", "kv_scale", "k_zero_point", "v_zero_point", "k_bias", "v_bias":
		return true
	}
	return false
}

// bindScales hangs scales on their codes, and returns the tensors that are left for a layout to name.
func (c *Checkpoint) bindScales(tensors []*tensor) []*tensor {
	named, bound := map[string]*tensor{}, map[*tensor]bool{}
	for _, t := range tensors {
		if strings.Contains(t.name, "scale") {
			named[t.name] = t
		}
	}
	for _, t := range tensors {
		stem := t.name + "_"
		if module, ok := strings.CutSuffix(strings.TrimSuffix(t.name, "_packed"), ".weight"); ok {
			stem = module + "."
		}
		rows, _ := elements(t.shape[:max(len(t.shape)-1, 0)])
		if !t.holdsCodes() || len(t.shape) < 2 || rows == 0 || t.bytes == 0 || bound[t] {
			continue
		}
		s := &scaling{offset: t.offset, rowBytes: t.bytes / rows, shape: t.shape}
		take := func(to **tensor, name string) bool {
			if *to != nil || named[stem+name] == nil {
				return false
			}
			*to = named[stem+name]
			bound[*to], c.scales = true, append(c.scales, *to)
			return true
		}
		switch {
		case !c.gguf:
			for _, name := range groupScaleNames {
				take(&s.groups, name)
			}
			for _, use := range tensorScales {
				if take(&s.whole, use.name) {
					s.use = use
				}
			}
		case !strings.HasPrefix(c.Metadata.Architecture(), "gemma") || !strings.HasSuffix(stem, ".ffn_down_exps."): // where it is in the router's gains
			s.use = plainScale
			take(&s.whole, s.use.name)
		}
		t.scaling = s
	}
	return slices.DeleteFunc(tensors, func(t *tensor) bool { return bound[t] || scalesActivations(t.name) })
}

func (t *tensor) holdsCodes() bool {
	return t.kind == "F8_E4M3" || t.kind == "NVFP4" || t.kind == "U8" || t.kind == "I8" || t.kind == "U32"
}

// grid is a tensor of scales, as a view of their codes sees it.
type grid struct {
	scales, codes *tensor
	float         op.Float
	// Each scale is for a block of height by width weights. A matrix has columns of them, and the next lies stride rows on.
	height, width, columns, stride int
}

var scaleTypes = map[string]op.Float{"F32": op.F32, "F16": op.F16, "BF16": op.BF16, "F8_E4M3": op.F8, "F8_E8M0": op.E8M0, "U8": op.E8M0}

// blockSides are the sizes that the blocks of a grid may have. With two or more blocks in a line, only one can fit.
var blockSides = []int{128, 256, 64, 32, 16}

// newGrid tells by the shape of some scales whether each is for a matrix, a row, a group or a square.
func newGrid(scales, codes *tensor, columns int) (grid, error) {
	scales.used = true
	float, known := scaleTypes[scales.kind]
	if !known {
		return grid{}, codes.misscaled(scales)
	}
	stack, shape := codes.scaling.shape, scales.shape
	rows := stack[len(stack)-2]
	g := grid{scales: scales, codes: codes, float: float, height: rows, width: columns, columns: 1}
	if count, _ := elements(shape); count == 1 {
		return g, nil
	}
	if stack = stack[:len(stack)-2]; len(shape) < len(stack) || !slices.Equal(shape[:len(stack)], stack) {
		return g, codes.misscaled(scales)
	}
	if shape = shape[len(stack):]; len(shape) == 4 && shape[1] == 1 && shape[3] == 1 { // ModelOpt's squares
		shape = []int{shape[0], shape[2]}
	}
	fits := func(height, width int) bool {
		g.height, g.width, g.stride, g.columns = height, width, op.CeilDiv(rows, height), op.CeilDiv(columns, width)
		return slices.Equal(shape, []int{g.stride, g.columns}) || g.columns == 1 && (slices.Equal(shape, []int{g.stride}) || len(shape) == 0 && g.stride == 1)
	}
	if fits(rows, columns) || fits(1, columns) ||
		len(stack) > 0 && len(shape) == 1 && rows%2 == 0 && fits(rows/2, columns) || // one for gate and one for up
		len(shape) == 2 && slices.ContainsFunc(blockSides, func(side int) bool { return fits(1, side) || fits(side, side) }) {
		return g, nil
	}
	return g, codes.misscaled(scales)
}

func (t *tensor) misscaled(scales *tensor) error {
	return fmt.Errorf("%s: the tensor %q (%q %v) cannot be scaled by %q (%q %v); the file is damaged, or its format is not one of %s",
		t.file.Name(), t.name, t.kind, t.scaling.shape, scales.name, scales.kind, scales.shape, supportedFormats)
}

// row returns the row of scales for one of the view's rows.
func (g grid) row(row int) int {
	s := g.codes.scaling
	if g.codes.order != nil {
		row = g.codes.order(row)
	}
	row += int((g.codes.offset - s.offset) / s.rowBytes)
	rows := s.shape[len(s.shape)-2]
	return row/rows*g.stride + row%rows/g.height
}

// read fills dst with scales for each of some rows, from a column of the grid on.
func (g grid) read(dst []byte, row, rows, column int) error {
	view := *g.scales
	view.order = g.row
	return view.readRows(dst, row, rows, g.columns*g.float.Size(), column*g.float.Size())
}

// sharedBy reports whether each run of n rows has the same scales, in this view and in its likes in a stack.
func (g grid) sharedBy(n int) bool {
	rows := g.codes.shape[0]
	shared := g.height%n == 0 && rows%n == 0 && g.codes.bytes/g.codes.scaling.rowBytes%int64(n) == 0
	for row := 0; shared && row < rows; row += n {
		shared = g.row(row) == g.row(row+n-1)
	}
	return shared
}

func (g grid) damaged() error {
	return fmt.Errorf("%s: the tensor %q has a scale that gives no numbers: %w", g.scales.file.Name(), g.scales.name, ErrDamaged)
}
