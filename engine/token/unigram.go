package token

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

// maxUnigramBytes bounds a piece, and so the work at each character of a text.
const maxUnigramBytes = 128

// unigram cuts a word into the pieces whose scores have the highest sum.
type unigram struct {
	vocab   *vocabulary
	scores  []float64 // by id
	lowest  float64
	longest int // in bytes
	unknown int32
}

func (u *unigram) add(piece string, score float64) error {
	if piece == "" || len(piece) > maxUnigramBytes || !utf8.ValidString(piece) {
		return fmt.Errorf("token %d, %.40q, is not from 1 to %d bytes of UTF-8", len(u.scores), piece, maxUnigramBytes)
	}
	u.scores, u.lowest, u.longest = append(u.scores, score), min(u.lowest, score), max(u.longest, len(piece))
	return u.vocab.add(len(u.scores)-1, []byte(piece))
}

// A path is the best way to spell a word up to some byte. It has its last piece.
type path struct {
	score    float64
	size, id int32
}

func (u *unigram) appendWord(ids []int32, word string, s *scratch) []int32 {
	const unknownPenalty = 10
	s.paths = append(s.paths[:0], make([]path, len(word)+1)...)
	for start, r := range word {
		first := start + utf8.RuneLen(r)
		for end := first; end <= min(max(start+u.longest, first), len(word)); end++ {
			if end < len(word) && !utf8.RuneStart(word[end]) {
				continue
			}
			next := path{s.paths[start].score, int32(end - start), u.vocab.id(word[start:end])}
			switch {
			case next.id != none:
				next.score += u.scores[next.id]
			case end == first:
				next.score, next.id = next.score+(u.lowest-unknownPenalty), u.unknown
			default:
				continue
			}
			if best := &s.paths[end]; best.size == 0 || next.score > best.score {
				*best = next
			}
		}
	}
	start := len(ids)
	for end := len(word); end > 0; end -= int(s.paths[end].size) {
		// Neighbouring unknown characters give one token.
		if id := s.paths[end].id; id != u.unknown || len(ids) == start || ids[len(ids)-1] != id {
			ids = append(ids, id)
		}
	}
	slices.Reverse(ids[start:])
	return ids
}
