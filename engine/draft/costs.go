package draft

import (
	"math"
	"time"
)

// costs learn what a step takes with each number of rows. That depends on the device, the model and the depth, and a shared
// machine's speed drifts. So each count has its own factor, on a level that they all move.
type costs struct {
	level   float64 // seconds
	factors []factor
	steps   int
}

type factor struct {
	value       float64
	seen, since int // how often, and the last step at which
}

// staleAfter is the steps after which a count is tried afresh, as its text has grown and a first try may have been unlucky.
const staleAfter = 512

// hope is the cost of rows that were never tried. It errs towards trying them.
func hope(rows int) float64 { return 1 + 0.08*float64(rows-1) }

func (c *costs) known(rows int) bool {
	return rows < len(c.factors) && c.factors[rows].seen > 0 && c.steps-c.factors[rows].since < staleAfter
}

// of returns the cost of some rows, in units of the level.
func (c *costs) of(rows int) float64 {
	below, above := c.nearest(rows, -1), c.nearest(rows, 1)
	if above == 0 { // so it goes on as from the fewest that are known
		below, above = c.nearest(1, 1), below
	}
	switch {
	case below == rows || above == rows:
		return c.factors[rows].value
	case above == 0:
		return hope(rows)
	case below == above:
		return c.factors[below].value * hope(rows) / hope(below)
	case below == 0: // here too it errs towards trying, or a text that always drafts would never learn what it could save
		return c.factors[above].value * math.Sqrt(float64(rows)/float64(above))
	default:
		low, high := c.factors[below].value, c.factors[above].value
		return low + max(high-low, 0)*float64(rows-below)/float64(above-below)
	}
}

// nearest returns the first known count from one on, in a direction, or 0.
func (c *costs) nearest(rows, way int) int {
	for ; rows > 0 && (way < 0 || rows < len(c.factors)); rows += way {
		if c.known(rows) {
			return rows
		}
	}
	return 0
}

func (c *costs) note(rows int, took time.Duration) {
	const levelRate, mostWeight, worstSurprise = 0.25, 8, 1.5
	seconds := max(took.Seconds(), 1e-9)
	if c.steps++; c.level == 0 {
		c.level = seconds / hope(rows)
	}
	if !c.known(rows) {
		c.factors = append(c.factors, make([]factor, max(rows+1-len(c.factors), 0))...)
		c.factors[rows] = factor{seconds / c.level, 1, c.steps}
		return
	}
	f := &c.factors[rows]
	surprise := min(max(seconds/(c.level*f.value), 1/worstSurprise), worstSurprise)
	f.seen, f.since = min(f.seen+1, mostWeight), c.steps
	f.value, c.level = f.value*math.Pow(surprise, 1/float64(f.seen+1)), c.level*math.Pow(surprise, levelRate)
}
