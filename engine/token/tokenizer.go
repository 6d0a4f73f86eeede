// Package token turns text into token ids and back.
//
// It reads BPE tokenizers, byte-level and SentencePiece style, from tokenizer.json, tiktoken.model,
// tekken.json and GGUF metadata, and the folders of CLIP, Qwen2 and T5, which is a Unigram.
// Ids equal those of Hugging Face's tokenizers library, or of tiktoken,
// and what it cannot reproduce it refuses by name. Text passes through the library's stages: added
// tokens are cut out, the rest is normalized and split into words, and each word is merged into pieces.
package token

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// ErrUnsupported marks a tokenizer that may be sound, but uses a feature that this package lacks.
var ErrUnsupported = errors.New("not supported")

const (
	maxTokens     = 1 << 22
	maxPieceBytes = 4096
	maxTextBytes  = 1 << 28 // even spelled at three bytes for one, positions fit an int32
)

// A Tokenizer is safe for concurrent use.
type Tokenizer struct {
	added          addedTokens
	normalizers    []normalizer
	splitters      []splitter
	model          bpe
	unigram        *unigram // if set, it cuts words in the model's place
	decoder        decoder
	prefix, suffix []int32
}

// Encode returns the ids of text. It recognises added tokens in the text, special ones too, and
// adds none. Text that is not UTF-8 is an error.
//
// A character that the vocabulary cannot spell becomes the unknown token. Where there is none it is
// left out, as it was when the model was trained: SmolLM2 lacks a few control characters.
func (t *Tokenizer) Encode(text string) ([]int32, error) {
	if len(text) > maxTextBytes {
		return nil, fmt.Errorf("text has %d bytes and the limit is %d; send it in parts", len(text), maxTextBytes)
	}
	if !utf8.ValidString(text) {
		at := firstInvalid(text)
		return nil, fmt.Errorf("text is not UTF-8: byte %#02x at offset %d; save it as UTF-8", text[at], at)
	}
	e := &encoding{ids: make([]int32, 0, len(text)/3+1)}
	emitAdded := func(id int32) {
		e.begun = true
		e.ids = append(e.ids, id)
	}
	emitText := func(word string) {
		if e.begun = true; t.unigram != nil {
			e.ids = t.unigram.appendWord(e.ids, word, &e.scratch)
		} else {
			e.ids = t.model.appendWord(e.ids, word, &e.scratch)
		}
	}
	for _, split := range slices.Backward(t.splitters) {
		next := emitText
		emitText = func(part string) { split(e, part, next) }
	}
	t.added.raw.split(text, emitAdded, func(part string) {
		t.added.normalized.split(t.normalize(part), emitAdded, emitText)
	})
	if e.err != nil {
		return nil, e.err
	}
	return e.ids, nil
}

// encoding is the state of one call to Encode.
type encoding struct {
	ids     []int32
	begun   bool // a word or an added token has been emitted
	err     error
	scratch scratch
}

func firstInvalid(text string) int {
	for at := 0; ; {
		r, size := utf8.DecodeRuneInString(text[at:])
		if r == utf8.RuneError && size <= 1 {
			return at
		}
		at += size
	}
}

// Prefix returns the ids that go before a raw prompt: the BOS token, or nothing.
func (t *Tokenizer) Prefix() []int32 { return slices.Clone(t.prefix) }

// SetPrefix replaces them. It must come before any other use.
func (t *Tokenizer) SetPrefix(ids ...int32) { t.prefix = slices.Clone(ids) }

// Suffix returns the ids that go after a text that is whole, as one to embed is. They would end a prompt.
func (t *Tokenizer) Suffix() []int32 { return slices.Clone(t.suffix) }

// Size returns one more than the highest id. A model's head may have more rows.
func (t *Tokenizer) Size() int { return max(len(t.model.vocab.spans), int(t.added.end)) }

// ID looks up a piece as the vocabulary spells it, such as "Ġthe", "▁the" or "<|im_end|>".
func (t *Tokenizer) ID(piece string) (int32, bool) {
	if id, ok := t.added.byContent[piece]; ok {
		return id, true
	}
	id := t.model.vocab.id(piece)
	return id, id != none
}

// Piece is the inverse of ID. It returns "" for an id that is not in the vocabulary.
func (t *Tokenizer) Piece(id int32) string {
	if added, ok := t.added.byID[id]; ok {
		return added.Content
	}
	return t.model.vocab.piece(id)
}

// Special reports whether id is a control token, such as the end of a turn.
func (t *Tokenizer) Special(id int32) bool { return t.added.byID[id].Special }
