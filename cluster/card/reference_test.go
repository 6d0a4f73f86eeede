//go:build reference

package card

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestExosOwnCardsLoad(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(os.Getenv("EXOC_FIXTURES"), "exo-cards", "*.toml"))
	if len(files) == 0 {
		t.Fatal("EXOC_FIXTURES must name the folder of fixtures")
	}
	for _, file := range files {
		id := strings.Replace(strings.TrimSuffix(filepath.Base(file), ".toml"), "--", "/", 1)
		c, err := readFile(file)
		if err != nil || !strings.HasPrefix(c.ModelID, id) || c.Size.Bytes == 0 || c.Layers == 0 || c.MakesText() == strings.HasPrefix(id, "exolabs/") ||
			c.MakesImages() == c.MakesText() || c.UsesCFG != strings.Contains(id, "Qwen-Image") {
			t.Errorf("%s: %+v, %v", id, c, err)
		}
	}
}
