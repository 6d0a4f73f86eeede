package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"exoc/engine"
)

func TestPromptsEqualSingleRuns(t *testing.T) {
	const flags = " --max-tokens 9 --temperature 1 --seed 5 --system Be_brief"
	file := "\ufeff" + strings.Join([]string{
		`{"id": "first", "prompt": "hello"}`, "  ", `{"prompt": "there", "max_tokens": 3, "seed": 18446744073709551615}`,
		`{"prompt": "` + strings.Repeat("A", 9000) + `"}`,
		`{"id": 7, "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "hello"}], "temperature": 0}`,
	}, "\r\n")
	r := exoc(file, "run TINY --prompts - --batch 2"+flags)
	lines := strings.Split(strings.TrimSpace(r.stdout), "\n")
	if len(lines) != 4 || r.status != exitFailure || !strings.Contains(r.stderr, "1 of the 4 prompts failed") ||
		!strings.HasPrefix(lines[0], `{"line":1,"id":"first",`) || !strings.HasPrefix(lines[2], `{"line":4,"error":"the prompt is too long`) {
		t.Fatalf("got %+v", r)
	}
	for i, single := range map[int]string{0: "hello", 1: "there --max-tokens 3 --seed 18446744073709551615", 3: "hello --temperature 0"} {
		got, want := decode[engine.Reply](t, result{stdout: lines[i]}), decode[engine.Reply](t, exoc("", "run TINY --json"+flags+" "+single))
		if !slices.Equal(got.Tokens, want.Tokens) || !slices.Equal(got.PromptTokens, want.PromptTokens) {
			t.Errorf("line %d gives %+v, and alone %+v", i, got, want)
		}
	}
}

func TestBadPromptFilesAreRefusedBeforeAnyWork(t *testing.T) {
	for line, want := range map[string]string{
		"hello": "line 2: it is not one JSON object", `{"prompt": "a"} {}`: "not one JSON object", "{}": `either a "prompt" or "messages"`,
		`{"promt": "a"}`: `"promt" is not known`, `{"prompt": 1}`: `"prompt" has the wrong type`, `{"prompt": "a", "top_p": 2}`: "top-p is 2",
		"{\"prompt\": \"\xe9\"}": "UTF-8",
		`{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`: "runs as a text model",
		`{"messages": [{"role": "user", "images": ["AA=="]}]}`:                 "runs as a text model",
	} {
		exoc(`{"prompt": "a"}`+"\n"+line, "run ./nope --prompts -").refused(t, want)
	}
	exoc("\n", "run TINY --prompts -").refused(t, "no prompts")
	exoc("", "run TINY hi --prompts -").refused(t, "only one")
	exoc("", "run TINY hi --batch 2").refused(t, "add --prompts")
}

func TestADamagedPromptLineIsRefusedOrWhole(t *testing.T) {
	const whole = `{"id": [1], "messages": [{"role": "user", "content": "a"}], "stop": ["b"], "schema": {}, "seed": 1, "top_p": 0.5}`
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(whole)).Draw(t, "from")
		to := min(from+rapid.IntRange(0, 8).Draw(t, "cut"), len(whole))
		line := whole[:from] + rapid.StringMatching(`[][{}",: 0-9a-]{0,2}|null|"prompt": "a",`).Draw(t, "put") + whole[to:]
		var p promptLine
		err := p.read(line)
		if err == nil && (!json.Valid([]byte(line)) || (p.Prompt == "") == (len(p.Messages) == 0)) || err != nil && line == whole {
			t.Fatalf("%s is read as %+v, with the error %v", line, p, err)
		}
	})
}
