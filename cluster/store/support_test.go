package store

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"exoc/engine/hub"
	"exoc/engine/weights"
	"exoc/internal/wait"
)

const (
	repo   = "Org/Model"
	commit = "0123456789012345678901234567890123456789"
)

type tree map[string][]byte

func shard(n int) string { return fmt.Sprintf("model-%d.safetensors", n) }

// sharded is a model of three files with a tensor each.
func sharded(seed byte, size int) tree {
	files := tree{"config.json": []byte(`{"model_type":"llama"}`), "tokenizer.json": []byte("{}"), "tokenizer_config.json": []byte("{ }")}
	index := map[string]string{}
	for n := range 3 {
		name := fmt.Sprintf("model.layers.%d.input_layernorm.weight", n)
		header := fmt.Sprintf(`{%q:{"dtype":"F16","shape":[%d],"data_offsets":[0,%d]}}`, name, size/2, size)
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{seed, byte(n)}).Read(data)
		files[shard(n)], index[name] = append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...), shard(n)
	}
	files["model.safetensors.index.json"], _ = json.Marshal(map[string]any{"weight_map": index})
	return files
}

func (files tree) size() (total int64) {
	for _, data := range files {
		total += int64(len(data))
	}
	return total
}

func (files tree) write(t testing.TB, dir string) string {
	for path, data := range files {
		must(t, hub.WriteFile(filepath.Join(dir, path), data))
	}
	return dir
}

// isIn checks that a model's path has some files, or all.
func (files tree) isIn(t *testing.T, path string, names ...string) {
	t.Helper()
	if strings.HasSuffix(path, ".gguf") {
		path = filepath.Dir(path)
	}
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join(path, name))
		must(t, err)
		wanted := names == nil || !(hub.File{Path: name}).IsWeights() || strings.Contains(strings.Join(names, " "), name)
		if bytes.Equal(got, want) != wanted {
			t.Fatalf("%s in %s is whole: %v, want %v", name, path, !wanted, wanted)
		}
	}
}

func testdata(t *testing.T, dir string) tree {
	files := tree{}
	paths, _ := filepath.Glob(filepath.Join("../../testdata", dir, "*"))
	for _, path := range paths {
		if data, err := os.ReadFile(path); err == nil && !strings.HasPrefix(filepath.Base(path), "expected") {
			files[filepath.Base(path)] = data
		}
	}
	if len(files) == 0 {
		t.Fatalf("no files in %s", dir)
	}
	return files
}

// world is some nodes on loopback, and a hub that counts what it sends.
type world struct {
	t      testing.TB
	hub    *httptest.Server
	client *http.Client
	sent   atomic.Int64
	// The hub cuts each answer after cutAfter bytes, and waits once it has sent holdAt in all, if these are set.
	cutAfter, holdAt atomic.Int64

	mutex sync.Mutex
	repos map[string]tree
	nodes map[string]*node
}

type node struct {
	*Store
	id, home string
	hub      *hub.Hub
	server   *httptest.Server
	// tamper, if set, changes each answer's bytes.
	tamper atomic.Pointer[func(path string, body []byte) []byte]
}

func newWorld(t testing.TB, files tree) *world {
	w := &world{t: t, repos: map[string]tree{repo: files}, nodes: map[string]*node{}}
	w.client = &http.Client{Transport: w}
	w.hub = httptest.NewServer(http.HandlerFunc(w.serveHub))
	t.Cleanup(w.hub.Close)
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"HF_", "HUGGING", "TRANSFORMERS_", "EXO", "XDG_"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
			}
		}
	}
	t.Setenv("HF_ENDPOINT", w.hub.URL)
	t.Setenv("HF_TOKEN", "secret")
	t.Setenv("EXO_HOME", "exo")
	return w
}

func (w *world) serveHub(out http.ResponseWriter, r *http.Request) {
	out = &counter{ResponseWriter: out, world: w, ctx: r.Context()}
	parts := strings.SplitN(strings.TrimPrefix(r.URL.Path[1:], "api/models/"), "/", 5)
	w.mutex.Lock()
	files := w.repos[parts[0]+"/"+parts[1]]
	w.mutex.Unlock()
	switch {
	case files == nil:
		out.WriteHeader(http.StatusUnauthorized)
	case parts[2] == "revision":
		_ = json.NewEncoder(out).Encode(map[string]string{"sha": commit})
	case parts[3] != commit:
		out.WriteHeader(http.StatusNotFound)
	case parts[2] == "tree":
		var page []map[string]any
		for path, data := range files {
			item := map[string]any{"type": "file", "path": path, "size": len(data), "oid": commit}
			if (hub.File{Path: path}).IsWeights() {
				item["lfs"] = map[string]any{"oid": etag(path, data)}
			} else {
				item["oid"] = etag(path, data)
			}
			page = append(page, item)
		}
		_ = json.NewEncoder(out).Encode(page)
	default:
		http.ServeContent(out, r, "", time.Time{}, bytes.NewReader(files[parts[4]]))
	}
}

func (w *world) holding() bool { return w.holdAt.Load() > 0 && w.sent.Load() >= w.holdAt.Load() }

