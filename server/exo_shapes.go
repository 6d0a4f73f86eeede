package server

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"strconv"
	"strings"
	"uuid"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/place"
	"exoc/cluster/store"
)

// record is one of exo's state objects. Its keys are in snake case, which most routes turn into camel case.
// Those of an object within it are ids or the tags of unions, and stay as they are.
type record map[string]any

func camel(value any) any {
	switch value := value.(type) {
	case record:
		out := object{}
		for key, v := range value {
			words := strings.Split(key, "_")
			for i, word := range words[1:] {
				words[i+1] = strings.ToUpper(word[:1]) + word[1:]
			}
			out[strings.Join(words, "")] = camel(v)
		}
		return out
	case object:
		out := object{}
		for key, v := range value {
			out[key] = camel(v)
		}
		return out
	case []any:
		out := make([]any, len(value))
		for i, v := range value {
			out[i] = camel(v)
		}
		return out
	}
	return value
}

func exoSize(bytes int64) record { return record{"in_bytes": bytes} }

var exoBackends = map[string]string{"cpu": "MlxCpu", "metal": "MlxMetal", "cuda": "MlxCuda"}

// exoCard has a 1 for a figure that is not known, since exo takes no 0.
func exoCard(c card.Card) record {
	defaults := exoSampling(&c.Defaults.Values).(record)
	defaults["thinking"], defaults["non_thinking"] = exoSampling(c.Defaults.Thinking), exoSampling(c.Defaults.NonThinking)
	return record{
		"model_id": c.ModelID, "storage_size": exoSize(c.Size.Bytes), "n_layers": max(c.Layers, 1), "hidden_size": max(c.Hidden, 1),
		"num_key_value_heads": orNull(c.KVHeads), "context_length": c.Context, "supports_tensor": true, "tasks": tasksOf(c),
		"family": c.Family, "quantization": c.Quantization, "base_model": c.BaseModel, "capabilities": c.Capabilities, "is_custom": c.Custom,
		"backends": []string{"MlxMetal", "MlxCuda", "MlxCpu"}, "reasoning_dialect": "none", "uses_cfg": c.UsesCFG, "trust_remote_code": false,
		"components": nil, "vision": nil, "sampling_defaults": defaults,
	}
}

func exoSampling(v *card.Values) any {
	if v == nil {
		return nil
	}
	return record{
		"temperature": v.Temperature, "top_p": v.TopP, "top_k": v.TopK, "min_p": v.MinP,
		"repetition_penalty": v.RepeatPenalty, "presence_penalty": v.PresencePenalty, "frequency_penalty": v.FrequencyPenalty,
	}
}

// exo's names for splits and transports.
const exoPipeline, exoTensor, exoRing, exoJaccl = "Pipeline", "Tensor", "MlxRing", "MlxJaccl"

// exoShard takes a rank with no layers to have them all.
func exoShard(c card.Card, plan place.Plan, rank int) object {
	sharding, r, layers := exoTensor, plan.Ranks[rank], cmp.Or(plan.Layers, c.Layers, 1)
	if len(plan.Ranks) == 1 || plan.Settings.Split == "pipeline" {
		sharding = exoPipeline
	}
	return object{sharding + "ShardMetadata": record{
		"model_card": exoCard(c), "device_rank": rank, "world_size": len(plan.Ranks), "immediate_exception": false, "should_timeout": nil,
		"start_layer": r.FirstLayer, "end_layer": r.FirstLayer + cmp.Or(r.Layers, layers), "n_layers": layers,
	}}
}

// runnerID is the same in a preview and in the instance that is made from it, on any node.
func runnerID(instance, node string) string {
	sum := sha256.Sum256([]byte(node + "/" + instance))
	return uuid.UUID(sum[:16]).String()
}

// withRanks gives an instance that no node holds the ranks that it waits for. exo's clients take one with no runner to be ready.
func withRanks(i cluster.Instance, v cluster.View) cluster.Instance {
	if len(i.Plan.Ranks) > 0 {
		return i
	}
	nodes := i.Terms.Nodes
	if len(nodes) == 0 {
		nodes = []string{v.Live()[0].Machine.ID}
	}
	i.Plan.Settings = i.Settings
	for _, node := range nodes {
		i.Plan.Ranks, i.Ranks = append(i.Plan.Ranks, place.Rank{Node: node}), append(i.Ranks, cluster.Rank{Node: node, State: i.State})
	}
	return i
}

