package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"exoc/engine/model"
	"exoc/engine/native"
	"exoc/engine/op"
)

const llama3Keys = `"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
	"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 500000`

// shapes has Llama 3.2 1B's and Llama 3.1 8B's.
var shapes = map[string]string{
	"1B": `{"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": true, ` + llama3Keys + `}`,
	"8B": `{"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "tie_word_embeddings": false, ` + llama3Keys + `}`,
}

// shape1B also sizes the kernels' harnesses.
var shape1B, _ = model.FromJSON([]byte(shapes["1B"])) // their tests would show a failure

// onlyConfig reports whether a path is a JSON file, or a folder with a config and no weights.
func onlyConfig(path string) bool {
	is := func(extension string) func(os.DirEntry) bool {
		return func(e os.DirEntry) bool { return strings.EqualFold(filepath.Ext(e.Name()), extension) }
	}
	entries, _ := os.ReadDir(path) // what is no folder has none
	return strings.EqualFold(filepath.Ext(path), ".json") ||
		slices.ContainsFunc(entries, is(".json")) && !slices.ContainsFunc(entries, is(".safetensors")) && !slices.ContainsFunc(entries, is(".gguf"))
}

func (s *Settings) madeUp() bool {
	return s.Model == "" || s.Layers != 0 || s.Format != "" || onlyConfig(s.Model)
}

// skips reports whether the caches hold noise up to the Depth. Reading that many tokens can take a large model hours.
func (s *Settings) skips() bool { return s.Depth > 0 && s.madeUp() }

// randomFormat returns the one that is named, or else takes the options' quantization for one.
func randomFormat(name, usual string, o *native.Options) (_ string, f op.Format, err error) {
	switch {
	case name != "" && o.Quantize != "none":
		return "", f, errors.New("random weights are made in their format; give that or a quantization, not both")
	case o.QuantizeShared != "" || len(o.QuantizeIgnore) > 0:
		return "", f, errors.New("random weights are all in one format; name a model to quantize only some of its modules")
	}
	name, o.Quantize = strings.ToUpper(cmp.Or(name, map[string]string{"q4": "Q4_0", "q8": "Q8_0", "mxfp8": "MXFP8"}[o.Quantize], usual)), ""
	f, err = formatNamed(name)
	return name, f, err
}

// load also returns a description of the model.
func (s *Settings) load(ctx context.Context) (*native.Loaded, string, error) {
	options := s.Options
	switch {
	case s.Model != "" && s.Shape != "":
		return nil, "", errors.New("a shape is for random weights; leave it out, or the model")
	case !s.madeUp():
		loaded, err := native.LoadEngine(ctx, s.Model, options)
		return loaded, s.Model, err
	}
	name, format, err := randomFormat(s.Format, "Q4_0", &options)
	if err != nil {
		return nil, "", err
	}
	config, description, err := s.config(ctx)
	if err != nil {
		return nil, "", err
	}
	if s.Layers != 0 {
		description += fmt.Sprintf(" in %d layers", s.Layers)
	}
	loaded, err := native.LoadRandom(ctx, native.Shape{Config: config, Format: format, Layers: s.Layers, Filled: s.skips()}, options)
	return loaded, description + ", random " + name, err
}

func (s *Settings) config(ctx context.Context) (config []byte, description string, err error) {
	name := cmp.Or(s.Model, s.Shape, "1B")
	if config, ok := shapes[strings.ToUpper(name)]; ok && s.Model == "" {
		return []byte(config), "the " + strings.ToUpper(name) + " shape", nil
	} else if _, absent := os.Stat(name); absent != nil && !strings.Contains(name, "/") {
		return nil, "", fmt.Errorf("there is no shape %q; use 1B, 8B, a config.json, its folder or a Hugging Face id", name)
	}
	h := s.Options.Hub
	if h == nil {
		if h, err = native.NewHub(); err != nil {
			return nil, "", err
		}
	}
	config, err = h.Config(ctx, name)
	return config, "the shape of " + name, err
}
