package draft

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"exoc/engine/schedule"
)

func guessesAfter(t *Text, tokens []int32, room int) (guessed []int32) {
	t.Tokens = tokens
	t.restart(room)
	t.lookUp()
	for _, g := range t.guesses {
		guessed = append(guessed, g.token)
	}
	return guessed
}

func TestLookup(t *testing.T) {
	for _, tc := range []struct{ name, text, want string }{
		{"nothing has come before", "abc", ""},
		{"one token matches", "abcdea", "bcde"},
		{"the longest match wins", "abc1234_bc5678abc", "1234"},
		{"of equals, the latest", "ab1111ab2222ab", "2222"},
		{"a match runs on into its guesses", "xabab", "abab"},
		{"a run of one token", strings.Repeat("a", 500), "aaaa"},
	} {
		if got := string(guessesAfter(&Text{Sequence: new(schedule.Sequence)}, []int32(tc.text), 4)); got != tc.want {
			t.Errorf("%s: after %q comes %q, want %q", tc.name, tc.text, got, tc.want)
		}
	}
}

func TestACopyIsFollowedThroughPairsThatAreEverywhere(t *testing.T) {
	original := "def f(x):  return 1" + strings.Repeat("  z", 2*mostCandidates)
	text := &Text{Sequence: new(schedule.Sequence)}
	guessesAfter(text, []int32(original+"def f(x"), 4)
	if got := string(guessesAfter(text, []int32(original+"def f(x):  "), 6)); got != "return" {
		t.Errorf("got %q", got)
	}
}

func TestTheIndexFindsTheLongestMatchAsATextGrows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var x index
		tokens := rapid.SliceOfN(rapid.Int32Range(0, 3), 1, mostCandidates).Draw(t, "tokens")
		for end := 1; end <= len(tokens); end += rapid.IntRange(1, 5).Draw(t, "growth") {
			want := 0
			for place := 1; place < end; place++ {
				for want < min(place, longestMatch) && slices.Equal(tokens[place-want-1:place], tokens[end-want-1:end]) {
					want++
				}
			}
			if got := x.longest(tokens[:end]); got != want {
				t.Fatalf("%v: the longest match is %d, want %d", tokens[:end], got, want)
			}
		}
	})
}
