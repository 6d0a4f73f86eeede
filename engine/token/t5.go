package token

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// OpenT5 reads a folder's tokenizer.json or else its spiece.model. As in transformers, the steps are T5's whatever the file says.
func OpenT5(folder fs.FS) (*Tokenizer, error) {
	t := &Tokenizer{decoder: decoder{lead: dropMetaspaces}}
	t.unigram = &unigram{vocab: &t.model.vocab}
	t.splitters = []splitter{splitAtSpaces, ensurePrefix(metaspace, false), splitByScanner(scanMetaspace)}
	err := readFrom(folder, "tokenizer.json", t.readUnigram)
	if errors.Is(err, fs.ErrNotExist) {
		err = readFrom(folder, "spiece.model", t.readModelProto)
	}
	if err != nil {
		return nil, err
	}
	ids, err := t.addSpecials("</s>", "<unk>", "<pad>")
	if err != nil {
		return nil, err
	}
	t.suffix, t.unigram.unknown = ids[:1], ids[1]
	return t, nil
}

func splitAtSpaces(_ *encoding, text string, emit func(string)) {
	for word := range strings.FieldsSeq(text) {
		emit(word)
	}
}

func (t *Tokenizer) readUnigram(data []byte) error {
	var file struct {
		AddedTokens []addedToken `json:"added_tokens"`
		Normalizer  *jsonStep    `json:"normalizer"`
		Model       struct {
			Vocab [][2]any `json:"vocab"`
		} `json:"model"`
	}
	if err := unmarshal(data, &file); err != nil {
		return err
	}
	for _, entry := range file.Model.Vocab {
		piece, _ := entry[0].(string)
		score, ok := entry[1].(float64)
		if !ok {
			return fmt.Errorf("token %.40q has no score", piece)
		} else if err := t.unigram.add(piece, score); err != nil {
			return err
		}
	}
	t.model.vocab.index()
	var charmap []byte
	for _, step := range file.Normalizer.flatten(nil) {
		if step.Type == "Precompiled" {
			charmap = step.Charmap
		}
	}
	if err := t.useCharmap(charmap); err != nil {
		return err
	}
	return t.readAddedTokens(file.AddedTokens)
}

func (t *Tokenizer) useCharmap(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	n, err := readCharmap(data)
	t.normalizers = []normalizer{n}
	return err
}

// readModelProto reads SentencePiece's own file. T5's sentinels follow its pieces, from the last to the first.
func (t *Tokenizer) readModelProto(data []byte) error {
	const (
		piecesField, normalizerField = 1, 3
		textField, scoreField        = 1, 2
		charmapField                 = 2
		sentinels                    = 100
	)
	model, err := protoFields(data)
	for _, message := range model[piecesField] {
		piece, damaged := protoFields(message)
		score, _ := protowire.ConsumeFixed32(piece.last(scoreField))
		err = cmp.Or(err, damaged, t.unigram.add(string(piece.last(textField)), float64(math.Float32frombits(score))))
	}
	var added []addedToken
	for i := range sentinels {
		added = append(added, addedToken{Content: fmt.Sprintf("<extra_id_%d>", sentinels-1-i), Special: true})
		err = cmp.Or(err, t.unigram.add(added[i].Content, 0))
	}
	t.model.vocab.index()
	spec, damaged := protoFields(model.last(normalizerField))
	if len(spec) == 0 { // it comes last
		damaged = errProto
	}
	return cmp.Or(err, damaged, t.readAddedTokens(added), t.useCharmap(spec.last(charmapField)))
}

var errProto = errors.New("damaged file; download it again: it is no SentencePiece model")

// fields has the values of a protobuf message, by their numbers.
type fields map[protowire.Number][][]byte

func protoFields(message []byte) (fields, error) {
	all := fields{}
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, errProto
		}
		_, _, tag := protowire.ConsumeTag(message)
		value := message[tag:size]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		all[number], message = append(all[number], value), message[size:]
	}
	return all, nil
}

func (f fields) last(number protowire.Number) []byte {
	if values := f[number]; len(values) > 0 {
		return values[len(values)-1]
	}
	return nil
}
