package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestFetchesOnlyWhatIsNeeded(t *testing.T) {
	stale := textOnly.with(tree{indexFile: `{"weight_map":{"a":"model-1-of-5.safetensors"}}`, "model-1-of-2.safetensors": "a", "model-2-of-2.safetensors": "b"})
	extras := tree{"README.md": "x", "onnx/model.onnx": "x", "original/config.json": "x", "consolidated.safetensors": "x", "pytorch_model.bin": "x", "m-Q4_0.gguf": "x"}
	tekken, kimi := single.without(tokenizerFile).with(tree{"tekken.json": "x"}), textOnly.without(tokenizerFile).with(tree{"tiktoken.model": "x"})
	for _, tc := range []struct {
		name       string
		repo, want tree
		need       Need
	}{
		{"one file", single, single, NeedAll},
		{"the shards that the index names", sharded, sharded, NeedAll},
		{"a stale index beside shards", stale, stale, NeedAll},
		{"a stale index beside one file", single.with(tree{indexFile: sharded[indexFile]}), single, NeedAll},
		{"one tokenizer of three", single.with(tree{"tekken.json": "x", "tiktoken.model": "x"}), single, NeedAll},
		{"Mistral's tokenizer", tekken, tekken, NeedAll},
		{"Kimi's, without its code", kimi.with(tree{"tokenization_kimi.py": "x"}), kimi, NeedTokenizer},
		{"a tokenizer", single, textOnly, NeedTokenizer},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newStandIn(t, tc.repo.with(extras))
			dir := resolve(t, s.open(t), testRepo, tc.need)
			equal(t, "files", readTree(t, dir), tc.want)
			s.set(nil)
			equal(t, "cached path", resolve(t, s.open(t), "https://huggingface.co/org/MODEL", tc.need), dir)
			equal(t, "requests when cached", len(s.seen("")), 0)
		})
	}
}

func TestGGUFTags(t *testing.T) {
	s := newStandIn(t, quantized)
	h := s.open(t)
	equal(t, "default", filepath.Base(resolve(t, h, testRepo, NeedTokenizer)), "m-Q4_K_M.gguf")
	first := resolve(t, h, testRepo+":q8_0", NeedAll)
	equal(t, "first part", filepath.Base(first), "m-Q8_0-00001-of-00002.gguf")
	equal(t, "files", readTree(t, filepath.Dir(filepath.Dir(first))), quantized.without("config.json").without("mmproj-Q8_0.gguf").without("m-UD-Q4_K_M.gguf"))
	_, err := h.Resolve(t.Context(), testRepo+":Q4_K", NeedAll)
	wantError(t, err, ":Q8_0 :Q4_K_M :UD-Q4_K_M")
}

func TestUnusableRepositories(t *testing.T) {
	escaping := textOnly.with(tree{indexFile: `{"weight_map":{"a":"../../../x.safetensors"}}`, "../../../x.safetensors": "x"})
	for want, files := range map[string]tree{
		`only files such as "pytorch_model.bin"`: textOnly.with(tree{"pytorch_model.bin": "x"}),
		"has no weights":                         textOnly,
		"has no tokenizer.json":                  single.without(tokenizerFile),
		"has no config.json":                     single.without(configFile),
		`needs "m-1.safetensors"`:                sharded.without("m-1.safetensors"),
		`needs "../../../x.safetensors"`:         escaping,
		`needs "m-00002-of-00002.gguf"`:          {"m-00001-of-00002.gguf": "x"},
		"read model.safetensors.index.json":      sharded.with(tree{indexFile: "{"}),
		"use one of :a-Q4_K_M :b-Q4_K_M":         {"a-Q4_K_M.gguf": "a", "b-Q4_K_M.gguf": "b"},
	} {
		t.Run(want, func(t *testing.T) {
			s := newStandIn(t, files)
			_, err := s.open(t).Resolve(t.Context(), testRepo, NeedAll)
			wantError(t, err, want)
			wantError(t, err, testRepo)
			equal(t, "files written", readTree(t, s.dir), tree{"exoc/models/.locks/org--model": ""})
		})
	}
}

