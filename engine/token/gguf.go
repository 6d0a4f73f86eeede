package token

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// GGUF holds a file's tokenizer.ggml.* values.
type GGUF struct {
	Model, Pre             string
	Tokens                 []string
	Types                  []int32
	Scores                 []float32
	Merges                 []string
	BOS, Unknown           int32   // -1 if absent
	AddBOS, AddSpacePrefix *bool   // nil if absent
	Suffix                 []int32 // the EOS token, if it is to be added
}

// Values of tokenizer.ggml.token_type.
const (
	typeUnknown     = 2
	typeControl     = 3
	typeUserDefined = 4
	typeUnused      = 5
)

// A ggufStyle restores what a byte-level tokenizer.json said, and GGUF keeps only as a name.
type ggufStyle struct {
	scanners                  []scanner
	nfc, ignoreMerges, addBOS bool
	byID                      bool // it was a tiktoken file, whose merges are all that its vocabulary allows
}

var (
	llama3Style   = ggufStyle{scanners: []scanner{scanLlama3}, ignoreMerges: true, addBOS: true}
	tekkenStyle   = ggufStyle{scanners: []scanner{scanTekken}, ignoreMerges: true, addBOS: true}
	qwen2Style    = ggufStyle{scanners: []scanner{scanQwen2}, nfc: true}
	glmStyle      = ggufStyle{scanners: []scanner{scanLlama3}, ignoreMerges: true}
	deepSeekStyle = ggufStyle{scanners: []scanner{scanThreeDigits, scanKanjiKana, scanDeepSeek}}

	// ggufStyles is keyed by tokenizer.ggml.pre.
	ggufStyles = map[string]ggufStyle{
		"gpt-2":            {scanners: []scanner{scanGPT2}},
		"smollm":           {scanners: []scanner{scanDigit, scanGPT2}},
		"llama-bpe":        llama3Style,
		"llama3":           llama3Style,
		"llama-v3":         llama3Style,
		"smaug-bpe":        {scanners: []scanner{scanLlama3}},
		"tekken":           tekkenStyle,
		"pixtral":          tekkenStyle,
		"qwen2":            qwen2Style,
		"deepseek-r1-qwen": qwen2Style,
		"qwen35":           {scanners: []scanner{scanQwen35}, nfc: true},
		"glm4":             glmStyle,
		"glm5":             glmStyle,
		"gpt-4o":           {scanners: []scanner{scanO200k}, ignoreMerges: true},
		"minimax-m2":       {scanners: []scanner{scanO200k}, nfc: true},
		"kimi-k2":          {scanners: []scanner{scanKimi}, ignoreMerges: true, byID: true},
		"deepseek-v3":      deepSeekStyle,
		"joyai-llm":        deepSeekStyle, // the name that DeepSeek V4's files get
	}
)

// FromGGUF builds the tokenizer that a GGUF file describes. Unused tokens at the end only pad the
// vocabulary, and Size does not count them.
func FromGGUF(g GGUF) (*Tokenizer, error) {
	t := &Tokenizer{}
	if err := t.readGGUF(g); err != nil {
		return nil, fmt.Errorf("GGUF tokenizer: %w", err)
	}
	return t, nil
}

func (t *Tokenizer) readGGUF(g GGUF) error {
	switch g.Model {
	case "gpt2":
		return t.readByteLevel(g)
	case "llama", "gemma4":
		return t.readSentencePiece(g)
	}
	return fmt.Errorf("model %.40q is %w, only gpt2, llama and gemma4", g.Model, ErrUnsupported)
}

