package token

import (
	"fmt"
	"slices"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func streamed(t *testing.T, s *Stream, ids []int32) (text string) {
	for _, id := range ids {
		part := s.Add(id)
		if !utf8.ValidString(part) {
			t.Fatalf("ids %v: %q splits a character", ids, part)
		}
		text += part
	}
	return text
}

func TestStreamEqualsDecodeAtEverySplit(t *testing.T) {
	for _, name := range []string{"gpt2", "llama2", "metaspace-unknown"} {
		tokenizer := load(t, "testdata", name)
		check := func(ids []int32) {
			for n := range len(ids) + 1 {
				s := tokenizer.NewStream(false)
				if got, want := streamed(t, s, ids[:n])+s.Flush(), tokenizer.Decode(ids[:n]); got != want {
					t.Fatalf("%s: ids %v stream as %+q, want %+q", name, ids[:n], got, want)
				}
			}
		}
		forSeeds(anyText, func(text string) { check(encode(t, tokenizer, text)) })
		forSeeds(rapid.SliceOf(rapid.Int32Range(-1, int32(tokenizer.Size()))), check)
	}
}

func TestStreamHoldsOnlyAnUnfinishedCharacter(t *testing.T) {
	tokenizer := load(t, "testdata", "llama2")
	for _, tc := range []struct {
		name, bytes string
		want        []string // from each Add, then from Flush
	}{
		{"a character comes with its last byte", "a😀", []string{"a", "", "", "", "😀", ""}},
		{"a stray byte is not held", "\x80\xffa", []string{"\ufffd", "\ufffd", "a", ""}},
		{"a broken character gives one mark", "\xf0\x9f\x98a", []string{"", "", "", "\ufffda", ""}},
		{"so does an unfinished one", "\xe4\xbd", []string{"", "", "\ufffd"}},
	} {
		s := tokenizer.NewStream(false)
		var got []string
		for _, value := range []byte(tc.bytes) {
			id, _ := tokenizer.ID(fmt.Sprintf("<0x%02X>", value))
			got = append(got, s.Add(id))
		}
		if got = append(got, s.Flush()); !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %+q, want %+q", tc.name, got, tc.want)
		}
	}
}

func TestContinuedStreamKeepsItsLeadingSpace(t *testing.T) {
	for _, name := range []string{"llama2", "mistral", "metaspace-unknown"} {
		tokenizer := load(t, "testdata", name)
		ids := encode(t, tokenizer, "the fox")
		for continues, want := range map[bool]string{false: "the fox", true: " the fox"} {
			if got := streamed(t, tokenizer.NewStream(continues), ids); got != want {
				t.Errorf("%s, continues %t: got %q, want %q", name, continues, got, want)
			}
		}
	}
}
