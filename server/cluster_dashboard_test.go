package server

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"exoc/engine/native"
)

func TestOnlyThePagesFilesNeedNoKey(t *testing.T) {
	s := setUp{server: Options{Key: "secret"}}.start(t)
	for _, r := range dashboardRoutes {
		route := strings.NewReplacer("{$}", "", "{file}", "main.js", "{id}", "x", "{node}", "x").Replace(r.pattern)
		a, isAPI := s.do(route, "", "Accept", "text/html"), strings.Contains(route, "/cluster/")
		if isAPI && a.status != http.StatusUnauthorized || !isAPI && !strings.HasPrefix(a.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s without the key: %+v", route, a)
		}
		if a := s.do(route, "", "X-Api-Key", "secret", "Origin", "http://other.test"); a.status != http.StatusForbidden {
			t.Errorf("%s from another page: %+v", route, a)
		}
	}
}

func TestThePagesAPIRefusesWithACause(t *testing.T) {
	s, path := setUp{}.start(t), must(filepath.Abs(tiny))
	for _, c := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"GET /dashboard/..%2Fpage.go", "", 404, "has no file"},
		{"POST /cluster/plans", `{}`, 400, "model: it is missing"},
		{"POST /cluster/plans", `{"model": "a/b", "nodes": -1}`, 400, "negative"},
		{"POST /cluster/plans", `{"model": "` + path + `"}`, 200, `"refusal"`},
		{"POST /cluster/instances", `{"model": "` + path + `"}`, 400, `"error"`},
		{"POST /cluster/downloads", `{"model": "a/b", "node": "x"}`, 404, "no node"},
		{"DELETE /cluster/instances/x", "", 404, "no instance"},
		{"DELETE /cluster/downloads/x/y", "", 404, "no live node"},
		{"DELETE /cluster/files/x/y", "", 404, "no live node"},
	} {
		if a := s.do(c.route, c.body); a.status != c.status || !strings.Contains(a.body, c.want) {
			t.Errorf("%s %s: %d %s", c.route, c.body, a.status, a.body)
		}
	}
	const message, want = `open /home/me/.exoc/cluster/key: denied ("/a/b"); see https://hub.test/org/m/x or org/m`, `open key: denied ("b"); see https://hub.test/org/m/x or org/m`
	if got := s.forClient(message); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnOpenPageLearnsNoPathAndDoesNotDelayAStop(t *testing.T) {
	h := emptyHub(t)
	folder := os.Getenv("EXO_MODELS_DIRS")
	must(0, os.CopyFS(folder+"/org--tiny", os.DirFS(tiny)))
	s := setUp{options: native.Options{Hub: h}, server: Options{Drain: time.Hour}}.start(t)
	if a := s.do("GET /cluster/models", ""); a.at("models.0.name") != "org/tiny" || strings.Contains(a.body, folder) {
		t.Errorf("the models are %s", a.body)
	}
	response, err := http.Get(s.url + "/cluster/events")
	must(0, err)
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	must(events.ReadString('\n')) // a comment
	if first := (answer{body: strings.TrimPrefix(must(events.ReadString('\n')), "data: ")}); first.at("nodes.0.id") != s.Node.ID() || first.at("instances") != "[]" {
		t.Errorf("the first event is %s", first.body)
	}
	s.stop()
	if rest := must(io.ReadAll(events)); strings.Contains(string(rest), `"self"`) {
		t.Errorf("what has not changed was sent again: %s", rest)
	}
}
