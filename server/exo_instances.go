package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"exoc/cluster"
	"exoc/cluster/card"
)

// variantOf opens one of exo's unions, which have one key that names the variant.
func variantOf[T any](param string, union map[string]T, tags ...string) (tag string, value T, err error) {
	for tag, value := range union {
		if len(union) == 1 && slices.Contains(tags, tag) {
			return tag, value, nil
		}
	}
	return "", value, invalid(param, "it must be an object with one key, %s", strings.Join(tags, " or "))
}

func placeInstance(x *exchange) error {
	var r placementRequest
	if err := x.read(&r); err != nil {
		return err
	}
	w, c, err := x.wishBy(r)
	if err != nil {
		return err
	}
	return x.pin(w, c)
}

// createInstance keeps a preview's id, nodes, split and transport.
func createInstance(x *exchange) error {
	var r struct {
		Instance map[string]struct {
			ID          string `json:"instanceId,case:ignore"`
			Assignments struct {
				Model   string                             `json:"modelId,case:ignore"`
				Shards  map[string]map[string]shardRequest `json:"runnerToShard,case:ignore"`
				Runners map[string]string                  `json:"nodeToRunner,case:ignore"`
			} `json:"shardAssignments,case:ignore"`
		} `json:"instance"`
	}
	if err := x.read(&r); err != nil {
		return err
	}
	tag, instance, err := variantOf("instance", r.Instance, exoRing+"Instance", exoJaccl+"Instance")
	if err = cmp.Or(err, checkInstanceID(instance.ID)); err != nil {
		return err
	}
	a := instance.Assignments
	p := placementRequest{Model: a.Model, Meta: strings.TrimSuffix(tag, "Instance"), nodes: slices.Sorted(maps.Keys(a.Runners))}
	if len(p.nodes) == 0 {
		return invalid("nodeToRunner", "it names no node; give an instance from GET /instance/previews")
	}
	for _, node := range p.nodes {
		tag, _, err := variantOf("runnerToShard", a.Shards[a.Runners[node]], exoPipeline+"ShardMetadata", exoTensor+"ShardMetadata")
		if tag = strings.TrimSuffix(tag, "ShardMetadata"); err != nil {
			return err
		} else if p.Sharding = cmp.Or(p.Sharding, tag); p.Sharding != tag {
			return invalid("runnerToShard", "its shards must be of one kind")
		}
	}
	w, c, err := x.wishBy(p)
	if err != nil {
		return err
	}
	w.ID, w.Settings.Shards = instance.ID, len(p.nodes)
	return x.pin(w, c)
}

// checkInstanceID refuses one that no URL could then reach.
func checkInstanceID(id string) error {
	if strings.Contains(id, "/") || slices.Contains([]string{".", "..", "await", "placement", "previews"}, id) {
		return invalid("instanceId", "%.100q cannot follow /instance/ in a URL; use a UUID", id)
	}
	return checkID("instanceId", id)
}

// pin also answers with the instance's id, which exo leaves its clients to look for.
func (x *exchange) pin(w cluster.Wish, c card.Card) error {
	i, err := x.server.Node.Place(x.ctx, w)
	if err != nil {
		return refusal(err)
	}
	reply := received("model_card", camel(exoCard(c)))
	reply["instance_id"] = i.ID
	return x.reply(reply)
}

func showInstance(x *exchange) error {
	v := x.server.Node.View()
	i, known := v.Instance(x.r.PathValue("id"))
	if !known {
		return notFound("there is no instance %.100q", x.r.PathValue("id"))
	}
	return x.reply(camel(x.server.describeInstance(x.ctx, withRanks(i, v))))
}

func deleteInstance(x *exchange) error {
	id := x.r.PathValue("id")
	if err := x.server.Node.Remove(x.ctx, id); err != nil {
		return err
	}
	return x.reply(received("instance_id", id))
}

// awaitInstance says "ready" once a model is placed, as exo does. A request may be sent then, and waits for it to load.
func awaitInstance(x *exchange) error {
	const mostSeconds = 300
	name, node := x.r.URL.Query().Get("model_id"), x.server.Node
	seconds, err := x.numberIn("timeout_seconds", 0, mostSeconds)
	if err = cmp.Or(err, checkID("model_id", name), x.queue(1)); err != nil {
		return err
	}
	var timeout <-chan time.Time
	if seconds > 0 {
		timeout = time.After(time.Duration(seconds * float64(time.Second)))
	}
	out, err := x.openEvents(func(f *failure) { _ = x.stream.event("", exoAPI.errorBody(f)) }) // there is nobody else to tell
	for err == nil {
		changed := node.Changed()
		for _, i := range node.View().Instances {
			named := strings.EqualFold(i.Model.Name, name) || strings.EqualFold(card.Card{ModelID: i.Model.Name}.Name(), name)
			if named && len(i.Ranks) > 0 && i.State != cluster.ShuttingDown {
				return out.event("", object{"type": "ready", "instance": x.server.describeInstance(x.ctx, i)})
			}
		}
		select {
		case <-changed:
		case <-timeout:
			return out.event("", object{"type": "timeout", "message": "No instance found for model " + name})
		case <-x.server.stopping:
			err = errStopping
		case <-x.ctx.Done():
			err = context.Cause(x.ctx)
		}
	}
	return err
}
