package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type edit func([]byte) []byte

func halve(b []byte) []byte { return b[:len(b)/2] }

func zeroHalf(b []byte) []byte {
	clear(b[len(b)/2:])
	return b
}

func overwrite(from, to int) edit {
	return func(b []byte) []byte {
		copy(b[from:], bytes.Repeat([]byte{0xff}, min(to, len(b))-from))
		return b
	}
}

func replace(old, with string) edit {
	return func(b []byte) []byte { return bytes.Replace(b, []byte(old), []byte(with), 1) }
}

// copyModel copies a tiny model to dir, and edits one of its files.
func copyModel(t *testing.T, dir, file string, change edit) string {
	check(t, os.CopyFS(dir, os.DirFS(tinyModels+filepath.Dir(file))))
	path := filepath.Join(dir, filepath.Base(file))
	data, err := os.ReadFile(path)
	check(t, err, os.WriteFile(path, change(data), 0o644), os.Remove(filepath.Join(dir, "expected.safetensors")))
	return dir
}

func TestBadModelFiles(t *testing.T) {
	const weights, gguf, config = "llama-f32/model.safetensors", "llama-gguf-q4_0/model.gguf", "llama-f32/config.json"
	for _, tc := range []struct {
		name, file string
		change     edit
		want       string
		damaged    bool
	}{
		{"truncated weights", weights, halve, "model.safetensors", true},
		{"corrupt header", weights, overwrite(20, 60), "model.safetensors", true},
		{"corrupt weights", weights, overwrite(100_000, 1<<30), "not finite", true},
		{"truncated GGUF", gguf, halve, "model.gguf", true},
		{"weights that end in zeros", weights, zeroHalf, "only zeros", true},
		{"GGUF that ends in zeros", gguf, zeroHalf, "only zeros", true},
		{"corrupt GGUF", gguf, overwrite(8, 200), "model.gguf", true},
		{"truncated config", config, halve, "config.json", true},
		{"truncated tokenizer", "llama-f32/tokenizer.json", halve, "damaged", true},
		{"truncated tokenizer config", "llama-f32/tokenizer_config.json", halve, "tokenizer_config.json", true},
		{"another width", config, replace("160", "192"), "not of one model", false},
		{"more layers", config, replace(`layers": 3`, `layers": 4`), "not of one model", false},
		{"fewer layers", config, replace(`layers": 3`, `layers": 2`), "not of one model", false},
		{"another family", config, replace(`"llama"`, `"camel"`), `"camel" is not supported`, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			cache, commit := t.TempDir(), strings.Repeat("1", 40)
			repository := filepath.Join(cache, "models--a--b")
			dir := copyModel(t, filepath.Join(repository, "snapshots", commit), tc.file, tc.change)
			check(t, os.Mkdir(filepath.Join(repository, "refs"), 0o755), os.WriteFile(filepath.Join(repository, "refs", "main"), []byte(commit), 0o644))
			t.Setenv("HF_HUB_CACHE", cache)
			t.Setenv("EXOC_HOME", t.TempDir())
			for _, flags := range []string{"", "--shards 2", "--shards 2 --split pipeline"} {
				r := exoc("", "run "+flags, dir, "hi")
				if r.refused(t, tc.want); strings.Contains(r.stderr, "exoc pull") {
					t.Errorf("a folder cannot be pulled: %s", r.stderr)
				}
			}
			if tc.damaged {
				exoc("", "run a/b hi").refused(t, tc.want, "exoc pull a/b\n")
			}
		})
	}
}

func TestPromptBeyondTheContext(t *testing.T) {
	for _, tc := range []struct {
		bytes       int
		flags, want string
	}{
		{600, "", "context of 512"},
		{32, "--raw --context 32 --shards 2", "context of 32"},
		{60e6, "", "shorten it"},
		{60e6, "--raw", "context of 512"},
		{maxInputBytes + 1, "", "larger than 64 MiB"},
	} {
		exoc(strings.Repeat("7 ", tc.bytes)[:tc.bytes], "run TINY "+tc.flags).refused(t, tc.want)
	}
}

func TestModelBeyondMemory(t *testing.T) {
	dir := copyModel(t, t.TempDir(), "llama-f32/config.json", replace("512", "16777216"))
	exoc("", "bench decode --context 16777216 --batch 1024", dir).refused(t, "not enough memory", "is free")
}

func TestEndlessTemplate(t *testing.T) {
	t.Parallel()
	for _, template := range []string{
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
		strings.Repeat("{% for i in range(9999) %}", 4) + strings.Repeat("{% endfor %}", 4),
	} {
		dir := copyModel(t, t.TempDir(), "llama-f32/tokenizer_config.json", replace(`"{% for`, `"`+template+"{% for"))
		exoc("", "run", dir, "hi").refused(t, "chat template")
	}
}
