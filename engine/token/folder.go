package token

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
)

// OpenQwen2 reads a folder's tokenizer.json, or else its vocab.json, merges.txt and tokenizer_config.json.
func OpenQwen2(folder fs.FS) (*Tokenizer, error) {
	t := &Tokenizer{normalizers: []normalizer{nfc}, splitters: []splitter{splitByScanner(scanQwen2), spellBytes}}
	if err := t.readBPEFolder(folder, ""); err != nil {
		return nil, err
	}
	return t, nil
}

const clipStart, clipEnd = "<|startoftext|>", "<|endoftext|>"

// OpenCLIP reads the same files as OpenQwen2.
func OpenCLIP(folder fs.FS) (*Tokenizer, error) {
	t := &Tokenizer{
		normalizers: []normalizer{nfc, lowercase},
		splitters:   []splitter{splitAtSpaces, splitByScanner(scanCLIP), splitByScanner(scanGPT2), spellBytes},
	}
	t.model.wordSuffix = "</w>"
	if err := t.readBPEFolder(folder, clipEnd); err != nil {
		return nil, err
	}
	ids, err := t.addSpecials(clipStart, clipEnd)
	if err != nil {
		return nil, err
	}
	t.prefix, t.suffix = ids[:1], ids[1:]
	return t, nil
}

// lowercase knows the one letter that becomes two characters.
func lowercase(text string) string { return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) }

// scanCLIP takes text with no white space.
func scanCLIP(text string) int {
	for _, special := range [...]string{clipStart, clipEnd} {
		if strings.HasPrefix(text, special) {
			return len(special)
		}
	}
	if c, next := classAt(text, 0); c&number != 0 {
		return next
	}
	return scanGPT2(text)
}

func readFrom(folder fs.FS, name string, read func([]byte) error) error {
	data, err := fs.ReadFile(folder, name)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("it has neither tokenizer.json nor %s; download the model again: %w", name, fs.ErrNotExist)
	} else if err == nil {
		err = read(data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// readBPEFolder reads a vocabulary, its merges and its added tokens. As in transformers, the steps are the caller's whatever the files say.
func (t *Tokenizer) readBPEFolder(folder fs.FS, unknown string) error {
	var file jsonFile
	file.Model.Vocab.into = &t.model.vocab
	err := readFrom(folder, "tokenizer.json", func(data []byte) error { return unmarshal(data, &file) })
	if errors.Is(err, fs.ErrNotExist) {
		err = file.readParts(folder)
	}
	if err != nil {
		return err
	}
	file.Model.Unknown, file.Model.WordSuffix, t.decoder.byteLevel = unknown, "", true
	if err := t.model.readJSON(&file.Model); err != nil {
		return err
	}
	return t.readAddedTokens(file.AddedTokens)
}

// readParts reads the files that came before tokenizer.json.
func (f *jsonFile) readParts(folder fs.FS) error {
	if err := readFrom(folder, "vocab.json", func(data []byte) error { return unmarshal(data, &f.Model.Vocab) }); err != nil {
		return err
	}
	if err := readFrom(folder, "merges.txt", f.Model.Merges.readLines); err != nil {
		return err
	}
	return readFrom(folder, "tokenizer_config.json", func(data []byte) error {
		var config struct {
			Added map[int]addedToken `json:"added_tokens_decoder"`
		}
		err := unmarshal(data, &config)
		for _, id := range slices.Sorted(maps.Keys(config.Added)) {
			f.AddedTokens = append(f.AddedTokens, config.Added[id])
		}
		return err
	})
}

func (m *jsonMerges) readLines(data []byte) error {
	for line := range bytes.Lines(modeldir.TrimMark(data)) {
		if line = bytes.TrimSpace(line); len(line) == 0 || bytes.HasPrefix(line, []byte("#version")) {
			continue
		} else if err := m.addLine(line); err != nil {
			return err
		}
	}
	m.present = true
	return nil
}

// addSpecials returns the ids of tokens that a kind of tokenizer needs, and makes them added ones if the files did not.
func (t *Tokenizer) addSpecials(pieces ...string) (ids []int32, err error) {
	for _, piece := range pieces {
		id := t.model.vocab.id(piece)
		if id == none {
			return nil, fmt.Errorf("its vocabulary has no %s; it is another model's", piece)
		}
		if _, added := t.added.byID[id]; !added {
			err = errors.Join(err, t.addControl(int(id), piece, true))
		}
		ids = append(ids, id)
	}
	return ids, err
}
