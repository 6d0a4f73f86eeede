package token

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// llama3Sized makes a file with Llama 3's counts: 128,000 pieces and 280,000 merges.
func llama3Sized(b *testing.B) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	vocab := map[string]int{}
	var merges [][2]string
	for len(vocab) < 128000 {
		// The pieces are all the parts of random words, so each splits into two others.
		word := make([]byte, 9)
		for i := range word {
			word[i] = byte('a' + random.IntN(26))
		}
		for end := 1; end <= len(word); end++ {
			for start := end - 1; start >= 0; start-- {
				piece := string(word[start:end])
				if _, known := vocab[piece]; known {
					continue
				}
				vocab[piece] = len(vocab)
				for cut := 1; cut < len(piece); cut++ {
					merges = append(merges, [2]string{piece[:cut], piece[cut:]})
				}
			}
		}
	}
	random.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
	data, err := json.Marshal(map[string]any{
		"decoder": map[string]any{"type": "ByteLevel"},
		"model":   map[string]any{"vocab": vocab, "merges": merges[:280000]},
	}, jsontext.WithIndent("  "))
	if err != nil {
		b.Fatal(err)
	}
	return data
}

func BenchmarkFromJSON(b *testing.B) {
	data := llama3Sized(b)
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := FromJSON(data); err != nil {
			b.Fatal(err)
		}
	}
}

func benchmarkEncode(b *testing.B, tokenizer *Tokenizer, text string) {
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		encode(b, tokenizer, text)
	}
}

func BenchmarkEncode(b *testing.B) {
	mixed := strings.Join(readJSON[[]string](b, "testdata/texts.json"), "")
	for _, name := range []string{"smollm2", "qwen2", "tekken", "llama2", "uncommon-splits"} {
		tokenizer := load(b, "testdata", name)
		for _, size := range []int{100_000, 1_000_000} {
			texts := hardTexts(size)
			texts["mixed"] = strings.Repeat(mixed, size/len(mixed))
			for kind, text := range texts {
				b.Run(fmt.Sprintf("%s/%s/%d", name, kind, size), func(b *testing.B) { benchmarkEncode(b, tokenizer, text) })
			}
		}
	}
}

func BenchmarkStream(b *testing.B) {
	tokenizer := load(b, "testdata", "llama3")
	ids := encode(b, tokenizer, strings.Join(readJSON[[]string](b, "testdata/texts.json"), ""))
	stream, stopper := tokenizer.NewStream(false), NewStopper([]string{"\nUser:", "<|stop|>"})
	for i := 0; b.Loop(); i++ {
		stopper.Add(stream.Add(ids[i%len(ids)]))
	}
}
