package native

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"maps"
	"slices"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/studio"
)

// Memory is planned for square pictures, with so many tokens along a side. The usual one has 1024 pixels there, and the largest four times its area.
const leastSide, usualSide, largestArea = 16, 64, 4

// component is a work with its sizes.
type component struct {
	studio.Work
	weights, rest int64
}

func (c component) bytes() int64 { return c.weights + c.rest }

// workload is what a rank runs for one picture. Its share of the transformer comes first.
type workload []component

func (p *painterPlanner) load(plan diffusion.Plan, seats []Seat, rank, side int) (workload, error) {
	works, err := p.m.Works(plan, rank, image.Pt(side, side).Mul(p.m.Unit))
	l, s := make(workload, len(works)), seats[rank].studio(p.o.chunk(seats), p.o.kvType())
	for i := 0; i < len(works) && err == nil; i++ {
		l[i].Work = works[i]
		l[i].weights, l[i].rest, err = s.Size(works[i])
	}
	return l, err
}

// largest decides what a workload needs if its components take turns.
func (l workload) largest() component {
	return slices.MaxFunc(l, func(a, b component) int { return cmp.Compare(a.bytes(), b.bytes()) })
}

func (l workload) weights() (bytes int64) {
	for _, c := range l {
		bytes += c.weights
	}
	return bytes
}

// whole returns what it needs for all to stay loaded. A partial picture is decoded while the transformer is at work.
func (l workload) whole() int64 {
	var rest int64
	for _, c := range l[1:] {
		rest = max(rest, c.rest)
	}
	return l.weights() + l[0].rest + rest
}

// ample is also enough for the largest picture, if they then take turns.
func (l workload) ample() int64 {
	bytes := l.whole()
	for _, c := range l {
		bytes = max(bytes, c.weights+largestArea*c.rest)
	}
	return bytes
}

// preload holds those that the first picture would not unload again.
func (l workload) preload(ctx context.Context, s *studio.Studio) error {
	room := s.Memory
	if room < l.whole() {
		room -= l.largest().bytes()
	}
	for _, c := range l {
		if c.weights <= room {
			if err := s.Hold(ctx, c.Work); err != nil {
				return err
			}
			room -= c.weights
		}
	}
	return nil
}

// The levels of a rank's needs: its components in turn for the least picture and for the usual one, all together, and ample.
const (
	leastNeed = iota
	usualNeed
	wholeNeed
	ampleNeed
)

// hostBytes is what rank 0 keeps outside its studio.
func (p *painterPlanner) hostBytes() int64 { return p.m.HostBytes(slices.Max(p.m.Steps[:])) }

// fit meets the highest level of need that each memory can, and deals out what is left of it by size.
func (p *painterPlanner) fit(l *painterLayout) error {
	needs, least := make([][ampleNeed + 1]int64, len(l.seats)), make([]component, len(l.seats))
	l.loads, l.memory, l.level = make([]workload, len(l.seats)), slices.Repeat([]int64{boundless}, len(l.seats)), ampleNeed
	for rank := range l.seats {
		small, err := p.load(l.plan, l.seats, rank, leastSide)
		if err != nil {
			return err
		}
		usual, err := p.load(l.plan, l.seats, rank, usualSide)
		if err != nil {
			return err
		}
		l.loads[rank], least[rank] = usual, small.largest()
		needs[rank] = [...]int64{least[rank].bytes(), usual.largest().bytes(), usual.whole(), usual.ample()}
	}
	free := maps.Clone(p.free)
	free[0] -= p.hostBytes()
	for _, b := range budgetsOf(l.seats, free) {
		var sums [ampleNeed + 1]int64
		for _, rank := range b.ranks {
			for level, bytes := range needs[rank] {
				sums[level] += bytes
			}
		}
		if sums[leastNeed] > b.free {
			who := "the model"
			if len(b.ranks) == 1 {
				who += "'s " + least[b.ranks[0]].Name
			}
			return fmt.Errorf("%w%s: %s needs %s even with no other component loaded, but %s is free; use a quantized model, or more machines",
				ErrNoRoom, b.place, who, size(sums[leastNeed]), size(b.free))
		}
		level := most(leastNeed, ampleNeed, 1, func(level int) bool { return sums[level] <= b.free })
		for _, rank := range b.ranks {
			spare := float64(b.free-sums[level]) * float64(needs[rank][ampleNeed]) / float64(sums[ampleNeed])
			l.memory[rank] = min(l.memory[rank], needs[rank][level]+int64(spare))
		}
		l.level = min(l.level, level)
	}
	return nil
}
