package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"exoc/engine/hub"
)

// noModels hides those of whoever runs the tests.
func noModels(t *testing.T) {
	for _, folder := range []string{"EXOC_HOME", "EXO_DEFAULT_MODELS_DIR", "EXO_MODELS_DIRS", "EXO_MODELS_READ_ONLY_DIRS", "HF_HUB_CACHE"} {
		t.Setenv(folder, t.TempDir())
	}
}

func TestPullListRemove(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := "hello\n"
		if strings.Contains(r.URL.Path, "/revision/") {
			body = fmt.Sprintf(`{"sha": "%040d"}`, 1)
		} else if strings.Contains(r.URL.Path, "/tree/") {
			body = `[{"type": "file", "path": "m-Q8_0.gguf", "size": 6, "oid": "ce013625030ba8dba906f756967f9e9ca394464a"}]`
		}
		_, _ = w.Write([]byte(body))
	}))
	defer server.Close()
	noModels(t)
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_OFFLINE", "0")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	run := func(line string) string {
		r := exoc("", line+" --log-level warn")
		return r.stdout + r.stderr
	}

	var pulled hub.Model
	if out := run("pull --json a/b"); json.Unmarshal([]byte(out), &pulled) != nil || pulled.Name != "a/b:Q8_0" || pulled.Bytes != 6 {
		t.Fatalf("pull printed %q", out)
	}
	for _, step := range []struct{ line, want string }{
		{"list", "MODEL     SIZE  SOURCE  STATE\na/b:Q8_0  6 B   exoc    ready\n"},
		{"rm a/b c/d", "exoc: wrong number of arguments (2); write: exoc rm MODEL\n"},
		{"rm a/b", "removed a/b:Q8_0 (6 B)\n"},
		{"list --json", "{\"models\":[]}\n"},
	} {
		if got := run(step.line); got != step.want {
			t.Errorf("%s printed %q, want %q", step.line, got, step.want)
		}
	}
}

func TestEveryCommandKnowsACardsShortName(t *testing.T) {
	noModels(t)
	for _, line := range []string{
		"run %s hi", "image %s hi -o " + t.TempDir() + "/a.png", "serve %s --api-port 0", "bench decode %s", "bench speculate %s",
		"tokenize %s hi", "perplexity %s -", "plan %s", "pull %s", "rm %s",
	} {
		if r := exoc("text", fmt.Sprintf(line, "smollm2-135m-instruct")); !strings.Contains(r.stderr, "HuggingFaceTB/SmolLM2-135M-Instruct") {
			t.Errorf("got %+v, want it to look for the card's model", r)
		}
	}
}
