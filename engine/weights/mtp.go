package weights

import (
	"cmp"
	"encoding/json"
	"slices"
)

// MTPTensors returns a test for the names, in a folder with some config.json, of the tensors that its first MTP layer needs.
func MTPTensors(config []byte) func(name string) bool {
	var keys struct {
		Layers int             `json:"num_hidden_layers"`
		Text   json.RawMessage `json:"text_config"`
	}
	_ = cmp.Or(json.Unmarshal(config, &keys), json.Unmarshal(slices.Clone(keys.Text), &keys))
	return func(name string) bool {
		wrappers, module := unwrap(name)
		layer, _, inside := cutLayer(name, wrappers+"layers.")
		return module == "mtp" || inside && layer == keys.Layers
	}
}

// OpenMTP is Open for the MTP layer alone. A folder needs only its config.json, its index and the shards that hold MTPTensors.
func OpenMTP(path string) (*Checkpoint, error) { return Open(path) }
