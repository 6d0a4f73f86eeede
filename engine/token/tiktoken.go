package token

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"

	"exoc/engine/internal/modeldir"
)

// kimiReserved is how many ids follow Kimi's ranks. Those that the configuration does not name are spare.
const kimiReserved = 256

// FromTiktoken reads Kimi's tiktoken.model, with the tokenizer_config.json that names its added tokens.
// Neither holds the split pattern, which is in the model's Python code, so other makers' files are refused.
func FromTiktoken(ranks, config []byte) (*Tokenizer, error) {
	var file struct {
		Class string             `json:"tokenizer_class"`
		Added map[int]addedToken `json:"added_tokens_decoder"`
	}
	switch err := unmarshal(config, &file); {
	case err != nil:
		return nil, fmt.Errorf("tokenizer_config.json: %w", err)
	case file.Class != "TikTokenTokenizer":
		return nil, fmt.Errorf("tokenizer_class %.40q is %w, only Kimi's TikTokenTokenizer", file.Class, ErrUnsupported)
	case len(file.Added) == 0:
		return nil, errors.New("tokenizer_config.json has no added_tokens_decoder; copy it from the model's repository")
	}
	t := &Tokenizer{}
	if err := t.readRanks(modeldir.TrimMark(ranks)); err != nil {
		return nil, fmt.Errorf("damaged file; download it again: %w", err)
	}
	if err := t.useRanks(kimiPattern, 0); err != nil {
		return nil, err
	}
	first := t.Size()
	for id := range file.Added {
		if id < first || id >= first+kimiReserved {
			return nil, fmt.Errorf("its %d tokens do not end just before added token %d of tokenizer_config.json; download both again", first, id)
		}
	}
	for id := first; id < first+kimiReserved; id++ {
		token, named := file.Added[id]
		if !named {
			token = addedToken{Content: fmt.Sprintf("<|reserved_token_%d|>", id), Special: true}
		}
		if err := t.addControl(id, token.Content, token.Special); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// readRanks reads lines that each hold a token's bytes in base 64, and its rank.
func (t *Tokenizer) readRanks(data []byte) error {
	if len(data) > maxFileBytes {
		return fmt.Errorf("it has %d bytes and the limit is %d", len(data), maxFileBytes)
	}
	var raw, piece []byte
	number := 0
	for line := range bytes.Lines(data) {
		number++
		encoded, digits, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		if len(encoded) == 0 {
			continue
		}
		rank, err := strconv.Atoi(string(digits))
		if err == nil {
			raw, err = base64.StdEncoding.AppendDecode(raw[:0], encoded)
		}
		if err != nil {
			return fmt.Errorf("line %d is not a token in base 64 and its rank", number)
		}
		piece = appendSpelled(piece[:0], raw)
		if err := t.model.vocab.add(rank, piece); err != nil {
			return err
		}
	}
	return nil
}

// useRanks makes the vocabulary, whose ids start at first, encode as tiktoken does.
func (t *Tokenizer) useRanks(pattern string, first int) error {
	b := &t.model
	b.vocab.index()
	if b.vocab.count != len(b.vocab.spans)-first {
		return errors.New("damaged file; download it again: it repeats a token or skips a rank")
	}
	for value, r := range runeOfByte {
		if b.vocab.id(string(r)) == none {
			return fmt.Errorf("damaged file; download it again: it has no token for the byte %#02x", value)
		}
	}
	b.ignoreMerges, b.unknown, b.merges = true, none, mergesByID(&b.vocab)
	b.indexCharacters(false)
	split, err := splitByPattern(pattern)
	t.splitters, t.decoder.byteLevel = []splitter{split, spellBytes}, true
	return err
}

// addControl adds a token that matches only itself.
func (t *Tokenizer) addControl(id int, content string, special bool) error {
	if _, taken := t.added.byContent[content]; taken || content == "" {
		return fmt.Errorf("added token %d, %.40q, is empty or repeats another; download the tokenizer's files again", id, content)
	}
	return t.addToken(int32(id), addedToken{Content: content, Special: special})
}
