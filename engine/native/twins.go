package native

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// manyMatrices, over all ranks of a stage, take about a tenth of a second to record.
const manyMatrices = 100_000

// twins returns for each rank the one that stands for it. In a large plan that is the least roomy of those in its
// stage whose parts are of the same size, to well within the slack.
func (s *Sketch) twins(plan nn.Plan, sites []Site) (twins []int) {
	same := func(a, b float64) bool { return math.Abs(a-b) <= a/slackParts/4 }
	for stage, own := range plan {
		ranks, shares, total := plan.Ranks(stage), slices.Clone(own.Shares), 0.0
		for _, share := range shares {
			total += share
		}
		var order []int
		for i := range shares {
			shares[i], order, twins = shares[i]/total, append(order, i), append(twins, ranks.Start+i)
		}
		if len(sites)*len(s.source.matrices) < manyMatrices {
			continue
		}
		weights, caches := make([]float64, len(shares)), make([]float64, len(shares))
		for i, b := range s.blocks {
			count := s.count(s.slicesOf(plan, stage), i)
			for rank, p := range b.portions(nil, shares, own.Context) {
				weights[rank] += count * p.weights * b.shared.bytes
				caches[rank] += count * p.cache * float64(min(b.attended+b.state, 1))
			}
		}
		all := sites[ranks.Start:ranks.End]
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(all[a].Free, all[b].Free) })
		for _, a := range order {
			twin := order[slices.IndexFunc(order, func(b int) bool {
				return a == b || min(a, b) > 0 && twins[ranks.Start+b] == ranks.Start+b && all[a].Device == all[b].Device && all[a].Threads == all[b].Threads &&
					same(weights[a], weights[b]) && same(caches[a], caches[b])
			})]
			twins[ranks.Start+a] = ranks.Start + twin
		}
	}
	return twins
}

// recordOnce records the ranks that stand for others, side by side, and leaves a planner nothing to record.
// The others get no program to fit, unless places must be counted over all ranks.
func (s *Sketch) recordOnce(p *planner, plan nn.Plan, twins []int) error {
	programs := make([]*op.Program, len(twins))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for rank, twin := range twins {
		if programs[rank] = new(op.Program); twin == rank {
			group.Go(func() (err error) {
				m := *s.m
				m.Taps = tapsOf(s.drafter)
				programs[rank], err = record(s.source, &m, s.o.rounding(), plan, rank)
				return err
			})
		}
	}
	err := group.Wait()
	for rank, twin := range twins {
		if s.hasPlaces() {
			programs[rank] = programs[twin]
		}
	}
	p.recorded[fmt.Sprint(plan, tapsOf(s.drafter))], p.recorded[fmt.Sprint(plan, tapsOf(nil))] = programs, programs // taps only add a little
	return err
}

func (s *Sketch) hasPlaces() bool { return s.window > 0 || len(s.full.States) > 0 }
