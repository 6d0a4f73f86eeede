package native

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"exoc/engine/model"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Shape is a model with made-up weights.
type Shape struct {
	// Config is a config.json of any family. What it says of quantization is ignored.
	Config json.RawMessage
	Format op.Format
	// Layers, if not 0, keeps only so many in a row; see model.Model.KeepLayers.
	Layers int
	// Filled has the caches start full of noise, for sequences that Skip to a depth.
	Filled bool
}

// LoadRandom loads a shape.
func LoadRandom(ctx context.Context, shape Shape, o Options) (*Loaded, error) {
	o, err := o.WithoutDrafts()
	if err == nil {
		o, err = o.Complete()
	}
	if err != nil {
		return nil, err
	}
	m, err := origin{Shape: &shape}.open()
	if err != nil {
		return nil, err
	}
	return start(ctx, m, o, nil)
}

func (s *Shape) model() (*model.Model, error) {
	m, err := model.FromJSON(s.Config)
	if err != nil || s.Layers == 0 {
		return m, err
	}
	return m, m.KeepLayers(s.Layers)
}

func (s *Shape) source() weights.Source { return madeUp{weights.Random{Format: s.Format}} }

// madeUp keeps random weights as near to a real model's as timing needs.
type madeUp struct{ weights.Random }

// Matrix falls back to smaller groups, as converters do, where the format's do not divide a row.
func (m madeUp) Matrix(module string, rows, columns int) (op.Matrix, error) {
	f := &m.Format
	if f.TwoLevel && columns%op.ScaleBlock != 0 {
		*f = op.Format{Bits: min(max(f.Bits, 4), 5), Float: op.F16, Group: 32}
	}
	if f.Quantized() && !f.Integral() && f.Group > 32 && columns%f.Group != 0 {
		f.Group = 32
	}
	if f.Quantized() && columns%f.Group != 0 {
		*f = op.Format{Float: op.BF16}
	}
	return m.Random.Matrix(module, rows, columns)
}

func (m madeUp) Vector(name string, length int) ([]float32, error) {
	switch {
	case strings.HasSuffix(name, "bias"): // it would be the same in every row, and send all tokens to the same experts
		return make([]float32, length), nil
	case strings.Contains(name, "layernorm"): // layers then add little to a token's embedding, and each has a route of its own
		return slices.Repeat([]float32{0x1p-9}, length), nil
	case strings.HasSuffix(name, ".decay"): // a recurrent state must fade
		return slices.Repeat([]float32{-0.1}, length), nil
	}
	return m.Random.Vector(name, length)
}
