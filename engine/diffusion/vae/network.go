package vae

import (
	"context"
	"fmt"
	"image"
	"math"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// The shelves. Those before the others hold maps: a block's input, its inner map and its shortcut are all that live at once.
const (
	factorShelf = iota + 3
	momentShelf
	shelves
)

// network is one half of an autoencoder, recorded for one size.
type network struct {
	nn.Recorder
	*Autoencoder
	name        string
	first, last features
	floats      [shelves]int
	positions   int
	passes      []func(*studio.Task)
}

// features is a map whose channels from width on are zeros.
type features struct {
	op.Map
	width int
}

func (f features) size() image.Point { return image.Pt(f.Width, f.Height) }

func padded(width int) int { return op.CeilDiv(width, op.StackUnit) * op.StackUnit }

func (a *Autoencoder) newNetwork(name string, size image.Point, width int) *network {
	n := &network{Recorder: nn.NewRecorder(a.source), Autoencoder: a, name: name}
	n.first = n.beside(size, width)
	return n
}

// beside finds a shelf for a map, other than those of some that live on. It takes the nearest in size.
func (n *network) beside(size image.Point, width int, living ...features) features {
	f := features{op.Map{Shelf: -1, Width: size.X, Height: size.Y, Channels: padded(width)}, width}
	need := f.Pixels() * f.Channels
	gap := func(shelf int) int { return max(need-n.floats[shelf], n.floats[shelf]-need) }
	for shelf := range factorShelf {
		if !slices.ContainsFunc(living, func(other features) bool { return other.Shelf == shelf }) && (f.Shelf < 0 || gap(shelf) < gap(f.Shelf)) {
			f.Shelf = shelf
		}
	}
	n.reserve(f.Shelf, need)
	return f
}

func (n *network) reserve(shelf, floats int) { n.floats[shelf] = max(n.floats[shelf], floats) }

// pass starts a section that so many rows go through.
func (n *network) pass(rows int) {
	section := n.Section()
	n.passes = append(n.passes, func(t *studio.Task) { t.Run(section, op.Range{End: rows}) })
}

func (n *network) work() (studio.Work, error) {
	for _, floats := range n.floats {
		n.Shelf(floats)
		if floats > math.MaxInt32 {
			n.Fail(fmt.Errorf("%w: the %s would need more than 8 GiB in one piece; ask for a smaller picture", studio.ErrNoRoom, n.name))
		}
	}
	program, err := n.Program()
	return studio.Work{Name: n.name, Program: program, Positions: n.positions}, err
}

// visitor is given each pixel of a map in turn.
type visitor func(x, y int, pixel []float32)

func (f features) visitRow(y int, row []float32, visit visitor) {
	for x := range f.Width {
		visit(x, y, row[x*f.Channels:][:f.width])
	}
}

// run has one visitor fill the first map, and shows the last to the other.
func (n *network) run(ctx context.Context, s *studio.Studio, fill, take visitor) error {
	work, err := n.work()
	if err != nil {
		return err
	}
	t, err := s.Start(ctx, work)
	if err != nil {
		return err
	}
	row := make([]float32, n.first.Width*n.first.Channels)
	for y := range n.first.Height {
		n.first.visitRow(y, row, fill)
		t.Write(n.first.Shelf, y*len(row), row)
	}
	for _, pass := range n.passes {
		pass(t)
	}
	var zero float32 // unless a number is not finite
	row = make([]float32, n.last.Width*n.last.Channels)
	for y := 0; y < n.last.Height && t.Err() == nil; y++ {
		n.last.visitRow(y, t.Read(n.last.Shelf, y*len(row), row), func(x, y int, pixel []float32) {
			for _, v := range pixel {
				zero += v * 0
			}
			take(x, y, pixel)
		})
	}
	if err = t.Close(); err == nil && zero != 0 {
		return fmt.Errorf("the %s: %w", n.name, op.ErrNotFinite)
	}
	return err
}
