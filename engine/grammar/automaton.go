package grammar

import (
	"crypto/sha256"
	"encoding/binary"
	"unicode"
	"unicode/utf8"
)

// An automaton is deterministic and reads code points. It starts in state 0, and each of its edges
// leads to a state from which it can accept.
type automaton struct {
	states []automatonState
	digest [sha256.Size]byte // lets equal automata of different requests share surveys
}

type automatonState struct {
	edges   []edge // ascending
	accepts bool
}

type edge struct {
	lo, hi rune
	to     int32
}

const (
	stuck = -1 // the state after a character that has no edge

	firstSurrogate, firstLowSurrogate, lastSurrogate = 0xD800, 0xDC00, 0xDFFF
)

// explore builds the automaton whose states are the keys that can be reached from start.
// visit gives a key's edges in ascending order and says whether it accepts.
func explore[K comparable](work *budget, start K, visit func(from K, link func(lo, hi rune, to K)) bool) (*automaton, error) {
	keys, numbers := []K{start}, map[K]int32{start: 0}
	var edges []edge
	add := func(lo, hi rune, to int32) {
		if last := len(edges) - 1; last >= 0 && edges[last].to == to && edges[last].hi+1 == lo && lo <= hi {
			edges[last].hi = hi
		} else if lo <= hi {
			edges = append(edges, edge{lo, hi, to})
		}
	}
	link := func(lo, hi rune, key K) {
		if lo > hi {
			return
		}
		to, known := numbers[key]
		if !known {
			to = int32(len(keys))
			keys, numbers[key] = append(keys, key), to
		}
		add(lo, min(hi, firstSurrogate-1), to)
		add(max(lo, lastSurrogate+1), hi, to)
	}
	a := &automaton{}
	for len(a.states) < len(keys) {
		edges = nil
		accepts := visit(keys[len(a.states)], link)
		a.states = append(a.states, automatonState{edges, accepts})
		if !work.spend(stateCost + edgeCost*len(edges)) {
			return nil, errTooComplex
		}
	}
	a.trim()
	a.sign()
	return a, nil
}

// trim drops the edges that lead to no accepting state.
func (a *automaton) trim() {
	sources, useful := make([][]int32, len(a.states)), make([]bool, len(a.states))
	var pending []int32
	for q, s := range a.states {
		for _, e := range s.edges {
			sources[e.to] = append(sources[e.to], int32(q))
		}
		if s.accepts {
			pending = append(pending, int32(q))
		}
	}
	for len(pending) > 0 {
		q := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; !useful[q] {
			useful[q], pending = true, append(pending, sources[q]...)
		}
	}
	for q, s := range a.states {
		kept := s.edges[:0]
		for _, e := range s.edges {
			if useful[e.to] {
				kept = append(kept, e)
			}
		}
		a.states[q].edges = kept
	}
}

func (a *automaton) sign() {
	var data []byte
	for _, s := range a.states {
		header := uint64(2 * len(s.edges))
		if s.accepts {
			header++
		}
		data = binary.AppendUvarint(data, header)
		for _, e := range s.edges {
			data = binary.AppendUvarint(data, uint64(e.lo)|uint64(e.hi)<<21|uint64(e.to)<<42)
		}
	}
	a.digest = sha256.Sum256(data)
}

// from returns the edges of state q that reach c or beyond.
func (a *automaton) from(q int32, c rune) []edge {
	edges := a.states[q].edges
	lo, hi := 0, len(edges)
	for lo < hi {
		if middle := (lo + hi) >> 1; edges[middle].hi < c {
			lo = middle + 1
		} else {
			hi = middle
		}
	}
	return edges[lo:]
}

func (a *automaton) next(q int32, c rune) int32 {
	if edges := a.from(q, c); len(edges) > 0 && edges[0].lo <= c {
		return edges[0].to
	}
	return stuck
}

// A language is the texts that an automaton accepts and whose number of characters is in a span.
type language struct {
	*automaton
	length span
}

var anyText = must(languageOf(explore(newBudget(), 0, func(_ int, link func(lo, hi rune, to int)) bool {
	link(0, unicode.MaxRune, 0)
	return true
})))

func languageOf(a *automaton, err error) (language, error) { return language{a, anyCount}, err }

// must is for the package's own constants.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (l language) has(text string) bool {
	q := int32(0)
	for _, c := range text {
		if q = l.next(q, c); q == stuck {
			return false
		}
	}
	return l.states[q].accepts && l.length.has(utf8.RuneCountInString(text))
}

// and is the texts of both languages.
func (l language) and(work *budget, m language) (language, error) {
	length := l.length.and(m.length)
	if l.automaton == anyText.automaton {
		return language{m.automaton, length}, nil
	}
	both, err := explore(work, [2]int32{}, func(q [2]int32, link func(lo, hi rune, to [2]int32)) bool {
		s, t := l.states[q[0]], m.states[q[1]]
		work.spend(len(s.edges) + len(t.edges))
		for x, y := s.edges, t.edges; len(x) > 0 && len(y) > 0; {
			link(max(x[0].lo, y[0].lo), min(x[0].hi, y[0].hi), [2]int32{x[0].to, y[0].to})
			if x[0].hi < y[0].hi {
				x = x[1:]
			} else {
				y = y[1:]
			}
		}
		return s.accepts && t.accepts
	})
	return language{both, length}, err
}

// complement accepts the texts that a does not.
func (a *automaton) complement(work *budget) (*automaton, error) {
	return explore(work, 0, func(q int32, link func(lo, hi rune, to int32)) bool {
		var s automatonState
		if q != stuck {
			s = a.states[q]
		}
		gap := rune(0)
		for _, e := range s.edges {
			link(gap, e.lo-1, stuck)
			link(e.lo, e.hi, e.to)
			gap = e.hi + 1
		}
		link(gap, unicode.MaxRune, stuck)
		return !s.accepts
	})
}
