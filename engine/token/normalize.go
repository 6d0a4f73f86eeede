package token

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites a text that is not empty.
type normalizer func(string) string

func (t *Tokenizer) normalize(text string) string {
	for _, n := range t.normalizers {
		text = n(text)
	}
	return text
}

func prepend(prefix string) normalizer {
	return func(text string) string { return prefix + text }
}

func escapeSpaces(text string) string { return strings.ReplaceAll(text, " ", metaspace) }

// nfc is Unicode's NFC as the tokenizers library has it. norm.NFC alone would differ in two ways:
// it puts a joiner into long runs of marks, and it knows characters from after Unicode 9.
func nfc(text string) string {
	var out []byte
	for {
		start := norm.NFC.QuickSpanString(text)
		if start == len(text) {
			if out == nil {
				return text
			}
			return string(append(out, text...))
		}
		end := start + norm.NFC.PropertiesString(text[start:]).Size()
		for end < len(text) {
			p := norm.NFC.PropertiesString(text[end:])
			if p.BoundaryBefore() {
				break
			}
			end += p.Size()
		}
		out = append(out, text[:start]...)
		for _, c := range compose(decompose(text[start:end])) {
			out = utf8.AppendRune(out, c.r)
		}
		text = text[end:]
	}
}

type character struct {
	r     rune
	order uint8 // the canonical combining class; 0 for a starter
}

// decompose returns text in NFD.
func decompose(text string) []character {
	var out []character
	for _, r := range text {
		if isAfterUnicode9(r) {
			out = append(out, character{r: r})
			continue
		}
		for _, part := range norm.NFD.String(string(r)) {
			out = append(out, character{part, norm.NFD.PropertiesString(string(part)).CCC()})
		}
	}
	for start, end := 0, 0; end <= len(out); end++ {
		if end == len(out) || out[end].order == 0 {
			slices.SortStableFunc(out[start:end], func(a, b character) int { return cmp.Compare(a.order, b.order) })
			start = end + 1
		}
	}
	return out
}

// compose joins each character to the starter before it, where nothing between blocks that.
func compose(characters []character) []character {
	out, starter := characters[:0], none
	for _, c := range characters {
		if last := len(out) - 1; starter != none && (starter == last || out[last].order < c.order) {
			joined := norm.NFC.String(string([]rune{out[starter].r, c.r}))
			if r, size := utf8.DecodeRuneInString(joined); size == len(joined) && !isAfterUnicode9(r) {
				out[starter].r = r
				continue
			}
		}
		if c.order == 0 {
			starter = len(out)
		}
		out = append(out, c)
	}
	return out
}

func isAfterUnicode9(r rune) bool {
	at, _ := slices.BinarySearchFunc(afterUnicode9, r, func(span [2]rune, r rune) int { return cmp.Compare(span[1], r) })
	return at < len(afterUnicode9) && afterUnicode9[at][0] <= r
}

// afterUnicode9 covers the later characters that NFC would move, split or produce.
var afterUnicode9 = [][2]rune{
	{0x7FD, 0x7FD}, {0x897, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C}, {0xD3B, 0xD3C},
	{0xEBA, 0xEBA}, {0x1715, 0x1715}, {0x1ABF, 0x1AEB}, {0x1DF6, 0x1DFA}, {0xA82C, 0xA82C},
	{0x105C9, 0x105E4}, {0x10D24, 0x10D6D}, {0x10EAB, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
	{0x11383, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11938, 0x11A99}, {0x11D42, 0x11F42},
	{0x16121, 0x1612F}, {0x16D68, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E6F5},
}
