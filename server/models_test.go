package server

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"exoc/engine/hub"
	"exoc/engine/native"
)

// shelf has the tiny model on disk as org/a, org/b and org/c.
func shelf(t *testing.T) *hub.Hub {
	emptyHub(t)
	for _, name := range []string{"a", "b", "c"} {
		must(0, os.CopyFS(shelved(name), os.DirFS(tiny)))
		must(0, os.Mkdir(shelved(name)+"/../../refs", 0o700))
		must(0, os.WriteFile(shelved(name)+"/../../refs/main", []byte(filepath.Base(shelved(name))), 0o600))
	}
	return must(native.NewHub())
}

func shelved(name string) string {
	return filepath.Join(os.Getenv("HF_HUB_CACHE"), "models--org--"+name, "snapshots", strings.Repeat(name, 40))
}

func serveShelf(t *testing.T, first string) *testServer {
	return setUp{model: first, options: native.Options{Hub: shelf(t), Threads: 1}, node: true}.start(t)
}

// loads returns the models that the node has loaded, in their order.
func (s *testServer) loads() (names []string) {
	for _, line := range regexp.MustCompile(`"info","model":"([^"]*)".*"message":"loaded"`).FindAllStringSubmatch(s.logs.text(), -1) {
		names = append(names, line[1])
	}
	return names
}

func (s *testServer) ask(model string) answer {
	return s.do("POST /v1/completions", fmt.Sprintf(`{"model": %q, "prompt": "a", "max_tokens": 1}`, model))
}

func TestModelsLoadOnDemandAndTheLongestIdleMakesRoom(t *testing.T) {
	o := native.Options{Hub: shelf(t), Device: "cpu", Threads: 1, Cache: 1 << 19} // so large, though never touched, that nothing else counts
	one := must(native.Load(t.Context(), tiny, o))
	bytes, _ := one.Memory()
	must(0, one.Close())
	o.Memory = bytes * 14 / 5
	s := setUp{options: o}.start(t)
	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() { s.ask("org/b") })
	}
	callers.Wait()
	for _, name := range []string{"ORG/A", "org/b:latest", "org/c"} {
		if got := s.ask(name); got.at("model") != strings.ToLower(name[:5]) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	list := s.do("GET /v1/models", "")
	if got := list.at("data.0.id") + list.at("data.1.id") + list.at("data.2.id") + list.at("data.2.loaded"); got != "org/corg/borg/afalse" || fmt.Sprint(s.loads()) != "[org/b org/a org/c]" {
		t.Errorf("the loads were %v, and the list is %s", s.loads(), list.body)
	}

	var releases []func()
	for _, e := range s.Models.loaded() {
		_, release, err := s.Models.use(t.Context(), e)
		releases = append(releases, must(release, err))
	}
	if got := s.ask("org/a"); got.status != 503 || !strings.Contains(got.body, "in use") {
		t.Errorf("got %+v", got)
	}
	releases[1]()
	if got, loaded := s.ask("org/a"), s.Models.loaded(); got.status != 200 || len(loaded) != 2 || loaded[1].Name != "org/c" {
		t.Errorf("got %+v, and these are loaded: %v", got, loaded)
	}
}

func TestARankOrAShardThatDiesWhileIdleFailsNoRequest(t *testing.T) {
	s := setUp{model: tiny, options: native.Options{Shards: 2}, node: true}.start(t)
	for _, shard := range []bool{true, false} {
		victim := &process.Process{Pid: int32(s.Node.View().Instances[0].Ranks[0].Process)}
		for _, child := range must(victim.Children()) {
			if shard {
				victim = child
			}
		}
		must(0, victim.Kill())
		if got := s.ask(tinyName); got.status != 200 {
			t.Errorf("got %+v", got)
		}
	}
	if live, lost := s.metric("exoc_nodes_live"), s.metric("exoc_nodes_lost"); len(s.loads()) != 3 || live != "1" || lost != "0" {
		t.Errorf("after the loads %v, %s nodes are live and %s lost", s.loads(), live, lost)
	}
}

func TestADamagedModelFailsWithoutItsPath(t *testing.T) {
	s := serveShelf(t, "")
	must(0, os.Truncate(filepath.Join(shelved("a"), "model.safetensors"), 5000))
	for _, got := range []answer{s.ask("org/a"), s.do("POST /api/show", `{"model": "org/a"}`)} {
		if got.status != 500 || !strings.Contains(got.body, "model.safetensors") || strings.Contains(got.body, "snapshots") {
			t.Errorf("got %+v", got)
		}
	}
}

func TestANodesFolderIsHiddenEvenBesideAModel(t *testing.T) {
	s := serveShelf(t, "")
	beside := filepath.Join(filepath.Dir(s.Node.Store.Holdings()[0].Path), "home/cluster/files/id/view/config.json")
	if got := s.Models.withoutPaths("load a: " + beside + ": damaged"); got != "load a: config.json: damaged" {
		t.Error(got)
	}
}

func TestALaunchHasOnlyItsModel(t *testing.T) {
	h := shelf(t)
	s := setUp{model: shelved("b"), options: native.Options{Hub: h, Threads: 1}}.start(t)
	list, unload := s.do("GET /v1/models", ""), s.do("POST /api/generate", `{"keep_alive": 0}`)
	if list.at("first_id")+list.at("last_id") != "org/borg/b" || s.ask("org/a").status != 404 || unload.status != 409 || s.ask("gpt-4o").status != 200 {
		t.Errorf("the list is %s, and unloading gives %+v", list.body, unload)
	}
}

func TestWhatARequestCanName(t *testing.T) {
	s := serveShelf(t, tiny)
	for _, name := range []string{"", tinyName, "gpt-4o", "claude-sonnet-4-5", "o3-mini"} {
		if got := s.ask(name); got.at("model") != tinyName {
			t.Errorf("%q: got %+v", name, got)
		}
	}
	if got := s.do("GET /v1/models/B", ""); got.at("id") != "org/b" {
		t.Errorf("a name without its owner gets %+v", got)
	}
	other := must(filepath.Abs(tinyModels + "qwen2-f32"))
	for _, name := range []string{other, tiny, "../testdata/models/qwen2-f32", "~", "org/absent", "org/a/../b", "gpt-oss:20b", "HuggingFaceTB/SmolLM2-135M-Instruct"} {
		if got := s.ask(name); got.status != 404 || got.at("error.code") != "model_not_found" {
			t.Errorf("%q: got %+v", name, got)
		}
	}
	if list := s.do("GET /v1/models", "").body; len(s.loads()) != 1 || strings.Contains(list, "testdata") || s.do("GET /v1/models/org/a", "").at("loaded") != "false" {
		t.Errorf("the loads were %v, and the list is %s", s.loads(), list)
	}
}
