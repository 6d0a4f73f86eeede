package cli

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// twoModels puts org/tiny and x/y:Q4_0 in exo's folder.
func twoModels(t *testing.T) {
	noModels(t)
	dir := os.Getenv("EXO_MODELS_DIRS")
	check(t, os.CopyFS(dir+"/org--tiny", os.DirFS(tiny)), os.CopyFS(dir+"/x--y", os.DirFS(tinyModels+"llama-gguf-q4_0")),
		os.Rename(dir+"/x--y/model.gguf", dir+"/x--y/y-Q4_0.gguf"))
}

func TestCompletion(t *testing.T) {
	twoModels(t)
	for line, want := range map[string]string{
		"p": "perplexity plan pull", "--v": "--version", "--log-level warn ben": "bench", "help bench s": "speculate serve", "nope _": "",
		"run _": "files org/tiny x/y:Q4_0", "run x/y:": "x/y:Q4_0", "run --raw --seed 1 o": "files org/tiny", "run ./": "files", "rm o": "org/tiny", "list _": "",
		"run m _": "", "perplexity m _": "files", "completion _": "bash zsh fish", "run -- -": "files", "run -- m --j": "",
		"run m hi --top": "--top-k --top-p", "run m --he": "--help", "image --dr": "", "run --seed _": "", "run --stop --j": "",
		"run m --kv _": "f16 q8 f32", "image --kv _": "f16 f32", "run m --kv=f": "--kv=f16 --kv=f32", "run --nope=": "", "run --json=": "",
		"image m hi -o _": "files", "run --trace=": "files", "run --draft o": "files org/tiny off", "bench decode --format Q8": "Q8_0",
	} {
		var got []string
		for row := range strings.Lines(exoc("", "", slices.Concat([]string{completeWord}, words(line))...).stdout) {
			word, _, _ := strings.Cut(row, "\t")
			got = append(got, strings.Fields(word)...)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q is offered %q, want %q", line, got, want)
		}
	}
	exoc("", "completion ksh").refused(t, "use bash, zsh or fish")
}

// The words are as bash cuts them.
func TestBashScript(t *testing.T) {
	twoModels(t)
	t.Setenv(mainVariable, "1")
	for _, tc := range []struct{ line, words, typed, want string }{
		{"exoc run m --kv=q", "exoc run m --kv = q", "q", "q8"},
		{"exoc run m --payload=", "exoc run m --payload =", "", "f32 bf16"},
		{`exoc  run --stop "a b"  or`, `exoc run --stop '"a b"' or`, "or", "org/tiny"},
		{"exoc run x/y:Q", "exoc run x/y : Q", "Q", "Q4_0"},
		{"exoc perplexity a/b:Q8_0 --js", "exoc perplexity a/b : Q8_0 --js", "--js", "--json"},
	} {
		script := exoc("", "completion bash").stdout + `COMP_WORDS=(` + tc.words + `) COMP_LINE=$1 COMP_POINT=${#1}
			COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _exoc "$0" "$2"; printf %s "${COMPREPLY[*]}"`
		if got, err := exec.CommandContext(t.Context(), "bash", "-c", script, os.Args[0], tc.line, tc.typed).CombinedOutput(); string(got) != tc.want {
			t.Errorf("%q is offered %q with the error %v, want %q", tc.line, got, err, tc.want)
		}
	}
}

// A refusal of a value quotes it. The model does not exist, so no work starts.
func TestOfferedLoadingValuesAreKnown(t *testing.T) {
	for _, flag := range loadFlags() {
		if flag, ok := flag.(*choiceFlag); ok {
			for _, word := range append(flag.choices, "nope") {
				r := exoc("", "run ./absent hi --"+flag.Name, word)
				if strings.Contains(r.stderr, `"`+word+`"`) != (word == "nope") && flag.Name != "draft" {
					t.Errorf("with %s got %+v", word, r)
				}
			}
		}
	}
}
