package token

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// bpe turns one word into ids: it starts from single characters and applies the lowest-ranked
// merge, leftmost first, until none is left.
type bpe struct {
	vocab        vocabulary
	merges       mergeTable
	ignoreMerges bool   // a word that is in the vocabulary is taken whole
	unknown      int32  // or none
	fuseUnknown  bool   // neighbouring unknown characters give one token
	spacesCut    bool   // no merge reaches from another character to a following metaspace
	wordSuffix   string // ends the piece of a word's last character

	runeIDs [alphabetEnd]int32 // spares the commonest characters a hash lookup
	byteIDs [256]int32         // "<0x41>" and its like, for characters that have no piece
}

// indexCharacters runs once the vocabulary is indexed and the unknown token is set.
func (b *bpe) indexCharacters(byteFallback bool) {
	// Without an unknown token a character may vanish, and leave two metaspaces side by side.
	b.spacesCut = b.unknown != none && b.vocab.id(metaspace) != none
	for id := int32(0); b.spacesCut && int(id) < len(b.vocab.spans); id++ {
		piece := b.vocab.piece(id)
		b.spacesCut = spacedWordEnd(piece) == len(piece)
	}
	for r := range b.runeIDs {
		b.runeIDs[r] = b.vocab.id(string(rune(r)))
	}
	for value := range b.byteIDs {
		b.byteIDs[value] = none
		if byteFallback {
			b.byteIDs[value] = b.vocab.id(fmt.Sprintf("<0x%02X>", value))
		}
	}
}

// scratch is memory that one word leaves to the next.
type scratch struct {
	links []link
	queue queue
	paths []path
}

// link gives the positions of a piece's neighbours while a word merges.
type link struct{ previous, next int32 }

func (b *bpe) appendWord(ids []int32, word string, s *scratch) []int32 {
	if b.ignoreMerges {
		if id := b.vocab.id(word); id != none {
			return append(ids, id)
		}
	}
	// SentencePiece takes a whole text for one word. Merging it in parts keeps the queue in cache.
	for word != "" {
		start, end := len(ids), len(word)
		if b.spacesCut {
			end = spacedWordEnd(word)
		}
		ids = b.appendCharacters(ids, word[:end])
		ids, word = ids[:start+b.merge(ids[start:], s)], word[end:]
	}
	return ids
}

// spacedWordEnd finds the first metaspace that follows another character, or the end.
func spacedWordEnd(text string) int {
	rest := strings.TrimLeft(text, metaspace)
	if at := strings.Index(rest, metaspace); at >= 0 {
		return len(text) - len(rest) + at
	}
	return len(text)
}

func (b *bpe) appendCharacters(ids []int32, word string) []int32 {
	unknownWaits := false
	for at, r := range word {
		character := word[at : at+utf8.RuneLen(r)]
		var id int32
		if b.wordSuffix != "" && at+len(character) == len(word) {
			id = b.vocab.id(character + b.wordSuffix)
		} else if r < alphabetEnd {
			id = b.runeIDs[r]
		} else {
			id = b.vocab.id(character)
		}
		if id == none {
			start := len(ids)
			for _, value := range []byte(character) {
				ids = append(ids, b.byteIDs[value])
			}
			if !slices.Contains(ids[start:], none) {
				continue
			}
			ids = ids[:start]
		}
		if unknownWaits && (id != none || !b.fuseUnknown) {
			ids = append(ids, b.unknown)
		}
		unknownWaits = id == none && b.unknown != none
		if id != none {
			ids = append(ids, id)
		}
	}
	if unknownWaits {
		ids = append(ids, b.unknown)
	}
	return ids
}

// merge works in place, in O(n log n), and returns how many ids remain.
func (b *bpe) merge(ids []int32, s *scratch) int {
	n := int32(len(ids))
	if n < 2 {
		return len(ids)
	}
	s.links, s.queue = slices.Grow(s.links[:0], len(ids))[:n], slices.Grow(s.queue, len(ids))
	links := s.links
	offer := func(left, right int32) {
		if m := b.merges.slot(ids[left], ids[right]); m.rank != 0 {
			s.queue.push(newCandidate(m.rank, left))
		}
	}
	for at := range n {
		links[at] = link{at - 1, at + 1}
		if at > 0 {
			offer(at-1, at)
		}
	}
	for len(s.queue) > 0 {
		best := s.queue.pop()
		left := best.position()
		right := links[left].next
		if ids[left] == none || right == n {
			continue
		}
		m := b.merges.slot(ids[left], ids[right])
		if m.rank != best.rank() {
			continue // an earlier merge took one of the pair
		}
		ids[left], ids[right] = m.id, none
		links[left].next = links[right].next
		if previous := links[left].previous; previous != none {
			offer(previous, left)
		}
		if next := links[left].next; next != n {
			links[next].previous = left
			offer(left, next)
		}
	}
	kept := 0
	for at := int32(0); at != n; at = links[at].next {
		ids[kept] = ids[at]
		kept++
	}
	return kept
}
