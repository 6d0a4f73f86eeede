//go:build reference

package token

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func referenceFolder(t testing.TB, name string) string {
	models := os.Getenv("EXOC_MODELS")
	if models == "" {
		t.Fatal("set EXOC_MODELS to the folder given to testdata/scripts/tokenizer_cases.py --real")
	}
	return filepath.Join(models, "tokenizers", name)
}

func TestRealTokenizers(t *testing.T)          { checkFolder(t, referenceFolder(t, "real")) }
func TestSmallTokenizersAtLength(t *testing.T) { checkFolder(t, referenceFolder(t, "small")) }
func TestEveryCharacter(t *testing.T)          { checkFolder(t, referenceFolder(t, "unicode")) }

func TestRealTokenizersAsGGUF(t *testing.T) {
	folder := referenceFolder(t, "real")
	for name, pre := range map[string]string{"gpt2": "gpt-2", "smollm2": "smollm"} {
		t.Run(name, func(t *testing.T) { checkGGUF(t, asGGUF(t, folder, name, "gpt2", pre), folder, name) })
	}
}

func BenchmarkEncodeReal(b *testing.B) {
	folder := referenceFolder(b, "real")
	text := strings.Join(readJSON[[]string](b, filepath.Join(folder, "texts.json")), "")
	for _, name := range tokenizerNames(b, folder) {
		b.Run(name, func(b *testing.B) { benchmarkEncode(b, load(b, folder, name), text) })
	}
}

func TestRealT5(t *testing.T) {
	folder := referenceFolder(t, "../flan-t5-small")
	for _, file := range []string{"tokenizer.json", "spiece.model"} {
		checkWholeTexts(t, "t5", someFiles(t, folder, file), folder)
	}
}
