package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"exoc/cluster/place"
	"exoc/cluster/store"
	"exoc/engine/native"
)

// A plan waits for figures until measureLimit after a node has come, and otherwise for remeasureLimit. Two nodes that
// cannot reach each other never have theirs.
const measureLimit, remeasureLimit = 30 * time.Second, time.Second

const shortWarning = "it runs on fewer nodes than were asked for; exoc plan says why"

// propose plans a placement. On a node that is alone and has no budget the rank does that itself, as it would with no node.
// It returns the instances that could make way, the longest idle first, unless the model would not fit even then.
func (n *Node) propose(ctx context.Context, w Wish) (p Placement, spare []Instance, err error) {
	v := n.View()
	paints, err := n.Paints(ctx, w.Model)
	if err != nil {
		return p, nil, err
	}
	// An image model's jobs take memory that is free between them, which only a lease keeps for it.
	planned := len(v.Live()) > 1 || w.Pinned || n.config.Options.Memory > 0 || paints && max(w.Settings.Shards, len(w.Settings.Shares)) < 2
	var model *place.Model
	var crowded bool
	if planned {
		if model, v, err = n.prepare(ctx, w); err != nil {
			return p, nil, err
		}
	}
	spare = n.spare(v)
	p = Placement{Wish: w, Epoch: v.nextEpoch(w.ID), Token: rand.Text(), Among: len(v.Live()), Roomy: len(spare) > 0}
	if p.Terms.Without = nil; !planned {
		p.Plan = place.Plan{Ranks: []place.Rank{{Node: v.Self, Share: 1}}, Settings: w.Settings}
	} else if p.Plan, crowded, err = v.planAmong(spare, model, w); err != nil {
		return p, nil, err
	} else if crowded {
		return p, spare, faultf(kindRoom, "other models have the memory that it needs")
	}
	if s := &p.Plan.Settings; len(p.Plan.Ranks) == 1 && len(v.Nodes) > 1 { // shards stood for nodes
		s.Shards, s.Shares, s.Split, s.Stages, s.Pipelines, s.Transport, s.Payload = 0, nil, "", 0, 0, "", ""
	}
	if p.Plan.Short {
		n.log.Warn().Str("model", w.Model.Name).Int("nodes", len(p.Plan.Ranks)).Msg(shortWarning)
	}
	if n.config.Options.Trace != "" && p.leader() != v.Self {
		n.log.Warn().Str("model", w.Model.Name).Msgf("it is not traced, since only its first rank can write that; give --trace to the node %s", v.nameOf(p.leader()))
	}
	return p, spare, nil
}

// Preview returns the plan that an instance would get now, for which idle ones may have to make way.
func (n *Node) Preview(ctx context.Context, w Wish) (place.Plan, error) {
	on, err := n.Previews(ctx, w)
	if err != nil {
		return place.Plan{}, err
	}
	return on(w.Settings.Shards)
}

// Previews studies a model once, and returns what gives its plan with any Settings.Shards.
func (n *Node) Previews(ctx context.Context, w Wish) (func(shards int) (place.Plan, error), error) {
	model, v, err := n.prepare(ctx, w)
	spare := n.spare(v)
	return func(shards int) (place.Plan, error) {
		plan, _, err := v.planAmong(spare, model.On(shards), w)
		return plan, err
	}, err
}

// prepare returns what a plan is made from.
func (n *Node) prepare(ctx context.Context, w Wish) (*place.Model, View, error) {
	model, err := n.study(ctx, w)
	if err != nil {
		return nil, View{}, err
	} else if err := n.gauge.Measure(ctx); err != nil && len(n.roster.Live()) == 0 {
		return nil, View{}, err
	}
	v, err := n.awaitAtMost(ctx, max(measureLimit-time.Since(n.lastArrival()), remeasureLimit), View.measured)
	return model, v, err
}

// planAmong plans beside some idle instances, or else in their place, and then says that it is crowded.
func (v View) planAmong(spare []Instance, model *place.Model, w Wish) (plan place.Plan, crowded bool, err error) {
	w.Terms.Roomy = len(spare) > 0
	if plan, err = v.plan(model, w); !w.Terms.Roomy || !errors.Is(err, native.ErrNoRoom) {
		return plan, false, err
	}
	v.Nodes, w.Terms.Roomy = slices.Clone(v.Nodes), false
	for at := range v.Nodes {
		m := &v.Nodes[at].Machine
		for _, i := range spare {
			r, _ := find(i.Ranks, func(r Rank) bool { return r.Node == m.ID })
			m.Free += r.Bytes
		}
	}
	plan, err = v.plan(model, w)
	plan.Why = append(plan.Why, "Models that are idle are unloaded to make room.")
	return plan, err == nil, err
}

func (v View) plan(model *place.Model, w Wish) (place.Plan, error) {
	var all, vacant []place.Machine
	var away []string
	self, _ := v.Node(v.Self)
	w.Terms.Prefer = map[string]float64{}
	for _, m := range v.Nodes {
		if !m.Live {
			away = append(away, m.Machine.Name+" is away")
			continue
		} else if m.Version != self.Version { // its rank would be refused
			away = append(away, m.Machine.Name+" has another version of exoc")
			continue
		} else if slices.Contains(w.Terms.Without, m.Machine.ID) {
			away = append(away, m.Machine.Name+" could not get the files")
			continue
		}
		h, _ := find(m.Holdings, func(h store.Holding) bool { return h.ID == w.Model.ID })
		all, w.Terms.Prefer[m.Machine.ID] = append(all, m.Machine), float64(h.Have)/float64(max(h.Bytes, 1))
		if !slices.ContainsFunc(m.Leases, func(l Lease) bool { return l.Placement.Model.ID == w.Model.ID && l.Placement.Pinned }) {
			vacant = append(vacant, m.Machine)
		}
	}
	plan, err := model.Place(all, w.Terms)
	if err == nil && len(vacant) < len(all) && w.Terms.Nodes == nil {
		if apart, err := model.Place(vacant, w.Terms); err == nil && !apart.Short { // a replica is of little use beside another
			plan = apart
		}
	}
	if w.Drafter.ID != "" {
		plan.Settings.Draft = w.Settings.Draft
	}
	if errors.Is(err, native.ErrNoRoom) && away != nil {
		err = fmt.Errorf("%w (%s)", err, strings.Join(away, ", "))
	} else if away != nil {
		plan.Why = append(plan.Why, strings.Join(away, ", ")+".")
	}
	return plan, err
}

func (n *Node) study(ctx context.Context, w Wish) (*place.Model, error) {
	path, err := n.Store.Outline(ctx, w.Model)
	if err == nil && w.Drafter.ID != "" {
		w.Settings.Draft, err = n.Store.Outline(ctx, w.Drafter)
	}
	if err != nil {
		return nil, err
	}
	return place.Study(ctx, path, w.Settings)
}

// measured reports whether every node knows its speed, and has tried its ways to all others. One that cannot be measured offers no memory.
func (v View) measured() bool {
	live := v.Live()
	return !slices.ContainsFunc(live, func(m Member) bool {
		return m.Machine.Bandwidth == 0 && m.Machine.Free > 0 || slices.ContainsFunc(live, func(other Member) bool {
			return other.Machine.ID != m.Machine.ID && !slices.ContainsFunc(m.Machine.Links, func(l place.Link) bool { return l.To == other.Machine.ID })
		})
	})
}
