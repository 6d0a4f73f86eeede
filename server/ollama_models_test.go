package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOllamaProbes(t *testing.T) {
	s := setUp{}.start(t)
	for route, want := range map[string]string{
		"GET /": "Ollama is running", "GET /ollama": "Ollama is running", "HEAD /": "", "HEAD /ollama/": "", "HEAD /ollama/api/version": "",
		"GET /api/version": `"version":"` + ollamaVersion, "GET /api/ps": `{"models":[]}`, "GET /ollama/api/v1/tags": `{"models":[]}`,
	} {
		if got := s.do(route, ""); got.status != 200 || !strings.Contains(got.body, want) {
			t.Errorf("%s got %+v", route, got)
		}
	}
}

func TestOllamaDescribesModelsWithoutLoadingThem(t *testing.T) {
	s := serveShelf(t, "")
	cache := os.Getenv("HF_HUB_CACHE")
	must(0, os.WriteFile(filepath.Join(shelved("b"), "chat_template.jinja"), []byte("<think>"), 0o600))
	must(0, os.WriteFile(filepath.Join(shelved("c"), "config.json"), []byte(`{"model_type": "bert"}`), 0o600))
	tags, shown, broken := s.do("GET /api/tags", ""), s.do("POST /api/show", `{"name": "org/a:latest"}`), s.do("POST /api/show", `{"model": "org/c"}`)
	tags.expect(t, "models.0.name", "org/a:latest", "models.0.details.family", "llama", "models.1.capabilities", "[completion tools thinking]", "models.2.model", "org/c:latest")
	shown.expect(t, "capabilities", "[completion tools]", "details.format", "safetensors", "details.embedding_length", "96", "parameters", "num_ctx 512")
	if !strings.Contains(shown.body, `"llama.context_length":512`) || len(tags.at("models.0.digest")) != 64 || tags.at("models.0.digest") == tags.at("models.1.digest") ||
		!strings.Contains(broken.at("error"), `"bert" is not supported`) || strings.Contains(tags.body+shown.body+broken.body, cache) || len(s.loads()) > 0 {
		t.Errorf("after the loads %v, got %s %s %s", s.loads(), tags.body, shown.body, broken.body)
	}
}

func TestAGGUFFileHasAnOutline(t *testing.T) {
	o := must(readOutline(must(filepath.Glob(tinyModels + "qwen3-gguf-q8_0/*.gguf"))[0]))
	if o.format != "gguf" || o.family != "qwen3" || !o.writes || o.embeds || !strings.Contains(o.template, "<|im_start|>") {
		t.Errorf("got %+v", o)
	}
}

func TestOllamaLoadsAndUnloads(t *testing.T) {
	s := serveShelf(t, "")
	for _, step := range []struct{ route, body, reason, loaded string }{
		{"generate", `"keep_alive": -1`, "load", "org/a:latest"},
		{"generate", `"keep_alive": 0`, "unload", ""},
		{"chat", `"keep_alive": "0s"`, "unload", ""},
		{"generate", `"keep_alive": "5m", "prompt": "Q", "options": {"num_predict": 1}`, "length", "org/a:latest"},
		{"generate", `"keep_alive": "0", "prompt": "Q", "options": {"num_predict": 1}`, "length", ""},
		{"embed", `"input": ""`, "", "org/a:latest"},
		{"embed", `"input": "Q", "keep_alive": 0`, "", ""},
	} {
		s.do("POST /api/"+step.route, `{"model": "org/a", `+step.body+"}").expect(t, "done_reason", step.reason, "error", "")
		if got := s.do("GET /api/ps", "").at("models"); step.loaded == "" && got != "[]" || !strings.Contains(got, step.loaded) {
			t.Errorf("after %s these are loaded: %s", step.body, got)
		}
	}
}

func TestOllamaEmbeddings(t *testing.T) {
	s, _ := serveActor(t, Options{})
	long := `"input": "` + strings.Repeat("Q", actorContext+1) + `"`
	for _, tc := range [][]string{
		{"embed", `"input": ["Q", "QZ"]`, "embeddings", "[[0.6 0.8] [0.6 0.8]]", "prompt_eval_count", "3"},
		{"embed", `"input": "Q", "dimensions": 1`, "embeddings", "[[1]]"},
		{"embed", `"input": []`, "embeddings", "[]"},
		{"embed", long, "prompt_eval_count", "8192"},
		{"embeddings", `"prompt": "Q"`, "embedding", "[0.6 0.8]"},
		{"embeddings", `"prompt": ""`, "embedding", "[]"},
	} {
		s.do("POST /api/"+tc[0], `{"model": "llama-f32", `+tc[1]+"}").expect(t, tc[2:]...)
	}
	if got := s.do("POST /api/embed", `{"model": "llama-f32", "truncate": false, `+long+"}"); got.status != 400 {
		t.Errorf("got %+v", got)
	}
}
