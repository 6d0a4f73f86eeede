package model

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"exoc/engine/weights"
)

// Each kind of tensor in turn is hidden under a name that a text model passes over.
func TestEveryMissingTensorIsAnError(t *testing.T) {
	numbers, seen := regexp.MustCompile(`\.\d+\.`), map[string]bool{}
	// GGUF says by their absence that the head is tied, or RoPE unscaled. The last adds nothing.
	optional := regexp.MustCompile(`^(output|rope_freqs)\.weight|weight_shape`)
	for _, path := range slices.Concat(must(filepath.Glob(tinyModels+"*/model.safetensors")), must(filepath.Glob(tinyModels+"*/model.gguf"))) {
		data, name, hidden := must(os.ReadFile(path)), "model.gguf", "v."
		files := fstest.MapFS{filepath.Base(path): {Data: data}}
		if filepath.Base(path) != name {
			name, hidden, files["config.json"] = ".", "mtp.", &fstest.MapFile{Data: must(os.ReadFile(filepath.Dir(path) + "/config.json"))}
		}
		family, _, _ := strings.Cut(path[len(tinyModels):], "-")
		for _, tensor := range slices.Backward(must(weights.OpenFS(files, name)).Unused()) {
			kind := family + numbers.ReplaceAllString(tensor, ".")
			if seen[kind] || optional.MatchString(tensor) || testing.Short() && family != "llama" {
				continue
			}
			seen[kind] = true
			at := regexp.MustCompile(`["\x00]` + regexp.QuoteMeta(tensor) + `["\x01-\x04]`).FindIndex(data)[0] + 1
			start := bytes.Clone(data[at:][:len(hidden)])
			copy(data[at:], hidden)
			c, err := weights.OpenFS(files, name)
			if err == nil {
				_, err = Open(c)
			}
			if err == nil || !strings.Contains(err.Error(), `"`+tensor+`"`) {
				t.Errorf("%s without %s: got %v", path[len(tinyModels):], tensor, err)
			}
			copy(data[at:], start)
		}
	}
}
