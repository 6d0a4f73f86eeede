package bench

import (
	"context"
	"fmt"
	"time"

	"exoc/engine/op"
	"exoc/engine/schedule"
)

// RowCost is what a step of one sequence takes with so many rows, which all draw a token.
type RowCost struct {
	Rows         int     `json:"rows"`
	Milliseconds float64 `json:"step_ms"`
	// Cost is relative to the first count that was timed: the median over the rounds, so that drift cancels.
	Cost              float64 `json:"cost"`
	BandwidthFraction float64 `json:"bandwidth_fraction"`
	PeakFraction      float64 `json:"peak_fraction"`
}

// timeRows takes a step of each count of rows in turn, for as many rounds as there are Tokens, after one to warm up.
// Every step starts at the same depth.
func (r *run) timeRows(ctx context.Context, s Settings) error {
	r.rounds = make([][]time.Duration, len(s.Rows))
	for round := range 1 + s.Tokens {
		for i, rows := range s.Rows {
			if err := r.guess(ctx, s.Depth, rows); err != nil {
				return err
			} else if round > 0 {
				r.rounds[i] = append(r.rounds[i], r.elapsed)
			}
		}
	}
	return nil
}

// guess times a step of one row and random guesses, and takes it back.
func (r *run) guess(ctx context.Context, depth, rows int) error {
	q, drawn := r.sequences[0], drawCounter(1)
	r.give(rows)
	for _, token := range q.Tokens[depth+1:] {
		q.Drafts = append(q.Drafts, schedule.Draft{Token: token, Mask: &drawn})
	}
	q.Tokens, q.DrawFrom = q.Tokens[:depth+1], depth
	if err := r.finish(ctx); err != nil {
		return err
	} else if int(drawn) != rows {
		return fmt.Errorf("a step had room for only %d of %d rows; time fewer", drawn, rows)
	}
	r.model.Confirm(q)
	r.model.Keep(q, depth)
	return nil
}

// drawCounter masks nothing. It is asked once for each guess that gets a row.
type drawCounter int

func (c *drawCounter) AppendMask(dst []uint32) ([]uint32, bool) {
	*c++
	return dst, false
}

func (r *run) rowCosts(s Settings, m Machine) (costs []RowCost) {
	for i, times := range r.rounds {
		var ratios []float64
		for round, t := range times {
			ratios = append(ratios, t.Seconds()/r.rounds[0][round].Seconds())
		}
		step := stepRecord{[]op.Span{{Position: int32(s.Depth), Rows: int32(s.Rows[i])}}, s.Rows[i]}
		each, done := median(times), r.work(step)
		costs = append(costs, RowCost{s.Rows[i], 1e3 * each.Seconds(), median(ratios), done.bandwidthShare(m, each), done.peakShare(m, each)})
	}
	return costs
}
