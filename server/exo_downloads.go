package server

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"uuid"

	"exoc/cluster"
	"exoc/cluster/store"
)

// shardRequest is what is read of exo's ShardMetadata. The nodes choose the layers anew.
type shardRequest struct {
	Card struct {
		Model string `json:"modelId,case:ignore"`
	} `json:"modelCard,case:ignore"`
}

// downloadRequest is in either of the cases that exo takes.
type downloadRequest struct {
	Node  string                  `json:"targetNodeId,case:ignore"`
	Model string                  `json:"modelId,case:ignore"`
	Shard map[string]shardRequest `json:"shardMetadata,case:ignore"`
}

func liveNode(v cluster.View, param, id string) (cluster.Member, error) {
	m, _ := v.Node(id)
	if !m.Live {
		return m, invalid(param, "the node %.100q is not there; GET /state/topology lists those that are", id)
	}
	return m, nil
}

func (x *exchange) acknowledge(err error) error {
	if err != nil {
		return refusal(err)
	}
	return x.reply(object{"commandId": uuid.New().String()})
}

func startDownload(x *exchange) error {
	var r downloadRequest
	if err := x.read(&r); err != nil {
		return err
	}
	_, shard, err := variantOf("shardMetadata", r.Shard, "PipelineShardMetadata", "TensorShardMetadata")
	if _, absent := liveNode(x.server.Node.View(), "targetNodeId", r.Node); cmp.Or(err, absent) != nil {
		return cmp.Or(err, absent)
	}
	w, _, err := x.wishFor(shard.Card.Model)
	if err != nil {
		return err
	}
	return x.acknowledge(x.server.Node.Download(x.ctx, r.Node, w.Model))
}

func cancelDownload(x *exchange) error {
	var r downloadRequest
	if err := x.read(&r); err != nil {
		return err
	}
	return x.forHoldings(r.Node, r.Model, x.server.Node.CancelDownload)
}

func deleteDownload(x *exchange) error {
	return x.forHoldings(x.r.PathValue("node"), x.r.PathValue("model"), x.server.Node.DeleteFiles)
}

// forHoldings gives a command for all that a node has under a name.
func (x *exchange) forHoldings(node, name string, command func(context.Context, string, store.Ref) error) error {
	m, err := liveNode(x.server.Node.View(), "targetNodeId", node)
	if err != nil {
		return err
	}
	named := slices.DeleteFunc(slices.Clone(m.Holdings), func(h store.Holding) bool { return !strings.EqualFold(h.Name, name) })
	if len(named) == 0 {
		return notFound("the node %s has nothing of %.100q", m.Machine.Name, name)
	}
	for _, h := range named {
		err = cmp.Or(err, command(x.ctx, node, h.Ref))
	}
	return x.acknowledge(err)
}
