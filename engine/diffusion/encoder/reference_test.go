//go:build reference

package encoder

import (
	"os"
	"path/filepath"
	"testing"
)

// Its 160 rows reach past the last of the buckets.
func TestRealT5(t *testing.T) {
	folder, e := filepath.Join(os.Getenv("EXOC_MODELS"), "flan-t5-small"), t5{rows: 160}
	if err := e.open(openPart(t, folder), os.DirFS(folder)); err != nil {
		t.Fatal(err)
	}
	expect(t, folder, "0", must(e.encode(t.Context(), newStudio(t), prompts[0])), 1e-3)
}
