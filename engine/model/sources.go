package model

import (
	"exoc/engine/op"
	"exoc/engine/weights"
)

// sources is a weights.Source for a drafter, which has only some of its tensors. It returns where a tensor or a module is.
type sources func(name string) weights.Source

func (s sources) Has(name string) bool { return s(name).Has(name) }

func (s sources) Matrix(module string, rows, columns int) (op.Matrix, error) {
	return s(module).Matrix(module, rows, columns)
}

func (s sources) Vector(name string, length int) ([]float32, error) {
	return s(name).Vector(name, length)
}
