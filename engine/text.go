package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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

// tokenIDs is one id, a list of them, or null.
type tokenIDs []int32

func (ids *tokenIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]int32)(ids))
}

// generationKeys are those of generation_config.json and config.json that we use.
type generationKeys struct {
	End         tokenIDs `json:"eos_token_id"`
	Sample      bool     `json:"do_sample"`
	Temperature *float32 `json:"temperature"`
	TopK        int32    `json:"top_k"`
	TopP        float32  `json:"top_p"`
	MinP        float32  `json:"min_p"`
	Repetition  float32  `json:"repetition_penalty"`
	Text        struct {
		End tokenIDs `json:"eos_token_id"`
	} `json:"text_config"`
}

// folderTokenizer reads the first tokenizer that a folder has. specials are the named tokens that its kind implies.
func folderTokenizer(dir string) (tokenizer *token.Tokenizer, specials map[string]string, err error) {
	for _, name := range []string{"tokenizer.json", "tekken.json", "tiktoken.model"} {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		switch {
		case errors.Is(err, os.ErrNotExist):
			continue
		case err != nil:
			return nil, nil, err
		case name == "tokenizer.json":
			tokenizer, err = token.FromJSON(data)
		case name == "tekken.json":
			tokenizer, err = token.FromTekken(data)
			specials = map[string]string{"bos_token": "<s>", "eos_token": "</s>"}
		default:
			var config []byte
			if config, err = os.ReadFile(filepath.Join(dir, "tokenizer_config.json")); errors.Is(err, os.ErrNotExist) {
				err = errors.New("it needs tokenizer_config.json; copy that from the model's repository")
			} else if err == nil {
				tokenizer, err = token.FromTiktoken(data, config)
			}
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", path, err)
		}
		return tokenizer, specials, nil
	}
	return nil, nil, fmt.Errorf("%s has no tokenizer.json, tekken.json or tiktoken.model; copy one from the model's repository", dir)
}

func folderText(dir string) (*Text, error) {
	tokenizer, specials, err := folderTokenizer(dir)
	if err != nil {
		return nil, err
	}
	t := &Text{Tokenizer: tokenizer}
	for _, name := range []string{"config.json", "generation_config.json"} {
		var keys generationKeys
		if _, err := weights.ReadJSON(filepath.Join(dir, name), &keys); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		t.EndTokens = append(append(t.EndTokens, keys.End...), keys.Text.End...)
		if keys.Sample {
			t.Defaults = op.Sampling{Temperature: *cmp.Or(keys.Temperature, new(float32(1))), TopK: max(keys.TopK, 0), TopP: keys.TopP, MinP: keys.MinP}
		}
		if keys.Repetition != 1 {
			t.Defaults.RepeatPenalty = keys.Repetition
		}
		if err := t.Defaults.Check(); err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(dir, name), err)
		}
	}
	files, err := chat.ReadFolder(dir)
	if err != nil {
		return nil, err
	}
	for name, piece := range specials {
		files.Specials[name] = cmp.Or(files.Specials[name], piece)
	}
	// DeepSeek asks for BOS here alone.
	if id, ok := tokenizer.ID(files.Specials["bos_token"]); ok && files.AddBOS && len(tokenizer.Prefix()) == 0 {
		tokenizer.SetPrefix(id)
	}
	if id, ok := tokenizer.ID(files.Specials["eos_token"]); ok {
		t.EndTokens = append(t.EndTokens, id)
	}
	pooling := struct {
		Last bool `json:"pooling_mode_lasttoken"`
	}{true}
	if _, err := weights.ReadJSON(filepath.Join(dir, "1_Pooling", "config.json"), &pooling); err != nil && !errors.Is(err, os.ErrNotExist) {
		t.pooling = err
	} else if !pooling.Last {
		t.pooling = errPooling
	}
	t.setTemplate(files.Template, files.Specials)
	return t, nil
}

// ggufEnds are the end tokens of families that have more than GGUF has keys for.
var ggufEnds = []string{
	"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>",
	"<eos>", "<end_of_turn>", "<turn|>", "[EOS]", "[e~[", "<｜end▁of▁sentence｜>",
}

func convert[T int32 | float32](m weights.Metadata, key string) (values []T) {
	numbers, _ := weights.Lookup[[]float64](m, key)
	for _, x := range numbers {
		values = append(values, T(x))
	}
	return values
}

func ggufText(m weights.Metadata) (*Text, error) {
	const prefix = "tokenizer.ggml."
	id := func(name string) int32 {
		if x, ok := weights.Lookup[float64](m, prefix+name+"_token_id"); ok {
			return int32(x)
		}
		return -1
	}
	flag := func(name string) *bool {
		if on, ok := weights.Lookup[bool](m, prefix+name); ok {
			return &on
		}
		return nil
	}
	g := token.GGUF{
		Types: convert[int32](m, prefix+"token_type"), Scores: convert[float32](m, prefix+"scores"),
		BOS: id("bos"), Unknown: id("unknown"), AddBOS: flag("add_bos_token"), AddSpacePrefix: flag("add_space_prefix"),
	}
	if add := flag("add_eos_token"); add != nil && *add && id("eos") >= 0 {
		g.Suffix = []int32{id("eos")}
	}
	g.Model, _ = weights.Lookup[string](m, prefix+"model")
	g.Pre, _ = weights.Lookup[string](m, prefix+"pre")
	g.Tokens, _ = weights.Lookup[[]string](m, prefix+"tokens")
	g.Merges, _ = weights.Lookup[[]string](m, prefix+"merges")
	tokenizer, err := token.FromGGUF(g)
	if err != nil {
		return nil, err
	}

	t := &Text{Tokenizer: tokenizer, Defaults: ggufSampling(m)}
	for _, name := range []string{"eos", "eot", "eom"} {
		if end := id(name); end >= 0 {
			t.EndTokens = append(t.EndTokens, end)
		}
	}
	t.addEnds(ggufEnds...)
	specials := map[string]string{}
	for variable, name := range map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"} {
		if i := int(id(name)); i >= 0 && i < len(g.Tokens) {
			specials[variable] = g.Tokens[i]
		}
	}
	const lastToken = 3
	architecture, _ := weights.Lookup[string](m, "general.architecture")
	if pooling, _ := weights.Lookup[float64](m, architecture+".pooling_type"); pooling != 0 && pooling != lastToken {
		t.pooling = errPooling
	}
	t.setTemplate(GGUFTemplate(m), specials)
	return t, nil
}

// GGUFTemplate returns a GGUF file's chat template, or the built-in one of its family if it has none.
func GGUFTemplate(m weights.Metadata) string {
	source, _ := weights.Lookup[string](m, "tokenizer.chat_template")
	architecture, _ := weights.Lookup[string](m, "general.architecture")
	return cmp.Or(source, chat.Builtin(architecture))
}

func ggufSampling(m weights.Metadata) op.Sampling {
	setting := func(name string) float32 {
		x, _ := weights.Lookup[float64](m, "general.sampling."+name)
		return float32(x)
	}
	return op.Sampling{
		Temperature: setting("temp"), TopK: max(int32(setting("top_k")), 0), TopP: setting("top_p"), MinP: setting("min_p"), RepeatPenalty: setting("penalty_repeat"),
	}
}
