package dialect

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"exoc/engine/chat"
	"exoc/engine/grammar"
)

// calls is one or more well-formed calls.
func (f *form) calls(tools []chat.Tool, single bool) (grammar.Rule, error) {
	choices := make([]grammar.Rule, len(tools))
	anyArguments := sync.OnceValues(func() (grammar.Rule, error) { return f.arguments(new(grammar.Budget), []byte(`{"type":"object"}`)) })
	budgets := map[bool]*grammar.Budget{true: {}, false: {}} // so that other tools take nothing from the strict ones
	for i, tool := range tools {
		arguments, err := f.arguments(budgets[tool.Strict], parametersOf(tool))
		if budgets[tool.Strict].Spent() {
			err = errors.New("with those before it, they are too complex to enforce; offer fewer strict tools, or simplify them")
		}
		if err != nil && !tool.Strict {
			arguments, err = anyArguments()
		}
		if err != nil {
			return grammar.Rule{}, fmt.Errorf("the parameters of the strict tool %q: %w", tool.Name, err)
		}
		choices[i] = grammar.Sequence(framing(f.head, "$N", tool.Name), arguments)
	}
	call := grammar.Sequence(grammar.Choice(choices...), framing(f.tail))
	if !single && !f.one {
		call = grammar.Sequence(call, grammar.Repeat(grammar.Sequence(framing(f.between), call), 0, -1))
	}
	return grammar.Sequence(framing(f.open), call, framing(f.close)), nil
}

// arguments is an object that matches a tool's schema.
func (f *form) arguments(budget *grammar.Budget, parameters []byte) (grammar.Rule, error) {
	outline := readSchema(parameters)
	if outline.types() == anyType && len(outline.nodes) > 0 && outline.all("type") == nil {
		parameters = withMembers([]byte(`{"type":"object"}`), parameters)
	} else if outline.types() != anObject {
		return grammar.Rule{}, &grammar.UnsupportedError{Keyword: "type", Path: "#", Reason: "arguments must be an object"}
	}
	s, err := budget.ParseSchema(parameters)
	switch {
	case err != nil:
		return grammar.Rule{}, err
	case f.key != "":
		return f.taggedArguments(s, outline)
	case f.quote != "":
		return s.Styled(grammar.Style{Quote: f.quote, BareKeys: true}), nil
	}
	return s.JSON(), nil
}

func (f *form) taggedArguments(s *grammar.Schema, outline schema) (grammar.Rule, error) {
	for _, keyword := range []string{"anyOf", "oneOf", "enum", "const", "minProperties", "maxProperties"} {
		if outline.all(keyword) != nil {
			return grammar.Rule{}, &grammar.UnsupportedError{Keyword: keyword, Path: "#", Reason: "this model writes each argument by itself"}
		}
	}
	if len(s.Properties()) == 0 && outline.all("properties") == nil && outline.all("additionalProperties") == nil {
		return grammar.Repeat(f.argument(nil, grammar.Until(f.valueEnd), true), 0, -1), nil
	}
	return f.members(s.Properties(), outline, maxNestedValues), nil
}

// maxNestedValues bounds the grammar of nested tags. Values share it out, and one left with none is JSON.
const maxNestedValues = 1 << 12

func (f *form) members(properties []grammar.Property, outline schema, room int) grammar.Rule {
	members := make([]grammar.Rule, len(properties))
	for i, p := range properties {
		if members[i] = f.member(p.Name, p.Schema, outline.property(p.Name), room/len(properties)); !p.Required {
			members[i] = grammar.Optional(members[i])
		}
	}
	return grammar.Sequence(members...)
}

// member writes a value without JSON's punctuation only where the parser expects nothing but its type.
func (f *form) member(key string, s *grammar.Schema, outline schema, room int) grammar.Rule {
	fill, value := []string{"$K", key}, s.JSON()
	if outline.types() == aString {
		if raw, ok := s.RawString(f.valueEnd); ok {
			return f.argument(fill, raw, true)
		}
	}
	item, least, most := s.Items()
	switch properties, kind := s.Properties(), outline.types()&^aNull; {
	case !f.nested:
	case kind == anArray && item != nil && room > 0:
		value = grammar.Choice(value, grammar.Repeat(f.member("item", item, outline.item(), room/2), least, most))
	case kind == anObject && len(properties) > 0 && room > len(properties):
		value = grammar.Choice(value, f.members(properties, outline, room/2))
	}
	return f.argument(fill, value, false)
}

func (f *form) argument(fill []string, value grammar.Rule, raw bool) grammar.Rule {
	key := framing(f.key, append([]string{"$W", strconv.FormatBool(raw)}, fill...)...)
	return grammar.Sequence(key, grammar.Text(f.pad), value, grammar.Text(f.pad), framing(f.valueEnds[0], fill...))
}

// withMembers joins two JSON objects, of which the first is not empty.
func withMembers(object, other []byte) []byte {
	members := bytes.TrimSpace(bytes.TrimSpace(other)[1:])
	if members[0] == '}' {
		return object
	}
	return bytes.Join([][]byte{object[:len(object)-1], members}, []byte(","))
}
