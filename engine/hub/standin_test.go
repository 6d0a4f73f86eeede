package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	testRepo  = "Org/Model"
	testPiece = 1000
)

type tree map[string]string

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func (t tree) with(more tree) tree {
	out := maps.Clone(t)
	maps.Copy(out, more)
	return out
}

func (t tree) without(path string) tree {
	out := maps.Clone(t)
	delete(out, path)
	return out
}

var (
	textOnly = tree{"config.json": `{"model_type":"llama"}`, "generation_config.json": "{}", "tokenizer.json": "{}", "tokenizer_config.json": "{ }"}
	single   = textOnly.with(tree{"model.safetensors": noise(1, 20*testPiece+7)})
	sharded  = textOnly.with(tree{
		"model.safetensors.index.json": `{"weight_map":{"a":"m-1.safetensors","b":"m #2.safetensors","c":"m-1.safetensors"}}`,
		"m-1.safetensors":              noise(2, 3*testPiece),
		"m #2.safetensors":             noise(3, 10),
		"chat_template.jinja":          "",
	})
	quantized = tree{
		"config.json": "{}", "m-Q4_K_M.gguf": noise(4, 1500), "m-UD-Q4_K_M.gguf": noise(5, 10), "mmproj-Q8_0.gguf": noise(6, 10),
		"Q8_0/m-Q8_0-00001-of-00002.gguf": noise(7, 10), "Q8_0/m-Q8_0-00002-of-00002.gguf": noise(8, 10),
	}
)

// standIn plays the hub, and on a second port the host of its large files.
type standIn struct {
	hub, cdn *httptest.Server
	dir      string // holds every folder that the environment names

	mu       sync.Mutex
	commit   string
	commits  map[string]tree
	requests []*http.Request
	// intercept, if it returns true, has answered in the server's place.
	intercept func(w http.ResponseWriter, r *http.Request) bool
}

func newStandIn(t *testing.T, files tree) *standIn {
	s := &standIn{commits: map[string]tree{}, dir: t.TempDir()}
	s.publish(files)
	s.hub, s.cdn = httptest.NewServer(s), httptest.NewServer(s)
	t.Cleanup(s.hub.Close)
	t.Cleanup(s.cdn.Close)
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"HF_", "HUGGING", "TRANSFORMERS_", "EXO", "XDG_"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
			}
		}
	}
	t.Setenv("HOME", s.dir)
	t.Setenv("EXOC_HOME", filepath.Join(s.dir, "exoc"))
	t.Setenv("EXO_HOME", "exo")
	t.Setenv("HF_ENDPOINT", s.hub.URL+"/")
	return s
}

func (s *standIn) open(t *testing.T) *Hub {
	h, err := FromEnvironment()
	must(t, err)
	h.pieceSize, h.client.second = testPiece, time.Millisecond
	return h
}

func (s *standIn) publish(files tree) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commit = fmt.Sprintf("%040x", len(s.commits)+1)
	s.commits[s.commit] = files
}

func (s *standIn) set(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept, s.requests = intercept, nil
}

// seen returns the requests since the last set whose path holds part.
func (s *standIn) seen(part string) []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r *http.Request) bool { return !strings.Contains(r.URL.Path, part) })
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, r)
	intercept := s.intercept
	s.mu.Unlock()
	if intercept == nil || !intercept(w, r) {
		s.serve(w, r)
	}
}

func isLarge(path string) bool {
	return hasExtension(path, ".safetensors") || hasExtension(path, ".gguf")
}
func isCDN(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/cdn/") }

func (s *standIn) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	commit, commits := s.commit, maps.Clone(s.commits)
	s.mu.Unlock()
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/{org}/{name}/revision/main", func(w http.ResponseWriter, r *http.Request) {
		if !strings.EqualFold(r.PathValue("org")+"/"+r.PathValue("name"), testRepo) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"sha": commit})
	})
	mux.HandleFunc("/api/models/{org}/{name}/tree/{commit}", func(w http.ResponseWriter, r *http.Request) {
		files := commits[r.PathValue("commit")]
		from, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
		page := []map[string]any{{"type": "directory", "path": "onnx"}}
		for _, path := range slices.Sorted(maps.Keys(files))[from:min(from+3, len(files))] {
			data := files[path]
			item := map[string]any{"type": "file", "path": path, "size": len(data),
				"oid": fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))}
			if isLarge(path) {
				item["oid"], item["lfs"] = commit, map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256([]byte(data)))}
			}
			page = append(page, item)
		}
		if from+3 < len(files) {
			w.Header().Set("Link", fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, s.hub.URL, r.URL.Path, from+3))
		}
		_ = json.NewEncoder(w).Encode(page)
	})
	download := http.NewServeMux()
	download.HandleFunc("/{org}/{name}/resolve/{commit}/{path...}", func(w http.ResponseWriter, r *http.Request) {
		data, ok := commits[r.PathValue("commit")][r.PathValue("path")]
		switch {
		case !ok:
			http.NotFound(w, r)
		case isLarge(r.URL.Path) && r.URL.RawQuery == "":
			http.Redirect(w, r, s.cdn.URL+"/cdn"+r.URL.EscapedPath()+"?signature=secret", http.StatusFound)
		default:
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(data))
		}
	})
	mux.Handle("/cdn/", http.StripPrefix("/cdn", download))
	mux.Handle("/", download)
	mux.ServeHTTP(w, r)
}

// tamper answers as the server would, but with the body changed.
func (s *standIn) tamper(w http.ResponseWriter, r *http.Request, change func(body []byte) []byte) bool {
	answer := httptest.NewRecorder()
	s.serve(answer, r)
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(change(answer.Body.Bytes()))
	return true
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func resolve(t *testing.T, h *Hub, name string, need Need) string {
	t.Helper()
	path, err := h.Resolve(t.Context(), name, need)
	must(t, err)
	return path
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "secret") {
		t.Fatalf("got error %v, want one line with %q and no secret", err, part)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

func writeTree(t *testing.T, dir string, files tree) string {
	for path, data := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o777))
		must(t, os.WriteFile(filepath.Join(dir, path), []byte(data), 0o666))
	}
	return dir
}

func readTree(t *testing.T, dir string) tree {
	files := tree{}
	for path := range filesUnder(dir) {
		data, err := os.ReadFile(filepath.Join(dir, path))
		must(t, err)
		files[path] = string(data)
	}
	return files
}
