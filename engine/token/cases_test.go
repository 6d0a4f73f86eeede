package token

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// cases is what the tokenizers library gave for each text of a folder; see tokenizer_cases.py.
type cases struct {
	Size    int            `json:"size"`
	Prefix  []int32        `json:"prefix"`
	IDs     [][]int32      `json:"ids"`
	Decoded map[int]string `json:"decoded"` // where it is not the text itself
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func readJSON[T any](t testing.TB, path string) (value T) {
	t.Helper()
	if err := json.Unmarshal(readFile(t, path), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func tokenizerPath(folder, name string) string { return filepath.Join(folder, name+".tokenizer.json") }

func tokenizerNames(t testing.TB, folder string) []string {
	t.Helper()
	names, _ := filepath.Glob(tokenizerPath(folder, "*"))
	if len(names) == 0 {
		t.Fatalf("no tokenizers in %s; run testdata/scripts/tokenizer_cases.py", folder)
	}
	for i, path := range names {
		names[i] = strings.TrimSuffix(filepath.Base(path), ".tokenizer.json")
	}
	return names
}

func load(t testing.TB, folder, name string) *Tokenizer {
	t.Helper()
	tokenizer, err := FromJSON(readFile(t, tokenizerPath(folder, name)))
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

type fataler interface{ Fatal(...any) }

func encode(t fataler, tokenizer *Tokenizer, text string) []int32 {
	ids, err := tokenizer.Encode(text)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func checkCases(t *testing.T, tokenizer *Tokenizer, folder, name string) {
	t.Helper()
	want := readJSON[cases](t, filepath.Join(folder, name+".cases.json"))
	if tokenizer.Size() != want.Size || !slices.Equal(tokenizer.Prefix(), want.Prefix) {
		t.Errorf("size %d and prefix %v, want %d and %v", tokenizer.Size(), tokenizer.Prefix(), want.Size, want.Prefix)
	}
	for i, text := range readJSON[[]string](t, filepath.Join(folder, "texts.json")) {
		if got := encode(t, tokenizer, text); !slices.Equal(got, want.IDs[i]) {
			at := 0
			for at < min(len(got), len(want.IDs[i])) && got[at] == want.IDs[i][at] {
				at++
			}
			t.Fatalf("text %d differs at token %d, before %+.20q:\n got %v\nwant %v", i, at, tokenizer.Decode(want.IDs[i][at:]),
				got[at:min(at+10, len(got))], want.IDs[i][at:min(at+10, len(want.IDs[i]))])
		}
		if decoded, differs := want.Decoded[i]; differs {
			text = decoded
		}
		if got := tokenizer.Decode(want.IDs[i]); got != text {
			t.Fatalf("text %d decodes to\n%+q, want\n%+q", i, got, text)
		}
	}
}

func checkFolder(t *testing.T, folder string) {
	for _, name := range tokenizerNames(t, folder) {
		t.Run(name, func(t *testing.T) { checkCases(t, load(t, folder, name), folder, name) })
	}
}
