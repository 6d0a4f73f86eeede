package place

import (
	"strings"

	"exoc/engine/native"
)

// Settings are those of native.Options that belong to a model and not to a machine. A zero one is left to the planner.
// They are part of a stored format.
type Settings struct {
	// Shards is how many nodes to use, if there are so many. A node with no cluster starts that many ranks.
	Shards         int       `json:"shards,omitzero"`
	Shares         []float64 `json:"shares,omitzero"`
	Split          string    `json:"split,omitzero"`
	Stages         int       `json:"stages,omitzero"`
	Pipelines      int       `json:"pipelines,omitzero"`
	Transport      string    `json:"transport,omitzero"`
	Payload        string    `json:"payload,omitzero"`
	Context        int       `json:"context,omitzero"`
	Cache          int       `json:"cache,omitzero"`
	Sequences      int       `json:"batch,omitzero"`
	Chunk          int       `json:"chunk,omitzero"`
	Quantize       string    `json:"quantize,omitzero"`
	KV             string    `json:"kv,omitzero"`
	QuantizeShared string    `json:"quantize_shared,omitzero"`
	QuantizeIgnore []string  `json:"quantize_ignore,omitzero"`
	// Draft is a mode, or the name or path of a drafter.
	Draft      string `json:"draft,omitzero"`
	DraftDepth int    `json:"draft_depth,omitzero"`
}

// SettingsOf leaves out what only spells a default.
func SettingsOf(o native.Options) Settings {
	given := func(value, usual string) string {
		if value = strings.ToLower(value); value == usual || value == "auto" {
			return ""
		}
		return value
	}
	s := Settings{
		Shards: o.Shards, Shares: o.Shares, Split: given(o.Split, ""), Stages: o.Stages, Pipelines: o.Pipelines, Transport: given(o.Transport, ""), Payload: given(o.Payload, "f32"),
		Context: o.Context, Cache: o.Cache, Sequences: o.Sequences, Chunk: o.Chunk, Quantize: given(o.Quantize, "none"), KV: given(o.KV, "f16"),
		Draft: given(o.Draft, ""), DraftDepth: o.DraftDepth, QuantizeShared: given(o.QuantizeShared, ""),
	}
	if len(o.QuantizeIgnore) > 0 { // an empty list would not come back from JSON as it went
		s.QuantizeIgnore = o.QuantizeIgnore
	}
	if o.NamesDrafter() {
		s.Draft = o.Draft
	}
	return s
}

// Over returns a machine's options with these settings.
func (s Settings) Over(o native.Options) native.Options {
	o.Shards, o.Shares, o.Split, o.Stages, o.Transport, o.Payload = s.Shards, s.Shares, s.Split, s.Stages, s.Transport, s.Payload
	o.Context, o.Cache, o.Sequences, o.Chunk, o.Quantize, o.KV = s.Context, s.Cache, s.Sequences, s.Chunk, s.Quantize, s.KV
	o.Draft, o.DraftDepth, o.QuantizeShared, o.QuantizeIgnore = s.Draft, s.DraftDepth, s.QuantizeShared, s.QuantizeIgnore
	o.Pipelines = s.Pipelines
	return o
}

// Coarse reports whether they give up accuracy for room or speed.
func (s Settings) Coarse() bool {
	return s.Quantize != "" || s.QuantizeShared != "" || s.KV == "q8" || s.Payload == "bf16"
}
