package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// blockKeys are what a block drafter's config adds to that of its layers.
type blockKeys struct {
	Size         int   `json:"block_size"`
	Mask         *int  `json:"mask_token_id"`
	Taps         []int `json:"target_layer_ids"`
	TargetLayers int   `json:"num_target_layers"`
	Causal       bool  `json:"causal"`
	IsCausal     bool  `json:"is_causal"`
	// FromAnchor says that each slot guesses the token after its own, the first slot too.
	FromAnchor bool `json:"sample_from_anchor"`

	Markov       int    `json:"markov_rank"`
	MarkovType   string `json:"markov_head_type"`
	Confidence   bool   `json:"enable_confidence_head"`
	RatesByToken bool   `json:"confidence_head_with_markov"`

	// Only the layout of speculators has these. Its Inputs count the embedding as 0.
	Algorithm       string          `json:"speculators_model_type"`
	Layers          json.RawMessage `json:"transformer_layer_config"`
	Inputs          []int           `json:"aux_hidden_state_layer_ids"`
	DraftVocabulary int             `json:"draft_vocab_size"`
	TargetHidden    int             `json:"target_hidden_size"`
	WindowsAhead    bool            `json:"sliding_window_non_causal"`
}

// readBlock reads a config.json of z-lab's, of DeepSpec's or of the speculators library's.
func readBlock(data []byte) (b blockKeys, layers *Model, err error) {
	var outer, inner, nested keys
	if err := json.Unmarshal(data, &outer); err != nil {
		return b, nil, fmt.Errorf("config.json: %w", err)
	}
	if outer.has("speculators_model_type") {
		b.FromAnchor = string(outer["speculators_model_type"]) == `"dspark"`
	} else {
		b.FromAnchor, b.WindowsAhead = !outer.has("dflash_config") || outer.has("markov_rank"), true
	}
	err = outer.decode(&b)
	if outer.has("dflash_config") {
		err = cmp.Or(err, json.Unmarshal(outer["dflash_config"], &nested), nested.decode(&b))
	}
	if b.Layers != nil {
		data = b.Layers
	}
	if err = cmp.Or(err, json.Unmarshal(data, &inner)); err != nil {
		return b, nil, fmt.Errorf("config.json: %w", err)
	}
	for _, input := range b.Inputs {
		b.Taps = append(b.Taps, input-1)
	}
	switch kind := string(inner["model_type"]); {
	case kind == `"llama"` && b.Algorithm != "": // whose layers are Qwen3's all the same
		inner["model_type"], inner["use_sliding_window"] = []byte(`"qwen3"`), []byte("true")
	case kind != `"qwen3"`:
		return b, nil, fmt.Errorf("block drafters of the model_type %.40s are not supported; exoc runs those with Qwen3's layers", kind)
	}
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(nested)), func(key string) bool {
		return slices.Contains([]string{"block_size", "mask_token_id", "target_layer_ids", "causal"}, key)
	})
	for _, key := range append(unknown, "output_multiplier", "input_embedding_scale", "final_logit_softcapping") {
		if nested.has(key) || inner.has(key) {
			return b, nil, fmt.Errorf("the config's %.40q is not supported in block drafters", key)
		}
	}
	data, _ = json.Marshal(inner) // it was just read
	layers, err = FromJSON(data)
	return b, layers, err
}

// check returns an error unless a drafter with some layers can run, and was made for a model like m.
func (b *blockKeys) check(own, m *Model) error {
	const another = "; it was made for another model"
	switch {
	case b.Mask == nil || len(b.Taps) == 0 || b.Size < 2:
		return errors.New("the config needs a mask_token_id, the ids of the model's layers to read, and a block_size of 2 or more")
	case b.Markov < 0 || b.Markov > maxInner || *b.Mask < 0 || *b.Mask >= own.Vocabulary:
		return fmt.Errorf("the config's markov_rank %d or its mask_token_id %d is out of range", b.Markov, *b.Mask)
	case b.Markov > 0 && cmp.Or(b.MarkovType, "vanilla") != "vanilla":
		return fmt.Errorf("the Markov head %.40q is not supported; exoc has vanilla", b.MarkovType)
	case b.Confidence && b.RatesByToken && b.Markov == 0:
		return errors.New("the config has confidence_head_with_markov, but no markov_rank")
	case cmp.Or(b.DraftVocabulary, own.Vocabulary) != own.Vocabulary:
		return fmt.Errorf("the drafter guesses among %d of %d tokens (draft_vocab_size), which is not supported", b.DraftVocabulary, own.Vocabulary)
	case m.Residual() != m.Hidden:
		return fmt.Errorf("block drafters are not supported for %s models, whose residual is several streams", m.Type)
	case own.Hidden != m.Hidden || cmp.Or(b.TargetHidden, m.Hidden) != m.Hidden:
		return fmt.Errorf("the drafter reads a hidden size of %d, and the model's is %d"+another, cmp.Or(b.TargetHidden, own.Hidden), m.Hidden)
	case own.Vocabulary != m.Vocabulary:
		return fmt.Errorf("the drafter has a vocabulary of %d, and the model of %d"+another, own.Vocabulary, m.Vocabulary)
	case cmp.Or(b.TargetLayers, m.Layers) != m.Layers:
		return fmt.Errorf("the drafter is for %d layers, and the model has %d"+another, b.TargetLayers, m.Layers)
	case slices.Min(b.Taps) < -1 || slices.Max(b.Taps) >= m.Layers:
		return fmt.Errorf("the drafter reads the layers %v, and the model has %d"+another, b.Taps, m.Layers)
	case !slices.IsSorted(b.Taps) || len(slices.Compact(slices.Clone(b.Taps))) < len(b.Taps):
		return fmt.Errorf("the config's layers to read, %v, are not in rising order", b.Taps)
	}
	return nil
}
