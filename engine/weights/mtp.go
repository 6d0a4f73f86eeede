package weights

import "strings"

// A model's first layer for multi-token prediction follows its others. It also has enorm, hnorm, eh_proj, shared_head.norm
// and perhaps an lm_head.

// qwenMTP moves that of Qwen's releases to its place.
func qwenMTP(from, to string) []rule {
	return []rule{
		{from + "layers.0.", to, nil},
		{from + "pre_fc_norm_embedding.", to + "enorm.", nil},
		{from + "pre_fc_norm_hidden.", to + "hnorm.", nil},
		{from + "fc.", to + "eh_proj.", nil},
		{from + "norm.", to + "shared_head.norm.", nil},
	}
}

// nemotronMTP makes one layer of two, of which the first attends and the second has experts.
func nemotronMTP(from, to string) []rule {
	return []rule{
		{from + "layers.0.", to, nil},
		{from + "layers.1.mixer.", to + "mlp.", nil},
		{from + "layers.1.norm.", to + "post_attention_layernorm.", nil},
		{from + "layers.1.final_layernorm.", to + "shared_head.norm.", nil},
	}
}

func v4MTP(from, to string) []rule {
	return []rule{{from + "0.", to, nil}, {from + "0.norm.", to + "shared_head.norm.", nil}}
}

// MTPTensors returns a test for the names, in a folder with some config.json, of the tensors that its first MTP layer needs.
// Its copies of the embedding and the head are not among them.
func MTPTensors(config []byte) func(name string) bool {
	keys := readHubKeys(config)
	return func(name string) bool {
		wrappers, module := unwrap(name)
		layer, _, inside := cutLayer(name, wrappers+"layers.")
		copied := strings.Contains(name, "embed_tokens") || strings.Contains(name, "shared_head.head.")
		return !copied && (module == "mtp" || inside && layer == keys.Layers)
	}
}

// OpenMTP is Open for the MTP layer alone. A folder needs only its config.json, its index and the shards that hold MTPTensors.
func OpenMTP(path string) (*Checkpoint, error) {
	return (&Checkpoint{Path: path, onlyMTP: true}).open(disk{})
}
