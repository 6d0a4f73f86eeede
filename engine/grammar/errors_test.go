package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestErrorsNameTheKeyword(t *testing.T) {
	for schema, want := range map[string]string{
		`{"properties":{"a/b":{"not":{"type":"null"}}}}`: "not #/properties/a~1b",
		`{"items":{"uniqueItems":true}}`:                 "uniqueItems #/items",
		`{"if":{},"then":{}}`:                            "if #",
		`{"anyOf":[{"patternProperties":{}}]}`:           "patternProperties #/anyOf/0",
		`{"oneOf":[{"type":"number"},{"const":1}]}`:      "oneOf #",
		`{"oneOf":[{"required":["a"],"properties":{"a":{"const":1}}},{"properties":{"a":{"const":2}}}]}`: "oneOf #",
		`{"format":"isbn"}`:                     "format #",
		`{"pattern":"(a)\\1"}`:                  "pattern #",
		`{"pattern":"\\bx"}`:                    "pattern #",
		`{"pattern":"a[ab]{30}$"}`:              "pattern #",
		`{"multipleOf":1234567}`:                "multipleOf #",
		`{"multipleOf":0}`:                      "multipleOf #",
		`{"minimum":1e999999}`:                  "minimum #",
		`{"minLength":"3"}`:                     "minLength #",
		`{"type":"text"}`:                       "type #",
		`{"required":true}`:                     "required #",
		`{"items":3}`:                           "items #",
		`{"$ref":"other.json"}`:                 "$ref #",
		`{"$ref":"#/$defs/missing"}`:            "$ref #",
		`{"anyOf":[{"$ref":"#"}]}`:              "$ref #/anyOf/0",
		`{"items":{"$id":"a.json","$ref":"#"}}`: "$id #/items",

		// No value satisfies these.
		`false`:                       "false #",
		`{"enum":[]}`:                 "enum #",
		`{"type":"string","const":1}`: "const #",
		`{"allOf":[{"type":"string"},{"type":"null"}]}`:                      "type #/allOf/0",
		`{"type":"integer","minimum":1.2,"maximum":1.8}`:                     "minimum #",
		`{"type":"string","minLength":3,"maxLength":2}`:                      "minLength #",
		`{"type":"string","pattern":"^(ab)+$","minLength":3,"maxLength":3}`:  "pattern #",
		`{"type":"array","minItems":2,"maxItems":1}`:                         "minItems #",
		`{"type":"object","required":["a"],"additionalProperties":false}`:    "additionalProperties #",
		`{"type":"object","required":["a"],"properties":{"a":{"$ref":"#"}}}`: "$ref #/properties/a",
	} {
		_, err := ParseSchema([]byte(schema))
		if e, ok := errors.AsType[*UnsupportedError](err); !ok || e.Keyword+" "+e.Path != want {
			t.Errorf("%s: got %v, want an error about %s", schema, err, want)
		}
	}
}

func list(n int, format string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, ",")
}

func TestLimits(t *testing.T) {
	for _, tc := range []struct{ name, schema, want string }{
		{"broken", `{"type":`, "read schema"},
		{"two values", `{} {}`, "more text"},
		{"large", `"` + strings.Repeat("a", maxSchemaBytes) + `"`, "limit is"},
		{"deep", strings.Repeat(`{"items":`, 300) + "{}" + strings.Repeat("}", 300), "nests deeper"},
		{"many alternatives", `{"allOf":[` + list(40, `{"anyOf":[{"minimum":%d},{"type":"null"}]}`) + `]}`, "alternatives"},
		{"a long pattern", `{"pattern":"` + strings.Repeat("a", maxPatternBytes+1) + `"}`, "limit is 8192"},
		{"a high count", `{"pattern":"a{1001}"}`, "0 to 1000"},
		{"many properties", `{"properties":{` + list(5000, `"p%d":{"type":"string","maxLength":100000}`) + `}}`, ""},
		{"many values", `{"enum":[` + list(20000, `"v%d"`) + `]}`, ""},
		{"many ranges", `{"properties":{` + list(500, `"p%[1]d":{"type":"integer","minimum":%[1]d,"maximum":9007199254740991}`) + `}}`, ""},
		{"a long least length", `{"type":"string","minLength":100000,"pattern":"^(abc)*$"}`, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s, err := ParseSchema([]byte(tc.schema))
			if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) {
				t.Fatalf("got %v, want %q", err, tc.want)
			}
			if err == nil {
				sample(t, compile(t, s.JSON()), rand.New(rand.NewPCG(1, 1)), 20, nil)
			}
		})
	}
}

func FuzzParseSchema(f *testing.F) {
	for _, schemas := range []map[string]string{boundedSchemas(f), openSchemas} {
		for _, schema := range schemas {
			f.Add(schema)
		}
	}
	f.Fuzz(func(t *testing.T, schema string) {
		s, err := ParseSchema([]byte(schema))
		if err != nil {
			return
		}
		s.RawString("</p>")
		s.Styled(Style{Quote: "'", BareKeys: true})
		text, ended := sample(t, compile(t, s.JSON()), rand.New(rand.NewPCG(1, 1)), 200, nil)
		// The judge does not know OpenAPI's nullable.
		if judge, err := newJudge(schema); err == nil && ended && !strings.Contains(schema, "nullable") && !valid(judge, text) {
			t.Errorf("%q does not validate", text)
		}
	})
}

func TestSchemasAndTheirRulesShareABudget(t *testing.T) {
	const schema = `{"type":"string","pattern":"^[a-z]{50}$"}`
	b := &Budget{spent: maxSharedWork - 1_000_000}
	s := must(b.ParseSchema([]byte(schema)))
	for made := 0; !b.Spent(); made++ {
		if rule, _ := s.RawString("</p>"); rule.isVoid() != b.Spent() || made > 1000 {
			t.Fatalf("rule %d is void: %v", made, rule.isVoid())
		}
	}
	if _, err := b.ParseSchema([]byte(schema)); err == nil {
		t.Error("a spent budget reads another schema")
	}
}
