package place

import (
	"cmp"
	"math"
	"math/bits"
	"net/netip"
	"slices"

	"exoc/engine/native"
)

// cable is the link that two nodes will use, as one of them sees it.
type cable struct {
	link Link
	way  native.Way
	// cost is the time of a token's message. It is infinite if they have none.
	cost float64
	// neighbourly says that a ring may go over it.
	neighbourly bool
}

// cablesOf chooses one for each pair.
func cablesOf(nodes []Machine, transport string, message float64) [][]cable {
	towards, cables := make([]map[string][]Link, len(nodes)), make([][]cable, len(nodes))
	ports := make([][]string, len(nodes))
	for a, node := range nodes {
		towards[a], cables[a] = map[string][]Link{}, slices.Repeat([]cable{{cost: math.Inf(1)}}, len(nodes))
		for _, l := range node.Links {
			towards[a][l.To] = append(towards[a][l.To], l)
		}
	}
	end := func(node int, own, other Link) cable {
		if own.RDMA == "" || other.RDMA == "" || transport == "tcp" {
			own.RDMA = ""
		}
		if !slices.Contains(ports[node], own.Interface) {
			ports[node] = append(ports[node], own.Interface)
		}
		way := native.Way{
			Latency: (own.Latency + other.Latency).Seconds() / 2, Bandwidth: min(own.Bandwidth, other.Bandwidth),
			Port: uint8(slices.Index(ports[node], own.Interface) % math.MaxUint8), RDMA: own.RDMA != "",
			Sealed: own.RDMA == "" || nodes[node].Device != "metal", // a Mac's RDMA is over Thunderbolt
		}
		address, _ := netip.ParseAddr(own.Address) // what is none is no loopback
		return cable{own, way, way.Seconds(message), (transport != "rdma" || way.RDMA) && (transport != "shm" || address.IsLoopback())}
	}
	for a := range nodes {
		for b := range a {
			for _, pair := range pairs(towards[a][nodes[b].ID], towards[b][nodes[a].ID]) {
				if c, best := end(a, pair[0], pair[1]), cables[a][b]; c.neighbourly && !best.neighbourly || c.neighbourly == best.neighbourly && c.cost < best.cost {
					cables[a][b], cables[b][a] = c, end(b, pair[1], pair[0])
				}
			}
		}
	}
	return cables
}

// pairs matches the links of two nodes that are the ends of one working cable: those whose addresses are most akin.
func pairs(there, back []Link) (all [][2]Link) {
	works := func(l Link) bool { return l.Problem == "" && l.Bandwidth > 0 }
	for _, x := range there {
		for _, y := range back {
			own := kinship(x, y)
			closer := slices.ContainsFunc(back, func(l Link) bool { return kinship(x, l) > own }) ||
				slices.ContainsFunc(there, func(l Link) bool { return kinship(l, y) > own })
			if !closer && works(x) && works(y) {
				all = append(all, [2]Link{x, y})
			}
		}
	}
	return all
}

// kinship is the part of two links' addresses that they have in common. Within a subnet it only counts for RDMA, which needs the very cable.
func kinship(x, y Link) float64 {
	a, errA := netip.ParseAddr(x.Address)
	b, errB := netip.ParseAddr(y.Address)
	if cmp.Or(errA, errB) != nil || a.BitLen() != b.BitLen() {
		return 0
	}
	common, other := 0, b.AsSlice()
	for i, own := range a.AsSlice() {
		if common += bits.LeadingZeros8(own ^ other[i]); own != other[i] {
			break
		}
	}
	subnet := 64
	if a.Is4() {
		subnet = 24
	}
	if x.RDMA+y.RDMA == "" {
		common = min(common, subnet)
	}
	return float64(common) / float64(subnet)
}

// ring is some nodes in the order of their ranks. Each reaches the next directly, and the last the first.
type ring struct {
	nodes  []int
	cables [][]cable
}

func (r ring) cable(from, to int) *cable { return &r.cables[r.nodes[from]][r.nodes[to]] }

// way is a native.Ways. Ranks with no cable are forwarded the shorter way round.
func (r ring) way(from, to int) native.Way {
	if c := r.cable(from, to); c.way.Bandwidth > 0 {
		return c.way
	}
	n, step := len(r.nodes), 1
	if 2*((to-from+n)%n) > n {
		step = n - 1
	}
	at := (from + step) % n
	w := r.cable(from, at).way
	for ; at != to; at = (at + step) % n {
		w = w.Then(r.cable(at, (at+step)%n).way)
	}
	return w
}

// links returns a rank's, as a plan shows them.
func (r ring) links(rank int) []Link {
	n := len(r.nodes)
	links := make([]Link, n)
	for peer := range links {
		if links[peer] = r.cable(rank, peer).link; peer != rank && links[peer].Bandwidth == 0 {
			w, known := r.way(rank, peer), r.cable((peer+n-1)%n, peer).link
			links[peer] = Link{To: known.To, Address: known.Address, Latency: duration(w.Latency), Bandwidth: w.Bandwidth, Problem: "it is forwarded round the ring"}
		}
	}
	return links
}

// ringOf goes from a node of a set to the nearest that is left, and turns back at a dead end. It gives up on a maze.
func (s *search) ringOf(set []int, first int) (r ring, ok bool) {
	left, patience := make([]bool, len(s.nodes)), 20*len(set)*len(set)
	for _, node := range set {
		left[node] = node != first
	}
	var extend func(path []int) bool
	extend = func(path []int) bool {
		last := path[len(path)-1]
		if len(path) == len(set) {
			r = ring{path, s.cables}
			return last == first || s.cables[last][first].neighbourly
		}
		for _, next := range s.nearest[last] {
			if !left[next] {
				continue
			}
			if left[next], patience = false, patience-1; patience > 0 && extend(append(path, next)) {
				return true
			}
			left[next] = true
		}
		return false
	}
	ok = extend(append(make([]int, 0, len(set)), first))
	return r, ok
}
