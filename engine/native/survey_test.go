package native_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/native"
)

type countingWriter struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// serveTinyModels plays a hub that has each tiny model as tiny/NAME, and counts the bytes that it sends of their files.
func serveTinyModels(t *testing.T) *atomic.Int64 {
	sent, mux := new(atomic.Int64), http.NewServeMux()
	mux.HandleFunc("/api/models/tiny/{name}/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"sha": "%040d"}`, 1)
	})
	mux.HandleFunc("/api/models/tiny/{name}/tree/{commit}", func(w http.ResponseWriter, r *http.Request) {
		var page []any
		for _, file := range must(filepath.Glob(tinyModels + "/" + r.PathValue("name") + "/*.*")) {
			data := must(os.ReadFile(file))
			page = append(page, map[string]any{
				"type": "file", "path": path.Base(file), "size": len(data), "lfs": map[string]string{"oid": fmt.Sprintf("%x", sha256.Sum256(data))},
			})
		}
		_ = json.NewEncoder(w).Encode(page)
	})
	mux.HandleFunc("/tiny/{name}/resolve/{commit}/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(countingWriter{w, sent}, r, tinyModels+"/"+r.PathValue("name")+"/"+r.PathValue("file"))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	for _, name := range []string{"EXOC_HOME", "HF_HUB_CACHE", "EXO_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_OFFLINE", "")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	return sent
}

// headerBytes adds up a tiny model's config, index and safetensors headers.
func headerBytes(name string) (n int64) {
	for _, file := range append(must(filepath.Glob(tinyModels+"/"+name+"/model*")), tinyModels+"/"+name+"/config.json") {
		if data := must(os.ReadFile(file)); path.Ext(file) == ".safetensors" {
			n += 8 + int64(binary.LittleEndian.Uint64(data))
		} else {
			n += int64(len(data))
		}
	}
	return n
}

func TestPlanEqualsTheLoadedModel(t *testing.T) {
	sent := serveTinyModels(t)
	for name, o := range map[string]native.Options{
		"llama-f32":             {Shards: 3, KV: "q8", Quantize: "q4"},
		"mistral-window-f32":    {Shards: 2, Split: "pipeline", Context: 100},
		"kimi_k25-int4":         {Shards: 2, KV: "q8"},
		"qwen3_5_moe-bf16":      {Sequences: 3},
		"llama-split-gguf-q8_0": {},
	} {
		t.Run(name, func(t *testing.T) {
			o.Device, o.Draft = "cpu", "off" // as LoadEngine has it
			sent.Store(0)
			before := must(native.Plan(t.Context(), "tiny/"+name, o))
			headers := sent.Swap(0)
			loaded := must(native.LoadEngine(t.Context(), "tiny/"+name, o))
			defer loaded.Close()
			// A tiny GGUF file is smaller than one read.
			if all := sent.Swap(0); !strings.Contains(name, "gguf") && headers != headerBytes(name) {
				t.Errorf("the plan fetched %d of %d bytes, want %d", headers, all, headerBytes(name))
			}
			after := must(native.Plan(t.Context(), "tiny/"+name, o))
			after.Free = before.Free
			if diff := cmp.Diff(after, before); diff != "" || sent.Load() != 0 {
				t.Errorf("%d bytes were fetched again (-downloaded +remote):\n%s", sent.Load(), diff)
			}
			if !before.Fits || before.Total != loaded.Bytes || before.Context != loaded.Limits().Context {
				t.Errorf("the plan is %+v, and the model takes %d bytes under %+v", before, loaded.Bytes, loaded.Limits())
			}
			for rank, p := range loaded.Programs {
				if r := before.Ranks[rank]; r.Weights != p.WeightBytes() || r.Cache != p.CacheBytes(loaded.Limits()) {
					t.Errorf("rank %d is planned as %+v, and has %d bytes of weights", rank, r, p.WeightBytes())
				}
			}
		})
	}
}

func TestPlanOfWhatDoesNotFit(t *testing.T) {
	s := must(native.Plan(t.Context(), tinyModels+"/llama-f32", native.Options{Device: "cpu", Cache: 1 << 36}))
	if s.Fits || !strings.Contains(s.Problem, "not enough memory") || s.Ranks[0].Cache != s.Token<<36 {
		t.Errorf("got %+v", s)
	}
}
