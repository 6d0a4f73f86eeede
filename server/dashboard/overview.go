package dashboard

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"exoc/cluster"
	"exoc/cluster/place"
)

// Overview is what people want to know of a cluster. Nodes are named by their IDs throughout.
type Overview struct {
	Self string `json:"self"`
	// Nodes are in the order of their names.
	Nodes     []Node     `json:"nodes"`
	Links     []Link     `json:"links"`
	Instances []Instance `json:"instances"`
	// Downloads are under way, or have failed.
	Downloads []Copy    `json:"downloads"`
	Problems  []Problem `json:"problems"`
}

// Node has the figures of a place.Machine, unless it is lost.
type Node struct {
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	Live      bool     `json:"live"`
	Addresses []string `json:"addresses"`
	Version   string   `json:"version"`
	Device    string   `json:"device"`
	Chip      string   `json:"chip"`
	Memory    int64    `json:"memory_bytes"`
	Free      int64    `json:"free_bytes"`
	Bandwidth float64  `json:"bandwidth"`
	Compute   float64  `json:"compute"`
	// Stored is the size of the models' files on its disk.
	Stored int64 `json:"stored_bytes"`
}

// Link is the widest way between two live nodes, or else has the Problem of one that does not work.
type Link struct {
	From      string `json:"from"`
	To        string `json:"to"`
	Interface string `json:"interface"`
	// Transport is "rdma", "tcp", or "local" within one machine.
	Transport string  `json:"transport"`
	Latency   int64   `json:"latency_ns"`
	Bandwidth float64 `json:"bandwidth"`
	Problem   string  `json:"problem,omitzero"`
}

// Problem is something that a node wants its user to know.
type Problem struct {
	Node string `json:"node"`
	Text string `json:"text"`
}

// Summarize returns the overview of a view. Each message in it goes through word, which may hide what its reader must not see.
func Summarize(v cluster.View, word func(message string) string) Overview {
	o := Overview{Self: v.Self, Links: linksOf(v.Live(), word)}
	nodes := slices.Clone(v.Nodes)
	slices.SortStableFunc(nodes, func(a, b cluster.Member) int { return compareNames(a.Machine.Name, b.Machine.Name) })
	for _, n := range nodes {
		m := n.Machine
		node := Node{m.ID, cmp.Or(m.Name, m.ID), n.Live, n.Addresses, n.Version, m.Device, m.Chip, m.Memory, m.Free, m.Bandwidth, m.Compute, 0}
		for _, text := range n.Problems {
			o.Problems = append(o.Problems, Problem{m.ID, word(text)})
		}
		for _, h := range n.Holdings {
			if node.Stored += h.Have; h.Download != nil || h.Problem != "" {
				o.Downloads = append(o.Downloads, copyOf(m.ID, h, word))
			}
		}
		o.Nodes = append(o.Nodes, node)
	}
	for _, l := range o.Links {
		if l.Problem != "" {
			o.Problems = append(o.Problems, Problem{l.From, fmt.Sprintf("no link to %s works: %s", o.NameOf(l.To), l.Problem)})
		}
	}
	for _, i := range v.Instances {
		o.Instances = append(o.Instances, instanceOf(v, i, word))
	}
	return o
}

// NameOf returns a node's name, or else what it was given.
func (o Overview) NameOf(id string) string {
	if i := slices.IndexFunc(o.Nodes, func(n Node) bool { return n.ID == id }); i >= 0 {
		return o.Nodes[i].Name
	}
	return id
}

// compareNames puts "mini-2" before "mini-10".
func compareNames(a, b string) int {
	stem := func(name string) string { return strings.ToLower(strings.TrimRight(name, "0123456789")) }
	return cmp.Or(cmp.Compare(stem(a), stem(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func linksOf(live []cluster.Member, word func(string) string) (links []Link) {
	for i, a := range live {
		for _, b := range live[i+1:] {
			if ways := append(waysFrom(a.Machine, b.Machine.ID), waysFrom(b.Machine, a.Machine.ID)...); len(ways) > 0 {
				best := slices.MaxFunc(ways, func(x, y Link) int { return cmp.Compare(x.Bandwidth, y.Bandwidth) })
				best.Problem = word(best.Problem)
				links = append(links, best)
			}
		}
	}
	return links
}

func waysFrom(m place.Machine, to string) (ways []Link) {
	for _, l := range m.Links {
		if l.To != to {
			continue
		}
		way := Link{From: m.ID, To: to, Interface: l.Interface, Transport: "tcp", Problem: l.Problem}
		if address, _ := netip.ParseAddr(l.Address); address.IsLoopback() {
			way.Transport = "local"
		} else if l.RDMA != "" {
			way.Transport = "rdma"
		}
		if l.Problem == "" {
			way.Latency, way.Bandwidth = l.Latency.Nanoseconds(), l.Bandwidth
		}
		ways = append(ways, way)
	}
	return ways
}