func TestCheckComesBeforeWeights(t *testing.T) {
	s := newStandIn(t, single)
	h := s.open(t)
	h.Check = func(config []byte) error { return fmt.Errorf("unknown: %s", config) }
	_, err := h.Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, `unknown: {"model_type":"llama"}`)
	equal(t, "requests for weights", len(s.seen(".safetensors")), 0)
	resolve(t, h, testRepo, NeedTokenizer)
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	for _, tc := range []struct{ variable, value, want string }{
		{"HF_TOKEN", " hf_env\r\n", "Bearer hf_env"},
		{"HUGGING_FACE_HUB_TOKEN", "hf_old", "Bearer hf_old"},
		{"HF_TOKEN", "", "Bearer hf_file"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", ""},
	} {
		t.Run(tc.want, func(t *testing.T) {
			s := newStandIn(t, single)
			writeTree(t, s.dir, tree{".cache/huggingface/token": "\uFEFFhf_file\r\n"})
			t.Setenv(tc.variable, tc.value)
			resolve(t, s.open(t), testRepo, NeedAll)
			equal(t, "requests to the other host", len(s.seen("/cdn/")), 21)
			for _, r := range s.seen("") {
				want := tc.want
				if isCDN(r) {
					want = ""
				}
				equal(t, r.URL.Path, r.Header.Get("Authorization"), want)
			}
		})
	}
}

func refuse(w http.ResponseWriter, status int, header, value string) bool {
	w.Header().Set(header, value)
	w.WriteHeader(status)
	return true
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		want, at      string
		status        int
		header, value string
		tries         int
	}{
		{"is gated", "/resolve/", 403, "X-Error-Code", "GatedRepo", 1},
		{"no such model", "/api/", 404, "X-Error-Code", "RepoNotFound", 1},
		{"if it is private", "/api/", 401, "X-Error-Message", "Invalid username or password.", 1},
		{"rejects the token", "/api/", 401, "X-Error-Message", "Invalid credentials in Authorization header", 1},
		{"resource is disabled", "/api/", 403, "X-Error-Message", "Access to this resource is disabled.", 1},
		{"try again in 1h0m1s", "/api/", 429, "RateLimit", `"api";r=0;t=3600`, 1},
		{"429 Too Many Requests (tried 6 times)", "/api/", 429, "Retry-After", "1", 6},
		{"503 Service Unavailable (tried 6 times)", "/cdn/", 503, "Server", "x", 6},
		{"does not answer as the hub does", "/api/", 200, "Content-Type", "text/html", 1},
	} {
		t.Run(tc.want, func(t *testing.T) {
			s := newStandIn(t, tree{"m.gguf": "x"})
			s.set(func(w http.ResponseWriter, r *http.Request) bool {
				return strings.Contains(r.URL.Path, tc.at) && refuse(w, tc.status, tc.header, tc.value)
			})
			_, err := s.open(t).Resolve(t.Context(), testRepo, NeedAll)
			wantError(t, err, tc.want)
			equal(t, "tries", len(s.seen(tc.at)), tc.tries)
		})
	}
}

func TestMaskedHashMeansGated(t *testing.T) {
	s := newStandIn(t, tree{"m.gguf": "x"})
	s.set(func(w http.ResponseWriter, r *http.Request) bool {
		return s.tamper(w, r, func(body []byte) []byte {
			return regexp.MustCompile(`[0-9a-f]{64}`).ReplaceAll(body, bytes.Repeat([]byte("*"), 64))
		})
	})
	_, err := s.open(t).Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "is gated")
}

func TestNoNetwork(t *testing.T) {
	s := newStandIn(t, single)
	t.Setenv("HF_HUB_OFFLINE", "True")
	_, err := s.open(t).Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "HF_HUB_OFFLINE")
	_, err = s.open(t).Pull(t.Context(), testRepo)
	wantError(t, err, "HF_HUB_OFFLINE")
	equal(t, "requests", len(s.seen("")), 0)

	t.Setenv("HF_HUB_OFFLINE", "0")
	s.hub.Close()
	_, err = s.open(t).Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "cannot reach the hub")
}

func half(body []byte) []byte { return body[:len(body)/2] }

