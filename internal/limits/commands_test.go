package limits

import (
	"io"
	"path/filepath"
	"strings"
)

var commandLimits = []limit{
	{"prose", 64 << 20, "64 MiB", tokenizes(prose)},
	{"one word", 64 << 20, "", tokenizes("the")},
	{"prompts", 20_000, "", func(r *rig, n int) error {
		return r.run(strings.NewReader(strings.Repeat(`{"prompt": "a"}`+"\n", n)), "run", tiny, "--prompts", "-", "--raw", "--max-tokens", "1")
	}},
	{"shards", 32, "32", runsWith("--shards")},
	{"chunk", 1024, "1024", runsWith("--chunk")},
	{"guesses", 15, "15", runsWith("--draft-depth")},
	{"batch", 1024, "1024", func(r *rig, n int) error {
		return r.run(strings.NewReader(strings.Repeat(`{"prompt": "a"}`+"\n", min(n, 1024))), "run", tiny, "--prompts", "-", "--max-tokens", "4", "--batch", number(n))
	}},
	{"machines", 256, "256 machines", func(r *rig, n int) error {
		const file = "[[machine]]\nname = 'a'\ncount = %d\nmemory = '24 GiB'\nbandwidth = '100 GB/s'\n[[link]]\nlatency = '50us'\nbandwidth = '10 Gb/s'\n"
		return r.run(nil, "plan", tiny, "--machines", r.file("machines.toml", text(file, n)))
	}},
	{"template source", 1 << 20, "1 MiB", func(r *rig, n int) error { return r.render(filled("", "{{ a ~ 'b' }}\n", "", n), text("{}")) }},
	{"template variables", 32 << 20, "limit of 32 MiB|input is larger than 64 MiB", func(r *rig, n int) error { return r.render(text("{{ a }}"), filled(`{"a": "`, prose, `"}`, n)) }},
	{"template nesting", 256, "256 deep", func(r *rig, n int) error {
		return r.render(text("{{ a | tojson }}"), text(`{"a": %s}`, nested("[", "", "]", n-1)))
	}},
	{"template output", 64 << 20, "limit of 64 MiB|exceeds 67108864-byte", func(r *rig, n int) error {
		return r.render(text("{{ a * (n // 64) }}{{ 'a' * (n %% 64) }}"), text(`{"a": "%-64s", "n": %d}`, prose, n))
	}},
	{"token", 4096, "4096", func(r *rig, n int) error { return r.spell(`"a": 0, "`+letters(n)+`": 1`, "") }},
	{"added token", 512, "512", func(r *rig, n int) error { return r.spell(`"a": 0`, `{"content": "`+letters(n-1)+`b"}`) }},
	{"tokens", 1 << 22, "4194303", func(r *rig, n int) error { return r.spell(list(`"§": §`, min(n, 1<<23)), "") }},
}

func tokenizes(unit string) func(*rig, int) error {
	return func(r *rig, n int) error { return r.run(filled("", unit, "", n), "tokenize", tiny) }
}

func runsWith(flag string) func(*rig, int) error {
	return func(r *rig, n int) error {
		return r.run(nil, "run", tiny, "Hello", "--max-tokens", "4", flag, number(n))
	}
}

func (r *rig) render(template, variables io.Reader) error {
	model := r.model(nil)
	r.file("model/chat_template.jinja", template)
	return r.run(variables, "tokenize", model, "--chat", "-")
}

// spell tokenizes a megabyte of one letter with some tokens.
func (r *rig) spell(vocabulary, added string) error {
	file := r.file("words/tokenizer.json", text(`{"decoder": {"type": "ByteLevel"}, "added_tokens": [%s], "model": {"vocab": {%s}, "merges": []}}`, added, vocabulary))
	return r.run(filled("", "a", "", 1<<20), "tokenize", filepath.Dir(file))
}
