package server

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"exoc/cluster"
	"exoc/cluster/place"
)

// exoState leaves empty what exoc does not measure, and the tasks, which in exo hold prompts.
func (s *Server) exoState(ctx context.Context) record {
	v, state := s.Node.View(), record{"last_event_applied_idx": s.exo.events.last(), "thunderbolt_bridge_cycles": []any{}}
	for _, key := range []string{
		"instances", "runners", "tasks", "downloads", "custom_model_cards", "instance_links", "prefill_server_ports", "last_seen", "node_identities",
		"node_memory", "node_disk", "node_system", "node_network", "node_thunderbolt", "node_thunderbolt_bridge", "node_rdma_ctl", "node_backends",
	} {
		state[key] = object{}
	}
	put := func(key, id string, value any) { state[key].(object)[id] = value }
	for _, i := range v.Instances {
		i = withRanks(i, v)
		put("instances", i.ID, s.describeInstance(ctx, i))
		for rank, r := range i.Ranks {
			put("runners", runnerID(i.ID, r.Node), s.exoRunner(i, rank))
		}
	}
	for _, c := range s.shelf().All() {
		if c.Custom && (c.MakesText() || c.MakesImages()) {
			put("custom_model_cards", c.ModelID, exoCard(c))
		}
	}
	nodes, connections := []string{}, object{}
	for _, m := range v.Live() {
		id, machine := m.Machine.ID, m.Machine
		var downloads, interfaces []any
		for _, h := range m.Holdings {
			downloads = append(downloads, s.exoDownload(id, h))
		}
		for _, address := range m.Addresses {
			at, _ := netip.ParseAddrPort(address)
			interfaces = append(interfaces, record{"name": "", "ip_address": at.Addr().String(), "interface_type": "unknown"})
		}
		put("downloads", id, downloads)
		put("last_seen", id, m.Heard.UTC())
		put("node_identities", id, record{"friendly_name": machine.Name, "chip_id": machine.Chip, "model_id": "Unknown", "os_version": "Unknown", "os_build_version": "Unknown"})
		put("node_memory", id, record{"ram_total": exoSize(machine.Memory), "ram_available": exoSize(machine.Free), "swap_total": exoSize(0), "swap_available": exoSize(0)})
		put("node_network", id, record{"interfaces": interfaces})
		put("node_rdma_ctl", id, record{"enabled": hasRDMA(m)})
		put("node_backends", id, []string{cmp.Or(exoBackends[machine.Device], "MlxCpu")})
		nodes = append(nodes, id)
		if edges := edgesFrom(m, v); len(edges) > 0 {
			connections[id] = edges
		}
	}
	state["topology"] = record{"nodes": nodes, "connections": connections}
	return state
}

func usesRDMA(l place.Link) bool    { return l.RDMA != "" && l.Problem == "" }
func hasRDMA(m cluster.Member) bool { return slices.ContainsFunc(m.Machine.Links, usesRDMA) }

func edgesFrom(source cluster.Member, v cluster.View) object {
	sinks := object{}
	for _, l := range source.Machine.Links {
		sink, _ := v.Node(l.To)
		if l.Problem != "" || !sink.Live || len(sink.Addresses) == 0 {
			continue
		}
		at, _ := netip.ParseAddrPort(sink.Addresses[0]) // all have one port
		edges, _ := sinks[l.To].([]any)
		edges = append(edges, record{"sink_multiaddr": exoAddress(l.Address, at.Port())})
		back := slices.IndexFunc(sink.Machine.Links, func(l place.Link) bool { return l.To == source.Machine.ID && usesRDMA(l) })
		if usesRDMA(l) && back >= 0 {
			edges = append(edges, record{"source_rdma_iface": l.RDMA, "sink_rdma_iface": sink.Machine.Links[back].RDMA})
		}
		sinks[l.To] = edges
	}
	return sinks
}

// showState follows a path of keys and indexes.
func showState(x *exchange) error {
	part, err := encode(camel(x.server.exoState(x.ctx)))
	if err != nil {
		return err
	}
	for step := range strings.FieldsFuncSeq(x.r.PathValue("path"), func(r rune) bool { return r == '/' }) {
		var fields map[string]jsontext.Value
		var items []jsontext.Value
		if index, err := strconv.Atoi(step); err == nil && json.Unmarshal(part, &items) == nil && index >= -len(items) && index < len(items) {
			part = items[(index+len(items))%len(items)]
		} else if json.Unmarshal(part, &fields) == nil && fields[step] != nil {
			part = fields[step]
		} else {
			return notFound("the state has nothing at %.200q", x.r.PathValue("path"))
		}
	}
	return x.reply(jsontext.Value(part))
}