func TestSurvivesFaults(t *testing.T) {
	type fault func(s *standIn, w http.ResponseWriter, r *http.Request) bool
	for name, fault := range map[string]fault{
		"a rate limit": func(_ *standIn, w http.ResponseWriter, _ *http.Request) bool {
			return refuse(w, 429, "RateLimit", `"resolvers";r=0;t=2`)
		},
		"an expired address": func(_ *standIn, w http.ResponseWriter, r *http.Request) bool {
			return isCDN(r) && refuse(w, 403, "Server", "x")
		},
		"a cut": func(s *standIn, w http.ResponseWriter, r *http.Request) bool {
			return isCDN(r) && s.tamper(w, r, half)
		},
		"a stall": func(s *standIn, w http.ResponseWriter, r *http.Request) bool {
			if isCDN(r) {
				s.tamper(w, r, half)
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			}
			return isCDN(r)
		},
		"the wrong range": func(_ *standIn, _ http.ResponseWriter, r *http.Request) bool {
			if isCDN(r) {
				r.Header.Set("Range", "bytes=1-")
			}
			return false
		},
		"a new commit midway": func(s *standIn, _ http.ResponseWriter, r *http.Request) bool {
			if isCDN(r) {
				s.publish(single.with(tree{weightsFile: noise(9, 20*testPiece+7)}))
			}
			return false
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandIn(t, single)
			var api, cdn atomic.Int32
			s.set(func(w http.ResponseWriter, r *http.Request) bool {
				return (isCDN(r) && cdn.Add(1) <= 2 || !isCDN(r) && api.Add(1) <= 2) && fault(s, w, r)
			})
			h := s.open(t)
			h.client.stall = 300 * time.Millisecond
			equal(t, "files", readTree(t, resolve(t, h, testRepo, NeedAll)), single)
		})
	}
}

func TestServerWithoutRanges(t *testing.T) {
	s := newStandIn(t, single)
	var requests atomic.Int32
	s.set(func(w http.ResponseWriter, r *http.Request) bool {
		whole := r.Header.Get("Range") == ""
		r.Header.Del("Range")
		return isCDN(r) && whole && requests.Add(1) == 1 && s.tamper(w, r, half)
	})
	equal(t, "files", readTree(t, resolve(t, s.open(t), testRepo, NeedAll)), single)
}

func TestRangesRunTogether(t *testing.T) {
	s := newStandIn(t, single)
	var arrived atomic.Int32
	all := make(chan struct{})
	s.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if isCDN(r) {
			if arrived.Add(1) == connections {
				close(all)
			}
			select {
			case <-all:
			case <-time.After(5 * time.Second):
				t.Error("the other ranges did not come")
			}
		}
		return false
	})
	resolve(t, s.open(t), testRepo, NeedAll)
	equal(t, "redirects asked of the hub", len(s.seen(weightsFile))-len(s.seen("/cdn/")), connections)
}

func TestWrongBytesAreNeverKept(t *testing.T) {
	for _, path := range []string{weightsFile, tokenizerFile} {
		t.Run(path, func(t *testing.T) {
			s := newStandIn(t, single)
			s.set(func(w http.ResponseWriter, r *http.Request) bool {
				return strings.HasSuffix(r.URL.Path, path) && s.tamper(w, r, func(b []byte) []byte { return bytes.Repeat([]byte("x"), len(b)) })
			})
			_, err := s.open(t).Resolve(t.Context(), testRepo, NeedAll)
			wantError(t, err, path+": its bytes do not match")
			s.set(nil)
			equal(t, "files", readTree(t, resolve(t, s.open(t), testRepo, NeedAll)), single)
		})
	}
}

// breakDownload leaves all but the last 7 bytes of single's weights on disk.
func breakDownload(t *testing.T, s *standIn) (staged string) {
	h := s.open(t)
	ready := make(chan struct{})
	h.Progress = func(ctx context.Context, _ string, files []*Transfer) {
		defer close(ready)
		for weights := files[len(files)-1]; weights.Done() < 20*testPiece && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		staged = files[len(files)-1].staged
	}
	s.set(func(w http.ResponseWriter, r *http.Request) bool {
		if !isCDN(r) || r.Header.Get("Range") != "bytes=20000-20006" {
			return false
		}
		<-ready
		return s.tamper(w, r, func([]byte) []byte { return nil })
	})
	_, err := h.Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "download model.safetensors: the connection broke")
	s.set(nil)
	return staged
}

