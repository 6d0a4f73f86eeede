package weights

import (
	"math"
	"slices"
	"strings"

	"exoc/engine/op"
)

// Vector implements Source.
func (c *Checkpoint) Vector(name string, length int) ([]float32, error) {
	t, err := c.find(name)
	if err != nil {
		return nil, err
	}
	// mflux and llama.cpp quantize whatever has two dimensions, even a table of positions.
	module, table := strings.TrimSuffix(name, ".weight"), c.width(name) > 0 && t.shape[0] > 0
	switch count, _ := elements(t.shape); {
	case table && c.width(module+".scales") > 0 && length%t.shape[0] == 0:
		return decoded(c.storedMatrix(module, t.shape[0], length/t.shape[0]))
	case count != int64(length):
		return nil, t.misfit([]int{length})
	case table && blockTypes[t.kind] != nil:
		return decoded(c.loneMatrix(t))
	}
	float, err := t.float()
	if err != nil {
		return nil, err
	}
	raw, values, rows := make([]byte, length*float.Size()), make([]float32, length), 1
	if t.order != nil {
		rows = t.shape[0]
	}
	if err := t.readRows(raw, 0, rows, len(raw)/rows, 0); err != nil {
		return nil, err
	}
	offset := c.layout.offsetNorms && strings.HasSuffix(name, "norm.weight") && !strings.HasSuffix(name, "linear_attn.norm.weight") &&
		(!allZero(raw) || !c.followsZeros(t))
	for i := range values {
		values[i] = float.At(raw, i)
		if offset {
			values[i]++
		} else if t.logarithms {
			values[i] = -float32(math.Exp(float64(values[i])))
		}
	}
	return values, nil
}

// decoded returns the numbers of a matrix, unless that came with an error.
func decoded(m op.Matrix, err error) ([]float32, error) {
	if err != nil {
		return nil, err
	}
	rows, columns := m.Shape()
	var slab op.Slab
	if err := op.Whole(m).ReadPanel(&slab, 0, rows); err != nil {
		return nil, err
	}
	values := make([]float32, rows*columns)
	for i := range values {
		values[i] = slab.At(i/columns, i%columns)
	}
	return values, nil
}

func allZero(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}

// followsZeros reports whether the last matrix before a tensor, or else the last of its file, ends in zeros.
// That tells a download that stopped early from a norm that was never trained. The first must stay zeros, to be refused.
func (c *Checkpoint) followsZeros(t *tensor) bool {
	var nearest *tensor
	for _, m := range c.tensors { // differences wrap around, which puts what comes after behind what comes before
		if m.file == t.file && len(m.shape) == 2 && m.bytes > 0 && (nearest == nil || uint64(t.offset-m.offset) < uint64(t.offset-nearest.offset)) {
			nearest = m
		}
	}
	if nearest == nil {
		return false
	}
	end := make([]byte, min(nearest.bytes, 1024))
	return nearest.readAt(end, nearest.bytes-int64(len(end))) != nil || allZero(end)
}
