package cli

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"exoc/bench"
	"exoc/engine/native"
	"exoc/server"
)

func TestBenchServe(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	t.Setenv("EXOC_API_KEY", "key")
	hub, err := native.NewHub()
	check(t, err)
	model, err := native.Load(t.Context(), tiny, native.Options{Threads: 1})
	check(t, err)
	defer model.Close()
	models, err := server.OneModel(t.Context(), hub, tiny, model)
	check(t, err)
	s, err := server.New(server.Options{Models: models, Key: "key"})
	check(t, err)
	var untilFailure atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if untilFailure.Add(-1) == 0 {
			r.Header.Del("Authorization")
		}
		s.ServeHTTP(w, r)
	}))
	defer web.Close()

	line := "bench serve " + web.URL + " --max-tokens 8 --prompt-tokens 201 "
	r := decode[bench.LoadResult](t, exoc("", line+"--api-key key --clients 2 --json"))
	if r.Model != "llama-f32" || r.Requests != 8 || r.OutputTokens != 8*8 || r.PromptTokens < 8*190 || r.PromptTokens > 8*210 || r.CachedTokens > 8*16 {
		t.Errorf("got %+v", r)
	}
	if r = decode[bench.LoadResult](t, exoc("", line+"--api-key key --shared-tokens 150 --json")); r.CachedTokens < 3*110 || r.CachedTokens > 3*170 {
		t.Errorf("got %+v", r)
	}
	exoc("", line).refused(t, "401") // the variable's key must not go to a server that is named
	untilFailure.Store(4)
	if got := exoc("", line+"--api-key key"); got.status != exitFailure || !strings.Contains(got.stdout, "1 failed") || !strings.Contains(got.stderr, "1 of 4 requests failed") {
		t.Errorf("got %+v", got)
	}
}
