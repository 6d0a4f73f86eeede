package native

import (
	"cmp"
	"slices"
	"time"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/engine/native/gpus"
	"exoc/engine/nn"
	"exoc/engine/op"
)

const boundless = 1 << 60

// Site is a machine that is only described, and has one rank.
type Site struct {
	// Device is "cpu", "metal" or "cuda". Sites with the same Chip round alike.
	Device, Chip string
	Threads      int
	// Free is the most that the rank's process may take, of a card's memory if it has its own.
	Free int64
	// Bandwidth is the bytes of weights that it reads in a second, and Compute its multiply-adds in one, if they are known.
	Bandwidth, Compute float64
	// Paused is as in Rating.
	Paused float64
}

func (site Site) onCPU() bool { return cmp.Or(site.Device, cpuDevice) == cpuDevice }

func (site Site) seat(rank int, free int64) Seat {
	seat := Seat{Threads: min(max(site.Threads, 1), MaxThreads), InstructionSet: site.Chip, Machine: rank, Cores: rank, Cards: rank}
	if !site.onCPU() {
		seat.GPU = &gpus.Verdict{
			Card: gpus.Card{Kind: site.Device}, Features: gpu.Features{Tiles: true},
			Info: driver.Info{Name: cmp.Or(site.Chip, site.Device), Free: free},
		}
	}
	return seat
}

// reserve returns what the process of one of some ranks takes, beyond all that a layout counts.
func (s *Sketch) reserve(site Site, rank, ranks int) int64 {
	bytes := site.reserve(rank, ranks, len(s.source.matrices), s.m.Vocabulary)
	if s.turns() {
		bytes += min(turningBytes, s.Weights)
	}
	return bytes
}

func (site Site) reserve(rank, ranks, matrices, vocabulary int) int64 {
	bytes := processBytes + site.Threads*threadBytes + (ranks-1)*linkBytes + matrices*matrixBytes
	if rank == 0 {
		bytes += vocabulary*tokenBytes + ranks*matrices*recordedBytes
	}
	return int64(bytes) + habitsOf(site.Device).runtime
}

func slack(bytes int64) int64 { return leastSlack + bytes/slackParts }

// Fitting is how a model lies on some sites.
type Fitting struct {
	// Options have a launch on them come to the same Plan and Context.
	Options Options
	Plan    nn.Plan
	Context int
	Ranks   []Fitted
	// CrowdedOut says that there is no room for the model's own drafter.
	CrowdedOut bool
	// These are of an image model. Step is about how long one takes at its usual size, InTurn says that rank 0 cannot keep all its components loaded,
	// and Small that there is room only for smaller pictures.
	Step          time.Duration
	InTurn, Small bool
}

// Fitted is one rank of a Fitting.
type Fitted struct {
	// Bytes is the most that its process takes, with Room as its Options.Memory.
	Weights, Bytes, Room int64
	// Files are those of the weights that it reads, or nil for all.
	Files []string
}

// Fit lays the model on sites as loading would, for some shares, split and stages. It records ranks, so it is not for searching.
func (s *Sketch) Fit(sites []Site, ways Ways, shares []float64, split string, stages int, roomy bool) (f Fitting, err error) {
	o, m := s.o, *s.m
	o.Launch, o.Shards, o.Shares, o.Split, o.Stages, o.Roomy = nil, len(sites), shares, split, stages, roomy
	if len(sites) == 1 {
		o.Payload = "f32"
	}
	p := newPlanner(s.source, &m, o, s.drafter)
	p.network, f.Ranks = networkOf(len(sites), ways), make([]Fitted, len(sites))
	firstMac := slices.IndexFunc(sites, func(site Site) bool { return site.Device == "metal" })
	seat := func(spare func(free int64) int64) (seats []Seat) {
		for rank, site := range sites {
			f.Ranks[rank].Room = site.Free - s.reserve(site, rank, len(sites))
			p.free[rank] = f.Ranks[rank].Room - spare(site.Free)
			if seats = append(seats, site.seat(rank, p.free[rank]-rankOverhead)); rank == firstMac {
				seats[rank].GPU.Info.Unified = true // on the others that would only check the same memory twice
			}
		}
		return seats
	}
	seats := seat(slack)
	plan := p.plan(seats, o.stages(seats), split == splitContext)
	twins := s.twins(plan, sites)
	if err := s.recordOnce(p, plan, twins); err != nil {
		return f, err
	}
	l, err := p.accommodate(seats)
	if err != nil {
		return f, err
	}
	if f.CrowdedOut = l.crowdedOut != nil; len(sites) > 1 {
		if p.o.Context, p.o.Cache = l.limits.Context, cmp.Or(o.Cache, l.limits.Pages*op.PageSize); f.CrowdedOut {
			p.o.Draft, p.drafter = draftLookup, nil
		}
	}
	if len(sites) == 1 || s.hasPlaces() || l.limits.PageRun > 1 && o.Sequences > 1 { // what is still open may take the slack too
		if l, err = p.accommodate(seat(func(int64) int64 { return 0 })); err != nil {
			return f, err
		}
	}
	taken := make([]int64, len(sites))
	for rank, twin := range twins {
		if twin == rank {
			taken[rank], _ = l.footprint(op.Range{Start: rank, End: rank + 1})
		}
	}
	f.Options, f.Plan, f.Context = p.o, l.plan, l.limits.Context
	for stage := range l.plan {
		for rank := l.plan.Ranks(stage).Start; rank < l.plan.Ranks(stage).End; rank++ {
			r, free, bytes := &f.Ranks[rank], sites[rank].Free, taken[twins[rank]]
			r.Weights, r.Files = l.programs[twins[rank]].WeightBytes(), s.filesOf(l, stage, rank)
			r.Bytes = min(bytes+slack(bytes)+rankOverhead+free-r.Room, free)
		}
	}
	return f, nil
}

// StageRanks returns the ranks of each stage that Options.Stages makes, if each has a machine of its own.
func StageRanks(ranks, stages int) []op.Range {
	return Options{Stages: stages}.stages(make([]Seat, ranks))
}