func (t *Tokenizer) readByteLevel(g GGUF) error {
	style, ok := ggufStyles[g.Pre]
	switch {
	case !ok:
		return fmt.Errorf("pre-tokenizer %.40q is %w, only %s", g.Pre, ErrUnsupported,
			strings.Join(slices.Sorted(maps.Keys(ggufStyles)), ", "))
	case valueOr(g.AddSpacePrefix, false):
		return fmt.Errorf("add_space_prefix with model gpt2 is %w", ErrUnsupported)
	}
	if err := t.readTokens(g, style.addBOS); err != nil {
		return err
	}
	if style.nfc {
		t.normalizers = []normalizer{nfc}
	}
	for _, scan := range style.scanners {
		t.splitters = append(t.splitters, splitByScanner(scan))
	}
	t.splitters = append(t.splitters, spellBytes)
	t.decoder.byteLevel = true

	// g.Unknown comes from tokenizer_config.json: byte-level merging itself has no such token.
	t.model.ignoreMerges, t.model.unknown = style.ignoreMerges, none
	t.model.indexCharacters(false)
	if style.byID {
		t.model.merges = mergesByID(&t.model.vocab)
		return nil
	}
	return t.readMerges(g.Merges)
}

func (t *Tokenizer) readMerges(lines []string) (err error) {
	if len(lines) == 0 {
		return errors.New("it has no merges; convert the model again")
	}
	var merges mergeList
	for _, line := range lines {
		if err := merges.addLine([]byte(line)); err != nil {
			return err
		}
	}
	t.model.merges, err = merges.table(&t.model.vocab)
	return err
}

// readSentencePiece puts a space before every stretch of text between added tokens, as llama.cpp
// and Llama 2's tokenizer.json do. GGUF does not record the other prepend schemes.
func (t *Tokenizer) readSentencePiece(g GGUF) error {
	gemma4 := g.Model == "gemma4"
	if gemma4 {
		g.AddBOS = nil // early files turn it off, and the model cannot do without
	} else if len(g.Scores) != len(g.Tokens) {
		return fmt.Errorf("it has %d tokens but %d scores; convert the model again", len(g.Tokens), len(g.Scores))
	}
	if err := t.readTokens(g, true); err != nil {
		return err
	}
	if g.Unknown != none && t.Piece(g.Unknown) == "" {
		return fmt.Errorf("the unknown token's id %d is not in the vocabulary", g.Unknown)
	}
	t.normalizers = []normalizer{escapeSpaces}
	t.decoder.byteFallback = true
	if valueOr(g.AddSpacePrefix, !gemma4) {
		t.normalizers = append(t.normalizers, prepend(metaspace))
		t.decoder.lead = dropSpace
	}
	t.model.unknown, t.model.fuseUnknown = g.Unknown, true
	t.model.indexCharacters(true)
	if gemma4 {
		return t.readMerges(g.Merges)
	}
	t.model.merges = mergesByScore(&t.model.vocab, g.Scores)
	return nil
}

func (t *Tokenizer) readTokens(g GGUF, addBOS bool) error {
	count := len(g.Tokens)
	if count == 0 || len(g.Types) != count {
		return fmt.Errorf("it has %d tokens and %d token types; convert the model again", count, len(g.Types))
	}
	for count > 0 && g.Types[count-1] == typeUnused {
		count--
	}
	for id, piece := range g.Tokens[:count] {
		if err := t.model.vocab.add(id, []byte(piece)); err != nil {
			return err
		}
		special := g.Types[id] == typeControl || g.Types[id] == typeUnknown
		if piece == "" || !special && g.Types[id] != typeUserDefined {
			continue
		}
		if !utf8.ValidString(piece) {
			return fmt.Errorf("added token %d is not UTF-8; convert the model again", id)
		}
		if err := t.addToken(int32(id), addedToken{Content: piece, Special: special}); err != nil {
			return err
		}
	}
	t.model.vocab.index()
	t.suffix = g.Suffix
	if valueOr(g.AddBOS, addBOS && g.BOS != none) {
		if t.Piece(g.BOS) == "" {
			return fmt.Errorf("the BOS token's id %d is not in the vocabulary", g.BOS)
		}
		t.prefix = []int32{g.BOS}
	}
	return nil
}
