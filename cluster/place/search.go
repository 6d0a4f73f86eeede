package place

import (
	"cmp"
	"math"
	"slices"

	"exoc/engine/native"
	"exoc/engine/nn"
)

// How plans are weighed.
const (
	// usefulContext is the least for which speed is given up, while any plan has room for it.
	usefulContext = 8192
	// Plans whose replies are within nearTie of the fastest compete by their merit.
	nearTie = 1.04
	// Merit grows with a power of the speed on prompts, and falls with one of the ranks. So no node is added for prompts alone.
	promptWeight, rankWeight = 0.04, 0.06
	// It is greater with room for a whole default context, and on machines that are preferred.
	roomyMerit, preference = 1.04, 0.02
	// A tensor split is vetoed if it reads prompts so much slower than whole layers would, and loses on a request of such sizes too.
	vetoRatio, vetoPrompt, vetoReply = 2, 2048, 512
)

// search is one call of Place.
type search struct {
	*Model
	terms Terms
	// nodes are the machines that may be used, by their IDs. All else counts by their places.
	nodes    []Machine
	required []int
	cables   [][]cable
	nearest  [][]int // those that may follow each in a ring
	// A plan is to have from least to most ranks.
	least, most int
}

// candidate is a plan that fits, as far as estimates tell.
type candidate struct {
	ring
	sites           []native.Site
	plan            nn.Plan
	decode, prefill float64
	roomy, cramped  bool
}

func (m *Model) newSearch(machines []Machine, t Terms) *search {
	s := &search{Model: m, terms: t}
	s.nodes = slices.DeleteFunc(slices.Clone(machines), func(m Machine) bool { return !(m.Bandwidth > 0) })
	slices.SortFunc(s.nodes, func(a, b Machine) int { return cmp.Compare(a.ID, b.ID) })
	named := func(m Machine) bool { return slices.Contains(t.Nodes, m.ID) }
	if wanted := len(slices.Compact(slices.Sorted(slices.Values(t.Nodes)))); wanted > 0 {
		if only := slices.DeleteFunc(slices.Clone(s.nodes), func(m Machine) bool { return !named(m) }); len(only) == wanted {
			s.nodes = only // others only stand in for those that are missing
		}
		s.least = wanted
	}
	s.required = slices.DeleteFunc(s.everyone(), func(node int) bool { return !named(s.nodes[node]) })
	exact, staged := cmp.Or(m.settings.Shards, len(m.settings.Shares)), m.settings.Stages*max(m.settings.Pipelines, 1)
	if m.settings.Split == splitPipeline {
		exact = cmp.Or(exact, staged)
	}
	s.least, s.most = max(s.least, t.LeastNodes, staged, m.settings.Pipelines, exact, 1), min(max(cmp.Or(exact, native.MaxShards), len(s.required)), native.MaxShards)
	s.cables = cablesOf(s.nodes, m.settings.Transport, m.message())
	for _, cables := range s.cables {
		others := slices.DeleteFunc(s.everyone(), func(other int) bool { return !cables[other].neighbourly })
		slices.SortStableFunc(others, func(a, b int) int { return cmp.Compare(cables[a].cost, cables[b].cost) })
		s.nearest = append(s.nearest, others)
	}
	return s
}

// message returns the bytes of a usual one between ranks.
func (m *Model) message() float64 {
	if m.painter != nil {
		return painterMessage
	}
	return float64(4 * m.sketch.Hidden)
}

// pace is the speed of a machine that bounds the model's.
func (s *search) pace(m Machine) float64 {
	if s.painter != nil && !slices.ContainsFunc(s.nodes, func(m Machine) bool { return m.Compute == 0 }) {
		return m.Compute
	}
	return m.Bandwidth
}

// rounds returns the sizes of cache to try. Within a round they compete, and a later round is only for want of any plan.
func (s *search) rounds() [][]*native.Scales {
	roomy := min(s.sketch.Context, native.RoomyContext)
	if given := cmp.Or(s.settings.Cache, s.settings.Context); given > 0 || s.terms.Roomy {
		return [][]*native.Scales{{s.sketch.Scales(cmp.Or(given, roomy), true), s.sketch.Scales(cmp.Or(given, roomy), false)}}
	}
	all := [][]*native.Scales{{s.sketch.Scales(roomy, true), s.sketch.Scales(min(roomy, usefulContext), false)}}
	for _, tokens := range []int{6144, 4096, 3072, 2048, 1024, native.LeastContext} {
		if tokens < roomy {
			all = append(all, []*native.Scales{s.sketch.Scales(tokens, false)})
		}
	}
	return all
}

// candidates returns those that come nearest to the number of nodes that was asked for, and then to a useful context.
func (s *search) candidates(rings []ring, rounds [][]*native.Scales, caution float64) (all []candidate) {
	for least, most := min(s.least, s.most), s.most; least > 0; least, most = least-1, least-1 {
		for _, scales := range rounds {
			for _, r := range rings {
				if len(r.nodes) >= least && len(r.nodes) <= most {
					all = s.appendSplits(all, r, scales, caution)
				}
			}
			if len(all) > 0 {
				return all
			}
		}
	}
	return nil
}

