package weights

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"exoc/engine/op"
)

// Rounding says how to quantize the matrices that a checkpoint has in 16 or 32 bits. The zero value leaves them all.
type Rounding struct {
	// Format is "q4", "q8", "mxfp8" or "none". Shared, if set, takes its place for shared experts.
	Format, Shared string
	// Ignore has patterns for modules to leave. Each is whole words of a name, in which * stands for any text.
	Ignore []string
}

// neverRounded are small modules that choose or mix, where an error is out of all proportion to the bytes saved.
var neverRounded = []string{"gate", "shared_expert_gate", "attn_hc", "ffn_hc", "hc_head", "indexer.weights_proj", "position_embedding", "relative_attention_bias"}

// delicate are modules that suffer most, and keep 8 bits: embeddings, the head, an image transformer's ends,
// and Qwen-Image's modulation of the picture, whose error grows with every step.
var delicate = regexp.MustCompile(`embed_tokens|\b(lm_head|token_embedding|img_mod)\b|^(shared|x_embedder|img_in|context_embedder|txt_in|time_text_embed|norm_out|proj_out)\b`)

const sharedExperts = "shared_experts"

// matches reports whether a pattern is some of the words of a module's name.
func matches(module, pattern string) bool {
	if !strings.Contains(pattern, "*") && !strings.Contains(module, pattern) {
		return false
	}
	rest, found := "."+module+".", true
	for text := range strings.SplitSeq("."+pattern+".", "*") {
		if _, rest, found = strings.Cut(rest, text); !found {
			break
		}
	}
	return found
}

// formatOf returns what becomes of a module of floats.
func (r Rounding) formatOf(module string, columns int) (f op.Format, rounded bool) {
	name, matched := r.Format, func(pattern string) bool { return matches(module, pattern) }
	switch {
	case columns%quantizeGroup != 0 || slices.ContainsFunc(neverRounded, matched) || slices.ContainsFunc(r.Ignore, matched):
		return f, false
	case matched(sharedExperts):
		name = cmp.Or(r.Shared, name)
	case name == "q4" && delicate.MatchString(module):
		name = "q8"
	}
	f, rounded = roundedFormats[name]
	return f, rounded
}

// Active reports whether it asks for any rounding.
func (r Rounding) Active() bool {
	return roundedFormats[r.Format].Quantized() || roundedFormats[r.Shared].Quantized()
}

// Quantize returns a source whose float matrices are rounded as they are read. Each group is rounded by itself,
// so a rank's share is that of the whole.
func Quantize(s Source, r Rounding) Source {
	if !r.Active() {
		return s
	}
	return quantizer{s, r}
}

type quantizer struct {
	Source
	Rounding
}

func (q quantizer) Matrix(module string, rows, columns int) (op.Matrix, error) {
	m, err := q.Source.Matrix(module, rows, columns)
	if err != nil {
		return nil, err
	}
	stored := m
	if turned, ok := m.(transposedMatrix); ok { // which may be floats made of codes
		stored = turned.source
	}
	if !stored.Format().Quantized() {
		if f, rounded := q.formatOf(module, columns); rounded {
			return quantized{m, f}, nil
		}
	}
	return m, nil
}

// CheckRounding returns an error if some part of r would do nothing to the model, which may have other components.
func (c *Checkpoint) CheckRounding(r Rounding, others ...*Checkpoint) error {
	if !r.Active() {
		return nil
	}
	unmatched, kinds := slices.Clone(r.Ignore), map[string]bool{}
	var coded, floats, changed, shared bool
	note := func(module string, t *tensor) bool {
		unmatched = slices.DeleteFunc(unmatched, func(pattern string) bool { return matches(module, pattern) })
		name := strings.TrimRight(module, "."+digits)
		kinds[name[strings.LastIndexByte(name, '.')+1:]] = true
		if _, float := floatTypes[t.kind]; !float {
			coded = true
		} else if _, rounded := (Rounding{Format: "q8"}).formatOf(module, t.shape[1]); rounded {
			_, rounded = r.formatOf(module, t.shape[1])
			floats, changed = true, changed || rounded
			shared = shared || matches(module, sharedExperts) && (rounded || r.Shared == "none")
		}
		return true
	}
	for _, part := range append(others, c) {
		part.modules(note)
	}
	switch {
	case len(unmatched) > 0:
		return fmt.Errorf("the pattern %q matches no module to leave unquantized; use whole words of a name such as model.layers.0.self_attn.o_proj, "+
			"with * for any text; this model's modules end in %s", unmatched[0], strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
	case coded && !floats:
		return errors.New("the model is already quantized throughout; do not ask to quantize it")
	case r.Shared != "" && !shared:
		return errors.New("the model has no shared experts in 16 or 32 bits that are not ignored; leave their quantization out")
	case floats && !changed:
		return errors.New("every module that could be quantized is to be left as it is; ignore fewer, or do not ask to quantize")
	}
	return nil
}

// modules yields the matrices of the text model, each with the tensor that it is made of.
func (c *Checkpoint) modules(yield func(string, *tensor) bool) {
	each := func(module string, t *tensor) bool {
		return t == nil || len(t.shape) != 2 || c.layout.needless(t.name) || yield(module, t)
	}
	for name, t := range c.tensors {
		if module, ok := strings.CutSuffix(strings.TrimSuffix(name, "_packed"), ".weight"); ok && !strings.Contains(name, "_transposed.") && !each(module, t) {
			return
		}
	}
	for module, from := range c.transposed {
		if !each(module, c.tensors[from.source+".weight"]) {
			return
		}
	}
}
