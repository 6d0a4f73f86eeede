package place

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"exoc/engine/native"
	"exoc/engine/nn"
	"exoc/engine/op"
)

func size(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), 3) }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// speed has three digits, or all before the point.
func speed(tokens float64) string {
	return fmt.Sprintf("%.*f", min(max(2-int(math.Log10(tokens)), 0), 2), tokens)
}

func (m Machine) name() string { return cmp.Or(m.Name, m.ID) }

func (s *search) names(nodes []int) string {
	if len(nodes) > 4 {
		return fmt.Sprintf("%d nodes", len(nodes))
	}
	var names []string
	for _, node := range nodes {
		names = append(names, s.nodes[node].name())
	}
	last := len(names) - 1
	return strings.TrimPrefix(strings.Join(names[:last], ", ")+" and "+names[last], " and ")
}

func (s *search) describe(c candidate) string {
	switch who := s.names(c.nodes); {
	case len(c.nodes) == 1:
		return who + " alone"
	case c.wholeLayers():
		return "a pipeline of " + who
	case len(c.plan) > 1:
		return fmt.Sprintf("%s in %d stages", who, len(c.plan))
	default:
		return "a tensor split over " + who
	}
}

// explain has all that fit, the one that was chosen, and one that was vetoed or is zero.
func (s *search) explain(machines []Machine, all []candidate, c, vetoed candidate, f native.Fitting) (why []string) {
	say := func(format string, arguments ...any) { why = append(why, fmt.Sprintf(format, arguments...)) }
	say("It runs on %s, at about %s tokens a second.", s.describe(c), speed(c.decode))
	if len(c.nodes) < s.least {
		say("%d nodes were asked for, but only %d can take part.", s.least, len(c.nodes))
	}
	if alone := fastest(all, func(c candidate) bool { return len(c.nodes) == 1 }); len(c.nodes) > 1 && alone.plan != nil {
		say("On %s it would get %s.", s.describe(alone), speed(alone.decode))
	} else if len(c.nodes) > 1 && s.least == 1 {
		say("No node has room for its %s of weights and a useful context alone.", size(s.sketch.Weights))
	}
	other := fastest(all, func(o candidate) bool { return len(o.nodes) > 1 && o.wholeLayers() != c.wholeLayers() })
	if vetoed.plan != nil {
		say("On %s it would get %s, but read a prompt at only %s tokens a second, against %s.", s.describe(vetoed), speed(vetoed.decode), speed(vetoed.prefill), speed(c.prefill))
	} else if len(c.nodes) > 1 && other.plan != nil {
		say("On %s it would get %s.", s.describe(other), speed(other.decode))
	}
	if shares := s.explainShares(c); shares != "" {
		why = append(why, shares)
	}
	if c.plan[0].Context && s.settings.Split == "" {
		say("The context is split too, since memory is short and the ranks would repeat each other's cache.")
	}
	if s.settings.Context+s.settings.Cache == 0 && f.Context < min(s.sketch.Context, native.RoomyContext) {
		say("Memory limits the context to %d of the model's %d tokens.", f.Context, s.sketch.Context)
	}
	if f.CrowdedOut {
		say("The first rank has no room for the model's drafter, so only lookup guesses ahead.")
	}
	return append(why, s.leftOut(machines, c.nodes, func(node int) string { return s.excuse(node, all, c) })...)
}

// leftOut has a sentence for each machine that is not among some nodes. It asks for an excuse only for those that could have been.
func (s *search) leftOut(machines []Machine, nodes []int, excuse func(node int) string) (why []string) {
	for _, m := range slices.SortedFunc(slices.Values(machines), func(a, b Machine) int { return cmp.Or(cmp.Compare(a.name(), b.name()), cmp.Compare(a.ID, b.ID)) }) {
		reason := "other nodes were asked for"
		switch node := slices.IndexFunc(s.nodes, func(n Machine) bool { return n.ID == m.ID }); {
		case slices.Contains(nodes, node):
			continue
		case !(m.Bandwidth > 0):
			reason = "its speed has not been measured"
		case node >= 0:
			reason = excuse(node)
		}
		why = append(why, fmt.Sprintf("%s is left out: %s.", m.name(), reason))
	}
	return why
}

