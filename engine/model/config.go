package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"reflect"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// Config has the keys of a config.json that shape the computation.
type Config struct {
	Type       string  `json:"model_type"`
	Layers     int     `json:"num_hidden_layers"`
	Hidden     int     `json:"hidden_size"`
	Inner      int     `json:"intermediate_size"`
	Heads      int     `json:"num_attention_heads"`
	KVHeads    int     `json:"num_key_value_heads"`
	HeadSize   int     `json:"head_dim"`
	Vocabulary int     `json:"vocab_size"`
	Context    int     `json:"max_position_embeddings"`
	Epsilon    float32 `json:"rms_norm_eps"`
	Activation string  `json:"hidden_act"`
	Tied       *bool   `json:"tie_word_embeddings"`

	Window     *int     `json:"sliding_window"`
	UseWindow  bool     `json:"use_sliding_window"`
	FullLayers int      `json:"max_window_layers"`
	LayerTypes []string `json:"layer_types"`

	Rope nn.RopeConfig `json:"rope_parameters"`
}

// FromJSON reads a config.json. Of a model with a vision tower it reads the text model.
func FromJSON(data []byte) (*Model, error) {
	var keys struct {
		Type    string          `json:"model_type"`
		Text    json.RawMessage `json:"text_config"`
		Theta   float64         `json:"rope_theta"`
		Scaling nn.RopeConfig   `json:"rope_scaling"`
		Rope    nn.RopeConfig   `json:"rope_parameters"`
	}
	err := json.Unmarshal(data, &keys)
	if keys.Type == "mistral3" && keys.Text != nil {
		data, keys.Text, keys.Type = keys.Text, nil, "mistral" // or decoding could write over its own input
		err = json.Unmarshal(data, &keys)
	}
	f, known := families[keys.Type]
	if !known && (keys.Type != "" || err == nil) {
		return nil, unknownFamily(keys.Type)
	}
	c := f.defaults
	if c.Window != nil {
		c.Window = new(*c.Window) // decoding writes through it
	}
	if err := cmp.Or(err, json.Unmarshal(data, &c)); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	c.Type, c.Rope = keys.Type, f.defaults.Rope
	c.Rope.Theta = 0
	for _, given := range []nn.RopeConfig{keys.Rope, keys.Scaling} { // the old key wins, unless it is empty
		if !reflect.ValueOf(given).IsZero() {
			c.Rope = given
		}
	}
	c.Rope.Theta = cmp.Or(c.Rope.Theta, keys.Theta, f.defaults.Rope.Theta)
	return New(c)
}

// New checks a config, and fills in what follows from its other keys.
func New(c Config) (*Model, error) {
	if _, known := families[c.Type]; !known {
		return nil, unknownFamily(c.Type)
	}
	c.KVHeads, c.HeadSize = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadSize, c.Hidden/max(c.Heads, 1))
	c.Rope.Trained = cmp.Or(c.Rope.Trained, float64(c.Context))
	if err := c.check(); err != nil {
		return nil, err
	}
	if c.Rope.Kind() == "yarn" {
		c.Rope.Factor = cmp.Or(c.Rope.Factor, float64(c.Context)/c.Rope.Trained)
		// Qwen's way to lengthen the context is to add YaRN and leave the stated context alone.
		c.Context = max(c.Context, int(min(c.Rope.Trained*c.Rope.Factor, maxContext)))
	}
	rope, err := c.Rope.Rope(c.HeadSize)
	if err != nil {
		return nil, err
	}
	return &Model{Config: c, Tokens: c.Vocabulary, rope: rope}, nil
}

const maxContext = 1 << 24 // beyond it a float32 cannot tell positions apart

func (c *Config) check() error {
	for _, size := range []struct {
		key          string
		value, limit int
	}{
		{"num_hidden_layers", c.Layers, 1 << 10}, {"hidden_size", c.Hidden, 1 << 17},
		{"intermediate_size", c.Inner, 1 << 19}, {"num_attention_heads", c.Heads, 1 << 10},
		{"num_key_value_heads", c.KVHeads, c.Heads}, {"head_dim", c.HeadSize, op.MaxHeadSize},
		{"vocab_size", c.Vocabulary, 1 << 22}, {"max_position_embeddings", c.Context, maxContext},
		{"original_max_position_embeddings", int(c.Rope.Trained), maxContext},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("the config's %s is %d; it must be from 1 to %d", size.key, size.value, size.limit)
		}
	}
	for _, kind := range c.LayerTypes {
		if kind != "full_attention" && kind != "sliding_attention" {
			return fmt.Errorf("the layer type %q is not supported in %s models; exoc has full_attention and sliding_attention", kind, c.Type)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0 || c.HeadSize%2 != 0:
		return fmt.Errorf("the config's %d heads of size %d cannot share %d KV heads", c.Heads, c.HeadSize, c.KVHeads)
	case !(c.Epsilon >= 0 && c.Epsilon <= math.MaxFloat32):
		return fmt.Errorf("the config's rms_norm_eps is %v; it must be finite and not negative", c.Epsilon)
	case cmp.Or(c.Activation, "silu") != "silu":
		return fmt.Errorf("the activation %q is not supported in %s models; exoc has silu", c.Activation, c.Type)
	case c.LayerTypes != nil && len(c.LayerTypes) != c.Layers:
		return fmt.Errorf("the config has %d layer_types for %d layers", len(c.LayerTypes), c.Layers)
	case c.Window != nil && (*c.Window < 0 || *c.Window > maxContext):
		return fmt.Errorf("the config's sliding_window is %d; it must be from 0 to %d", *c.Window, maxContext)
	}
	return nil
}

// window returns how far a layer sees, or 0 for all the way. Without layer_types, layers from
// the given one on have the window.
func (c *Config) window(layer, first int) int {
	if c.Window == nil || c.LayerTypes == nil && layer < first || c.LayerTypes != nil && c.LayerTypes[layer] != "sliding_attention" {
		return 0
	}
	return *c.Window
}
