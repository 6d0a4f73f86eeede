// Package modeldir has the rules for a model's files that hold both on the hub and on a disk.
package modeldir

import (
	"bytes"
	"maps"
	"slices"
)

// A model's weights are in WeightsFile or, only if there is none, in the shards that IndexFile names. So transformers has it.
const (
	WeightsFile = "model.safetensors"
	IndexFile   = "model.safetensors.index.json"
)

// Index is the JSON of an IndexFile.
type Index struct {
	Files map[string]string `json:"weight_map"`
}

// Names returns the shards that it names, in order.
func (x Index) Names() []string { return slices.Compact(slices.Sorted(maps.Values(x.Files))) }

// Shards returns its Names, or else the weight files that were found beside it, if none of those names exists.
// Converters often leave the original model's index beside their own files.
func (x Index) Shards(found []string, exists func(name string) bool) []string {
	if names := x.Names(); len(found) == 0 || slices.ContainsFunc(names, exists) {
		return names
	}
	return found
}

// TrimMark drops the byte-order mark that some editors put before a text.
func TrimMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }
