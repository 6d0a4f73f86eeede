package token

import (
	"strings"
	"testing"
)

// tokensAsGGUF keeps the tokens as llama.cpp's converter does, and pads them.
func tokensAsGGUF(source *Tokenizer, model, pre string) GGUF {
	g := GGUF{Model: model, Pre: pre}
	g.BOS, _ = source.ID("<s>")
	g.Unknown, _ = source.ID("<unk>")
	add := func(piece string, kind int32) {
		g.Tokens, g.Types, g.Scores = append(g.Tokens, piece), append(g.Types, kind), append(g.Scores, -float32(len(g.Tokens)))
	}
	for id := range int32(source.Size()) {
		switch _, added := source.added.byID[id]; {
		case source.Special(id):
			add(source.Piece(id), typeControl)
		case added:
			add(source.Piece(id), typeUserDefined)
		default:
			add(source.Piece(id), 1)
		}
	}
	add("[PAD]", typeUnused)
	return g
}

func asGGUF(t testing.TB, folder, name, model, pre string) GGUF {
	g := tokensAsGGUF(load(t, folder, name), model, pre)
	if model != "llama" {
		merges := &readJSON[*jsonFile](t, tokenizerPath(folder, name)).Model.Merges
		text, start := merges.text.String(), uint32(0)
		for ends := merges.ends; len(ends) > 0; start, ends = ends[1], ends[2:] {
			g.Merges = append(g.Merges, text[start:ends[0]]+" "+text[ends[0]:ends[1]])
		}
	}
	return g
}

func checkGGUF(t *testing.T, g GGUF, folder, name string) {
	tokenizer, err := FromGGUF(g)
	if err != nil {
		t.Fatal(err)
	}
	checkCases(t, tokenizer, folder, name)
}

func TestGGUFMatchesTokenizersLibrary(t *testing.T) {
	for name, pre := range map[string]string{
		"gpt2": "gpt-2", "smollm2": "smollm", "llama3": "llama-bpe", "qwen2": "qwen2", "tekken": "tekken",
		"qwen35": "qwen35", "minimax": "minimax-m2", "deepseek": "deepseek-v3",
	} {
		t.Run(name, func(t *testing.T) { checkGGUF(t, asGGUF(t, "testdata", name, "gpt2", pre), "testdata", name) })
	}
	for name, kind := range map[string][2]string{"llama3": {"gpt2", "glm4"}, "o200k": {"gpt2", "gpt-4o"}, "gemma": {"gemma4", ""}} {
		t.Run(name+" as "+kind[0]+kind[1], func(t *testing.T) {
			g := asGGUF(t, "testdata", name, kind[0], kind[1])
			g.AddBOS = new(name != "gemma") // all three have a BOS, and Gemma 4 keeps it whatever its file says
			checkGGUF(t, g, "testdata", name)
		})
	}
	for pre, name := range map[string]string{"glm5": "llama3", "pixtral": "tekken", "joyai-llm": "deepseek"} {
		t.Run(pre, func(t *testing.T) {
			g := asGGUF(t, "testdata", name, "gpt2", pre)
			g.AddBOS = new(name != "deepseek")
			checkGGUF(t, g, "testdata", name)
		})
	}
	t.Run("kimi", func(t *testing.T) {
		checkGGUF(t, tokensAsGGUF(loadKimi(t, "testdata"), "gpt2", "kimi-k2"), "testdata", "kimi")
	})
	for name, prefix := range map[string]*bool{"llama2": nil, "metaspace-never": new(false), "gemma": new(false)} {
		t.Run(name, func(t *testing.T) {
			g := asGGUF(t, "testdata", name, "llama", "default")
			g.AddSpacePrefix = prefix
			checkGGUF(t, g, "testdata", name)
		})
	}
}

func TestGGUFCanTurnBOSOff(t *testing.T) {
	g := asGGUF(t, "testdata", "llama3", "gpt2", "llama-bpe")
	g.AddBOS = new(false)
	if tokenizer, err := FromGGUF(g); err != nil || len(tokenizer.Prefix()) != 0 {
		t.Errorf("want no prefix; error %v", err)
	}
}

func TestFromGGUFRefusesByName(t *testing.T) {
	for mentions, damage := range map[string]func(*GGUF){
		`model "bert"`:           func(g *GGUF) { g.Model = "bert" },
		`pre-tokenizer "falcon"`: func(g *GGUF) { g.Pre = "falcon" },
		"add_space_prefix":       func(g *GGUF) { g.AddSpacePrefix = new(true) },
		"no merges":              func(g *GGUF) { g.Merges = nil },
		"vocabulary lacks":       func(g *GGUF) { g.Merges[0] = "no such" },
		"3 token types":          func(g *GGUF) { g.Types = g.Types[:3] },
		"0 scores":               func(g *GGUF) { g.Model, g.Scores = "llama", nil },
		"BOS token's id 9999":    func(g *GGUF) { g.BOS = 9999 },
		"unknown token's id -7":  func(g *GGUF) { g.Model, g.Unknown = "llama", -7 },
		"not UTF-8":              func(g *GGUF) { g.Tokens[g.BOS] = "\x80" },
	} {
		g := asGGUF(t, "testdata", "llama3", "gpt2", "llama-bpe")
		damage(&g)
		if _, err := FromGGUF(g); err == nil || !strings.Contains(err.Error(), mentions) {
			t.Errorf("error %v, want %q", err, mentions)
		}
	}
}
