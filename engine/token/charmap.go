package token

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// maxReplacementBytes bounds what one character may grow to.
const maxReplacementBytes = 64

var errCharmap = errors.New("damaged file; download it again: its character map makes no sense")

// charmap is SentencePiece's precompiled normalizer: a double-array trie over bytes, whose leaves are offsets of replacements.
type charmap struct {
	units        []byte // of 32 bits
	replacements string // each ends with a zero
}

func readCharmap(data []byte) (normalizer, error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, errCharmap
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	m := charmap{data[4:end], string(data[end:])}
	for replacement := range strings.SplitSeq(m.replacements, "\x00") {
		if len(replacement) > maxReplacementBytes || !utf8.ValidString(replacement) {
			return nil, errCharmap
		}
	}
	return m.normalize, nil
}

// normalize is as the tokenizers library has it: a short grapheme goes whole by its shortest match, and others by their characters.
func (m charmap) normalize(text string) string {
	const short = 5
	var out strings.Builder
	for all := graphemes.FromString(text); all.Next(); {
		grapheme := all.Value()
		if replacement, ok := m.shortest(grapheme); ok && len(grapheme) <= short {
			out.WriteString(replacement)
			continue
		}
		for character := range strings.SplitSeq(grapheme, "") {
			replacement, _ := m.shortest(character)
			out.WriteString(replacement)
		}
	}
	return out.String()
}

// shortest returns what replaces the shortest start of text that has a replacement, or else the text.
func (m charmap) shortest(text string) (string, bool) {
	const isLeaf, hasLeaf, farOffset = 1 << 31, 1 << 8, 1 << 9
	unitAt := func(at uint32) uint32 {
		if int(at) >= len(m.units)/4 {
			return isLeaf
		}
		return binary.LittleEndian.Uint32(m.units[4*at:])
	}
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & farOffset >> 6) }
	at := offset(unitAt(0))
	for _, label := range []byte(text) {
		unit := unitAt(at ^ uint32(label))
		if label == 0 || unit&(isLeaf|0xff) != uint32(label) {
			break
		}
		if at ^= uint32(label) ^ offset(unit); unit&hasLeaf == 0 {
			continue
		}
		if start := int(unitAt(at) &^ isLeaf); start < len(m.replacements) && utf8.RuneStart(m.replacements[start]) {
			replacement, _, _ := strings.Cut(m.replacements[start:], "\x00")
			return replacement, true
		}
	}
	return text, false
}
