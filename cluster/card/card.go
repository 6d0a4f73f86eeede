// Package card reads model cards in exo's TOML schema. A card names a model, and may give its sampling defaults and a drafter.
// Its figures are only for lists: what loads and where it fits goes by the model's own files, so a model needs no card.
package card

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"exoc/engine"
)

// Limits on a card.
const MaxBytes, MaxIDBytes = 64 << 10, 256

// The tasks of a language model, and of those that make and edit pictures.
const TextGeneration, TextToImage, ImageToImage = "TextGeneration", "TextToImage", "ImageToImage"

// Card describes a model. Only ModelID is required. Its JSON is part of a stored format.
type Card struct {
	ModelID string `toml:"model_id" json:"model_id"`
	// Drafter is exoc's own key, and is what --draft takes.
	Drafter  string   `toml:"drafter" json:"drafter,omitzero"`
	Defaults Defaults `toml:"sampling_defaults" json:"sampling_defaults,omitzero"`

	Size    Size `toml:"storage_size" json:"storage_size"`
	Layers  int  `toml:"n_layers" json:"n_layers"`
	Hidden  int  `toml:"hidden_size" json:"hidden_size"`
	KVHeads int  `toml:"num_key_value_heads" json:"num_key_value_heads,omitzero"`
	Context int  `toml:"context_length" json:"context_length,omitzero"`

	Tasks        []string `toml:"tasks" json:"tasks,omitzero"`
	Family       string   `toml:"family" json:"family,omitzero"`
	BaseModel    string   `toml:"base_model" json:"base_model,omitzero"`
	Quantization string   `toml:"quantization" json:"quantization,omitzero"`
	Capabilities []string `toml:"capabilities" json:"capabilities,omitzero"`
	// UsesCFG says that an image model's guidance takes a second pass.
	UsesCFG bool `toml:"uses_cfg" json:"uses_cfg,omitzero"`

	// Custom is set on all but the built-in cards, and File on those that were read from one.
	Custom bool   `toml:"-" json:"-"`
	File   string `toml:"-" json:"-"`
}

// Size is that of a model's files.
type Size struct {
	Bytes int64 `toml:"in_bytes" json:"in_bytes"`
}

// Values are a set of sampling settings.
type Values struct {
	Temperature      *float32 `toml:"temperature" json:"temperature,omitzero"`
	TopK             *int32   `toml:"top_k" json:"top_k,omitzero"`
	TopP             *float32 `toml:"top_p" json:"top_p,omitzero"`
	MinP             *float32 `toml:"min_p" json:"min_p,omitzero"`
	RepeatPenalty    *float32 `toml:"repetition_penalty" json:"repetition_penalty,omitzero"`
	PresencePenalty  *float32 `toml:"presence_penalty" json:"presence_penalty,omitzero"`
	FrequencyPenalty *float32 `toml:"frequency_penalty" json:"frequency_penalty,omitzero"`
}

// Defaults has a set for each mode that a request may ask for, which then replaces the plain one whole.
type Defaults struct {
	Values
	Thinking    *Values `toml:"thinking" json:"thinking,omitzero"`
	NonThinking *Values `toml:"non_thinking" json:"non_thinking,omitzero"`
}

// Sampling returns the defaults for a request that turns thinking on or off, or with nil does neither.
func (c Card) Sampling(thinking *bool) engine.Settings {
	v := &c.Defaults.Values
	if thinking != nil && *thinking && c.Defaults.Thinking != nil {
		v = c.Defaults.Thinking
	} else if thinking != nil && !*thinking && c.Defaults.NonThinking != nil {
		v = c.Defaults.NonThinking
	}
	return engine.Settings{
		Temperature: v.Temperature, TopK: v.TopK, TopP: v.TopP, MinP: v.MinP,
		RepeatPenalty: v.RepeatPenalty, PresencePenalty: v.PresencePenalty, FrequencyPenalty: v.FrequencyPenalty,
	}
}

// Name returns what follows the slash in its id.
func (c Card) Name() string { return shortName(c.ModelID) }

func shortName(id string) string { return id[strings.LastIndex(id, "/")+1:] }

// MakesText reports whether it is a language model's.
func (c Card) MakesText() bool { return len(c.Tasks) == 0 || c.does(TextGeneration) }

// MakesImages reports whether it is an image model's.
func (c Card) MakesImages() bool { return c.does(TextToImage) || c.does(ImageToImage) }

func (c Card) does(task string) bool {
	return slices.ContainsFunc(c.Tasks, func(own string) bool { return strings.EqualFold(own, task) })
}

// Read refuses a key that it does not know, which may be a misspelt one.
func Read(r io.Reader) (Card, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, encoding.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return Card{}, err
	} else if len(text) > MaxBytes {
		return Card{}, fmt.Errorf("it is larger than %d KiB, which no card is", MaxBytes>>10)
	}
	var file struct {
		Card
		// These steer exo, and exoc has no use for them.
		SupportsTensor   any `toml:"supports_tensor"`
		Backends         any `toml:"backends"`
		ReasoningDialect any `toml:"reasoning_dialect"`
		TrustRemoteCode  any `toml:"trust_remote_code"`
		IsCustom         any `toml:"is_custom"`
		Vision           any `toml:"vision"`
		Components       any `toml:"components"`
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return Card{}, fmt.Errorf("line %d: a card has no key %.100q; check its spelling, and the table that it stands under", line, strings.Join(unknown.Errors[0].Key(), "."))
	} else if wrong, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := wrong.Position()
		cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "toml: "), " into ") // Go's types follow
		return Card{}, fmt.Errorf("line %d: %s", line, strings.Replace(cause, "cannot decode TOML", "this key takes no", 1))
	} else if err != nil {
		return Card{}, err
	}
	return file.Card, file.check()
}

func (c Card) check() error {
	switch id := c.ModelID; {
	case id == "":
		return errors.New(`it has no model_id; begin it with model_id = "ORG/NAME"`)
	case len(id) > MaxIDBytes || id != strings.TrimSpace(id) || strings.ContainsFunc(id, unicode.IsControl) || c.Name() == "":
		return fmt.Errorf("its model_id %.100q is not a model's name; write ORG/NAME", id)
	case min(c.Size.Bytes, int64(min(c.Layers, c.Hidden, c.KVHeads, c.Context))) < 0:
		return errors.New("one of its sizes is negative")
	}
	for _, thinking := range []*bool{nil, new(true), new(false)} {
		if _, err := c.Sampling(thinking).Over(engine.Sampling{}); err != nil {
			return fmt.Errorf("sampling_defaults: %w", err)
		}
	}
	return nil
}
