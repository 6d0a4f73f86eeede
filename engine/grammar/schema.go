package grammar

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// Limits on a schema. The budget of work bounds what these do not.
const (
	maxSchemaBytes  = 1 << 20
	maxDepth        = 256
	maxAlternatives = 4096
	maxCount        = 1_000_000_000
)

// A Schema is a JSON Schema that can be enforced.
type Schema struct {
	shapes []*shape // a value must fit one
	source *value   // for errors
	json   Rule
	budget *Budget
}

// An UnsupportedError names a keyword that cannot be enforced, or that no value can satisfy.
type UnsupportedError struct {
	Keyword string
	Path    string // of the schema that has the keyword, such as "#/properties/age"
	Reason  string
}

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("schema keyword %q at %s: %s", e.Keyword, e.Path, e.Reason)
}

// A refusal is an UnsupportedError whose path is not spelled out yet. Most are never reported.
type refusal struct {
	keyword string
	schema  *value
	reason  string
}

func (r refusal) Error() string { return r.Unwrap().Error() }

func (r refusal) Unwrap() error { return &UnsupportedError{r.keyword, r.schema.path(), r.reason} }

// ParseSchema reads a JSON Schema. An empty text allows any JSON value.
func ParseSchema(json []byte) (*Schema, error) { return new(Budget).ParseSchema(json) }

// ParseSchema reads one of the schemas that share the budget.
func (b *Budget) ParseSchema(json []byte) (*Schema, error) {
	if len(json) > maxSchemaBytes {
		return nil, fmt.Errorf("it has %d bytes, and a schema's limit is %d MiB; shorten it", len(json), maxSchemaBytes>>20)
	}
	if json = bytes.TrimSpace(bytes.TrimPrefix(json, []byte("\ufeff"))); len(json) == 0 {
		json = []byte("true")
	}
	document, err := parseDocument(json)
	if err != nil {
		return nil, fmt.Errorf("read schema: %w", err)
	}
	s, err := newSchema(b.part(), document)
	if unsupported, ok := errors.AsType[*UnsupportedError](err); ok {
		return nil, unsupported
	}
	return s, err
}

func newSchema(work *budget, document *value) (*Schema, error) {
	s, err := resolve(work, document)
	if err != nil {
		return nil, err
	}
	rules, err := writeAll(work, s, Style{})
	if err != nil {
		return nil, err
	}
	for part, rule := range rules {
		part.json = rule
	}
	if s.json.isVoid() {
		return nil, s.json.node().why
	}
	return s, nil
}

// JSON is one JSON value that validates, with no white space around it.
func (s *Schema) JSON() Rule { return s.json }

// A Property is one member of an object.
type Property struct {
	Name     string
	Required bool
	Schema   *Schema
}

// Properties lists those of an object, in the schema's order. Of several kinds of object, it takes
// the first.
func (s *Schema) Properties() []Property {
	for _, sh := range s.shapes {
		if sh.written()&objects != 0 && sh.enum == nil {
			return slices.Clone(sh.properties)
		}
	}
	return nil
}

// Items returns the schema of an array's items and the bounds of their count, as Repeat takes them.
// Of several kinds of array, it takes the first whose items are all alike. item is nil if there is none.
func (s *Schema) Items() (item *Schema, least, most int) {
	for _, sh := range s.shapes {
		if sh.written()&arrays != 0 && sh.enum == nil && len(sh.prefix) == 0 {
			return sh.items, sh.size.least, sh.size.most
		}
	}
	return nil, 0, 0
}

// RawString is a valid string without quotes or escapes, in which end does not occur. It reports
// false if the schema allows other values than strings.
func (s *Schema) RawString(end string) (Rule, bool) {
	if len(s.shapes) == 0 || slices.ContainsFunc(s.shapes, func(sh *shape) bool { return sh.written()&^texts != 0 }) {
		return Rule{}, false
	}
	work := s.budget.part()
	within, err := anyText.before(work, []rune(end))
	if err != nil {
		return voidRule(err), true
	}
	return orVoid(s.contents(work, within, plain)), true
}

// A Style is a way to write JSON values. Any but the zero Style has no white space.
type Style struct {
	Quote    string // a marker around strings, which then have no escapes; "" is JSON's way
	BareKeys bool   // keys have no quotes
}

// Styled is one valid value, written in a style.
func (s *Schema) Styled(style Style) Rule {
	rules, err := writeAll(s.budget.part(), s, style)
	return orVoid(rules[s], err)
}
