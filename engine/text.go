package engine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"exoc/engine/chat"
	"exoc/engine/dialect"
	"exoc/engine/op"
	"exoc/engine/token"
	"exoc/engine/weights"
)

// Text is all of a model but its weights: what turns words into tokens and back.
type Text struct {
	Tokenizer *token.Tokenizer
	Template  *chat.Template
	// EndTokens each end a reply.
	EndTokens []int32
	// Defaults is the sampling that the model's makers ask for, or else greedy.
	Defaults op.Sampling
	Dialect  *dialect.Dialect
	// EmbedsOnly marks a checkpoint that has no head.
	EmbedsOnly bool

	pooling error // why it cannot embed
}

// turnEnds end a reply if the template writes them. Some configs name only the end of a text, as one of Kimi K2's does.
var turnEnds = []string{"<|im_end|>", "<|eot_id|>", "<end_of_turn>"}

// addEnds takes the pieces that are control tokens.
func (t *Text) addEnds(pieces ...string) {
	for _, piece := range pieces {
		if id, ok := t.Tokenizer.ID(piece); ok && t.Tokenizer.Special(id) {
			t.EndTokens = append(t.EndTokens, id)
		}
	}
}

// setTemplate comes after the tokenizer and the end tokens.
func (t *Text) setTemplate(source string, specials map[string]string) {
	t.Template, t.Dialect = chat.New(source, specials), dialect.For(source)
	for _, piece := range turnEnds {
		if strings.Contains(source, piece) {
			t.addEnds(piece)
		}
	}
	for _, marker := range t.Dialect.EndMarkers() {
		if id, ok := t.Tokenizer.ID(marker); ok {
			t.EndTokens = append(t.EndTokens, id)
		}
	}
	t.EndTokens = slices.DeleteFunc(t.EndTokens, func(id int32) bool { return slices.Contains(t.Dialect.NotEndMarkers(), t.Tokenizer.Piece(id)) })
}

var errPooling = errors.New("this model pools its embeddings in another way than by the last token, which is the only one that exoc has")

// OpenText reads the text side of a model's folder or GGUF file. A folder needs no weights.
func OpenText(path string) (*Text, error) {
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return folderText(path)
	}
	file, err := weights.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return TextOf(file)
}

// TextOf reads the text side of an open checkpoint.
func TextOf(c *weights.Checkpoint) (*Text, error) {
	if c.Metadata == nil {
		return folderText(c.Path)
	}
	t, err := ggufText(c.Metadata)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	return t, nil
}

// Close ends the template's helper process.
func (t *Text) Close() error { return t.Template.Close() }
