package dialect

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"exoc/engine/chat"
	"exoc/engine/grammar"
	"exoc/engine/token"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The test vocabulary has the bytes, the end token, and then what closes free text.
const endToken = 256

var closers = []string{
	"</think>", "</mm:think>", "</seed:think>", "[/THINK]", "<channel|>", "<|end|>",
	"</parameter>", "</arg_value>", "</｜DSML｜parameter>", minimax + "</", `<|"|>`,
}

var vocabulary = sync.OnceValue(func() *grammar.Vocabulary {
	g := token.GGUF{Model: "llama", BOS: -1, Unknown: -1, AddBOS: new(false)}
	for b := range 256 {
		g.Tokens, g.Types = append(g.Tokens, fmt.Sprintf("<0x%02X>", b)), append(g.Types, 6)
	}
	for _, text := range append([]string{"</s>"}, closers...) {
		g.Tokens, g.Types = append(g.Tokens, text), append(g.Types, 3)
	}
	g.Scores = make([]float32, len(g.Tokens))
	return grammar.NewVocabulary(must(token.FromGGUF(g)), len(g.Tokens), []int32{endToken})
})

func compile(t *testing.T, dialect, prompt string, c chat.Conversation, r Rules) *grammar.Grammar {
	t.Helper()
	rule, constrained, err := For(sources[dialect]).Grammar(prompt, c, r)
	if err != nil || !constrained {
		t.Fatalf("%s: constrained %v, error %v", dialect, constrained, err)
	}
	return must(vocabulary().Compile(rule))
}

func accepts(g *grammar.Grammar, text string) bool {
	m := g.NewMatcher()
	return !slices.ContainsFunc([]byte(text), func(b byte) bool { return m.Accept(int32(b)) != nil }) && m.Accept(endToken) == nil
}

func walk(t *testing.T, g *grammar.Grammar, random *rand.Rand) string {
	text, ended := draw(t, g, random, 20000)
	if !ended {
		t.Fatalf("no end to %.2000q", text)
	}
	return text
}

// draw makes a reply of up to so many tokens, leaning to those that close things.
func draw(t *testing.T, g *grammar.Grammar, random *rand.Rand, tokens int) (_ string, ended bool) {
	m, text := g.NewMatcher(), []byte(nil)
	for range tokens {
		mask, masked := m.AppendMask(nil)
		var all, closing []int
		for id := range endToken + 1 + len(closers) {
			if masked && mask[id/32]>>(id%32)&1 == 0 {
				continue
			}
			if all = append(all, id); id >= endToken || strings.ContainsRune("\"]}<\n", rune(id)) {
				closing = append(closing, id)
			}
		}
		if closing != nil && random.IntN(2) == 0 {
			all = closing
		}
		id := all[random.IntN(len(all))]
		if err := m.Accept(int32(id)); err != nil {
			t.Fatal(err)
		}
		switch {
		case id == endToken:
			return string(text), true
		case id < endToken:
			text = append(text, byte(id))
		default:
			text = append(text, closers[id-endToken-1]...)
		}
	}
	return string(text), false
}

const strictSchema = `{"type": "object", "additionalProperties": false, "required": ["id", "n", "note", "tags"], "properties": {
	"id": {"type": "string", "maxLength": 6}, "n": {"type": "integer", "minimum": 1, "maximum": 99}, "mode": {"enum": ["1", "true", "b"]},
	"note": {"type": ["string", "null"]}, "mixed": {"enum": ["1", 2]}, "tags": {"type": "array", "maxItems": 2, "items": {"$ref": "#/$defs/tag"}}},
	"$defs": {"tag": {"type": "object", "properties": {"k": {"type": "string"}}, "required": ["k"], "additionalProperties": false}}}`

var strict = chat.Conversation{Tools: []chat.Tool{{Name: "get", Parameters: []byte(strictSchema), Strict: true}, {Name: "get_time"}}}

var judge = sync.OnceValue(func() *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("mem:///s.json", must(jsonschema.UnmarshalJSON(strings.NewReader(strictSchema)))); err != nil {
		panic(err)
	}
	return compiler.MustCompile("mem:///s.json")
})

func valid(text string) bool {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	return err == nil && judge().Validate(document) == nil
}

