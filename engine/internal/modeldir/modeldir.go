// Package modeldir has the rules for a model's files that hold both on the hub and on a disk.
package modeldir

import (
	"bytes"
	"encoding/json"
	"maps"
	"path"
	"regexp"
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

// Choose returns the weight files among those found in a folder: one of the wholes, or else the Shards of such a one's index.
// An index that is missing reads as empty.
func Choose(wholes, found []string, read func(index string) (Index, error)) ([]string, error) {
	exists := func(name string) bool { return slices.Contains(found, name) || path.Dir(name) != "." }
	var stale Index
	for _, whole := range wholes {
		if exists(whole) {
			return []string{whole}, nil
		}
		index, err := read(whole + ".index.json")
		if names := index.Names(); err != nil || slices.ContainsFunc(names, exists) {
			return names, err
		} else if len(stale.Files) == 0 {
			stale = index
		}
	}
	return stale.Shards(found, exists), nil
}

// stringOrInfinity matches the strings of JSON, and outside them what Python writes for a number that JSON lacks.
var stringOrInfinity = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|Infinity`)

// PlainJSON drops a byte-order mark, and puts a number beyond any float32 for an Infinity, such as the one in Nemotron-H's config.
func PlainJSON(text []byte) []byte {
	if text = TrimMark(text); !bytes.Contains(text, []byte("Infinity")) || json.Valid(text) {
		return text
	}
	return stringOrInfinity.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte("1e300")
	})
}

// TrimMark drops the byte-order mark that some editors put before a text.
func TrimMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }
