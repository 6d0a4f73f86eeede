package collective

// #include "collective.h"
import "C"

import (
	"slices"
	"time"

	"exoc/engine/op"
)

// Algorithm is a way to sum. collective.h gives their steps. All give the same bits.
type Algorithm string

// The algorithms.
const (
	OneShot Algorithm = "one-shot"
	Relay   Algorithm = "relay"
	Direct  Algorithm = "direct"
	Ring    Algorithm = "ring"
)

// Algorithms lists them: first those that send everything whole, then those that send each part once.
var Algorithms = []Algorithm{C.ONE_SHOT: OneShot, C.RELAY: Relay, C.DIRECT: Direct, C.RING: Ring}

// tunedBytes are the sizes that Tune times. Each stands for messages of up to twice its own.
var tunedBytes = [...]int{2 << 10, 8 << 10, 32 << 10, 128 << 10, pieceBytes}

// choices has an algorithm for each of those.
type choices [len(tunedBytes)]Algorithm

var untuned = choices{OneShot, OneShot, OneShot, Direct, Direct}

// Force makes every later call use one algorithm, or with "" the fastest again. All ranks must do the same.
func (g *Group) Force(a Algorithm) { g.forced = a }

// Chosen returns the algorithm for a sum of some size. Two ranks only ever need the first.
func (g *Group) Chosen(ranks op.Range, bytes int) Algorithm {
	if ranks.Len() <= 2 {
		return OneShot
	} else if g.forced != "" {
		return g.forced
	}
	c, tuned := g.choices[ranks]
	if !tuned {
		c = untuned
	}
	size := 0
	for size < len(c)-1 && bytes > 2*tunedBytes[size] {
		size++
	}
	return c[size]
}

func (g *Group) team(ranks op.Range, bytes int) C.Team {
	return C.Team{first: C.int32_t(ranks.Start), count: C.int32_t(ranks.Len()), algorithm: C.Algorithm(slices.Index(Algorithms, g.Chosen(ranks, bytes)))}
}

// Tune times the algorithms among some ranks, which all call it, and keeps the fastest for each size. So it
// also finds out whether they are cabled as a mesh or as a ring.
func (g *Group) Tune(ranks op.Range) error {
	if err := g.checkRanks(ranks); err != nil || ranks.Len() <= 2 || g.options.Crowded && !g.spansMachines(ranks) {
		return err // ranks that take turns on a core would only time the system's scheduler
	}
	defer g.Force(g.forced)
	var best choices
	candidates := Algorithms
	for size, bytes := range tunedBytes {
		times := make([]time.Duration, len(candidates))
		for i, a := range candidates {
			var err error
			if times[i], err = g.timeSum(ranks, a, bytes); err != nil {
				return err
			}
		}
		// Whole messages only get worse with size, and on a slow link they would take long to time.
		if best[size] = candidates[slices.Index(times, slices.Min(times))]; size > 0 && !slices.Contains(Algorithms[:C.DIRECT], best[size]) {
			candidates = Algorithms[C.DIRECT:]
		}
	}
	g.choices[ranks] = best
	return nil
}

// spansMachines gives all of the ranks the same answer.
func (g *Group) spansMachines(ranks op.Range) bool {
	return slices.ContainsFunc(g.ends[ranks.Start:ranks.End], func(e end) bool { return e.Secret != nil })
}

// timeSum gives all ranks the best of a few rounds, each by its slowest rank.
func (g *Group) timeSum(ranks op.Range, a Algorithm, bytes int) (time.Duration, error) {
	const rounds = 4
	data, own, all := make([]float32, bytes/4), make([]time.Duration, rounds), make([]time.Duration, rounds*ranks.Len())
	g.Force(a)
	for i := range own {
		start := time.Now()
		if err := g.Sum(ranks, data, len(data), op.F32); err != nil {
			return 0, err
		}
		own[i] = time.Since(start)
	}
	err := g.Gather(ranks, op.Bytes(own), op.Bytes(all))
	for i, took := range all {
		own[i%rounds] = max(own[i%rounds], took)
	}
	return slices.Min(own), err
}
