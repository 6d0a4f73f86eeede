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

// measureLimit is how long a plan waits for nodes that are new to measure themselves and their links.
const measureLimit = 30 * time.Second

// propose plans a placement. On a node that is alone and has no budget the rank does that itself, as it would with no node.
func (n *Node) propose(ctx context.Context, w Wish, roomy bool) (p Placement, err error) {
	v := n.View()
	p = Placement{Wish: w, Epoch: v.nextEpoch(w.ID), Token: rand.Text(), Among: len(v.Live()), Roomy: roomy}
	if p.Among > 1 || w.Pinned || n.config.Options.Memory > 0 {
		w.Terms.Roomy = roomy
		p.Plan, err = n.Preview(ctx, w)
	} else {
		p.Plan = place.Plan{Ranks: []place.Rank{{Node: v.Self, Share: 1}}, Settings: w.Settings}
	}
	if s := &p.Plan.Settings; len(p.Plan.Ranks) == 1 && len(v.Nodes) > 1 { // shards stood for nodes
		s.Shards, s.Shares, s.Split, s.Stages, s.Transport, s.Payload = 0, nil, "", 0, "", ""
	}
	if err == nil && n.config.Options.Trace != "" && p.leader() != v.Self {
		n.log.Warn().Str("model", w.Model.Name).Msgf("it is not traced, since only its first rank can write that; give --trace to the node %s", v.nameOf(p.leader()))
	}
	return p, err
}

// Preview returns the plan that an instance would get now.
func (n *Node) Preview(ctx context.Context, w Wish) (place.Plan, error) {
	on, err := n.Previews(ctx, w)
	if err != nil {
		return place.Plan{}, err
	}
	return on(w.Settings.Shards)
}

// Previews studies a model once, and returns what gives its plan with any Settings.Shards.
func (n *Node) Previews(ctx context.Context, w Wish) (func(shards int) (place.Plan, error), error) {
	model, err := n.study(ctx, w)
	if err != nil {
		return nil, err
	} else if err := n.gauge.Measure(ctx); err != nil && len(n.roster.Live()) == 0 {
		return nil, err
	}
	v, err := n.awaitAtMost(ctx, measureLimit, View.measured)
	return func(shards int) (place.Plan, error) { return v.plan(model.On(shards), w) }, err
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

// measured reports whether every node knows its speed, and has tried its ways to all others.
func (v View) measured() bool {
	live := v.Live()
	return !slices.ContainsFunc(live, func(m Member) bool {
		return m.Machine.Bandwidth == 0 || slices.ContainsFunc(live, func(other Member) bool {
			return other.Machine.ID != m.Machine.ID && !slices.ContainsFunc(m.Machine.Links, func(l place.Link) bool { return l.To == other.Machine.ID })
		})
	})
}
