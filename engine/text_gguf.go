package engine

import (
	"cmp"

	"exoc/engine/chat"
	"exoc/engine/op"
	"exoc/engine/token"
	"exoc/engine/weights"
)

// ggufEnds are the end tokens of families that have more than GGUF has keys for.
var ggufEnds = []string{
	"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>",
	"<eos>", "<end_of_turn>", "<turn|>", "[EOS]", "[e~[", "<｜end▁of▁sentence｜>",
}

func convert[T int32 | float32](m weights.Metadata, key string) (values []T) {
	numbers, _ := weights.Lookup[[]float64](m, key)
	for _, x := range numbers {
		values = append(values, T(x))
	}
	return values
}

func ggufText(m weights.Metadata) (*Text, error) {
	const prefix = "tokenizer.ggml."
	id := func(name string) int32 {
		if x, ok := weights.Lookup[float64](m, prefix+name+"_token_id"); ok {
			return int32(x)
		}
		return -1
	}
	flag := func(name string) *bool {
		if on, ok := weights.Lookup[bool](m, prefix+name); ok {
			return &on
		}
		return nil
	}
	g := token.GGUF{
		Types: convert[int32](m, prefix+"token_type"), Scores: convert[float32](m, prefix+"scores"),
		BOS: id("bos"), Unknown: id("unknown"), AddBOS: flag("add_bos_token"), AddSpacePrefix: flag("add_space_prefix"),
	}
	if add := flag("add_eos_token"); add != nil && *add && id("eos") >= 0 {
		g.Suffix = []int32{id("eos")}
	}
	g.Model, _ = weights.Lookup[string](m, prefix+"model")
	g.Pre, _ = weights.Lookup[string](m, prefix+"pre")
	g.Tokens, _ = weights.Lookup[[]string](m, prefix+"tokens")
	g.Merges, _ = weights.Lookup[[]string](m, prefix+"merges")
	tokenizer, err := token.FromGGUF(g)
	if err != nil {
		return nil, err
	}

	t := &Text{Tokenizer: tokenizer, Defaults: ggufSampling(m)}
	for _, name := range []string{"eos", "eot", "eom"} {
		if end := id(name); end >= 0 {
			t.EndTokens = append(t.EndTokens, end)
		}
	}
	t.addEnds(ggufEnds...)
	specials := map[string]string{}
	for variable, name := range map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"} {
		if i := int(id(name)); i >= 0 && i < len(g.Tokens) {
			specials[variable] = g.Tokens[i]
		}
	}
	const lastToken = 3
	architecture, _ := weights.Lookup[string](m, "general.architecture")
	if pooling, _ := weights.Lookup[float64](m, architecture+".pooling_type"); pooling != 0 && pooling != lastToken {
		t.pooling = errPooling
	}
	t.setTemplate(GGUFTemplate(m), specials)
	return t, nil
}

// GGUFTemplate returns a GGUF file's chat template, or the built-in one of its family if it has none.
func GGUFTemplate(m weights.Metadata) string {
	source, _ := weights.Lookup[string](m, "tokenizer.chat_template")
	architecture, _ := weights.Lookup[string](m, "general.architecture")
	return cmp.Or(source, chat.Builtin(architecture))
}

func ggufSampling(m weights.Metadata) op.Sampling {
	setting := func(name string) float32 {
		x, _ := weights.Lookup[float64](m, "general.sampling."+name)
		return float32(x)
	}
	return op.Sampling{
		Temperature: setting("temp"), TopK: max(int32(setting("top_k")), 0), TopP: setting("top_p"), MinP: setting("min_p"), RepeatPenalty: setting("penalty_repeat"),
	}
}
