package cli

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestFlagsMayStandAnywhere(t *testing.T) {
	root := commands()
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", "-", "--", "-h", "--json", "help", "run"}))
	rapid.Check(t, func(t *rapid.T) {
		var line, flags, arguments []string
		for _, kind := range rapid.SliceOfN(rapid.IntRange(0, 3), 0, 8).Draw(t, "kinds") {
			value := text.Draw(t, "value")
			part := [][]string{{"a" + value}, {"--json"}, {"--stop", value}, {"-system=" + value}}[kind]
			if line = append(line, part...); kind == 0 {
				arguments = append(arguments, part...)
			} else {
				flags = append(flags, part...)
			}
		}
		rest := rapid.SliceOfN(text, 1, 3).Draw(t, "rest")
		got := readLine(root, slices.Concat([]string{"run"}, line, []string{"--"}, rest)).flagsFirst()
		if want := slices.Concat([]string{"run"}, flags, []string{"--"}, arguments, rest); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
