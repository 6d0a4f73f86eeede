package op

// Range is the integers from Start up to, but not including, End.
type Range struct{ Start, End int }

// Len returns how many integers the range holds.
func (r Range) Len() int { return r.End - r.Start }

// Contains reports whether i lies in the range.
func (r Range) Contains(i int) bool { return r.Start <= i && i < r.End }

// Times turns a range of units into the range of their elements, n to a unit.
func (r Range) Times(n int) Range { return Range{r.Start * n, r.End * n} }

// Plus moves the range.
func (r Range) Plus(n int) Range { return Range{r.Start + n, r.End + n} }

// Within reports whether the range is well formed and lies in [0, n).
func (r Range) Within(n int) bool { return 0 <= r.Start && r.Start <= r.End && r.End <= n }

// CeilDiv returns how many pieces of the given size cover n.
func CeilDiv(n, size int) int { return (n + size - 1) / size }

// LeastMultiple returns the least common multiple of two positive numbers.
func LeastMultiple(a, b int) int {
	multiple := a
	for multiple%b != 0 {
		multiple += a
	}
	return multiple
}
