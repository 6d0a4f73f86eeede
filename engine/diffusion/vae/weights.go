package vae

import (
	"encoding/binary"
	"math"

	"exoc/engine/op"
)

// view is some of a module's outputs as f32, with zeros up to whole units of channels. Equal views are loaded once.
type view struct {
	op.Matrix
	outputs op.Range
	inputs  int
	// terms is 1, or for filters of 3 by 3 op.TileTerms. Those have a matrix for each, one below the other.
	terms int
}

// spreading is the G of Winograd's F(2×2, 3×3): term 4i+j of a filter g is (GgGᵀ)ᵢⱼ.
var spreading = [4][3]float32{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}

func (view) Format() op.Format { return op.Format{Float: op.F32} }

func (v view) Shape() (rows, columns int) { return v.terms * padded(v.outputs.Len()), padded(v.inputs) }

func (v view) Read(dst *op.Slab, row, column int) error {
	clear(dst.Codes)
	_, columns := v.Matrix.Shape()
	var stored op.Slab
	stored.Resize(v.Matrix.Format(), 1, columns)
	height, taps := padded(v.outputs.Len()), columns/v.inputs
	for r := range dst.Rows {
		term, output := (row+r)/height, v.outputs.Start+(row+r)%height
		if output >= v.outputs.End {
			continue
		} else if err := v.Matrix.Read(&stored, output, 0); err != nil {
			return err
		}
		shares := []float32{1}
		if v.terms > 1 {
			shares = make([]float32, 9)
			for tap := range shares {
				shares[tap] = spreading[term/4][tap/3] * spreading[term%4][tap%3]
			}
		}
		for c := range min(dst.Columns, v.inputs-column) {
			var sum float32
			for tap, share := range shares { // of the last frame
				if share != 0 {
					sum += share * stored.At(0, (column+c+1)*taps-len(shares)+tap)
				}
			}
			binary.LittleEndian.PutUint32(dst.Codes[4*(r*dst.Columns+c):], math.Float32bits(sum))
		}
	}
	return nil
}

// viewed returns a view of a module of some shape.
func (n *network) viewed(module string, rows, columns int, v view) op.Linear {
	v.Matrix = n.Linear(module, rows, columns).Weight.Matrix
	bias := make([]float32, padded(v.outputs.Len()))
	copy(bias, n.Vector(module+".bias", rows)[v.outputs.Start:v.outputs.End])
	return op.Linear{Weight: op.Whole(v), Bias: bias}
}

func (n *network) linear(module string, rows int, outputs op.Range, inputs int) op.Linear {
	return n.viewed(module, rows, inputs, view{outputs: outputs, inputs: inputs, terms: 1})
}

func (n *network) whole(module string, outputs, inputs int) op.Linear {
	return n.linear(module, outputs, op.Range{End: outputs}, inputs)
}

func (n *network) filters(module string, outputs, inputs, frames int) op.Linear {
	return n.viewed(module, outputs, inputs*frames*9, view{outputs: op.Range{End: outputs}, inputs: inputs, terms: op.TileTerms})
}
