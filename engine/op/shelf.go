package op

import (
	"fmt"
	"math"
)

// An image has too many rows for one step, and each block needs all of them from the block before. So its rows lie on shelves, which are
// arrays of f32 that stay on the device, and a step takes a run of them through one section of a program.

// Section starts the next section. The ops before the first are section 0. No value lives on from one section to another.
type Section struct{}

// Fetch copies rows of a shelf, which are as wide as Out, from the step's Base on.
type Fetch struct {
	Shelf int // an index into Program.Shelves
	Out   Value
}

// Stash copies them back.
type Stash struct {
	In    Value
	Shelf int
}

// Vector is some numbers of a shelf, from Offset on. The zero value is none.
type Vector struct{ Shelf, Offset, Len int }

// Modulate stores or adds x*Scale + Shift, where x is a row of In. With an Epsilon, x is first given a mean of 0 and a variance of 1.
// There may be no Shift.
type Modulate struct {
	In           Value
	Epsilon      float32
	Scale, Shift Vector
	Finish       Finish
	Out          Value
}

// Shelved is the Runner of a program with shelves. They start with anything. A range is checked.
type Shelved interface {
	Runner
	Write(shelf, offset int, numbers []float32) error
	Read(shelf, offset int, numbers []float32) error
}

// Values implements Op.
func (Section) Values() []Value { return nil }

// Values implements Op.
func (o Fetch) Values() []Value { return []Value{o.Out} }

// Values implements Op.
func (o Stash) Values() []Value { return []Value{o.In} }

// Values implements Op.
func (o Modulate) Values() []Value { return []Value{o.In, o.Out} }

// shelving is an op that has room for so many rows, from 0 on.
type shelving interface{ rows(*Program) int }

func (o Fetch) rows(p *Program) int { return p.Shelves[o.Shelf] / max(o.Out.Width, 1) }
func (o Stash) rows(p *Program) int { return p.Shelves[o.Shelf] / max(o.In.Width, 1) }

func (Section) check(*Program) error { return nil }

func (o Fetch) check(p *Program) error {
	return require(!o.Out.Drawn, p.Holds(Vector{Shelf: o.Shelf}))
}

func (o Stash) check(p *Program) error { return Fetch{o.Shelf, o.In}.check(p) }

func (o Modulate) check(p *Program) error {
	fits := func(v Vector) bool { return p.Holds(v) && v.Len == o.In.Width && v.Offset%StackUnit == 0 }
	return require(apart(o), !o.In.Drawn, o.In.Width == o.Out.Width, o.In.Width%StackUnit == 0, o.Finish <= Add,
		fits(o.Scale), o.Shift == Vector{} || fits(o.Shift))
}

// Holds reports whether a vector lies on one of the program's shelves.
func (p *Program) Holds(v Vector) bool {
	floats, ok := at(p.Shelves, v.Shelf)
	return ok && Range{End: v.Len}.Plus(v.Offset).Within(floats)
}

// Sections has the ops of each, and the rows that its shelves have room for.
type Sections []struct {
	Ops  Range
	Rows int
}

// Sections returns those of a checked program.
func (p *Program) Sections() Sections {
	all := Sections{{Rows: math.MaxInt32}}
	for i, o := range p.Ops {
		last := &all[len(all)-1]
		switch o := o.(type) {
		case Section:
			all = append(all, Sections{{Range{i + 1, i + 1}, math.MaxInt32}}...)
			continue
		case shelving:
			last.Rows = min(last.Rows, o.rows(p))
		}
		last.Ops.End = i + 1
	}
	return all
}

// Check returns an error unless a step names a section, and stays on its shelves.
func (s Sections) Check(step *Step) error {
	section, ok := at(s, int(step.Section))
	if !ok || !(Range{End: len(step.Tokens)}).Plus(int(step.Base)).Within(section.Rows) {
		return fmt.Errorf("step: section %d of %d has no room for %d rows from %d on", step.Section, len(s), len(step.Tokens), step.Base)
	}
	return nil
}
