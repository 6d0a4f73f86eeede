package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Files is what a model's folder says about chat.
type Files struct {
	Template string            // empty when the model has none
	Specials map[string]string // bos_token, eos_token and the other named tokens
	AddBOS   bool              // add_bos_token
}

// ReadFolder reads a model in the Hugging Face layout. The template is the first one found in
// chat_template.jinja, chat_template.json and tokenizer_config.json; of a named list, it is the
// one called "default". Failing those, it is the [Builtin] one. Any of the files may be missing.
func ReadFolder(dir string) (Files, error) {
	var source string
	var processor, tokenizer, legacy config
	var model modelConfig
	err := cmp.Or(
		readFile(dir, "chat_template.jinja", func(text []byte) error { source = string(text); return nil }),
		readFile(dir, "chat_template.json", processor.parse),
		readFile(dir, "tokenizer_config.json", tokenizer.parse),
		readFile(dir, "special_tokens_map.json", legacy.parse),
		readFile(dir, "config.json", model.parse),
	)
	if err != nil {
		return Files{}, err
	}
	// In transformers the legacy file wins, unless the configuration is of the newer kind.
	layers := []config{tokenizer, legacy}
	if tokenizer.listsAddedTokens {
		layers = []config{legacy, tokenizer}
	}
	specials := map[string]string{}
	for _, layer := range layers {
		maps.Copy(specials, layer.specials)
	}
	maps.DeleteFunc(specials, func(_, token string) bool { return token == "" })
	source = model.template(cmp.Or(source, processor.template, tokenizer.template))
	return Files{Template: newlines.Replace(source), Specials: specials, AddBOS: tokenizer.addBOS}, nil
}

// readFile hands a file's text to parse, if the file exists.
func readFile(dir, name string, parse func([]byte) error) error {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if data, err = utf8Text(data); err == nil {
		err = parse(data)
	}
	if err != nil {
		return fmt.Errorf("%s is malformed (%w); fix it or download the model again", path, err)
	}
	return nil
}

// config is what one JSON file contributes.
type config struct {
	template         string
	specials         map[string]string // a null token is "", and hides another file's
	listsAddedTokens bool
	addBOS           bool
}

func (c *config) parse(text []byte) (err error) {
	var fields map[string]any
	if err := json.Unmarshal(text, &fields); err != nil {
		return err
	}
	_, c.listsAddedTokens = fields["added_tokens_decoder"]
	c.addBOS, _ = fields["add_bos_token"].(bool)
	if c.template, err = defaultTemplate(fields["chat_template"]); err != nil {
		return err
	}
	named, _ := fields["extra_special_tokens"].(map[string]any) // as a list, they have no names
	maps.DeleteFunc(fields, func(key string, _ any) bool {
		return !strings.HasSuffix(key, "_token")
	})
	maps.Copy(fields, named)
	c.specials = map[string]string{}
	for name, value := range fields {
		token, ok := value.(string)
		if object, isObject := value.(map[string]any); isObject {
			token, ok = object["content"].(string)
		}
		if ok || value == nil {
			c.specials[name] = token
		} else if slices.Contains(standardTokens, name) {
			return fmt.Errorf(`%s must be a string, or an object with a string as its "content"`, name)
		}
	}
	return nil
}

// standardTokens must be tokens. Any other key that ends in _token may be a setting, like add_bos_token.
var standardTokens = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

func defaultTemplate(value any) (string, error) {
	malformed := errors.New(`chat_template must be a string, or a list of objects with a "name" and a "template"`)
	switch value := value.(type) {
	case nil:
		return "", nil
	case string:
		return value, nil
	case []any:
		templates := map[string]string{}
		for _, item := range value {
			entry, _ := item.(map[string]any)
			name, hasName := entry["name"].(string)
			source, hasSource := entry["template"].(string)
			if !hasName || !hasSource {
				return "", malformed
			}
			templates[name] = source
		}
		return templates["default"], nil
	default:
		return "", malformed
	}
}
