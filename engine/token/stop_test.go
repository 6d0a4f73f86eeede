package token

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// releasable is the plain definition of what a Stopper has emitted once it has seen text.
func releasable(text string, stops []string) (emitted string, stopped bool) {
	for end := 1; end <= len(text); end++ {
		for start := range end {
			for _, stop := range stops {
				if text[start:end] == stop {
					return text[:start], true
				}
			}
		}
	}
	for start := range text {
		for _, stop := range stops {
			if strings.HasPrefix(stop, text[start:]) {
				return text[:start], false
			}
		}
	}
	return text, false
}

func TestStopperAfterEveryPart(t *testing.T) {
	words := func(most int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.SampledFrom([]rune("aaabéè")), 0, most, -1)
	}
	lists := rapid.Custom(func(t *rapid.T) [2][]string {
		return [2][]string{rapid.SliceOfN(words(6), 0, 4).Draw(t, "stops"), rapid.SliceOfN(words(4), 4, 16).Draw(t, "parts")}
	})
	forSeeds(lists, func(drawn [2][]string) {
		stops, parts := drawn[0], drawn[1]
		s, seen, got := NewStopper(stops), "", ""
		for _, part := range parts {
			emit, stopped := s.Add(part)
			seen, got = seen+part, got+emit
			if want, wantStopped := releasable(seen, stops); got != want || stopped != wantStopped {
				t.Fatalf("stops %q, text %q: got %q, %t; want %q, %t", stops, seen, got, stopped, want, wantStopped)
			}
		}
		if before, stopped := releasable(seen, stops); stopped {
			seen = before
		}
		if got += s.Flush(); got != seen {
			t.Fatalf("stops %q, parts %q: got %q after Flush, want %q", stops, parts, got, seen)
		}
	})
}
