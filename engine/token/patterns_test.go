package token

import (
	"slices"
	"testing"
)

func TestScannersMatchTheirPatterns(t *testing.T) {
	for pattern, scan := range scanners {
		general, err := splitByPattern("(?:" + pattern + ")")
		if err != nil {
			t.Fatal(err)
		}
		forSeeds(anyText, func(text string) {
			var got, want []string
			splitByScanner(scan)(&encoding{}, text, func(word string) { got = append(got, word) })
			general(&encoding{}, text, func(word string) { want = append(want, word) })
			if !slices.Equal(got, want) && !slices.ContainsFunc([]rune(text), changedInUnicode17) {
				t.Fatalf("%s:\n got %+q\nwant %+q", pattern, got, want)
			}
		})
	}
}

func changedInUnicode17(r rune) bool {
	return r == 'ʕ' || slices.ContainsFunc(newInUnicode17, func(span [2]rune) bool { return span[0] <= r && r <= span[1] })
}

func TestEveryScannerServesAFile(t *testing.T) {
	for name, want := range map[string]string{"llama3": llama3Pattern, "qwen2": qwen2Pattern, "tekken": tekkenPattern} {
		file := readJSON[jsonFile](t, tokenizerPath("testdata", name))
		if got := file.PreTokenizer.PreTokenizers[0].Pattern.Regex; got != want {
			t.Errorf("%s has the pattern %s, which its scanner does not know", name, got)
		}
	}
}
