package nn

import (
	"slices"

	"exoc/engine/op"
)

// Relay is a value, beside the residual, that later layers need. It follows the residual to their stage.
type Relay struct {
	name  string
	width int
}

// Relayer is a Block that makes a Relay, or uses the last that was made. The zero Relay means that it does neither.
type Relayer interface {
	Relay(hidden int) (r Relay, makes bool)
}

// Crossing returns what some blocks, in their order, need from before them.
func Crossing(hidden int, blocks ...any) (needed []Relay) {
	known := []Relay{{}}
	for _, b := range blocks {
		if b, ok := b.(Relayer); ok {
			r, makes := b.Relay(hidden)
			if !makes && !slices.Contains(known, r) {
				needed = append(needed, r)
			}
			known = append(known, r)
		}
	}
	return needed
}

func (g *Graph) relayed(r Relay) op.Value { return g.value(r.name, r.width, false) }

// relay keeps a copy of x, which the layer is about to overwrite.
func (g *Graph) relay(r Relay, x Tensor) {
	g.emit(op.Normalize{In: x.value, Norm: x.norm, Scale: 1, Out: g.relayed(r)})
}