func TestForcedRepliesParseAsTheRulesSay(t *testing.T) {
	for _, s := range usualReplies {
		t.Run(s.dialect, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			for _, r := range []Rules{
				{Choice: "required"}, {Choice: "named", Name: "get", Single: true},
				{Schema: []byte(strictSchema)}, {Choice: "none", Schema: []byte(strictSchema)},
			} {
				g := compile(t, s.dialect, s.prompt, strict, r)
				for range 25 {
					reply := walk(t, g, random)
					got := join(feed(For(sources[s.dialect]).NewParser(s.prompt, strict, r), reply))
					good := got.Calls == nil && r.Schema != nil && valid(got.Text) ||
						got.Calls != nil && got.Text == "" && r.Choice != "none" && (!r.Single || len(got.Calls) == 1)
					for _, call := range got.Calls {
						other, isOther := strings.CutPrefix(call, "get_time")
						good = good && (isOther && r.Name == "" && isObject([]byte(other)) || valid(call[len("get"):]))
					}
					if !good {
						t.Fatalf("under %.20q, %q parses as %q", r.Choice, reply, got)
					}
				}
			}
		})
	}
}

func TestGrammarsAllowWhatModelsWrite(t *testing.T) {
	const arguments = `{"id": "007", "n": 3, "note": null, "tags": []}`
	const analysis, final = "<|channel|>analysis<|message|>R<|end|><|start|>assistant", "<|channel|>final<|message|>"
	call, bad := hermesCall(arguments), hermesCall(`{"id": 7}`)
	nested := func(tags string) string {
		return m3(`~<tool_call>~<invoke name="get">~<id>007~</id>~<n>3~</n>~<note>null~</note>~<tags>` + tags + "~</tags>~</invoke>~</tool_call>")
	}
	const item = "~<item>~<k>1~</k>~</item>"
	for _, tc := range []struct {
		name, dialect, prompt string
		rules                 Rules
		good, bad             []string
	}{
		{"required", "hermes", "", Rules{Choice: "required"}, []string{call, "<think>\nR\n</think>\n\n" + call + "\n" + call}, []string{"", "A", bad, "<think>R</think>A"}},
		{"open reasoning", "hermes", "<think>\n", Rules{Choice: "required", Single: true}, []string{"R</think>" + call, "R" + call}, []string{"R", call + "\n" + call}},
		{"closed reasoning", "hermes", "</think>\n\n", Rules{Schema: []byte(strictSchema)}, []string{arguments, call}, []string{"<think>R</think>" + arguments}},
		{"auto", "hermes", "", Rules{}, []string{"A", "<think>R</think>A\n" + call}, []string{"A" + bad}},
		{"none", "hermes", "", Rules{Choice: "none"}, []string{"A <tool"}, []string{"A" + call}},
		{"nested values", "minimax-m3", "", Rules{Choice: "required"}, []string{nested(""), nested(item + item)}, []string{nested(item + item + item), nested("~<item>~</item>")}},
		{"auto", "llama3", "", Rules{}, []string{"A {", `{"title": 1}`, `{"name": "get", "parameters": ` + arguments + "}"}, []string{`{"name": "get", "parameters": {}}`}},
		{"none", "harmony", "", Rules{Choice: "none"}, []string{analysis + final + "A"}, []string{analysis + "<|channel|>commentary to=functions.get_time <|constrain|>json<|message|>{}"}},
		{"auto", "harmony", "", Rules{}, []string{final + "A", analysis + "<|channel|>commentary to=functions.get_time <|constrain|>json<|message|>{}"}, []string{"A"}},
	} {
		g := compile(t, tc.dialect, tc.prompt, strict, tc.rules)
		for i, text := range append(tc.good, tc.bad...) {
			if want := i < len(tc.good); accepts(g, text) != want {
				t.Errorf("%s %s: accepting %q is not %v", tc.dialect, tc.name, text, want)
			}
		}
	}
}

func TestNestedTagsOfARecursiveSchemaEnd(t *testing.T) {
	tree := chat.Conversation{Tools: []chat.Tool{{Name: "get", Strict: true, Parameters: []byte(`{"type": "object", "properties": {
		"id": {"type": "string"}, "left": {"$ref": "#"}, "right": {"$ref": "#"}, "all": {"type": "array", "items": {"$ref": "#"}}}}`)}}}
	reply := m3(`~<tool_call>~<invoke name="get">~<left>~<all>~<item>~<id>1~</id>~</item>~</all>~</left>~</invoke>~</tool_call>`)
	if !accepts(compile(t, "minimax-m3", "", tree, Rules{Choice: "required"}), reply) {
		t.Errorf("%q is refused", reply)
	}
}

