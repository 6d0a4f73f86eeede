package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"exoc/cluster"
	"exoc/cluster/place"
	"exoc/engine/native"
)

// diagnosis is what the doctor makes of the node that runs on this machine.
type diagnosis struct {
	Node     string        `json:"node"`
	Links    []namedLink   `json:"links"`
	Problems []nodeProblem `json:"problems"`
}

type namedLink struct {
	Name string     `json:"name"`
	Link place.Link `json:"link"`
}

// nodeProblem is something that holds of each of some nodes, and the next step.
type nodeProblem struct {
	Nodes   []string `json:"nodes"`
	Problem string   `json:"problem"`
	Advice  string   `json:"advice,omitempty"`
}

// examineNode returns nil if none runs.
func examineNode(ctx context.Context, interfaces []native.Interface) *diagnosis {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var v cluster.View
	visitor, err := visitNode(ctx)
	if visitor != nil {
		v, err = visitor.View(ctx)
	} else if err == nil {
		return nil
	}
	d := diagnose(v, interfaces)
	if err != nil {
		d.note("this machine's node", "it does not answer: "+err.Error(), "restart `exoc serve`")
	}
	return d
}

func diagnose(v cluster.View, interfaces []native.Interface) *diagnosis {
	self, _ := v.Node(v.Self)
	d := &diagnosis{Node: self.Machine.Name, Links: []namedLink{}, Problems: []nodeProblem{}}
	for _, m := range v.Nodes {
		name := m.Machine.Name
		for _, problem := range m.Problems {
			d.note(name, problem, "")
		}
		if m.Machine.ID == v.Self {
			continue
		} else if !m.Live {
			d.note(name, "it is lost; it was at "+strings.Join(m.Addresses, ", "),
				"check that it is awake, runs `exoc serve` and is on this network, and that firewalls let its port through, for TCP and UDP")
			continue
		}
		if m.Version != self.Version {
			d.note(name, fmt.Sprintf("it runs exoc %s, and this node %s", m.Version, self.Version), "install one version on every machine")
		}
		out, back := linksBetween(self, m), linksBetween(m, self)
		for _, l := range out {
			d.Links = append(d.Links, namedLink{name, l})
		}
		if len(out) == 0 || len(back) == 0 {
			d.note(name, "its links are not measured yet", "run `exoc doctor` again in a few seconds")
		} else if d.checkReach(name, out, back) {
			d.checkSpeed(name, out, interfaces)
			d.checkRDMA(name, out, back, interfaces)
		}
		for _, other := range v.Live() {
			if links := linksBetween(m, other); other.Machine.ID != v.Self && len(links) > 0 && links[0].Problem != "" {
				d.note(name, "it cannot reach "+other.Machine.Name, "run `exoc doctor` there")
			}
		}
	}
	return d
}

// linksBetween has the best first.
func linksBetween(from, to cluster.Member) []place.Link {
	return slices.DeleteFunc(slices.Clone(from.Machine.Links), func(l place.Link) bool { return l.To != to.Machine.ID })
}

func (d *diagnosis) note(node, problem, advice string) {
	if i := slices.IndexFunc(d.Problems, func(p nodeProblem) bool { return p.Problem == problem }); i < 0 {
		d.Problems = append(d.Problems, nodeProblem{[]string{node}, problem, advice})
	} else if !slices.Contains(d.Problems[i].Nodes, node) {
		d.Problems[i].Nodes = append(d.Problems[i].Nodes, node)
	}
}

// checkReach reports whether a link works both ways.
func (d *diagnosis) checkReach(name string, out, back []place.Link) bool {
	const allow = "let exoc accept connections, on every TCP port, in the firewall of "
	switch there, here := out[0].Problem, back[0].Problem; {
	case there != "" && here != "":
		d.note(name, "neither it nor this node can use a link to the other: "+there, "put both on one network, and "+allow+"each")
	case there != "":
		d.note(name, "the link works one way: it reaches this node, but "+there, allow+"that machine, and check that it is not behind NAT")
	case here != "":
		d.note(name, "the link works one way: this node reaches it, but it says of this node that "+here, allow+"this machine, and check that this is not behind NAT")
	default:
		for _, l := range out {
			if l.Problem != "" {
				d.note(name, fmt.Sprintf("its address %s cannot be used: %s", l.Address, l.Problem), allow+"that machine")
			}
		}
		return true
	}
	return false
}

