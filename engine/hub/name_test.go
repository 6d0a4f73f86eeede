package hub

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestLocalNames(t *testing.T) {
	s := newStandIn(t, nil)
	t.Chdir(writeTree(t, s.dir, tree{
		"st/model.safetensors": "", "st/also.gguf": "", "text/tokenizer.json": "", "empty/README.md": "",
		"one/M.GGUF": "", "one/mmproj-F16.gguf": "", "one/._M.GGUF": "", "one/config.json": "",
		"stray/m.gguf": "", "stray/adapter.safetensors": "", "both/m.gguf": "", "both/weights.safetensors": "", "both/config.json": "",
		"bare/weights.safetensors": "", "two/m-Q4_0.gguf": "", "two/m-Q8_0.gguf": "", "a:b.gguf": "",
		"split/m-00001-of-00002.gguf": "", "split/m-00002-of-00002.gguf": "", "cut/m-00001-of-00002.gguf": "",
	}))
	h := s.open(t)
	for name, want := range map[string]string{
		"st": "st", "~/st/": "st", "text": "text", "one": "one/M.GGUF", "one/M.GGUF": "one/M.GGUF", "a:b.gguf": "a:b.gguf",
		"stray": "stray/m.gguf", "both": "both", "bare": "bare",
		"two:q8_0": "two/m-Q8_0.gguf", "split": "split/m-00001-of-00002.gguf", "split/m-00002-of-00002.gguf": "split/m-00001-of-00002.gguf",
	} {
		equal(t, name, resolve(t, h, name, NeedAll), filepath.Join(s.dir, want))
	}
	for name, want := range map[string]string{
		"./gone": "does not exist", "~/gone": "does not exist", "a/b/c": "does not exist", "one/gone.Gguf": "does not exist", "gone/": "does not exist",
		"two": ":Q4_0 :Q8_0", "empty": "holds no model", "cut": "m-00002-of-00002.gguf", "st/model.safetensors": "give its folder",
		"": "not a Hugging Face id", "a b": "not a Hugging Face id", "a--b": "not a Hugging Face id", "a/b:": "not a Hugging Face id",
		"a/b:../x": "not a Hugging Face id", "a\nb": "not a Hugging Face id",
	} {
		_, err := h.Resolve(t.Context(), name, NeedAll)
		wantError(t, err, want)
	}
	equal(t, "requests", len(s.seen("")), 0)
}

func TestGGUFTag(t *testing.T) {
	for file, want := range map[string]string{
		"Llama-3.2-1B-Instruct-Q4_K_M.gguf":           "Q4_K_M",
		"mistral-7b-v0.1.Q4_0.gguf":                   "Q4_0",
		"qwen2.5-7b-instruct-fp16.gguf":               "FP16",
		"ggml-model_q8_0.gguf":                        "Q8_0",
		"Qwen3-4B-BF16.gguf":                          "BF16",
		"Qwen3-4B-UD-Q4_K_XL.gguf":                    "UD-Q4_K_XL",
		"m.i1-IQ4_XS.gguf":                            "IQ4_XS",
		"m-Q4_0_4_4.gguf":                             "Q4_0_4_4",
		"m-Q4_K_M-imat.gguf":                          "Q4_K_M",
		"Model-BF16-Q6_K.gguf":                        "Q6_K",
		"gpt-oss-20b-mxfp4.gguf":                      "MXFP4",
		"UD-Q2_K_XL/m-UD-Q2_K_XL-00002-of-00005.gguf": "UD-Q2_K_XL",
		"Q8_0/m-00001-of-00002.gguf":                  "Q8_0",
		"model.gguf":                                  "model",
	} {
		equal(t, file, parseGGUFName(file).tag, want)
	}
}

func TestGroupingPartsTakesLinearMemory(t *testing.T) {
	const count = 1000
	paths := parseGGUFName(fmt.Sprintf("m-00001-of-%05d.gguf", count)).parts()
	if allocations := testing.AllocsPerRun(1, func() { equal(t, "models", len(ggufModels(paths)), 1) }); allocations > 100*count {
		t.Errorf("%d parts take %.0f allocations", count, allocations)
	}
}

func FuzzNamesStayInTheCache(f *testing.F) {
	for _, name := range []string{"a/b:Q8_0", "hf.co/a/b", "../a", "a/b:x/../..", "a/m-00001-of-00003.gguf"} {
		f.Add(name, []byte(nil))
	}
	f.Add(strings.Join(slices.Sorted(maps.Keys(sharded)), "\n"), []byte(sharded[indexFile]))
	f.Add("model_index.json\ntransformer/a.safetensors\nvae/a.safetensors\ntext_encoder/model.safetensors.index.json\ntext_encoder/a.safetensors\ntokenizer/merges.txt",
		[]byte(`{"weight_map": {"a": "a.safetensors"}}`))
	h := &Hub{cache: "/cache"}
	f.Fuzz(func(t *testing.T, name string, index []byte) {
		listed := slices.DeleteFunc(strings.Split(name, "\n"), func(path string) bool { return !safePath(path) })
		for _, need := range []Need{NeedAll, NeedTokenizer, NeedDrafter} {
			s, err := selectFiles(listed, "", need, nil, func(string) ([]byte, error) { return index, nil })
			if err == nil && slices.ContainsFunc(s.paths, func(path string) bool { return !slices.Contains(listed, path) }) {
				t.Errorf("%q are chosen from %q", s.paths, listed)
			}
		}
		if id, err := parseID(name); err == nil {
			repo := h.repository(id.repo)
			if filepath.Dir(string(repo)) != h.cache || filepath.Dir(repo.staging(id.tag)) != repo.path("partial") {
				t.Errorf("%q is staged in %s", name, repo.staging(id.tag))
			}
		}
		for _, part := range parseGGUFName(name).parts() {
			if safePath(name) && !strings.HasPrefix(filepath.Join(h.cache, part), h.cache+"/") {
				t.Errorf("%q has the part %q", name, part)
			}
		}
	})
}
