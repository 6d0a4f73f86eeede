package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"exoc/engine/chat"
	"exoc/engine/op"
	"exoc/engine/token"
	"exoc/engine/weights"
)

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