func TestGrammarFaults(t *testing.T) {
	d := For(sources["hermes"])
	if _, constrained, err := d.Grammar("", offered, Rules{}); constrained || err != nil {
		t.Errorf("plain tools: constrained %v, error %v", constrained, err)
	}
	for _, r := range []Rules{{Choice: "required"}, {Choice: "named", Name: "x"}, {Choice: "any"}} {
		if _, _, err := d.Grammar("", chat.Conversation{}, r); !errors.Is(err, chat.ErrInvalid) {
			t.Errorf("%+v: got %v, want ErrInvalid", r, err)
		}
	}
	odd := chat.Conversation{Tools: []chat.Tool{{Name: "get", Parameters: []byte(`{"properties": {"a": {"type": "array", "uniqueItems": true}}}`)}}}
	for _, s := range usualReplies {
		reply := walk(t, compile(t, s.dialect, "", odd, Rules{Choice: "required", Single: true}), rand.New(rand.NewPCG(3, 4)))
		if got := s.parse(reply); len(got.Calls) != 1 || !isObject([]byte(strings.ToValidUTF8(got.Calls[0][len("get"):], "?"))) {
			t.Errorf("%s: %q parses as %q", s.dialect, reply, got)
		}
	}
	odd.Tools[0].Strict = true
	_, _, err := d.Grammar("", odd, Rules{})
	if fault, ok := errors.AsType[*grammar.UnsupportedError](err); !ok || fault.Keyword != "uniqueItems" || !strings.Contains(err.Error(), `"get"`) {
		t.Errorf("got %v, want the tool and the keyword", err)
	}
}

// FuzzTools reads a schema twice: for the grammar, and for the types that the parser gives to raw values.
func FuzzTools(f *testing.F) {
	for i := range dialectNames {
		f.Add(uint8(i), strictSchema, uint64(i))
	}
	f.Add(uint8(0), `{"$ref": "#/$defs/a", "$defs": {"a": {"additionalProperties": {"items": {"$ref": "#"}}}}}`, uint64(0))
	f.Fuzz(func(t *testing.T, dialect uint8, schema string, seed uint64) {
		d, rules := For(sources[dialectNames[int(dialect)%len(dialectNames)]]), Rules{Choice: "required", Single: true}
		c := chat.Conversation{Tools: []chat.Tool{{Name: "get", Parameters: []byte(schema)}}, Thinking: new(false)}
		if checkSettings(c) != nil {
			return
		}
		rule, _, err := d.Grammar("", c, rules)
		if err != nil {
			t.Fatalf("a tool that is not strict is refused: %v", err)
		}
		g, err := vocabulary().Compile(rule)
		if err != nil {
			t.Fatalf("a tool that is not strict cannot be called: %v", err)
		}
		if reply, ended := draw(t, g, rand.New(rand.NewPCG(seed, 1)), 500); ended {
			if calls := join(feed(d.NewParser("", c, rules), reply)).Calls; len(calls) != 1 {
				t.Errorf("%q has the calls %q", reply, calls)
			}
		}
	})
}

func TestToolsBeyondTheSharedBudget(t *testing.T) {
	t.Parallel()
	var c chat.Conversation
	for i := range 250 { // each is charged for much that it never needs
		c.Tools = append(c.Tools, chat.Tool{Name: fmt.Sprint("t", i), Parameters: []byte(`{"properties": {"a": {"pattern": "^a{0}(` + strings.Repeat(`\\\\p`, 100) + `)?$"}}}`)})
	}
	c.Tools = append(c.Tools, strict.Tools[0])
	g := compile(t, "hermes", "", c, Rules{Choice: "required"})
	for name, want := range map[string]bool{"t0": false, "t249": true, "get": false} {
		if accepts(g, hermes.write(name, `{"b": 1}`)) != want {
			t.Errorf("any object will do for %s: %v", name, !want)
		}
	}
	for i := range c.Tools {
		c.Tools[i].Strict = true
	}
	if _, _, err := For(sources["hermes"]).Grammar("", c, Rules{}); !strings.Contains(fmt.Sprint(err), "fewer strict tools") {
		t.Errorf("got %v", err)
	}
}
