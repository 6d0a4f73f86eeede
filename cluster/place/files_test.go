package place

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

const tinyModels = "../../testdata/models/"

// Each rank gets a copy of the model in which every file that it is not to need is cut off once it is open.
func TestARankReadsOnlyItsFiles(t *testing.T) {
	for folder, entry := range map[string]string{"qwen3-f32": "", "llama-split-gguf-q8_0": "model-00001-of-00003.gguf"} {
		p := must(must(Study(t.Context(), filepath.Join(tinyModels, folder, entry), Settings{Shards: 2, Split: "pipeline"})).
			Place(wire(all(gigabit), pc("a", 50, 8), pc("b", 50, 8)), Terms{}))
		if p.Ranks[0].Files == nil && p.Ranks[1].Files == nil {
			t.Errorf("both ranks of %s need all files", folder)
		}
		for rank, r := range p.Ranks {
			dir := t.TempDir()
			err := os.CopyFS(dir, os.DirFS(tinyModels+folder))
			file := must(weights.Open(filepath.Join(dir, entry)))
			defer file.Close()
			m := must(model.Open(file))
			for _, path := range must(filepath.Glob(dir + "/model-*")) {
				if r.Files != nil && !slices.Contains(r.Files, filepath.Base(path)) {
					err = errors.Join(err, os.Truncate(path, 0))
				}
			}
			for _, w := range must(m.Record(file, nn.PipelinePlan(m.Layers, p.Settings.Shares), rank)).Weights() {
				err = errors.Join(err, w.ReadPanel(new(op.Slab), 0, w.Rows.Len()))
			}
			if err != nil {
				t.Errorf("rank %d of %s, with %q: %v", rank, folder, r.Files, err)
			}
		}
	}
}
