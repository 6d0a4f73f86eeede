package weights

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"exoc/engine/op"
)

// Limits on what a header may claim, far above the 384 experts and 200,000 tensors of a Kimi.
const (
	maxStacked = 1 << 12
	maxTensors = 1 << 21
)

const (
	canonicalLayers = "model.layers."
	digits          = "0123456789"
)

// A rule gives tensors a name that is nearer to the canonical one. A pattern that ends in a dot
// matches every tensor of a module, and so cuts codes, scales and biases alike. A # stands for a
// number; where only `to` has one, it counts the matrices of a stack.
//
// Rules apply in their order, each to the results of those before it. Neighbours with the same
// `from` all apply: each takes its part of the tensor.
type rule struct {
	from, to string
	view     view
}

// layout is how one checkpoint differs from the canonical vocabulary.
type layout struct {
	layers  string                 // what stands before a layer's number
	outside []rule                 // for the tensors of no layer
	inside  func(layer int) []rule // for what follows a layer's number
	// moved puts some tensors of no layer in one, before all other rules.
	moved []rule
	// certain has rules that hold of the files even if no tensor shows it.
	certain []rule
	// drafting is the layers that only predict further tokens.
	drafting op.Range
	// needless reports whether text generation can do without a tensor.
	needless func(name string) bool
	// offsetNorms is set if a norm multiplies by its stored weight plus one.
	offsetNorms bool
	// convolutions is set if their weights count as matrices.
	convolutions bool

	applied map[[2]string]bool // the rules that some tensor has matched
}

// rewrite returns the name that a pair of patterns makes of one, with any # left that `from` lacks.
func rewrite(name, from, to string) (string, bool) {
	before, after, numbered := strings.Cut(from, "#")
	rest, ok := strings.CutPrefix(name, before)
	if !ok {
		return "", false
	}
	if numbered {
		number := rest[:len(rest)-len(strings.TrimLeft(rest, digits))]
		if rest, ok = strings.CutPrefix(rest[len(number):], after); !ok || number == "" {
			return "", false
		}
		to = strings.Replace(to, "#", number, 1)
	}
	return to + rest, rest == "" || strings.HasSuffix(from, ".")
}

// cutLayer splits a name around the number of its layer.
func cutLayer(name, layers string) (layer int, rest string, ok bool) {
	rest, inside := strings.CutPrefix(name, layers)
	number, rest, _ := strings.Cut(rest, ".")
	layer, err := strconv.Atoi(number)
	return layer, rest, inside && err == nil && layer >= 0
}

// arrange presents the files' tensors in the canonical vocabulary.
func (c *Checkpoint) arrange(l layout, tensors []*tensor) error {
	c.layout, c.layout.applied = l, map[[2]string]bool{}
	c.tensors, c.transposed = make(map[string]*tensor, len(tensors)), map[string]transposition{}
	c.biases = map[string]bool{}
	var rules []rule
	current, prefix := -1, ""
	for _, t := range tensors {
		layer, rest, inside := cutLayer(move(t.name, l.moved, false), l.layers)
		t.used = l.needless(t.name) || inside && layer >= l.drafting.Start && layer < l.drafting.End
		var err error
		if inside {
			if layer != current {
				current, prefix, rules = layer, fmt.Sprint(canonicalLayers, layer, "."), l.inside(layer)
			}
			err = c.place(t, prefix, rest, rules)
		} else {
			err = c.place(t, "", t.name, l.outside)
		}
		if err != nil && !t.used { // the model can do without it, and a drafter will miss it
			return err
		}
	}
	return nil
}

// move applies the last rule that fits a name, or with back undoes it.
func move(name string, rules []rule, back bool) string {
	result := name
	for _, r := range rules {
		if back {
			r.from, r.to = r.to, r.from
		}
		if moved, ok := rewrite(name, r.from, r.to); ok {
			result = moved
		}
	}
	return result
}

