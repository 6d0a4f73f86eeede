package hub

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func listed(t *testing.T, h *Hub) (rows []string) {
	models, err := h.List()
	must(t, err)
	for _, m := range models {
		rows = append(rows, m.Name+" "+m.Source+" "+m.State)
	}
	return rows
}

func pull(t *testing.T, h *Hub, name string) Model {
	t.Helper()
	model, err := h.Pull(t.Context(), name)
	must(t, err)
	return model
}

// Never edit this cache: it is what users of format 1 have on disk.
func TestOpensFormat1(t *testing.T) {
	const commit = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
	s := newStandIn(t, nil)
	dir := writeTree(t, filepath.Join(s.dir, "exoc/models/org--model"), tree{
		commit + "/config.json": "hello\n", commit + "/m-Q8_0.gguf": "abc",
		"manifest.json": `{"version": 1, "repo": "Org/Model", "models": [
			{"commit": "` + commit + `", "weights": true, "files": [
				{"path": "config.json", "size": 6, "git_sha1": "ce013625030ba8dba906f756967f9e9ca394464a"}]},
			{"tag": "Q8_0", "gguf": "m-Q8_0.gguf", "commit": "` + commit + `", "weights": true, "files": [
				{"path": "m-Q8_0.gguf", "size": 3, "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}]}]}`,
	})
	h := s.open(t)
	equal(t, "folder", resolve(t, h, testRepo, NeedAll), filepath.Join(dir, commit))
	equal(t, "GGUF", resolve(t, h, testRepo+":Q8_0", NeedAll), filepath.Join(dir, commit, "m-Q8_0.gguf"))
	m, err := repository(dir).readManifest()
	must(t, err)
	for _, e := range m.Models {
		equal(t, "hash matches", e.Files[0].isAt(t.Context(), filepath.Join(dir, commit, e.Files[0].Path)), true)
	}

	writeTree(t, dir, tree{"manifest.json": `{"version": 2, "models": 7}`})
	_, err = h.Resolve(t.Context(), testRepo, NeedAll)
	wantError(t, err, "upgrade exoc")
}

func TestPullUpdates(t *testing.T) {
	s := newStandIn(t, single)
	h := s.open(t)
	old := pull(t, h, testRepo).Path
	next := single.with(tree{tokenizerFile: "new"})
	s.publish(next)

	s.set(func(w http.ResponseWriter, r *http.Request) bool {
		return strings.Contains(r.URL.Path, "/resolve/") && refuse(w, 500, "Server", "x")
	})
	_, err := h.Pull(t.Context(), testRepo)
	wantError(t, err, "500")
	equal(t, "files after a failed update", readTree(t, resolve(t, h, testRepo, NeedAll)), single)

	s.set(nil)
	dir := pull(t, h, testRepo).Path
	equal(t, "files", readTree(t, dir), next)
	equal(t, "files fetched", len(s.seen("/resolve/")), 1)
	equal(t, "path", resolve(t, h, testRepo, NeedAll), dir)
	equal(t, "the old commit", readTree(t, old), tree{})
}

func TestRepair(t *testing.T) {
	s := newStandIn(t, single)
	h := s.open(t)
	dir := resolve(t, h, testRepo, NeedAll)

	writeTree(t, dir, tree{tokenizerFile: ""})
	equal(t, "list", listed(t, h), []string{"Org/Model exoc incomplete"})
	equal(t, "after a truncation", readTree(t, resolve(t, h, testRepo, NeedTokenizer)), single)

	writeTree(t, dir, tree{weightsFile: noise(9, len(single[weightsFile]))})
	equal(t, "after corruption", readTree(t, pull(t, h, testRepo).Path), single)

	s.set(nil)
	writeTree(t, filepath.Dir(dir), tree{"manifest.json": `{"vers`})
	equal(t, "after losing the manifest", readTree(t, resolve(t, h, testRepo, NeedAll)), single)
	equal(t, "files fetched", len(s.seen("/resolve/")), 0)
}

// writeHFCache lays files out as huggingface_hub does, with listing as the repository's content.
func writeHFCache(t *testing.T, cache string, files, listing tree) string {
	commit := strings.Repeat("a", 40)
	root := writeTree(t, filepath.Join(cache, "models--Org--Model"), tree{"refs/main": commit})
	snapshot := filepath.Join(root, "snapshots", commit)
	for path, data := range files {
		blob := fmt.Sprintf("blobs/%x", path)
		writeTree(t, root, tree{blob: data})
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(snapshot, path)), 0o777))
		must(t, os.Symlink(filepath.Join(root, blob), filepath.Join(snapshot, path)))
	}
	if listing != nil {
		sizes := map[string]any{}
		for path, data := range listing {
			sizes[path] = map[string]int{"size": len(data)}
		}
		text, _ := json.Marshal(map[string]any{"format_version": 1, "files": sizes})
		writeTree(t, root, tree{"trees/" + commit + ".json": string(text)})
	}
	return snapshot
}

