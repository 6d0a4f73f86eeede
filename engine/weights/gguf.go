package weights

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// partName matches the "-00001-of-00003.gguf" that ends each part of a split model.
var partName = regexp.MustCompile(`(?i)^(.*-)\d{5}(-of-(\d{5})\.gguf)$`)

// openGGUF opens all parts of a model, from the name of any.
func (c *Checkpoint) openGGUF() error {
	name, parts := partName.FindStringSubmatch(c.Path), 1
	if name != nil {
		parts, _ = strconv.Atoi(name[3]) // the pattern admits only digits
	}
	var tensors []*tensor
	for part := 1; part <= max(parts, 1); part++ {
		path := c.Path
		if name != nil {
			path = fmt.Sprintf("%s%05d%s", name[1], part, name[2])
		}
		f, size, err := c.open(path)
		if err != nil {
			return err
		}
		metadata, found, err := parseGGUF(f, size)
		if err != nil {
			return fmt.Errorf("%s: %w: %w", path, err, ErrDamaged)
		}
		if part == 1 {
			c.Metadata = metadata
		}
		number, _ := Lookup[float64](metadata, "split.no")
		count, _ := Lookup[float64](metadata, "split.count") // a merged file says 0
		if count = max(count, 1); number != float64(part-1) || count != float64(parts) {
			return fmt.Errorf("%s is part %v of %v; give all parts their own names, which end like -00001-of-%05.0f.gguf", path, number+1, count, count)
		}
		for _, t := range found {
			t.file = f
		}
		tensors = append(tensors, found...)
	}
	for _, t := range tensors {
		c.markPairedHeads(t)
		if err := c.add(hubName(t.name), t); err != nil {
			return err
		}
	}
	return nil
}

var hubModules = map[string]string{
	"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head",

	"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm",
	"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj", "attn_output": "self_attn.o_proj",
	"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm",
	"ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj",
}

// hubName turns "blk.3.attn_q.weight" into "model.layers.3.self_attn.q_proj.weight".
func hubName(name string) string {
	words := strings.Split(name, ".")
	if words[0] == "blk" {
		words[0] = "model.layers"
	}
	if module := len(words) - 2; module >= 0 && hubModules[words[module]] != "" {
		words[module] = hubModules[words[module]]
	}
	return strings.Join(words, ".")
}

// markPairedHeads notes where llama.cpp's converter has put each rotated pair of channels side by side.
func (c *Checkpoint) markPairedHeads(t *tensor) {
	family, _ := Lookup[string](c.Metadata, "general.architecture")
	heads, _ := Lookup[float64](c.Metadata, family+".attention.head_count")
	if kv, ok := Lookup[float64](c.Metadata, family+".attention.head_count_kv"); ok && strings.Contains(t.name, ".attn_k.") {
		heads = kv
	}
	rotated := strings.Contains(t.name, ".attn_q.") || strings.Contains(t.name, ".attn_k.")
	if rotated && (family == "llama" || family == "mistral3") && len(t.shape) > 0 &&
		heads >= 1 && heads <= float64(t.shape[0]) && t.shape[0]%(2*int(heads)) == 0 {
		t.pairedHead = t.shape[0] / int(heads)
	}
}
