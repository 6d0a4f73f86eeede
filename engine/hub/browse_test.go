package hub

import (
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
)

func TestBrowseReadsRanges(t *testing.T) {
	var broken atomic.Bool
	s := newStandIn(t, sharded.with(tree{"README.md": "x"}))
	for name, intercept := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"as the hub serves them": nil,
		"where they are ignored": func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Range"); return false },
		"after a broken connection": func(w http.ResponseWriter, r *http.Request) bool {
			return isCDN(r) && !broken.Swap(true) && s.tamper(w, r, func(body []byte) []byte { return body[:3] })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s.set(intercept)
			remote, dir, err := s.open(t).Browse(t.Context(), testRepo, NeedAll)
			must(t, err)
			entries, err := fs.ReadDir(remote, dir)
			must(t, err)
			index, err := fs.ReadFile(remote, dir+"/"+indexFile)
			must(t, err)
			f, err := remote.Open(dir + "/m-1.safetensors")
			must(t, err)
			defer f.Close()
			part := make([]byte, 20)
			_, err = f.(io.ReaderAt).ReadAt(part, 1500)
			must(t, err)
			equal(t, "what was read", []any{len(entries), string(index), string(part)}, []any{len(sharded), sharded[indexFile], sharded["m-1.safetensors"][1500:1520]})
			equal(t, "requests for the index", len(s.seen(indexFile)), 1)
			equal(t, "files written", readTree(t, s.dir), tree{})
		})
	}
}

func TestConfigAlone(t *testing.T) {
	s := newStandIn(t, single)
	h := s.open(t)
	dir := writeTree(t, t.TempDir(), tree{configFile: "\ufeff" + single[configFile]})
	for _, name := range []string{testRepo, dir, filepath.Join(dir, configFile)} {
		config, err := h.Config(t.Context(), name)
		must(t, err)
		equal(t, name, string(config), single[configFile])
	}
	equal(t, "files fetched", len(s.seen("/resolve/")), 1)
	s.publish(quantized.without(configFile))
	_, err := h.Config(t.Context(), testRepo)
	wantError(t, err, "has no config.json")
}
