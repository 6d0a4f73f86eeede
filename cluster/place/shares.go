package place

import (
	"math"
	"slices"

	"exoc/engine/native"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// alike is how far apart two measurements of one kind of machine may be.
const alike = 1.1

// dealer shares a model out among the ranks of a ring.
type dealer struct {
	sketch *native.Sketch
	sites  []native.Site
	// paces are the ranks' speeds, but the same for like machines.
	paces []float64
	// given are the user's shares, or nil.
	given []float64
	// caution scales the estimates of memory.
	caution float64
}

// evened gives like sites their mean speed.
func evened(speeds []float64, sites []native.Site) []float64 {
	paces := make([]float64, len(sites))
	for i, a := range sites {
		count := 0.0
		for j, b := range sites {
			if a.Device == b.Device && a.Threads == b.Threads && a.Chip == b.Chip && max(speeds[i], speeds[j]) <= alike*min(speeds[i], speeds[j]) {
				paces[i], count = paces[i]+speeds[j], count+1
			}
		}
		paces[i] /= count
	}
	return paces
}

func sum(numbers []float64) (total float64) {
	for _, x := range numbers {
		total += x
	}
	return total
}

// deal returns the fastest plan of some stages that fits, or nil. It is cramped if memory kept it from a faster one.
func (d *dealer) deal(z *native.Scales, stages []op.Range, byContext bool) (plan nn.Plan, cramped bool) {
	const attempts = 16
	layers := d.sketch.Layers
	layerBytes := float64(d.sketch.Weights) / float64(layers)
	plan = make(nn.Plan, len(stages))
	paces, most := make([]float64, len(stages)), make([]int, len(stages))
	for i, ranks := range stages {
		plan[i] = nn.Stage{Shares: make([]float64, ranks.Len()), Context: byContext && ranks.Len() > 1}
		paces[i], most[i] = sum(d.paces[ranks.Start:ranks.End]), layers
	}
	for range attempts {
		if !d.dealLayers(plan, stages, paces, most) {
			break
		}
		fits := true
		for i, ranks := range stages {
			excess, shared, capped := d.dealShares(z, plan, i, ranks)
			if cramped = cramped || capped; excess > 0 {
				own := plan[i].Layers.Len()
				fits, cramped, most[i] = false, true, own-int(math.Ceil(excess/max(shared/float64(max(own, 1)), layerBytes)))
			}
		}
		if fits {
			return plan, cramped
		} else if d.given != nil {
			break
		}
	}
	return nil, true
}

// dealLayers gives each stage one, and the rest to the fastest that have room, since a token passes them one after the other.
func (d *dealer) dealLayers(plan nn.Plan, stages []op.Range, paces []float64, most []int) bool {
	layers, counts := d.sketch.Layers, make([]float64, len(plan))
	if d.given != nil {
		for i, ranks := range stages {
			counts[i] = sum(d.given[ranks.Start:ranks.End])
		}
		for i, stage := range nn.PipelinePlan(layers, counts) {
			plan[i].Layers = stage.Layers
		}
		return true
	}
	for range layers {
		best := -1
		for i, count := range counts {
			if int(count) < most[i] && (best < 0 || counts[best] > 0 && (count == 0 || paces[i] > paces[best] || paces[i] == paces[best] && count < counts[best])) {
				best = i
			}
		}
		if best < 0 {
			return false
		}
		counts[best]++
	}
	next := 0
	for i, count := range counts {
		plan[i].Layers = op.Range{Start: next, End: next + int(count)}
		next = plan[i].Layers.End
	}
	return len(plan) > layers || !slices.Contains(counts, 0)
}

// dealShares has a stage's ranks take as long as each other, as far as they have room. If they do not fit it returns by how many bytes.
func (d *dealer) dealShares(z *native.Scales, plan nn.Plan, stage int, ranks op.Range) (excess, shared float64, capped bool) {
	const attempts, leastStep = 7, 1.0 / 512
	var needs, most [native.MaxShards]float64
	shares, paces := plan[stage].Shares, d.paces[ranks.Start:ranks.End]
	if d.given != nil {
		paces = d.given[ranks.Start:ranks.End]
	}
	for i := range shares {
		most[i] = 1
	}
	for attempt := 0; attempt < attempts && pour(shares, paces, most[:len(shares)]); attempt++ {
		shared = z.Needs(needs[:], plan, stage, ranks.Start, d.sites)
		fits := true
		excess = 0
		for i, site := range d.sites[ranks.Start:ranks.End] {
			over := d.caution*needs[i] - float64(site.Free)
			if excess += over; over > 0 { // a share is cut into units, so a small step may change nothing
				fits, most[i] = false, shares[i]-max(over/shared, shares[i]*leastStep*float64(int(1)<<attempt))
			}
		}
		if fits {
			return 0, shared, attempt > 0
		} else if excess > 0 || d.given != nil {
			break
		}
	}
	return max(excess, 1), shared, true
}

// pour shares out 1 in proportion to some paces, but none beyond its most.
func pour(shares, paces, most []float64) bool {
	if slices.Min(most) <= 0 || sum(most) < 1 {
		return false
	}
	clear(shares)
	for spilled := true; spilled; {
		left, pace := 1.0, 0.0
		for i, share := range shares {
			if share == most[i] {
				left -= share
			} else {
				pace += paces[i]
			}
		}
		spilled = false
		for i := range shares {
			if shares[i] != most[i] {
				shares[i] = min(left*paces[i]/pace, most[i])
				spilled = spilled || shares[i] == most[i]
			}
		}
	}
	return true
}

// sharesOf returns those of native.Options that give a plan. In a pipeline they count layers.
func sharesOf(plan nn.Plan) (shares []float64) {
	const digits = 1e6
	for _, stage := range plan {
		for _, share := range stage.Shares {
			if len(plan) > 1 {
				share *= float64(stage.Layers.Len())
			}
			shares = append(shares, max(math.Round(share*digits), 1)/digits)
		}
	}
	return shares
}
