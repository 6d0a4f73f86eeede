package native

import (
	"cmp"
	"math"
	"slices"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// The bounds of a default context.
const LeastContext, RoomyContext = leastContext, roomyTokens

// The estimates here take microseconds, and are for searching. In their plans the shares of each stage add up to 1.

// Scales estimate the memory of ranks with a cache of some size. One goroutine uses them at a time.
type Scales struct {
	sketch *Sketch
	drafts bool
	// Tokens is the size of the cache.
	Tokens int
	// caches has each block's bytes outside windows, and windows those of one of its window pages.
	caches, windows []float64
	rest            map[seatKind]rest
	portions        []portion
}

type seatKind struct {
	device  string
	threads int
	overlap bool
}

// rest is the buffers of a rank with an empty share and with all. A drafter adds more to rank 0, and more yet unless that has all.
type rest struct{ least, most, drafter, tables float64 }

// Scales counts a drafter that was asked for, and with own also the model's own.
func (s *Sketch) Scales(tokens int, own bool) *Scales {
	z := &Scales{sketch: s, drafts: s.drafter != nil && (own || s.o.Draft != auto), Tokens: tokens, rest: map[seatKind]rest{}}
	for _, b := range s.blocks {
		limits, page := z.limits(Site{}, false, 1), op.PageSize*b.cache().WindowPositionBytes(s.o.kvType())
		z.caches = append(z.caches, float64(b.cache().CacheBytes(limits)-page*int64(limits.PagesOf(op.Heads{Window: 1}))))
		z.windows = append(z.windows, float64(page))
	}
	return z
}

func (s *Sketch) rows(site Site) int {
	chunk := gpuChunk
	if site.onCPU() {
		chunk = cpuChunk
	}
	return max(cmp.Or(s.o.Chunk, chunk), s.o.Sequences)
}

// limits takes how many ranks the context is dealt among.
func (z *Scales) limits(site Site, overlap bool, dealt int) op.Limits {
	s := z.sketch
	return sizer{
		o: s.o, rows: s.rows(site), longest: cmp.Or(s.o.Context, s.Context), window: s.window, recurrent: len(s.full.States) > 0,
		run: dealt * s.pageRun, overlap: overlap,
	}.limits(z.Tokens, 1)
}

func (z *Scales) restOf(site Site, overlap bool) rest {
	kind := seatKind{site.Device, site.Threads, overlap}
	if !site.onCPU() {
		kind.threads = 0
	}
	r, known := z.rest[kind]
	if known {
		return r
	}
	s, limits := z.sketch, z.limits(site, overlap, 1)
	need := func(b budget) float64 {
		b.seats = []Seat{site.seat(0, 0)}
		bytes, _ := b.need(limits) // Fit will see the error
		return float64(bytes)
	}
	work := func(p *op.Program) float64 {
		return max(need(budget{programs: []*op.Program{p}})-float64(p.WeightBytes()+p.CacheBytes(limits)), 0)
	}
	if r.least, r.most = work(s.empty), work(s.full); z.drafts {
		host := []*op.Program{s.full}
		r.drafter = need(budget{programs: host, drafter: s.drafter}) - need(budget{programs: host})
		r.tables = float64(addedWeights(nil, s.drafter.Programs...) - addedWeights([]*op.Program{s.full}, s.drafter.Programs...))
	}
	z.rest[kind] = r
	return r
}

// Needs fills in the bytes that each rank of a stage must have free. Of their sum it returns what follows their shares.
func (z *Scales) Needs(needs []float64, plan nn.Plan, stage, first int, sites []Site) (shared float64) {
	s, own, shares := z.sketch, z.sketch.slicesOf(plan, stage), plan[stage].Shares
	widest, dealt := 0, 1
	for _, b := range s.blocks {
		if plan[stage].Context && b.repeatsCache(len(shares)) {
			widest, dealt = max(widest, b.attended), len(shares)
		}
	}
	windowPages := float64(z.limits(Site{}, false, dealt).PagesOf(op.Heads{Window: 1}))
	for i, share := range shares {
		site := sites[first+i]
		r := z.restOf(site, len(sites) > len(plan))
		needs[i] = r.least + share*(r.most-r.least) + float64(rankOverhead+s.reserve(site, first+i, len(sites))+slack(site.Free))
		const wholeBuffers = 2 * 3 // under a split of the context: queries, results and their parts, for each half of a step
		if needs[i] += float64(wholeBuffers * s.rows(site) * widest * op.F32.Size()); first+i == 0 {
			needs[i] += r.drafter + float64(min(len(sites)-1, 1))*r.tables
		}
	}
	for i := range s.blocks {
		b, count := &s.blocks[i], s.count(own, i)
		if count == 0 || b.then.samples && s.tied && len(plan) == 1 {
			continue
		}
		z.portions = b.portions(z.portions, shares, plan[stage].Context)
		for rank, p := range z.portions {
			windows := p.cache
			if b.latent.Heads > 0 { // every rank pools
				windows = 1
			}
			needs[rank] += count * (b.repeated.bytes + p.weights*b.shared.bytes + p.cache*z.caches[i] + windows*windowPages*z.windows[i])
		}
		if shared += count * b.shared.bytes; b.latent.Heads == 0 {
			shared += count * (z.caches[i] + windowPages*z.windows[i])
		}
	}
	return shared
}

// RepeatsCache reports whether a stage of so many ranks would, unless it splits the context.
func (s *Sketch) RepeatsCache(ranks int) bool {
	return slices.ContainsFunc(s.blocks, func(b block) bool { return b.repeatsCache(ranks) })
}

// Speeds predicts the tokens a second of one reply, with no guesses, and of its prompt.
func (s *Sketch) Speeds(plan nn.Plan, sites []Site, ways Ways) (decode, prefill float64) {
	rows := float64(s.rows(sites[0]))
	if len(plan) > 1 {
		rows = min(rows, typicalPrompt/pipelineChunks)
	}
	var token, chunk, slowest float64
	var ranks op.Range
	for stage := range plan {
		ranks = op.Range{Start: ranks.End, End: ranks.End + len(plan[stage].Shares)}
		one, many := s.stageSeconds(plan, stage, sites[ranks.Start:ranks.End], fabricOf(ranks, ways), rows)
		if hop := habitsOf(sites[ranks.Start].Device).handOff + wakeUp; stage > 0 {
			way, bytes := ways(ranks.Start-1, ranks.Start), float64(s.Hidden*op.F32.Size())*s.payloadScale()
			one, many = one+hop+way.Seconds(bytes), max(many, way.Seconds(rows*bytes))
			if stage == len(plan)-1 {
				one += wakeUp + ways(ranks.Start, 0).Seconds(0) // the reply
			}
		} else if ranks.Len() > 1 {
			one += ways(0, ranks.End-1).Seconds(0) // the step
		}
		token, chunk, slowest = token+one, chunk+many, max(slowest, many)
	}
	return 1 / token, typicalPrompt / (chunk + max(typicalPrompt/rows-1, 0)*slowest)
}

func (s *Sketch) payloadScale() float64 {
	if s.o.Payload == "bf16" {
		return 0.5
	}
	return 1
}

// stageSeconds returns how long a stage takes over a token, and over some rows of a prompt.
func (s *Sketch) stageSeconds(plan nn.Plan, stage int, sites []Site, f fabric, rows float64) (token, chunk float64) {
	own, kv := s.slicesOf(plan, stage), s.o.kvType()
	handOff, skew, unlike := 0.0, 1.0, false
	for _, site := range sites {
		handOff, unlike = max(handOff, habitsOf(site.Device).handOff), unlike || site.Device != sites[0].Device
	}
	if len(sites) > 1 {
		skew = rankSkew / (1 - slices.MaxFunc(sites, func(a, b Site) int { return cmp.Compare(a.Paused, b.Paused) }).Paused) // all wait while one is paused
	}
	var work, waits float64
	portions := make([]portion, 0, MaxShards)
	for i := range s.blocks {
		b, count := &s.blocks[i], s.count(own, i)
		if count == 0 {
			continue
		}
		cache := b.cache()
		cached := float64(typicalDepth*cache.PositionBytes(kv) + int64(min(typicalDepth, b.heads.Window))*cache.WindowPositionBytes(kv) + 2*cache.StateBytes())
		attention := float64(b.attended * min(typicalPrompt, 2*cmp.Or(b.heads.Window, typicalPrompt)))
		shared := b.shared.plus(load{work: attention, cpuWork: floatWork * attention}, 1)
		var one, many float64
		portions = b.portions(portions, plan[stage].Shares, plan[stage].Context)
		for rank, p := range portions {
			site, h, l := &sites[rank], habitsOf(sites[rank].Device), b.repeated.plus(shared, p.weights)
			if site.onCPU() {
				l.work = l.cpuWork
			}
			one = max(one, h.block+(b.repeated.active+p.reads*shared.active+p.cache*cached)/site.Bandwidth)
			many = max(many, rows*l.work/cmp.Or(site.Compute, h.intensity*site.Bandwidth), math.Min(rows*l.active, l.bytes)/site.Bandwidth)
		}
		exchanges := [3]exchange{b.then}
		if exchanges[0].summed *= s.payloadScale(); plan[stage].Context && b.repeatsCache(len(sites)) {
			exchanges[1].traded, exchanges[2].traded = float64(b.attended*op.F32.Size()), float64(b.attended*op.F32.Size())
		} else if unlike && b.experts > 0 && b.repeated.bytes > 0 { // they share the router
			exchanges[1].traded = float64(b.experts * op.F32.Size())
		}
		token += count * one * skew
		for _, e := range exchanges {
			token, waits = token+count*f.seconds(e, 1, handOff), waits+count*f.seconds(e, rows, handOff)
		}
		if !b.then.samples { // a prompt draws once
			work += count * many * skew
		}
	}
	return token, max(work, waits) + unhidden*min(work, waits)
}