func TestResume(t *testing.T) {
	s := newStandIn(t, single)
	breakDownload(t, s)
	h := s.open(t)
	equal(t, "list", listed(t, h), []string{"org/model exoc incomplete"})
	resolve(t, h, testRepo, NeedTokenizer)
	s.publish(single.with(tree{"README.md": "new"}))
	h.freeSpace = func(string) (uint64, error) { return 7, nil }
	equal(t, "files", readTree(t, resolve(t, h, testRepo, NeedAll)), single)
	equal(t, "ranges", len(s.seen("/cdn/")), 1)
	equal(t, "list", listed(t, h), []string{"Org/Model exoc ready"})
}

func TestResumeOfDamagedBytesStartsAgain(t *testing.T) {
	s := newStandIn(t, single)
	staged, err := os.OpenFile(breakDownload(t, s), os.O_WRONLY, 0)
	must(t, err)
	_, err = staged.WriteString("damage")
	must(t, errors.Join(err, staged.Close()))
	equal(t, "files", readTree(t, resolve(t, s.open(t), testRepo, NeedAll)), single)
}

func TestStallAndCancel(t *testing.T) {
	s := newStandIn(t, single)
	ctx, cancel := context.WithCancel(t.Context())
	s.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if isCDN(r) {
			cancel()
			<-r.Context().Done()
		}
		return isCDN(r)
	})
	h := s.open(t)
	if _, err := h.Resolve(ctx, testRepo, NeedAll); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
	s.set(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	h.client.stall = 20 * time.Millisecond
	_, err := h.Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "no data came for 20ms")
}

func TestFullDisk(t *testing.T) {
	s := newStandIn(t, single)
	h := s.open(t)
	h.freeSpace = func(string) (uint64, error) { return 1024, nil }
	_, err := h.Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "needs 20 KiB, and "+h.cache+" has 1.0 KiB free")
	equal(t, "requests for files", len(s.seen("/resolve/")), 0)

	p := piece{end: 1}
	err = new(Transfer).copyPiece(fullDisk{}, strings.NewReader("x"), &p)
	if _, final := errors.AsType[permanent](err); !final || p.next != 0 {
		t.Fatalf("a failed write gave %v at byte %d, want a final error at 0", err, p.next)
	}
	h.freeSpace = func(string) (uint64, error) { return 0, err }
	_, err = h.Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "is full; free some space")
}

type fullDisk struct{}

func (fullDisk) WriteAt([]byte, int64) (int, error) { return 0, syscall.ENOSPC }

func TestRivalsDownloadOnce(t *testing.T) {
	s := newStandIn(t, single)
	var rivals sync.WaitGroup
	for range 4 {
		h := s.open(t)
		rivals.Go(func() {
			if _, err := h.Resolve(t.Context(), testRepo, NeedAll); err != nil {
				t.Error(err)
			}
		})
	}
	rivals.Wait()
	equal(t, "ranges", len(s.seen("/cdn/")), 21)
}

func TestADrafterTakesOnlyItsOwnFiles(t *testing.T) {
	block := tree{configFile: "{}", weightsFile: "x"}
	for name, tc := range map[string]struct {
		repo, want tree
		tensor     string
	}{
		"with no tokenizer":        {block, block, "b"},
		"one shard of a model":     {sharded, sharded.without("m-1.safetensors"), "b"},
		"a model that has no such": {sharded, sharded, "z"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandIn(t, tc.repo)
			h := s.open(t)
			h.DraftTensors = func([]byte) func(string) bool { return func(name string) bool { return name == tc.tensor } }
			dir := resolve(t, h, testRepo, NeedDrafter)
			equal(t, "files", readTree(t, dir), tc.want)
			s.set(nil)
			_, err := h.Config(t.Context(), testRepo)
			must(t, err)
			equal(t, "cached path", resolve(t, h, testRepo, NeedDrafter), dir)
			equal(t, "requests when cached", len(s.seen("")), 0)
			models, err := h.List()
			must(t, err)
			if equal(t, "state", models[0].State, StateDrafter); tc.repo[tokenizerFile] != "" {
				equal(t, "as a whole model", readTree(t, resolve(t, h, testRepo, NeedAll)), tc.repo)
			}
		})
	}
}