func (s *search) explainShares(c candidate) string {
	switch {
	case len(c.nodes) == 1 || len(s.settings.Shares) == len(c.nodes):
		return ""
	case c.wholeLayers():
		return "A token passes the stages one after the other, so the fastest take as many layers as they have room for."
	case c.cramped:
		return "Shares follow each node's memory bandwidth, as far as it has room."
	}
	return "Shares follow each node's memory bandwidth."
}

// excuse says why a node is not in the chosen plan.
func (s *search) excuse(node int, all []candidate, c candidate) string {
	m := s.nodes[node]
	with := fastest(all, func(c candidate) bool { return slices.Contains(c.nodes, node) })
	nearest := slices.MinFunc(c.nodes, func(a, b int) int { return cmp.Compare(s.cables[node][a].cost, s.cables[node][b].cost) })
	link := s.cables[node][nearest]
	facts := fmt.Sprintf("it reads %s, has %s free, and its link to %s has %s", bytesRate(m.Bandwidth), size(m.Free), s.nodes[nearest].name(), link.link.Figures())
	if m.Paused > 0 {
		facts += fmt.Sprintf("; a quota or another program takes %.0f%% of its time", 100*m.Paused)
	}
	switch {
	case link.way.Bandwidth == 0:
		return "it has no working link to " + s.names(c.nodes)
	case !link.neighbourly:
		return fmt.Sprintf("its link to %s cannot carry the transport %s", s.nodes[nearest].name(), s.settings.Transport)
	case with.plan != nil && with.decode*nearTie < c.decode:
		return fmt.Sprintf("the best plan with it would get %s tokens a second (%s)", speed(with.decode), facts)
	case len(c.nodes) == s.most:
		return fmt.Sprintf("the plan may have no more nodes than %d", s.most)
	case with.plan == nil && len(s.nodes) <= allSets:
		return fmt.Sprintf("no plan with it fits, or closes a ring (%s)", facts)
	}
	return "it would gain too little"
}

func bytesRate(bytes float64) string { return humanize.SIWithDigits(bytes, 1, "B/s") }

// Figures gives a link's speeds for people.
func (l Link) Figures() string {
	return fmt.Sprintf("%s and %s", humanize.SIWithDigits(8*l.Bandwidth, 1, "b/s"), humanize.SIWithDigits(l.Latency.Seconds(), 1, "s"))
}

// refusal weighs the model, at the least size of cache, against the roomiest nodes that it may have.
func (s *search) refusal(least *native.Scales) error {
	nodes := s.everyone()
	slices.SortStableFunc(nodes, func(a, b int) int { return cmp.Compare(s.nodes[b].Free, s.nodes[a].Free) })
	nodes = nodes[:min(len(nodes), s.most)]
	d, free := s.dealerOf(ring{nodes: nodes}, 1), s.free(nodes)
	plan, needs := nn.Plan{{Layers: op.Range{End: s.sketch.Layers}, Context: true}}, make([]float64, len(nodes))
	for _, site := range d.sites {
		plan[0].Shares = append(plan[0].Shares, float64(max(site.Free, 0)+1)/float64(free+int64(len(nodes))))
	}
	least.Needs(needs, plan, 0, 0, d.sites)
	have, need := fmt.Sprintf("%d nodes have", len(nodes)), int64(sum(needs))
	if len(nodes) == 1 {
		have = s.names(nodes) + " has"
	}
	problem := fmt.Sprintf("the model needs %s with room for %d tokens, but %s %s free", size(need), least.Tokens, have, size(free))
	if need <= free {
		problem = strings.Replace(problem, ", but", ", and", 1) + ", but no split that their links and the settings allow fits each of them"
	}
	return fmt.Errorf("%w: %s; add a node, or use a smaller or quantized model, or a smaller context", native.ErrNoRoom, problem)
}