// exoInstance also takes a preview, which has a plan and no Ranks.
func exoInstance(i cluster.Instance, c card.Card) object {
	port := func(rank int) int {
		if rank < len(i.Ranks) {
			return i.Ranks[rank].Port
		}
		return 0
	}
	shards, runners, hosts, coordinators, devices := object{}, object{}, object{}, object{}, [][]*string{}
	for rank, r := range i.Plan.Ranks {
		id, links := runnerID(i.ID, r.Node), make([]place.Link, len(i.Plan.Ranks))
		copy(links, r.Links)
		var ring []any
		var rdma []*string
		for to, l := range links {
			ring, rdma = append(ring, record{"ip": cmp.Or(l.Address, "0.0.0.0"), "port": port(to)}), append(rdma, orNull(l.RDMA))
		}
		shards[id], runners[r.Node], hosts[r.Node], devices = exoShard(c, i.Plan, rank), id, ring, append(devices, rdma)
		coordinators[r.Node] = net.JoinHostPort(cmp.Or(links[0].Address, "0.0.0.0"), strconv.Itoa(port(0)))
	}
	instance := record{"instance_id": i.ID, "shard_assignments": record{"model_id": i.Model.Name, "runner_to_shard": shards, "node_to_runner": runners}}
	if len(i.Plan.Ranks) > 1 && i.Plan.Settings.Transport == "rdma" {
		instance["jaccl_devices"], instance["jaccl_coordinators"] = devices, coordinators
		return object{exoJaccl + "Instance": instance}
	}
	instance["hosts_by_node"], instance["ephemeral_port"] = hosts, port(0)
	return object{exoRing + "Instance": instance}
}

func (s *Server) exoRunner(i cluster.Instance, rank int) object {
	switch r := i.Ranks[rank]; r.State {
	case cluster.Connecting:
		return object{"RunnerConnecting": record{}}
	case cluster.Loading:
		layers := i.Plan.Ranks[rank].Layers
		return object{"RunnerLoading": record{"layers_loaded": int(r.Progress * float64(layers)), "total_layers": layers}}
	case cluster.WarmingUp:
		return object{"RunnerWarmingUp": record{}}
	case cluster.Ready:
		return object{"RunnerReady": record{"prefill_server_port": nil}}
	case cluster.Running:
		return object{"RunnerRunning": record{}}
	case cluster.ShuttingDown:
		return object{"RunnerShuttingDown": record{}}
	case cluster.Failed:
		return object{"RunnerFailed": record{"error_message": s.Models.withoutPaths(cmp.Or(i.Problem, "its rank or its node was lost")), "diagnostics": []any{}}}
	}
	return object{"RunnerIdle": record{}}
}

func downloadTag(h store.Holding) string {
	switch {
	case h.Download != nil:
		return "DownloadOngoing"
	case h.Have >= h.Bytes:
		return "DownloadCompleted"
	case h.Problem != "":
		return "DownloadFailed"
	}
	return "DownloadPending"
}

// exoDownload leaves out the folder, since clients never learn a path.
func (s *Server) exoDownload(node string, h store.Holding) object {
	c := s.shelf().Of(h.Name)
	c.Size.Bytes = h.Bytes
	d := record{"node_id": node, "shard_metadata": exoShard(c, place.Plan{Ranks: make([]place.Rank, 1)}, 0), "model_directory": ""}
	tag := downloadTag(h)
	switch p := h.Download; tag {
	case "DownloadOngoing":
		var remaining int64
		if p.Rate >= 1 {
			remaining = int64(1000 * float64(p.Bytes-p.Done) / p.Rate)
		}
		d["download_progress"] = record{
			"total": exoSize(p.Bytes), "downloaded": exoSize(p.Done), "downloaded_this_session": exoSize(p.Done),
			"completed_files": p.DoneFiles, "total_files": p.Files, "speed": p.Rate, "eta_ms": remaining, "files": object{},
		}
	case "DownloadCompleted":
		d["total"], d["read_only"] = exoSize(h.Bytes), h.Foreign
	case "DownloadFailed":
		d["error_message"] = s.Models.withoutPaths(h.Problem)
	default:
		d["total"], d["downloaded"] = exoSize(h.Bytes), exoSize(h.Have)
	}
	return object{tag: d}
}

// exoAddress is an object, since exo keeps its keys in snake case.
func exoAddress(ip string, port uint16) object {
	kind := "ip4"
	if ip, _, _ = strings.Cut(ip, "%"); strings.Contains(ip, ":") {
		kind = "ip6"
	}
	return object{"address": fmt.Sprintf("/%s/%s/tcp/%d", kind, ip, port), "address_type": kind, "ip_address": ip, "port": port}
}
