package place

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"exoc/engine/native"
)

// Up to allSets nodes are tried in every combination, and a ring of up to fewNodes with every first rank.
const allSets, fewNodes = 8, 6

// sets returns those of the nodes that are worth a try. Each has all that are required.
func (s *search) sets() (all [][]int) {
	seen := map[string]bool{}
	add := func(set []int) {
		set = slices.Compact(slices.Sorted(slices.Values(slices.Concat(set, s.required))))
		if key := fmt.Sprint(set); len(set) <= s.most && !seen[key] {
			all, seen[key] = append(all, set), true
		}
	}
	for node := range s.nodes {
		add([]int{node})
	}
	if len(s.nodes) <= allSets {
		for mask := 1; mask < 1<<len(s.nodes); mask++ {
			add(slices.DeleteFunc(s.everyone(), func(node int) bool { return mask>>node&1 == 0 }))
		}
		return all
	}
	for _, order := range s.orders() {
		for count := 2; count <= min(len(order), native.MaxShards); count++ {
			add(order[:count])
		}
	}
	return all
}

func (s *search) everyone() []int {
	all := make([]int, len(s.nodes))
	for node := range all {
		all[node] = node
	}
	return all
}

// orders lists the nodes from the fastest, and from the roomiest, keeping together those that good links join.
func (s *search) orders() (all [][]int) {
	for _, worth := range []func(Machine) float64{
		func(m Machine) float64 { return s.pace(m) * (1 + preference*s.terms.Prefer[m.ID]) },
		func(m Machine) float64 { return float64(m.Free) },
	} {
		ranked := s.everyone()
		slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(worth(s.nodes[b]), worth(s.nodes[a])) })
		total := func(island []int) (sum float64) {
			for _, node := range island[:min(len(island), s.most)] {
				sum += worth(s.nodes[node])
			}
			return sum
		}
		for _, limit := range s.grades() {
			islands := s.islands(ranked, limit)
			all = append(all, slices.Concat(islands...))
			slices.SortStableFunc(islands, func(a, b []int) int { return cmp.Compare(total(b), total(a)) })
			all = append(all, slices.Concat(islands...))
		}
	}
	return all
}

// grades returns costs that part the links into kinds. The last admits even the lack of one.
func (s *search) grades() (limits []float64) {
	const apart = 3
	var costs []float64
	for a, cables := range s.cables {
		for _, c := range cables[:a] {
			costs = append(costs, c.cost)
		}
	}
	slices.Sort(costs)
	for _, cost := range append(costs, math.Inf(1)) {
		if len(limits) == 0 || cost > limits[len(limits)-1] {
			limits = append(limits, apart*cost)
		}
	}
	return limits
}

// islands puts each node with the first group that it reaches all of within a cost.
func (s *search) islands(nodes []int, limit float64) (all [][]int) {
	for _, node := range nodes {
		at := slices.IndexFunc(all, func(island []int) bool {
			return !slices.ContainsFunc(island, func(other int) bool { return s.cables[node][other].cost > limit })
		})
		if at < 0 {
			at, all = len(all), append(all, nil)
		}
		all[at] = append(all[at], node)
	}
	return all
}

// rings returns a set's, the first of which starts at its roomiest node, since rank 0 has more to hold.
func (s *search) rings(set []int) (all []ring) {
	firsts := slices.Clone(set)
	slices.SortStableFunc(firsts, func(a, b int) int { return cmp.Compare(s.nodes[b].Free, s.nodes[a].Free) })
	if len(set) > fewNodes || len(s.nodes) > allSets && len(set) > 3 {
		firsts = firsts[:1]
	}
	for _, first := range firsts {
		if r, ok := s.ringOf(set, first); ok {
			all = append(all, r)
		}
	}
	return all
}