func interfaceNamed(all []native.Interface, name string) native.Interface {
	if at := slices.IndexFunc(all, func(i native.Interface) bool { return i.Name == name }); at >= 0 {
		return all[at]
	}
	return native.Interface{}
}

// checkSpeed holds the best link against what this machine's hardware could do.
func (d *diagnosis) checkSpeed(name string, out []place.Link, interfaces []native.Interface) {
	best := out[0]
	used := interfaceNamed(interfaces, best.Interface)
	faster := slices.IndexFunc(interfaces, func(i native.Interface) bool {
		idle := i.Up && !slices.ContainsFunc(out, func(l place.Link) bool { return l.Interface == i.Name })
		wired := i.Kind == native.Ethernet || i.Kind == native.Thunderbolt
		return idle && wired && (used.Kind == native.WiFi || i.Speed > 2*max(best.Bandwidth, used.Speed) || i.Kind == native.Thunderbolt && used.Kind == native.Ethernet)
	})
	switch {
	case faster >= 0:
		i := interfaces[faster]
		d.note(name, fmt.Sprintf("its best link is by %s, though %s (%s) is faster and plugged in", strings.TrimSpace(best.Interface+" "+used.Kind), i.Name, i.Kind),
			fmt.Sprintf("connect that machine to the network of %s, and give both ends an address on it", i.Name))
	case used.Kind == native.WiFi:
		d.note(name, "its best link is Wi-Fi, whose delays slow every token of a model that is split", "connect the machines by Ethernet or Thunderbolt")
	case best.Bandwidth < min(used.Speed, 10e9/8)/3: // one stream of TCP need not fill a faster port
		d.note(name, fmt.Sprintf("its best link carries %s, though %s runs at %s", bitsASecond(best.Bandwidth), used.Name, bitsASecond(used.Speed)),
			"run `exoc doctor` there to see if it is on Wi-Fi or a slow port, and check the cables and switches between")
	}
}

func (d *diagnosis) checkRDMA(name string, out, back []place.Link, interfaces []native.Interface) {
	hasRDMA := func(l place.Link) bool { return l.RDMA != "" }
	here, there := slices.ContainsFunc(out, hasRDMA), slices.ContainsFunc(back, hasRDMA)
	for _, l := range out {
		if i := interfaceNamed(interfaces, l.Interface); !here && i.RDMAProblem != "" {
			d.note(name, fmt.Sprintf("the link uses TCP, since the RDMA device %s of %s cannot be used", i.RDMA, i.Name), i.RDMAProblem)
			return
		}
	}
	if here && !there {
		d.note(name, "RDMA works only at this end of the link, which therefore uses TCP", "run `exoc doctor` there, mend what it says of RDMA, and restart that node")
	} else if there && !here {
		d.note(name, "RDMA works only at its end of the link, which therefore uses TCP", "mend what the rdma lines above say, and restart this node")
	}
}

func bitsASecond(bytes float64) string { return humanize.SIWithDigits(8*bytes, 1, "b/s") }

func (d *diagnosis) rows() []string {
	rows := []string{"node\t" + d.Node}
	if len(d.Links) == 0 {
		rows[0] += "; it has no links"
	}
	for _, named := range d.Links {
		l, row := named.Link, "link\tto "+named.Name
		if l.Address != "" {
			row += " at " + l.Address + " by " + l.Interface
		}
		if l.Problem != "" {
			row += ": FAILED"
		} else if row += fmt.Sprintf(": %s, %v one way", bitsASecond(l.Bandwidth), l.Latency.Round(time.Microsecond)); l.RDMA != "" {
			row += "; RDMA by " + l.RDMA
		}
		rows = append(rows, row)
	}
	for _, p := range d.Problems {
		if rows = append(rows, "problem\t"+strings.Join(p.Nodes, ", ")+": "+p.Problem); p.Advice != "" {
			rows = append(rows, "\t"+p.Advice)
		}
	}
	return rows
}