// place adds what the rules make of a tensor.
func (c *Checkpoint) place(t *tensor, prefix, name string, rules []rule) error {
	first := slices.IndexFunc(rules, func(r rule) bool { _, ok := rewrite(name, r.from, r.to); return ok })
	if first < 0 {
		return c.add(prefix+name, t)
	}
	end := first + 1
	for end < len(rules) && rules[end].from == rules[first].from {
		end++
	}
	for _, r := range rules[first:end] {
		c.layout.applied[[2]string{r.from, r.to}] = true
		name, _ := rewrite(name, r.from, r.to)
		stacked := strings.Contains(r.to, "#") && !strings.Contains(r.from, "#")
		if (r.view != nil || stacked) && strings.HasSuffix(name, ".weight_shape") { // which no part has
			continue
		}
		part := *t
		if r.view != nil && !r.view(&part) || stacked && (len(part.shape) < 2 || part.shape[0] > maxStacked) {
			return fmt.Errorf("%s: the tensor %q has the shape %v, which does not fit the config; they are not of one model", t.file.Name(), t.name, t.shape)
		}
		if !stacked {
			if err := c.place(&part, prefix, name, rules[end:]); err != nil {
				return err
			}
			continue
		}
		for i := range part.shape[0] {
			if err := c.place(part.entry(i), prefix, strings.Replace(name, "#", strconv.Itoa(i), 1), rules[end:]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Checkpoint) add(name string, t *tensor) error {
	switch other := c.tensors[name]; {
	case other != nil && other.name == t.name:
		return fmt.Errorf("%s and %s both hold the tensor %q; keep the files of one model only", other.file.Name(), t.file.Name(), t.name)
	case other != nil:
		return fmt.Errorf("%s has the same weights twice, as %q and as %q; keep the files of one model only", c.Path, other.name, t.name)
	case len(c.tensors) >= maxTensors:
		return fmt.Errorf("%s has more than %d tensors: %w", c.Path, maxTensors, ErrDamaged)
	}
	c.tensors[name] = t
	if strings.HasSuffix(name, ".bias") && !t.used {
		c.biases[unnumbered(name)] = true
	}
	c.noteTransposed(name)
	return nil
}

// unnumbered returns what a name has in common with those of other layers and experts.
func unnumbered(name string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(name, "."), func(word string) bool { return strings.Trim(word, digits) == "" }), ".")
}

// fileName returns what the files would call a tensor that they lack. It runs the rules backwards:
// those that other tensors have matched, and then any that no file of the kind is without.
func (c *Checkpoint) fileName(name string) string {
	l, prefix, rules := &c.layout, "", c.layout.outside
	layer, rest, inside := cutLayer(c.untransposed(name), canonicalLayers)
	if inside {
		name, prefix, rules = rest, fmt.Sprint(l.layers, layer, "."), l.inside(layer)
	}
	undo := func(chosen func(rule) bool) {
		for _, r := range slices.Backward(rules) {
			if earlier, ok := rewrite(name, r.to, r.from); ok && chosen(r) {
				name = earlier
			}
		}
	}
	undo(func(r rule) bool {
		return l.applied[[2]string{r.from, r.to}] || slices.ContainsFunc(l.certain, func(c rule) bool { return c.from == r.from })
	})
	undo(func(r rule) bool { return !inside || c.gguf && r.view == nil })
	return move(prefix+name, l.moved, true)
}

// spare marks modules or tensors that a file may have although the model does not use them.
func spare(names ...string) (rules []rule) {
	for _, name := range names {
		rules = append(rules, rule{name, name, func(t *tensor) bool { t.used = true; return true }})
	}
	return rules
}

// sharedKV is for a layer of Gemma 4 that uses the keys and values of an earlier one.
var sharedKV = spare("self_attn.k_proj.", "self_attn.v_proj.", "self_attn.k_norm.")

// named returns a test for the names of tensors.
func named(tensors []*tensor) func(name string) bool {
	names := make(map[string]bool, len(tensors))
	for _, t := range tensors {
		names[t.name] = true
	}
	return func(name string) bool { return names[name] }
}
