package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"exoc/engine/op"
)

// Experts is a mixture of MLPs. Every rank routes, and all come to the same choice, since their logits have the same bits.
type Experts struct {
	MLP
	Count, Chosen int
	// These are as in op.Route. Sigmoid scores come with a correction bias.
	Sigmoid, Rooted, Renormalize bool
	Groups, KeptGroups           int
	Scale                        float32 // of the chosen experts' weights; 0 for 1
	// OwnNorm gives the router a norm of its own in place of the input's, and each expert a scale.
	OwnNorm bool
	// Listed, if not 0, is how many tokens a table has, which lists each one's experts in place of the bias.
	Listed int
	// Latent, if not 0, is the width to which the experts' input is brought down, and from which their sum goes back.
	Latent int
	// Shared, if it has a width, is an MLP that every row takes. SharedGate weighs it by the sigmoid of one more logit.
	Shared     MLP
	SharedGate bool
}

func (e Experts) groups() int {
	if e.KeptGroups == e.Groups || e.Groups == 1 {
		return 0
	}
	return e.Groups
}

// Check implements Block.
func (e Experts) Check(hidden int) error {
	switch groups := e.groups(); {
	case e.Count < 1 || e.Count > op.MaxExperts || e.Chosen < 1 || e.Chosen > min(e.Count, op.MaxChosen):
		return fmt.Errorf("the config chooses %d of %d experts; exoc takes 1 to %d of up to %d", e.Chosen, e.Count, op.MaxChosen, op.MaxExperts)
	case e.Width < 1 || e.Width%op.StackUnit != 0 || cmp.Or(e.Latent, hidden)%op.StackUnit != 0 || e.SharedGate && e.Shared.Width%op.StackUnit != 0:
		return fmt.Errorf("the config's experts are %d by %d, and the shared one %d; each must be a multiple of %d", e.Width, cmp.Or(e.Latent, hidden), e.Shared.Width, op.StackUnit)
	case groups > op.MaxGroups:
		return fmt.Errorf("the config has %d groups of experts; exoc takes up to %d", groups, op.MaxGroups)
	case groups != 0 && (groups > e.Count/2 || e.Count%groups != 0 || e.KeptGroups > groups || e.Chosen > e.KeptGroups*e.Count/groups):
		return fmt.Errorf("the config's %d experts cannot be chosen from %d of %d groups of %d in all", e.Chosen, e.KeptGroups, groups, e.Count)
	}
	return nil
}

// Apply implements Block.
func (e Experts) Apply(g *Graph, layer string, x Tensor) Partial {
	module, hidden, routed := layer+".mlp", x.value.Width, x
	route := op.Route{
		Sigmoid: e.Sigmoid, Rooted: e.Rooted, Groups: e.groups(), KeptGroups: e.KeptGroups, Renormalize: e.Renormalize,
		Gains: slices.Repeat([]float32{cmp.Or(e.Scale, 1)}, e.Count), Out: g.value("routes", 2*e.Chosen, x.value.Drawn),
	}
	if e.Listed > 0 {
		route.Given = e.listed(g, module+".gate.tid2eid", x.value.Drawn)
	} else if e.Sigmoid {
		route.Bias = g.Vector(module+".gate.e_score_correction_bias", e.Count)
	}
	if e.OwnNorm {
		routed.norm.Weight, route.Gains = g.Vector(module+".gate.scale", hidden), g.Vector(module+".gate.per_expert_scale", e.Count)
		for i := range routed.norm.Weight {
			routed.norm.Weight[i] /= float32(math.Sqrt(float64(hidden)))
		}
	}
	route.Logits = g.whole(routed, g.plan[g.stage].Unlike, projection{"router", []op.Linear{g.linear(module+".gate", e.Count, hidden)}})[0]
	y := e.mixture(g, module, x, route)

	switch shared := module + ".shared_experts"; {
	case e.Shared.Width > 0 && e.SharedGate: // a mixture of one
		gate := g.multiply("router", x, g.linear(module+".shared_expert_gate", 1, hidden))
		route = op.Route{Logits: gate, Sigmoid: true, Gains: []float32{1}, Out: g.value("shared route", 2, x.value.Drawn)}
		y.products = append(y.products, e.Shared.routed(g, "shared", x, route, func(int) string { return shared }).products...)
	case e.Shared.Width > 0:
		y.products = append(y.products, e.Shared.apply(g, shared, x).products...)
	}
	return y
}

func (e Experts) mixture(g *Graph, module string, x Tensor, route op.Route) Partial {
	expert := func(i int) string { return module + ".experts." + strconv.Itoa(i) }
	if e.Latent == 0 {
		return e.routed(g, "experts", x, route, expert)
	}
	hidden := x.value.Width
	down := g.whole(x, false, projection{"latent", []op.Linear{g.linear(module+".fc1_latent_proj", e.Latent, hidden)}})[0]
	part := g.value("part of latent", e.Latent, down.Drawn)
	e.routed(g, "experts", Tensor{value: down}, route, expert).products[0](op.Store, part)
	// Each rank takes its own part back up, which saves a sum.
	return g.partial("experts", part, g.inputs(g.linear(module+".fc2_latent_proj", hidden, e.Latent), op.Range{End: e.Latent}))
}

// routed records a route, and a mixture of MLPs like this one.
func (m MLP) routed(g *Graph, name string, x Tensor, route op.Route, module func(expert int) string) Partial {
	hidden, count := x.value.Width, route.Logits.Width
	down := func(expert int) op.Linear { return g.linear(module(expert)+".down_proj", hidden, m.Width) }
	routing, mine := op.Routing{Routes: route.Out, Experts: count, Own: op.Range{End: count}}, op.Range{End: m.Width}
	share := func(expert int) op.Linear { return g.inputs(down(expert), mine) }
	if unit := innerUnit(down(0)); count == 1 || splitsEvenly(m.Width, unit, g.plan[g.stage].Shares) {
		mine = g.share(m.Width, unit)
	} else {
		routing.Own, share = g.share(count, 1), down
	}
	stack := func(part string) op.Linear {
		return g.stack(module(0), routing.Own, func(expert int) op.Linear { return outputs(g.linear(module(expert)+part, m.Width, hidden), mine) })
	}

	inner := g.value(name, routing.Chosen()*mine.Len(), x.value.Drawn)
	in := m.in(x, inner, stack)
	in.Routing = routing
	g.emit(route, in)
	return Partial{name, hidden, []func(op.Finish, op.Value){func(finish op.Finish, out op.Value) {
		g.emit(op.ExpertsOut{Routing: routing, In: inner, Down: g.stack(module(0), routing.Own, share), Finish: finish, Out: out})
	}}, inner.Drawn}
}

// splitsEvenly reports whether experts are better cut by width than dealt out whole. Whole ones fit any shares, but in a
// step of one row the rank that has most of the chosen sets the pace, which costs two ranks about a quarter.
func splitsEvenly(width, unit int, shares []float64) bool {
	const slack = 1.25
	total := 0.0
	for _, share := range shares {
		total += share
	}
	for rank, share := range shares {
		if float64(portion(width, unit, shares, rank).Len()) > slack*float64(width)*share/total {
			return false
		}
	}
	return true
}
