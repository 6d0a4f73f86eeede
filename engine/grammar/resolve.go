package grammar

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// A clause is schema objects whose own keywords must all hold. It leaves out $ref, allOf, anyOf and
// oneOf, which a resolver multiplies out into a list of clauses.
type clause []*value

type resolver struct {
	work      *budget
	document  *value
	schemas   map[string]*Schema // by their sources, which ends recursion
	clauses   map[*value][]clause
	expanding map[*value]bool
	patterns  map[string]language
	shapes    []*shape
	oneOfs    []*value
}

const shapeCost = 500

func resolve(work *budget, document *value) (*Schema, error) {
	r := &resolver{
		work: work, document: document, schemas: map[string]*Schema{},
		clauses: map[*value][]clause{}, expanding: map[*value]bool{}, patterns: map[string]language{},
	}
	s, err := r.schema(document)
	// What looks into other schemas waits until those that recur are whole.
	for i := 0; err == nil && i < len(r.oneOfs); i++ {
		err = r.checkOneOf(r.oneOfs[i])
	}
	for i := 0; err == nil && i < len(r.shapes); i++ {
		err = r.shapes[i].sift(work)
	}
	return s, err
}

// schema returns the one that holds where all the sources do.
func (r *resolver) schema(sources ...*value) (*Schema, error) {
	sources = distinct(sources)
	var key []byte
	for _, v := range sources {
		key = fmt.Append(key, v.id, " ")
	}
	if s := r.schemas[string(key)]; s != nil {
		return s, nil
	}
	s := &Schema{budget: r.work.shared}
	r.schemas[string(key)] = s
	clauses := []clause{nil}
	for _, v := range sources {
		more, err := r.expand(v)
		if err != nil {
			return nil, err
		}
		if clauses, err = r.multiply(clauses, more, v); err != nil {
			return nil, err
		}
		if s.source == nil || len(more) == 0 {
			s.source = v
		}
	}
	var err error
	s.shapes, err = r.shapesOf(clauses)
	return s, err
}

func distinct(values []*value) []*value {
	seen := map[*value]bool{nil: true}
	return slices.DeleteFunc(slices.Clone(values), func(v *value) bool {
		repeated := seen[v]
		seen[v] = true
		return repeated
	})
}

func (r *resolver) multiply(left, right []clause, keyword *value) (product []clause, err error) {
	if len(left)*len(right) > maxAlternatives {
		return nil, keyword.refuse(fmt.Sprintf("it makes more than %d alternatives; list fewer, or put plain values in an enum", maxAlternatives))
	}
	for _, a := range left {
		for _, b := range right {
			if !r.work.spend(edgeCost * (1 + len(a) + len(b))) {
				return nil, keyword.refuse(errTooComplex.Error())
			}
			product = append(product, distinct(slices.Concat(a, b)))
		}
	}
	return product, nil
}

// expand returns the clauses of which a value must fit one to fit the schema v.
func (r *resolver) expand(v *value) ([]clause, error) {
	if known, ok := r.clauses[v]; ok {
		return known, nil
	}
	switch not := v.get("not"); {
	case v.is('t'):
		return []clause{nil}, nil
	case v.is('f'), v.is('{') && (not.is('t') || (not.is('{') && len(not.members) == 0)):
		return nil, nil
	case !v.is('{'):
		return nil, refusal{cmp.Or(v.name, "schema"), v.parent, "a schema must be an object or a boolean"}
	}
	r.expanding[v] = true
	defer delete(r.expanding, v)
	clauses := []clause{{v}}
	for _, keyword := range v.members {
		factors, err := r.factors(keyword)
		for i := 0; err == nil && i < len(factors); i++ {
			clauses, err = r.multiply(clauses, factors[i], keyword)
		}
		if err != nil {
			return nil, err
		}
	}
	r.clauses[v] = clauses
	return clauses, nil
}

// factors returns lists of clauses. The keyword holds if one clause of each list does.
func (r *resolver) factors(keyword *value) (factors [][]clause, err error) {
	parts := keyword.members
	switch keyword.name {
	case "$ref":
		target, err := r.follow(keyword)
		if err != nil {
			return nil, err
		}
		parts = []*value{target}
	case "allOf", "anyOf", "oneOf":
		if !keyword.is('[') || len(parts) == 0 {
			return nil, keyword.refuse("it must be a list of schemas")
		}
	default:
		return nil, checkKeyword(keyword)
	}
	for _, part := range parts {
		if r.expanding[part] || len(r.expanding) > maxDepth {
			return nil, keyword.refuse(fmt.Sprintf("references form a loop, or a chain of over %d, with no object or array in it; point straight at a schema", maxDepth))
		}
		clauses, err := r.expand(part)
		if err != nil {
			return nil, err
		}
		if len(factors) == 0 || keyword.name == "allOf" {
			factors = append(factors, nil)
		}
		last := &factors[len(factors)-1]
		if *last = append(*last, clauses...); len(*last) > maxAlternatives {
			break // multiply refuses it
		}
	}
	if keyword.name == "oneOf" {
		r.oneOfs = append(r.oneOfs, keyword)
	}
	return factors, nil
}

func (r *resolver) follow(ref *value) (*value, error) {
	for outer := ref.parent; outer.parent != nil; outer = outer.parent {
		if id := outer.get("$id"); id.is('"') && !strings.HasPrefix(id.text, "#") {
			return nil, id.refuse("a $ref inside a schema with its own $id is not supported")
		}
	}
	fragment, local := strings.CutPrefix(ref.text, "#")
	pointer, err := url.PathUnescape(fragment)
	if !local || err != nil || !jsontext.Pointer(pointer).IsValid() {
		return nil, ref.refuse(`it must point into this schema, like "#/$defs/name"`)
	}
	target := r.document
	for name := range jsontext.Pointer(pointer).Tokens() {
		target = target.get(name)
	}
	if target == nil {
		return nil, ref.refuse(fmt.Sprintf("the schema has no %.100q", ref.text))
	}
	return target, nil
}
