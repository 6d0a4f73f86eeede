package server

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"uuid"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/place"
	"exoc/engine/native"
)

// placementRequest leaves the split to the planner if it has no Sharding.
type placementRequest struct {
	Model      string `json:"model_id"`
	Sharding   string `json:"sharding"`
	Meta       string `json:"instance_meta"`
	LeastNodes int    `json:"min_nodes"`
	// nodes, if set, are the ones to use.
	nodes []string
}

var (
	exoSplits     = map[string]string{"": "", exoPipeline: "pipeline", exoTensor: "tensor"}
	exoTransports = map[string]string{"": "", exoRing: "", exoJaccl: "rdma"}
)

// check refuses what the planner would make do without.
func (r placementRequest) check(v cluster.View) error {
	live := v.Live()
	if _, known := exoSplits[r.Sharding]; !known {
		return invalid("sharding", "it must be %s or %s", exoPipeline, exoTensor)
	} else if _, known := exoTransports[r.Meta]; !known {
		return invalid("instance_meta", "it must be %s or %s", exoRing, exoJaccl)
	} else if r.LeastNodes < 0 || r.LeastNodes > len(live) {
		return invalid("min_nodes", "it is %d, and the cluster has %d", r.LeastNodes, len(live))
	} else if r.Meta == exoJaccl && !slices.ContainsFunc(live, hasRDMA) {
		return invalid("instance_meta", "%s needs RDMA links, and no node has one; use %s, or ask `exoc doctor` why", exoJaccl, exoRing)
	}
	for _, id := range r.nodes {
		if _, err := liveNode(v, "node_ids", id); err != nil {
			return err
		}
	}
	return nil
}

// over keeps the node's own transport for a ring.
func (r placementRequest) over(w cluster.Wish) cluster.Wish {
	s := &w.Settings
	s.Shards, s.Shares, s.Stages, s.Split, s.Transport = 0, nil, 0, exoSplits[r.Sharding], cmp.Or(exoTransports[r.Meta], s.Transport)
	w.Terms = place.Terms{Nodes: r.nodes, LeastNodes: r.LeastNodes}
	return w
}

func (x *exchange) wishBy(r placementRequest) (w cluster.Wish, c card.Card, err error) {
	if err := x.server.Node.Settle(x.ctx); err != nil {
		return w, c, err
	} else if err := r.check(x.server.Node.View()); err != nil {
		return w, c, err
	}
	w, c, err = x.wishFor(r.Model)
	return r.over(w), c, err
}

// proposed is an instance that a client may then create.
func proposed(w cluster.Wish, plan place.Plan, c card.Card) any {
	w.ID = uuid.New().String()
	return camel(exoInstance(cluster.Instance{Wish: w, Plan: plan}, c))
}

func showPlacement(x *exchange) error {
	query := x.r.URL.Query()
	least, err := x.numberIn("min_nodes", 0, math.MaxInt16)
	if err != nil {
		return err
	}
	w, c, err := x.wishBy(placementRequest{Model: query.Get("model_id"), Sharding: query.Get("sharding"), Meta: query.Get("instance_meta"), LeastNodes: int(least)})
	if err != nil {
		return err
	}
	plan, err := x.server.Node.Preview(x.ctx, w)
	if err != nil {
		return refusal(err)
	}
	return x.reply(proposed(w, plan, c))
}

// counts are the numbers of nodes that get a preview: that of those which are named, or else each up to 8, then doubles, and all.
func (r placementRequest) counts(live int) (counts []int) {
	if len(r.nodes) > 0 {
		return []int{len(r.nodes)}
	}
	most := min(live, native.MaxShards)
	for count := 1; count <= most; count++ {
		if count <= 8 || count == most || count&(count-1) == 0 {
			counts = append(counts, count)
		}
	}
	return counts
}

// listPreviews has, for each split and transport, a plan for each number of nodes that works, and the first reason why one does not.
func listPreviews(x *exchange) error {
	query := x.r.URL.Query()
	r := placementRequest{Model: query.Get("model_id"), nodes: slices.Compact(slices.Sorted(slices.Values(query["node_ids"])))}
	w, c, err := x.wishBy(r)
	if err != nil {
		return err
	}
	var previews []object
	v := x.server.Node.View()
	for _, r.Sharding = range []string{exoPipeline, exoTensor} {
		for _, r.Meta = range []string{exoRing, exoJaccl} {
			add := func(instance, memory, problem any) {
				previews = append(previews, object{
					"model_id": w.Model.Name, "sharding": r.Sharding, "instance_meta": r.Meta, "instance": instance, "memory_delta_by_node": memory, "error": problem,
				})
			}
			plans, err := x.plansFor(r, w, v)
			for _, plan := range plans {
				memory := object{}
				for _, rank := range plan.Ranks {
					memory[rank.Node] = rank.Bytes
				}
				add(proposed(w, plan, c), memory, nil)
			}
			if err != nil {
				add(nil, nil, x.server.Models.withoutPaths(err.Error()))
			}
		}
	}
	return x.reply(object{"previews": previews})
}

func (x *exchange) plansFor(r placementRequest, w cluster.Wish, v cluster.View) (plans []place.Plan, first error) {
	if err := r.check(v); err != nil {
		return nil, err
	}
	preview, err := x.server.Node.Previews(x.ctx, r.over(w))
	if err != nil {
		return nil, err
	}
	for _, count := range r.counts(len(v.Live())) {
		plan, err := preview(count)
		if err == nil && plan.Short {
			err = errors.New("not all of its nodes can be used together")
		}
		if first = cmp.Or(first, err); err == nil {
			plans = append(plans, plan)
		}
	}
	return plans, first
}
