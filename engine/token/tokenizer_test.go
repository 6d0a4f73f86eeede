package token

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// lossless names the small tokenizers that give back any text without a metaspace.
var lossless = []string{"gpt2", "smollm2", "llama3", "tekken", "uncommon-splits", "metaspace-never", "deepseek", "o200k"}

var anyText = rapid.Custom(func(t *rapid.T) string {
	tricky := rapid.SampledFrom([]string{" ", "  ", "\n", "\r\n", "'s", "'LL", "the", "A", "中", "12", "\u0301", "/", "<s>", "<think>", "😀"})
	return strings.Join(rapid.SliceOf(rapid.OneOf(tricky, rapid.StringN(0, 3, -1))).Draw(t, "parts"), "")
})

// forSeeds checks a property on the same values in every run.
func forSeeds[V any](values *rapid.Generator[V], check func(V)) {
	for seed := range 300 {
		check(values.Example(seed))
	}
}

// hardTexts would take hours at a megabyte if any stage were quadratic.
func hardTexts(size int) map[string]string {
	texts := map[string]string{}
	for name, unit := range map[string]string{
		"spaces": " ", "tabs": "\t", "lines": " \n", "one-letter": "e", "capitals": "A", "digits": "1",
		"no-spaces": "thequickbrownfox你好", "marks": "\u0301\u0323", "almost-added": "<think",
	} {
		texts[name] = strings.Repeat(unit, size/len(unit))
	}
	return texts
}

func TestMatchesTokenizersLibrary(t *testing.T) { checkFolder(t, "testdata") }

func TestRoundTrip(t *testing.T) {
	for _, name := range lossless {
		tokenizer := load(t, "testdata", name)
		forSeeds(anyText, func(text string) {
			text = strings.ReplaceAll(text, metaspace, "")
			if got := tokenizer.Decode(encode(t, tokenizer, text)); got != text {
				t.Fatalf("%s: %+q came back as %+q", name, text, got)
			}
		})
	}
}

func TestMegabyteRuns(t *testing.T) {
	size := 1 << 20
	if testing.Short() {
		size = 1 << 15
	}
	for _, name := range []string{"tekken", "qwen2", "llama2", "deepseek"} {
		tokenizer := load(t, "testdata", name)
		for kind, text := range hardTexts(size) {
			if got := tokenizer.Decode(encode(t, tokenizer, text)); len(got) != len(text) {
				t.Errorf("%s, %s: %d bytes came back as %d", name, kind, len(text), len(got))
			}
		}
	}
}

func TestInvalidUTF8IsRefused(t *testing.T) {
	_, err := load(t, "testdata", "gpt2").Encode("\ufffdcaf\xe9!")
	if err == nil || !strings.Contains(err.Error(), "byte 0xe9 at offset 6") {
		t.Errorf("error %v does not name the byte", err)
	}
}

func TestLookups(t *testing.T) {
	tokenizer := load(t, "testdata", "llama3")
	for piece, special := range map[string]bool{"Ġ": false, "<think>": false, "<|end|>": true} {
		id, ok := tokenizer.ID(piece)
		if !ok || tokenizer.Piece(id) != piece || tokenizer.Special(id) != special {
			t.Errorf("%q: id %d, found %t, piece %q, special %t", piece, id, ok, tokenizer.Piece(id), tokenizer.Special(id))
		}
	}
	for _, piece := range []string{"", "no such piece"} {
		if _, ok := tokenizer.ID(piece); ok {
			t.Errorf("found %q", piece)
		}
	}
	for _, id := range []int32{-1, int32(tokenizer.Size())} {
		if tokenizer.Piece(id) != "" || tokenizer.Special(id) || tokenizer.Decode([]int32{id}) != "" {
			t.Errorf("id %d is taken for a token", id)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	text := strings.Join(readJSON[[]string](t, "testdata/texts.json"), "")
	for _, name := range []string{"mistral", "uncommon-splits"} {
		tokenizer := load(t, "testdata", name)
		want := encode(t, tokenizer, text)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				if got, err := tokenizer.Encode(text); err != nil || !slices.Equal(got, want) {
					t.Errorf("%s: ids differ under concurrent use; error %v", name, err)
				}
			})
		}
		group.Wait()
	}
}
