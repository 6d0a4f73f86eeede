package cluster

import (
	"context"
	"errors"
	"fmt"

	"exoc/cluster/place"
	"exoc/cluster/store"
	"exoc/engine/native"
)

// Previews studies a model once, and returns what gives the plan that an instance would now get with any Settings.Shards.
func (n *Node) Previews(ctx context.Context, w Wish) (func(shards int) (place.Plan, error), error) {
	path, err := n.Store.Outline(ctx, w.Model)
	settings := w.Settings
	if err == nil && w.Drafter.ID != "" {
		settings.Draft, err = n.Store.Outline(ctx, w.Drafter)
	}
	if err != nil {
		return nil, err
	}
	model, err := place.Study(ctx, path, settings)
	if err == nil {
		err = n.gauge.Measure(ctx)
	}
	if err != nil {
		return nil, err
	}
	v, err := n.awaitAtMost(ctx, measureLimit, View.measured)
	if err != nil {
		return nil, err
	}
	var machines []place.Machine
	w.Terms.Prefer = map[string]float64{}
	for _, m := range v.Live() {
		h, _ := find(m.Holdings, func(h store.Holding) bool { return h.ID == w.Model.ID })
		machines, w.Terms.Prefer[m.Machine.ID] = append(machines, m.Machine), float64(h.Have)/float64(max(h.Bytes, 1))
		for _, l := range m.Leases { // a replica is of little use beside another
			if l.Placement.Model.ID == w.Model.ID {
				w.Terms.Prefer[m.Machine.ID] -= 2
			}
		}
	}
	return func(shards int) (place.Plan, error) {
		plan, err := model.On(shards).Place(machines, w.Terms)
		if w.Drafter.ID != "" {
			plan.Settings.Draft = w.Settings.Draft
		}
		if away := len(v.Nodes) - len(machines); errors.Is(err, native.ErrNoRoom) && away > 0 {
			err = fmt.Errorf("%w (%s)", err, v.absences())
		}
		return plan, err
	}, nil
}
