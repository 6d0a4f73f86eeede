package token

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"
)

// decoder says how pieces spell text.
type decoder struct {
	byteLevel    bool // in the byte alphabet; otherwise as text, with metaspaces
	byteFallback bool // "<0x41>" is a byte
	lead         lead
}

// lead says what to drop from the start of a text, where encoding put a space.
type lead int

const (
	keepLead       lead = iota
	dropSpace           // one space
	dropMetaspaces      // every metaspace of the first piece
)

func (d decoder) appendPiece(text []byte, piece string) []byte {
	if d.byteLevel {
		return appendUnspelled(text, piece)
	}
	if d.byteFallback && len(piece) == len("<0x41>") && strings.HasPrefix(piece, "<0x") && piece[5] == '>' {
		if value, err := strconv.ParseUint(piece[3:5], 16, 8); err == nil {
			return append(text, byte(value))
		}
	}
	return append(text, strings.ReplaceAll(piece, metaspace, " ")...)
}

// Decode returns the text of ids, special tokens included. Bytes that form no character become
// U+FFFD, and an id outside the vocabulary gives nothing.
func (t *Tokenizer) Decode(ids []int32) string {
	s := t.NewStream(false)
	for _, id := range ids {
		s.append(id)
	}
	return s.Flush()
}

// A Stream decodes one id at a time. Its results, joined, are what Decode gives.
// It is for one goroutine.
type Stream struct {
	tokenizer *Tokenizer
	lead      lead
	held      []byte
}

// NewStream starts a text. If it continues earlier text, a leading space is its own and is kept.
func (t *Tokenizer) NewStream(continues bool) *Stream {
	if continues {
		return &Stream{tokenizer: t}
	}
	return &Stream{tokenizer: t, lead: t.decoder.lead}
}

// Add returns the characters that id completes.
func (s *Stream) Add(id int32) string {
	s.append(id)
	return s.take(false)
}

// Flush ends the text. It returns U+FFFD if a character was left unfinished.
func (s *Stream) Flush() string { return s.take(true) }

func (s *Stream) append(id int32) {
	t := s.tokenizer
	piece := t.model.vocab.piece(id)
	if added, ok := t.added.byID[id]; ok {
		piece = added.pattern
	}
	if piece == "" {
		return
	}
	if s.lead == dropMetaspaces {
		piece = strings.ReplaceAll(piece, metaspace, "")
	}
	s.held = t.decoder.appendPiece(s.held, piece)
	if s.lead == dropSpace {
		s.held = bytes.TrimPrefix(s.held, []byte(" "))
	}
	s.lead = keepLead
}

// take returns the held text, but for an unfinished last character unless final is set. Each broken
// character becomes one U+FFFD, as Unicode recommends; strings.ToValidUTF8 would fuse neighbours.
func (s *Stream) take(final bool) string {
	var text strings.Builder
	text.Grow(len(s.held))
	rest := s.held
	for len(rest) > 0 && (final || utf8.FullRune(rest)) {
		r, size := utf8.DecodeRune(rest)
		for size < len(rest) && !utf8.FullRune(rest[:size+1]) {
			size++
		}
		text.WriteRune(r)
		rest = rest[size:]
	}
	s.held = append(s.held[:0], rest...)
	return text.String()
}