func (s *search) dealerOf(r ring, caution float64) *dealer {
	d := &dealer{sketch: s.sketch, caution: caution}
	for _, node := range r.nodes {
		m := s.nodes[node]
		d.paces = append(d.paces, s.pace(m))
		d.sites = append(d.sites, native.Site{Device: m.Device, Chip: m.Chip, Threads: m.Threads, Free: m.Free, Bandwidth: m.Bandwidth, Compute: m.Compute, Paused: m.Paused})
	}
	if d.paces = evened(d.paces, d.sites); len(s.settings.Shares) == len(r.nodes) {
		d.given = s.settings.Shares
	}
	return d
}

// appendSplits adds a ring's. It asks for less room, or splits the context, only where memory is short.
func (s *search) appendSplits(all []candidate, r ring, scales []*native.Scales, caution float64) []candidate {
	if s.free(r.nodes) < s.sketch.Weights || !s.allowsPayload(r) {
		return all
	}
	d := s.dealerOf(r, caution)
	for _, count := range s.stageCounts(len(r.nodes)) {
		stages := native.StageRanks(len(r.nodes), count)
		byContext := []bool{s.settings.Split == splitContext}
		if s.settings.Split == "" && s.sketch.RepeatsCache(stages[0].Len()) {
			byContext = append(byContext, true)
		}
		for i, cramped := 0, true; i < len(scales)*len(byContext) && cramped; i++ {
			c := candidate{ring: r, sites: d.sites, roomy: i < len(byContext)}
			if c.plan, c.cramped = d.deal(scales[i/len(byContext)], stages, byContext[i%len(byContext)]); c.plan != nil {
				c.decode, c.prefill = s.sketch.Speeds(c.plan, c.sites, r.way)
				all = append(all, c)
			}
			cramped = c.cramped || c.plan != nil && c.plan[0].Context && i == 1 && s.settings.Split == ""
		}
	}
	return all
}

func (s *search) free(nodes []int) (bytes int64) {
	for _, node := range nodes {
		bytes += max(s.nodes[node].Free, 0)
	}
	return bytes
}

// allowsPayload is false for several ranks that are to send bf16 and have no slow link.
func (s *search) allowsPayload(r ring) bool {
	allowed := s.settings.Payload != "bf16" || len(r.nodes) == 1
	for rank := 1; rank < len(r.nodes) && !allowed; rank++ {
		allowed = r.way(rank-1, rank).Bandwidth <= native.SlowLink
	}
	return allowed
}

// stageCounts leaves out those that would differ little from a neighbour.
func (s *search) stageCounts(ranks int) (counts []int) {
	switch {
	case s.settings.Split == splitPipeline:
		return []int{ranks}
	case s.settings.Stages > 0 || s.settings.Split != "":
		return []int{min(max(s.settings.Stages, 1), ranks)}
	}
	for count := 1; count <= ranks; count++ {
		if count <= 4 || ranks%count == 0 {
			counts = append(counts, count)
		}
	}
	return counts
}

func (c candidate) wholeLayers() bool { return len(c.plan) == len(c.nodes) }

func (c candidate) requestSeconds() float64 { return vetoPrompt/c.prefill + vetoReply/c.decode }

// fastest returns the zero value if none is of a kind.
func fastest(all []candidate, is func(candidate) bool) (best candidate) {
	for _, c := range all {
		if c.decode > best.decode && is(c) {
			best = c
		}
	}
	return best
}

// choose also returns the fastest that was vetoed, if that is faster.
func (s *search) choose(all []candidate) (best, vetoed candidate) {
	plain := fastest(all, candidate.wholeLayers)
	terrible := func(c candidate) bool {
		return !c.wholeLayers() && vetoRatio*c.prefill < plain.prefill && c.requestSeconds() > plain.requestSeconds()
	}
	top, most := fastest(all, func(c candidate) bool { return !terrible(c) }), 0.0
	for _, c := range all {
		if c.decode*nearTie < top.decode || terrible(c) {
			continue
		}
		const same = 1 + 1e-9 // so that rounding does not choose between equals
		if merit := s.merit(c); merit > most*same {
			best, most = c, merit
		}
	}
	return best, fastest(all, func(c candidate) bool { return c.decode > top.decode*nearTie })
}

// favour scales the merit of a plan on some nodes.
func (s *search) favour(nodes []int) float64 {
	preferred := 0.0
	for _, node := range nodes {
		preferred += s.terms.Prefer[s.nodes[node].ID] / float64(len(nodes))
	}
	return math.Exp(preference * preferred)
}

func (s *search) merit(c candidate) float64 {
	merit := c.decode * math.Pow(c.prefill, promptWeight) / math.Pow(float64(len(c.nodes)), rankWeight) * s.favour(c.nodes)
	if c.roomy {
		merit *= roomyMerit
	}
	return merit
}
