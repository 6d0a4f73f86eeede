package grammar

import "errors"

// A budget bounds the time and memory that one schema or pattern may take. A unit is about 10 ns.
type budget struct {
	left   int
	shared *Budget
}

const (
	maxWork       = 50_000_000
	maxSharedWork = 4 * maxWork
	stateCost     = 200
	edgeCost      = 10
)

var errTooComplex = errors.New("it is too complex to enforce; simplify it")

func newBudget() *budget { return new(Budget).part() }

func (b *budget) spend(units int) (enough bool) {
	b.left, b.shared.spent = b.left-units, b.shared.spent+units
	return b.left >= 0 && !b.shared.Spent()
}

// A Budget bounds the work on several schemas together, and on the rules that are later made of them.
// Its zero value is whole. It and its schemas are for one goroutine.
type Budget struct{ spent int }

// Spent reports whether some schema or rule was refused for want of more.
func (b *Budget) Spent() bool { return b.spent > maxSharedWork }

func (b *Budget) part() *budget { return &budget{maxWork, b} }
