package engine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/chat"

	"exoc/engine/weights"
)

func openText(t *testing.T, path string) *Text {
	t.Helper()
	text, err := OpenText(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(0, text.Close()) })
	return text
}

func endSet(t *Text) []int32 { return slices.Compact(slices.Sorted(slices.Values(t.EndTokens))) }

// All tiny models but the SentencePiece one were converted from the same tokenizer and template.
func TestConvertedModelsKeepTheirText(t *testing.T) {
	const sample = "hello there,  the user's\t<|im_end|>\r\n\n crème 抹茶 🍰 12345 if (x) { y++; }   "
	view := func(text *Text) []any {
		tokens := must(text.Tokenizer.Encode(sample))
		prompt := must(text.Dialect.Prompt(t.Context(), text.Template, chat.Conversation{Messages: []Message{{Role: "user", Content: "Hi"}}}))
		return []any{tokens, text.Tokenizer.Decode(tokens), len(text.Tokenizer.Prefix()), endSet(text), prompt}
	}
	want := view(openText(t, tinyModels+"llama-f32"))
	for _, path := range append(must(filepath.Glob(tinyModels+"*/*.gguf")), must(filepath.Glob(tinyModels+"*-mlx?"))...) {
		if filepath.Base(filepath.Dir(path)) == "llama-spm-gguf-f16" {
			continue
		}
		if diff := cmp.Diff(want, view(openText(t, path))); diff != "" {
			t.Errorf("%s (-folder +converted):\n%s", path, diff)
		}
	}
}

// textFolder has a tokenizer whose own end token is 2, and the given files.
func textFolder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		must(0, os.WriteFile(filepath.Join(dir, name), must(os.ReadFile(tinyModels+"llama-f32/"+name)), 0o600))
	}
	for name, text := range files {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestAFamilyWithoutATemplateGetsOurs(t *testing.T) {
	const config = `{"model_type": "deepseek_v4"}`
	for want, files := range map[string]map[string]string{
		"<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜><think>": {"config.json": config, "chat_template.jinja": "{{ thinking_mode|default('chat') }}"},
		"its own": {"config.json": config, "chat_template.jinja": "its own"},
	} {
		text := openText(t, textFolder(t, files))
		if got := must(text.Dialect.Prompt(t.Context(), text.Template, chat.Conversation{Messages: []Message{{Role: "user", Content: "Hi"}}})); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := GGUFTemplate(weights.Metadata{"general.architecture": "deepseek32"}); !strings.Contains(got, "<｜DSML｜function_calls>") {
		t.Errorf("a GGUF file gets %q", got)
	}
}

func TestFolderEndsAndDefaults(t *testing.T) {
	for _, tc := range []struct {
		name, config, generation string
		ends                     []int32
		sampling                 Sampling
	}{
		{"only the tokenizer's", `{"eos_token_id": null}`, `{}`, []int32{2}, Sampling{}},
		{"the union of all", `{"eos_token_id": 5, "text_config": {"eos_token_id": 6}}`, "\ufeff{\"eos_token_id\": [7, 0]}\r\n", []int32{0, 2, 5, 6, 7}, Sampling{}},
		{"greedy without do_sample", `{}`, `{"temperature": 0.6}`, []int32{2}, Sampling{}},
		{"a temperature of 1 by default", `{}`, `{"do_sample": true, "top_k": -1}`, []int32{2}, Sampling{Temperature: 1}},
		{
			"the makers' settings", `{}`, `{"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.25}`,
			[]int32{2}, Sampling{Temperature: 0.5, TopK: 20, TopP: 0.75, MinP: 0.25},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			text := openText(t, textFolder(t, map[string]string{"config.json": tc.config, "generation_config.json": tc.generation}))
			if !slices.Equal(endSet(text), tc.ends) || text.Defaults != tc.sampling {
				t.Errorf("got %v and %+v, want %v and %+v", text.EndTokens, text.Defaults, tc.ends, tc.sampling)
			}
		})
	}
}

func pieces(t *Text, ids []int32) (all []string) {
	for _, id := range ids {
		all = append(all, t.Tokenizer.Piece(id))
	}
	return all
}

func TestEndsAndBOSOfFamilies(t *testing.T) {
	const harmony = "<|start|>assistant<|channel|>analysis<|message|><|end|><|channel|>commentary<|channel|>final"
	file := func(name string) string { return string(must(os.ReadFile("token/testdata/" + name))) }
	for _, tc := range []struct {
		name         string
		files        map[string]string
		prefix, ends []string
	}{
		{"Kimi ends a turn though its config names only [EOS]", map[string]string{
			"tiktoken.model": file("kimi/tiktoken.model"), "tokenizer_config.json": file("kimi/tokenizer_config.json"), "chat_template.jinja": "<|im_end|>",
		}, nil, []string{"[EOS]", "<|im_end|>"}},
		{"Tekken needs no other file", map[string]string{"tekken.json": file("ministral/tekken.json")}, []string{"<s>"}, []string{"</s>"}},
		{"DeepSeek asks for BOS in the config", map[string]string{
			"tokenizer.json": file("deepseek.tokenizer.json"), "tokenizer_config.json": `{"add_bos_token": true, "bos_token": {"content": "<s>"}}`,
		}, []string{"<s>"}, nil},
		{"GPT-OSS goes on past the end of its reasoning", map[string]string{
			"tokenizer.json":        strings.ReplaceAll(file("minimax.tokenizer.json"), `"</s>"`, `"<|call|>"`),
			"tokenizer_config.json": `{"eos_token": "<|end|>"}`, "chat_template.jinja": harmony,
		}, nil, []string{"<|call|>"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := t.TempDir()
			for name, text := range tc.files {
				must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			}
			text := openText(t, dir)
			if prefix, ends := pieces(text, text.Tokenizer.Prefix()), pieces(text, endSet(text)); !slices.Equal(prefix, tc.prefix) || !slices.Equal(ends, tc.ends) {
				t.Errorf("got %q and %q, want %q and %q", prefix, ends, tc.prefix, tc.ends)
			}
		})
	}
}

func TestGGUFEndsAndDefaults(t *testing.T) {
	c := must(weights.Open(tinyModels + "llama-gguf-q4_0/model.gguf"))
	defer c.Close()
	c.Metadata["tokenizer.ggml.eot_token_id"], c.Metadata["tokenizer.ggml.eom_token_id"] = 8., 9.
	c.Metadata["general.sampling.temp"], c.Metadata["general.sampling.top_k"] = 0.5, 20.
	text := must(TextOf(c))
	defer text.Close()
	if !slices.Equal(endSet(text), []int32{0, 2, 8, 9}) || text.Defaults != (Sampling{Temperature: 0.5, TopK: 20}) {
		t.Errorf("got %v and %+v", text.EndTokens, text.Defaults)
	}
}

func TestBadText(t *testing.T) {
	for want, path := range map[string]string{
		"has no tokenizer.json":   t.TempDir(),
		"tokenizer.json: ":        textFolder(t, map[string]string{"tokenizer.json": `{"model": `}),
		"generation_config.json:": textFolder(t, map[string]string{"generation_config.json": `{"eos_token_id": "</s>"}`}),
	} {
		_, err := OpenText(path)
		wantError(t, err, want)
	}
}