func TestOtherProgramsCopiesAreUsedInPlace(t *testing.T) {
	for _, tc := range []struct{ variable, value, dir string }{
		{"HF_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "~/x", "x/huggingface/hub"},
		{"HF_HOME", "$HOME/h", "h/hub"},
		{"HF_HUB_CACHE", "~/c", "c"},
		{"HUGGINGFACE_HUB_CACHE", "~/c", "c"},
		{"EXO_HOME", "e", "e/models"},
		{"EXO_DEFAULT_MODELS_DIR", "~/d", "d"},
		{"EXO_MODELS_DIRS", "~/a:~/b", "b"},
		{"EXO_MODELS_READ_ONLY_DIRS", "~/r", "r"},
	} {
		t.Run(tc.variable, func(t *testing.T) {
			s := newStandIn(t, sharded)
			t.Setenv(tc.variable, tc.value)
			source, dir := SourceExo, filepath.Join(s.dir, tc.dir, "Org--Model")
			if strings.HasPrefix(tc.variable, "EXO") {
				writeTree(t, dir, sharded)
			} else {
				source, dir = SourceHuggingFace, writeHFCache(t, filepath.Join(s.dir, tc.dir), sharded, nil)
			}
			h := s.open(t)
			equal(t, "path", resolve(t, h, "org/model", NeedAll), dir)
			equal(t, "requests", len(s.seen("")), 0)
			equal(t, "pulled path", pull(t, h, testRepo).Path, dir)
			equal(t, "list", listed(t, h), []string{"Org/Model " + source + " ready"})
			_, _, err := h.Remove(t.Context(), testRepo)
			wantError(t, err, dir)
			equal(t, "files", readTree(t, dir), sharded)
		})
	}
}

func TestIncompleteCopiesAreNotUsed(t *testing.T) {
	for name, tc := range map[string]struct{ files, listing tree }{
		"a missing shard":     {sharded.without("m #2.safetensors"), nil},
		"no tokenizer config": {sharded.without(tokenizerConfigFile), nil},
		"a missing template":  {sharded.without("chat_template.jinja"), sharded},
		"a begun template":    {sharded.without("chat_template.jinja").with(tree{"chat_template.jinja.partial": ""}), nil},
		"a truncated shard":   {sharded.with(tree{"m #2.safetensors": "x"}), sharded},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandIn(t, sharded)
			theirs := writeHFCache(t, filepath.Join(s.dir, ".cache/huggingface/hub"), tc.files, tc.listing)
			h := s.open(t)
			equal(t, "files", readTree(t, resolve(t, h, testRepo, NeedAll)), sharded)
			equal(t, "requests for a shard that was here", len(s.seen("m-1")), 0)
			_, _, err := h.Remove(t.Context(), testRepo)
			must(t, err)
			equal(t, "their files", readTree(t, theirs), tc.files)
		})
	}
}

func TestRemove(t *testing.T) {
	s := newStandIn(t, quantized)
	theirs := writeHFCache(t, filepath.Join(s.dir, ".cache/huggingface/hub"), tree{"m-F16.gguf": "x"}, nil)
	h := s.open(t)
	equal(t, "path", resolve(t, h, testRepo+":f16", NeedAll), filepath.Join(theirs, "m-F16.gguf"))
	dir := filepath.Dir(pull(t, h, testRepo).Path)
	pull(t, h, testRepo+":Q8_0")

	_, _, err := h.Remove(t.Context(), testRepo+":Q5_0")
	wantError(t, err, "not in exoc's cache")
	_, _, err = h.Remove(t.Context(), "..")
	wantError(t, err, "not a Hugging Face id")
	_, _, err = h.Remove(t.Context(), testRepo+":q8_0")
	must(t, err)
	equal(t, "files", readTree(t, dir), tree{"m-Q4_K_M.gguf": quantized["m-Q4_K_M.gguf"]})
	equal(t, "list", listed(t, h), []string{"Org/Model:F16 huggingface ready", "Org/Model:Q4_K_M exoc ready"})

	removed, kept, err := h.Remove(t.Context(), testRepo)
	must(t, err)
	equal(t, "removed and kept", []int{len(removed), len(kept)}, []int{1, 1})
	equal(t, "cache", namesIn(h.cache), []string{".locks"})
}