// awaitHold returns once the hub waits, and nearly all that it sent is on a disk. It returns the node that has the most of an unfinished file.
func (w *world) awaitHold(t *testing.T, nodes ...*node) (downloader int) {
	t.Helper()
	eventually(t, "the hub wait", func() bool {
		held, unsaved, most := w.holding(), w.sent.Load(), int64(0)
		for file := range 3 {
			var saved int64
			for i, n := range nodes {
				for _, h := range n.Holdings() {
					m := n.model(h.ID)
					f, _ := m.file(shard(file))
					o := n.offer(fileKey(m, f))
					if saved = max(saved, o.Bytes); o.Has {
						saved = f.Size
					} else if o.Stance == fetching && o.Bytes >= most {
						downloader, most = i, o.Bytes
					}
				}
			}
			unsaved -= saved
		}
		return held && unsaved < w.sent.Load()/32
	})
	return downloader
}

func (w *world) sentAtMost(t *testing.T, limit int64) {
	t.Helper()
	if sent := w.sent.Load(); sent > limit {
		t.Fatalf("the hub sent %d bytes, want at most %d", sent, limit)
	}
}

func etag(path string, data []byte) string {
	if (hub.File{Path: path}).IsWeights() {
		return fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
}

type counter struct {
	http.ResponseWriter
	world *world
	ctx   context.Context
	sent  int64
}

func (c *counter) Write(p []byte) (n int, err error) {
	for n < len(p) {
		if limit := c.world.cutAfter.Load(); limit > 0 && c.sent >= limit {
			panic(http.ErrAbortHandler)
		}
		for c.world.holding() {
			if !wait.For(c.ctx, time.Millisecond) {
				return n, c.ctx.Err()
			}
		}
		more, err := c.ResponseWriter.Write(p[n:min(n+8<<10, len(p))])
		c.world.sent.Add(int64(more))
		if n, c.sent = n+more, c.sent+int64(more); err == nil {
			err = http.NewResponseController(c.ResponseWriter).Flush()
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// RoundTrip takes a node's ID for its address.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Authorization") != "" {
		w.t.Errorf("a token went to %s", r.URL)
	}
	w.mutex.Lock()
	n := w.nodes[r.URL.Host]
	w.mutex.Unlock()
	if n == nil {
		return nil, errors.New("the node is lost")
	}
	direct := r.Clone(r.Context())
	direct.URL.Scheme, direct.URL.Host = "http", n.server.Listener.Addr().String()
	response, err := n.server.Client().Do(direct)
	if err != nil {
		return nil, err
	}
	response.Request = r
	if tamper := n.tamper.Load(); tamper != nil {
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader((*tamper)(r.URL.Path, body)))
	}
	return response, nil
}

// start starts a node, in a home that is new unless one is given.
func (w *world) start(id string, home ...string) *node {
	n := &node{id: id, home: append(home, w.t.TempDir())[0]}
	w.t.Setenv("HOME", n.home)
	w.t.Setenv("EXOC_HOME", filepath.Join(n.home, "exoc"))
	var err error
	n.hub, err = hub.FromEnvironment()
	must(w.t, err)
	n.hub.DraftTensors = weights.MTPTensors
	n.Store, err = Open(context.Background(), Config{
		Dir: filepath.Join(n.home, "files"), Self: id, Hub: n.hub, Client: w.client, Changed: func() {},
		Peers: func() (peers []Peer) {
			w.mutex.Lock()
			defer w.mutex.Unlock()
			for _, other := range w.nodes {
				if other.id != id {
					peers = append(peers, Peer{other.id, other.Holdings()})
				}
			}
			return peers
		},
	})
	must(w.t, err)
	n.server = httptest.NewServer(n.Store)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.nodes[id] = n
	w.t.Cleanup(func() { w.stop(n) })
	return n
}

func (w *world) stop(n *node) {
	w.mutex.Lock()
	if w.nodes[n.id] == n {
		delete(w.nodes, n.id)
	}
	w.mutex.Unlock()
	n.server.CloseClientConnections()
	must(w.t, n.Close())
	n.server.Close()
}

func (w *world) restart(n *node) *node {
	w.stop(n)
	return w.start(n.id, n.home)
}

func (n *node) mustAdd(t testing.TB, name string) Ref {
	t.Helper()
	ref, err := n.Add(t.Context(), name, true)
	must(t, err)
	return ref
}

func (n *node) mustFetch(t testing.TB, ref Ref, files ...string) string {
	t.Helper()
	path, err := n.Fetch(t.Context(), ref, files)
	must(t, err)
	return path
}

func (n *node) holding(ref Ref) Holding {
	for _, h := range n.Holdings() {
		if h.ID == ref.ID {
			return h
		}
	}
	return Holding{}
}

// listed is what `exoc list` shows.
func (n *node) listed(t *testing.T) string {
	models, err := n.hub.List()
	must(t, err)
	var lines []string
	for _, m := range models {
		lines = append(lines, m.Name+" "+m.State)
	}
	return strings.Join(lines, ", ")
}

func eventually(t *testing.T, what string, test func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !test(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got the error %v, want one line with %q", err, part)
		}
	}
}
