package token

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strconv"

	"exoc/engine/internal/modeldir"
)

const maxFileBytes = 1 << 30

// jsonFile is tokenizer.json. Its truncation and padding are settings for training batches, which
// transformers also leaves off.
type jsonFile struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *jsonStep    `json:"normalizer"`
	PreTokenizer  *jsonStep    `json:"pre_tokenizer"`
	PostProcessor *jsonStep    `json:"post_processor"`
	Decoder       *jsonStep    `json:"decoder"`
	Model         jsonModel    `json:"model"`
}

type jsonModel struct {
	Type          string     `json:"type"` // absent from early files
	Vocab         jsonVocab  `json:"vocab"`
	Merges        jsonMerges `json:"merges"`
	Unknown       string     `json:"unk_token"`
	FuseUnknown   bool       `json:"fuse_unk"`
	ByteFallback  bool       `json:"byte_fallback"`
	IgnoreMerges  bool       `json:"ignore_merges"`
	Dropout       float64    `json:"dropout"`
	SubwordPrefix string     `json:"continuing_subword_prefix"`
	WordSuffix    string     `json:"end_of_word_suffix"`
}

// FromJSON reads a tokenizer.json. It keeps no reference to data.
func FromJSON(data []byte) (*Tokenizer, error) {
	t := &Tokenizer{}
	if err := t.readJSON(data); err != nil {
		return nil, err
	}
	return t, nil
}

func unmarshal(data []byte, file any) error {
	if len(data) > maxFileBytes {
		return fmt.Errorf("it has %d bytes and the limit is %d", len(data), maxFileBytes)
	}
	// Looking for duplicate names would build a second table of the whole vocabulary.
	if err := json.Unmarshal(modeldir.TrimMark(data), file, jsontext.AllowDuplicateNames(true)); err != nil {
		return fmt.Errorf("damaged file; download it again: %w", err)
	}
	return nil
}

func (t *Tokenizer) readJSON(data []byte) error {
	var file jsonFile
	file.Model.Vocab.into = &t.model.vocab
	if err := unmarshal(data, &file); err != nil {
		return err
	}
	if err := t.model.readJSON(&file.Model); err != nil {
		return err
	}
	if err := file.Normalizer.each(t.readNormalizer); err != nil {
		return err
	}
	if err := file.PreTokenizer.each(t.readPreTokenizer); err != nil {
		return err
	}
	if err := t.readAddedTokens(file.AddedTokens); err != nil {
		return err
	}
	if err := file.PostProcessor.each(t.readPostProcessor); err != nil {
		return err
	}
	return t.decoder.readJSON(file.Decoder)
}

func (b *bpe) readJSON(m *jsonModel) (err error) {
	switch {
	case m.Type != "BPE" && m.Type != "":
		return fmt.Errorf("model %.40q is %w, only BPE", m.Type, ErrUnsupported)
	case !m.Merges.present || len(b.vocab.spans) == 0:
		return fmt.Errorf("a model without a vocab and merges is %w, only BPE", ErrUnsupported)
	case m.Dropout != 0:
		return fmt.Errorf("BPE dropout is %w", ErrUnsupported)
	case m.SubwordPrefix != "":
		return fmt.Errorf("continuing_subword_prefix is %w", ErrUnsupported)
	case m.WordSuffix != "":
		return fmt.Errorf("end_of_word_suffix is %w", ErrUnsupported)
	}
	b.vocab.index()
	b.ignoreMerges, b.fuseUnknown, b.unknown = m.IgnoreMerges, m.FuseUnknown, b.vocab.id(m.Unknown)
	b.indexCharacters(m.ByteFallback)
	b.merges, err = m.Merges.table(&b.vocab)
	return err
}

// readAddedTokens numbers new tokens in their order, whatever ids the file states: the tokenizers
// library does, so those are the ids that the model was trained on.
func (t *Tokenizer) readAddedTokens(tokens []addedToken) error {
	next := int32(t.model.vocab.count)
	for _, token := range tokens {
		if token.Content == "" {
			continue
		}
		id, known := t.ID(token.Content)
		if !known {
			id = next
			next++
		}
		if err := t.addToken(id, token); err != nil {
			return err
		}
	}
	return nil
}

// jsonVocab streams {"piece": id, ...} into a vocabulary.
type jsonVocab struct{ into *vocabulary }

func (v *jsonVocab) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' || v.into == nil {
		return d.SkipValue() // another kind of model, which is then refused by its name
	}
	var piece []byte
	return eachElement(d, func() (err error) {
		if piece, err = readString(d, piece); err != nil {
			return err
		}
		number, err := d.ReadValue()
		if err != nil {
			return err
		}
		id, err := strconv.Atoi(string(number))
		if err != nil {
			return fmt.Errorf("id %.40q is not a whole number", number)
		}
		return v.into.add(id, piece)
	})
}

// jsonMerges streams ["left right", ...] or [["left", "right"], ...] into a list.
type jsonMerges struct {
	mergeList
	present bool
}

func (m *jsonMerges) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '[' {
		return d.SkipValue()
	}
	m.present = true
	var text []byte
	readPiece := func() (err error) {
		text, err = readString(d, text)
		m.addPiece(text)
		return err
	}
	return eachElement(d, func() (err error) {
		if d.PeekKind() == '[' {
			before := len(m.ends)
			if err = eachElement(d, readPiece); err == nil && len(m.ends) != before+2 {
				return errors.New("a merge is not two tokens")
			}
			return err
		}
		if text, err = readString(d, text); err != nil || bytes.HasPrefix(text, []byte("#version")) {
			return err
		}
		return m.addLine(text)
	})
}

// eachElement calls read until the array or object that comes next is used up.
func eachElement(d *jsontext.Decoder, read func() error) error {
	_, err := d.ReadToken()
	for err == nil {
		if kind := d.PeekKind(); kind == ']' || kind == '}' {
			_, err = d.ReadToken()
			break
		}
		err = read()
	}
	return err
}

// readString reads the next string over buffer.
func readString(d *jsontext.Decoder, buffer []byte) ([]byte, error) {
	quoted, err := d.ReadValue()
	if err != nil {
		return nil, err
	}
	if quoted[0] == '"' && bytes.IndexByte(quoted, '\\') < 0 { // the decoder has checked its UTF-8
		return append(buffer[:0], quoted[1:len(quoted)-1]...), nil
	}
	return jsontext.AppendUnquote(buffer[:0], quoted)
}
