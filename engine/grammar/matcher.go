package grammar

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"exoc/engine/op"
)

// A Grammar is safe for concurrent use, by any number of matchers.
type Grammar struct {
	vocabulary *Vocabulary
	start, end *state

	mutex sync.Mutex // guards the rest, and the memos of states
	machine
	allowed tokenSet
}

// A Matcher follows one reply. It is for one goroutine.
type Matcher struct {
	grammar *Grammar
	state   *state
}

// NewMatcher starts a reply.
func (g *Grammar) NewMatcher() *Matcher { return &Matcher{g, g.start} }

// Clone returns an independent matcher at the same place.
func (m *Matcher) Clone() *Matcher { return &Matcher{m.grammar, m.state} }

// Accept moves past a token. One that the grammar excludes is an error and changes nothing.
func (m *Matcher) Accept(token int32) error {
	g := m.grammar
	if token < 0 || int(token) >= len(g.vocabulary.spellings) {
		return fmt.Errorf("grammar: token %d is not among the model's %d", token, len(g.vocabulary.spellings))
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.tidy()
	next := g.after(m.state, token)
	if next == dead {
		return fmt.Errorf("grammar: token %d is not allowed here", token)
	}
	m.state = next
	return nil
}

func (g *Grammar) after(s *state, token int32) *state {
	spelled := g.vocabulary.spellings[token]
	switch {
	case spelled.offset == ending && g.open(s).complete:
		return g.end
	case spelled.text == "" && !slices.ContainsFunc(g.open(s).leaves, item.takesAnyToken):
		return dead
	}
	for i := range len(spelled.text) {
		if s = g.advance(s, spelled.at(i)); s == dead {
			return dead
		}
	}
	switch {
	case spelled.offset != ending:
		return s
	case g.open(s).complete:
		return g.end
	}
	return dead
}

// ForcedText returns the text that must come next, up to some bytes.
func (m *Matcher) ForcedText(most int) string {
	g := m.grammar
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.tidy()
	var text []byte
	for s := g.open(m.state); len(text) < most && !s.complete && len(s.leaves) > 0; s = g.open(g.advance(s, symbol(text[len(text)-1]))) {
		first := s.leaves[0]
		if slices.ContainsFunc(s.leaves, func(it item) bool {
			return it.node.kind == running || it.node.text[it.count] != first.node.text[first.count]
		}) {
			break
		}
		text = append(text, first.node.text[first.count])
	}
	return strings.ToValidUTF8(string(text), "")
}

func (it item) takesAnyToken() bool {
	return it.node.kind == running && it.node.run.encoding == anyBytes
}

// AppendMask appends op.MaskWords(size) words with a bit for each token that may come next.
// If every token may, it appends nothing and masked is false.
//
// The mask is never empty. Should the vocabulary lack the one byte that a pattern needs, the mask
// has the end tokens, and Accept then reports the failure.
func (m *Matcher) AppendMask(dst []uint32) (out []uint32, masked bool) {
	g := m.grammar
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.tidy()
	mask := g.maskOf(g.open(m.state))
	if slices.Equal(mask, g.vocabulary.all) {
		return dst, false
	}
	size := op.MaskWords(len(g.vocabulary.spellings))
	out = slices.Grow(dst, size)[:len(dst)+size]
	words := out[len(dst):]
	for i, pair := range mask[:size/2] {
		words[2*i], words[2*i+1] = uint32(pair), uint32(pair>>32)
	}
	if size%2 == 1 {
		words[size-1] = uint32(mask[size/2])
	}
	return out, true
}
