package dialect

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/chat"
)

type model struct {
	*Dialect
	template *chat.Template
}

func open(t *testing.T, source string) model {
	m := model{For(source), chat.New(source, map[string]string{"bos_token": "<s>", "eos_token": "</s>"})}
	t.Cleanup(func() { _ = m.template.Close() })
	return m
}

func (m model) prompt(t *testing.T, c chat.Conversation) string {
	t.Helper()
	prompt, err := m.Prompt(t.Context(), m.template, c)
	if err != nil {
		t.Fatalf("%+v: %v", c.Messages, err)
	}
	return prompt
}

type messages = []chat.Message

func say(role, content string) chat.Message { return chat.Message{Role: role, Content: content} }

func ask(content string, calls ...chat.ToolCall) chat.Message {
	return chat.Message{Role: "assistant", Content: content, ToolCalls: calls}
}

func get(id, arguments string) chat.ToolCall {
	return chat.ToolCall{ID: id, Name: "get", Arguments: arguments}
}

func result(id, content string) chat.Message {
	return chat.Message{Role: "tool", ToolCallID: id, Content: content}
}

const (
	plainTemplate = `{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}[assistant:`
	// strictTemplate has no system role, and its roles must alternate.
	strictTemplate = `{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('no') }}{% endif %}{% endfor %}` + plainTemplate
	// firstOnlyTemplate drops later system messages.
	firstOnlyTemplate = `{% for m in messages %}{% if loop.first or m.role != 'system' %}[{{ m.role }}:{{ m.content }}]{% endif %}{% endfor %}[assistant:`
	thinkingTemplate  = plainTemplate + `{{ reasoning_effort }}{{ extra }}<think>`
)

// callTemplate writes each of a message's calls, which is c, as call says.
func callTemplate(calls, call string) string {
	return `{% for t in tools or [] %}({{ t.function.name }}){% endfor %}{% for m in messages %}[{{ m.role }}{{ m.tool_call_id }}:{{ m.content }}` +
		`{% for c in (m.tool_calls or [])` + calls + ` %}` + call + `{% endfor %}]{% endfor %}`
}

func TestPrompt(t *testing.T) {
	const kimiCall = `<|tool_calls_section_begin|><|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>`
	const mistralCall = `[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments|tojson }}`
	later := messages{say("system", "S"), say("developer", "D"), say("user", "U"), say("system", "T")}
	two := messages{say("user", "U"), ask("C", get("a", `{"z":1,"a":2.0}`), get("b", "oops")), result("b", "B"), result("a", "A")}
	begun := func(reasoning, content string) chat.Conversation {
		return chat.Conversation{Continue: true, Messages: messages{say("user", "U"), {Role: "assistant", Reasoning: reasoning, Content: content}}}
	}
	const asText = "[user:U][assistant:C\n\n<tool_call>\n{\"name\": \"get\", \"arguments\": {\"z\": 1, \"a\": 2.0}}\n</tool_call>\n" +
		"<tool_call>\n{\"name\": \"get\", \"arguments\": {\"arguments\": \"oops\"}}\n</tool_call>]" +
		"[user:<tool_response>\nA\n</tool_response>\n<tool_response>\nB\n</tool_response>]"
	for _, tc := range []struct {
		name, source string
		c            chat.Conversation
		want         string
	}{
		{"a later system message stays", plainTemplate, chat.Conversation{Messages: later}, "[system:S\n\nD][user:U][system:T][assistant:"},
		{"or keeps its place as the user's", firstOnlyTemplate, chat.Conversation{Messages: later}, "[system:S\n\nD][user:U][user:<system>\nT\n</system>][assistant:"},
		{"no system role", strictTemplate, chat.Conversation{Messages: later}, "[user:S\n\nD\n\nU\n\n<system>\nT\n</system>][assistant:"},
		{"the assistant speaks first", strictTemplate, chat.Conversation{Messages: messages{say("assistant", "A"), {Role: "user", Name: "Ada", Content: "U"}}}, "[user: ][assistant:A][user:Ada: U][assistant:"},
		{"calls as text", plainTemplate, chat.Conversation{Messages: two}, asText + "[assistant:"},
		{"a form that only seems known", callTemplate("", "[TOOL_CALLS]{{ c.function.arguments }}[ARGS]"), chat.Conversation{Messages: two}, asText},
		{"Kimi's ids, and arguments as text", callTemplate("", kimiCall+"{{ c.function.arguments }}"), chat.Conversation{Messages: two},
			`[user:U][assistant:C<|tool_calls_section_begin|><|tool_call_begin|>functions.get:0<|tool_call_argument_begin|>{"z": 1, "a": 2.0}` +
				`<|tool_calls_section_begin|><|tool_call_begin|>functions.get:1<|tool_call_argument_begin|>{"arguments": "oops"}][toolfunctions.get:0:A][toolfunctions.get:1:B]`},
		{"Mistral's ids, and one call to a message", callTemplate("[:1]", mistralCall), chat.Conversation{Messages: two, Tools: offered.Tools},
			`(get)(get_time)[user:U][assistant:C[TOOL_CALLS]get[ARGS]{"z": 1, "a": 2.0}][toolc00000000:A][assistant:[TOOL_CALLS]get[ARGS]{"arguments": "oops"}][toolc00000001:B]`},
		{"effort and variables", thinkingTemplate, chat.Conversation{Messages: two[:1], Effort: "low", Variables: []byte(`{"extra": 1}`)}, "[user:U][assistant:low1<think>"},
		{"thinking off closes it", thinkingTemplate, chat.Conversation{Messages: two[:1], Thinking: new(false)}, "[user:U][assistant:none<think></think>\n\n"},
		{"as Nemotron Nano v2 writes it", plainTemplate + "<SPECIAL_11>Assistant\n<think>{{ '\n' }}", chat.Conversation{Messages: two[:1], Effort: "none"},
			"[user:U][assistant:<SPECIAL_11>Assistant\n<think></think>"},
		{"GLM-5.2's least effort", plainTemplate + "{{ 'high' if reasoning_effort == 'high' else 'max' }}", chat.Conversation{Messages: two[:1], Effort: "low"}, "[user:U][assistant:high"},
		{"continue", plainTemplate, begun("", "A "), "[user:U][assistant:A "},
		{"continue an answer", thinkingTemplate, begun("R", "A"), "[user:U][assistant:<think>R</think>\n\nA"},
		{"continue reasoning", thinkingTemplate, begun("", "<think>\nR"), "[user:U][assistant:<think>R"},
		{"continue after reasoning", thinkingTemplate, begun("", "<think>R</think>"), "[user:U][assistant:<think>R</think>\n\n"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if diff := cmp.Diff(tc.want, open(t, tc.source).prompt(t, tc.c)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestAContinuedReplyParsesFromItsPlace(t *testing.T) {
	m := open(t, thinkingTemplate)
	for begun, want := range map[string]parse{
		"<think>R":          {Reasoning: " x", Text: "y"},
		"A <think>":         {Text: " x</think>y"},
		"<think>R</think>A": {Text: " x</think>y"},
		"<think>R</think>":  {Text: " x</think>y"},
	} {
		c := chat.Conversation{Continue: true, Messages: messages{say("user", "U"), say("assistant", begun)}}
		if got := join(feed(m.NewParser(m.prompt(t, c), c, Rules{}), " x</think>y")); !cmp.Equal(got, want) {
			t.Errorf("after %q: got %+v, want %+v", begun, got, want)
		}
	}
}

var agentTools = append([]chat.Tool{{Name: "z9", Parameters: []byte(`{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object",
	"properties": {"z8": {"type": ["string", "null"]}, "mode": {"enum": ["a", "b"]}, "list": {"type": "array"}}, "additionalProperties": false}`)}}, offered.Tools...)

// clientShapes are as agents and chat apps send them. Each word like z1 must reach the prompt.
var clientShapes = map[string]chat.Conversation{
	"an agent's loop": {Tools: agentTools, Effort: "medium", Messages: messages{
		say("system", "z0"), say("developer", "z1"), say("user", "z2"), say("user", "z3"), say("system", "z4"),
		{Role: "assistant", Content: "z5", Reasoning: "hmm", ToolCalls: []chat.ToolCall{get("toolu_01A", `{"id":"z6"}`), get("toolu_01B", `{"id": "z7`)}},
		result("toolu_01B", "z11"), result("toolu_01A", "z10"), say("system", "z12"),
		ask("", get("c", `{"id":"z13"}`)), result("c", "z14"), say("assistant", "z15"), say("user", "z16"),
	}},
	"a message to each call": {Tools: agentTools, Thinking: new(false), Messages: messages{
		say("user", "z0"), say("assistant", "z1"), ask("", get("a", `{"id":"z2"}`)), ask("", get("b", "")), result("a", "z3"), result("b", "z4"),
	}},
	"no ids, and no tools now": {Messages: messages{
		say("user", "z0"), ask("", get("", `{"id":"z1"}`), get("", `{"id":"z2"}`)), result("", "z3"), result("", ""), say("user", "z4"),
	}},
	"a greeting and gaps": {Tools: agentTools, Messages: messages{
		say("assistant", "z0"), say("user", "z1"), say("assistant", ""), {Role: "user", Name: "z2", Content: "z3"},
	}},
	"a prefill": {Continue: true, Messages: messages{say("system", "z0"), say("user", "z1"), say("assistant", "z2")}},
}

func checkNothingIsDropped(t *testing.T, m model) {
	word := regexp.MustCompile(`z\d+`)
	for name, c := range clientShapes {
		prompt := m.prompt(t, c)
		for _, sent := range word.FindAllString(spaced(c), -1) {
			if !regexp.MustCompile(sent + `(\D|$)`).MatchString(prompt) {
				t.Errorf("%s: %s is not in %q", name, sent, prompt)
			}
		}
	}
}

func TestNothingIsDropped(t *testing.T) {
	for _, source := range []string{plainTemplate, strictTemplate, firstOnlyTemplate, chat.Builtin("deepseek_v32"), chat.Builtin("deepseek_v4")} {
		checkNothingIsDropped(t, open(t, source))
	}
}

func TestToolsThatBreakATemplateBecomeText(t *testing.T) {
	m := open(t, `{% if tools and tools|length > 1 %}{{ 1|frobnicate }}{% endif %}`+
		callTemplate("", `[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments|tojson }}`))
	got := m.prompt(t, chat.Conversation{Messages: messages{say("user", "U")}, Tools: offered.Tools})
	if !inOrder(got, []string{"[system:", `"get_time"`, "[TOOL_CALLS]function_name[ARGS]", "[user:U]"}) {
		t.Errorf("got %q", got)
	}
}

func TestInstructionsShowACallThatParses(t *testing.T) {
	example := chat.Conversation{Tools: []chat.Tool{{Name: "function_name"}}}
	for name, source := range sources {
		d := For(source)
		_, call, _ := strings.Cut(d.form().instructions(offered.Tools), "this form:\n")
		want := parse{Calls: []string{`function_name{"argument_name":"value"}`}}
		if got := join(feed(d.NewParser("", example, Rules{}), call)); !cmp.Equal(got, want) {
			t.Errorf("%s: %q parses as %+v", name, call, got)
		}
	}
}

func TestACancelledProbeIsNotRemembered(t *testing.T) {
	m, c := open(t, plainTemplate), chat.Conversation{Messages: messages{say("system", "S"), say("user", "U")}}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.Prompt(ctx, m.template, c); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	if got := m.prompt(t, c); got != "[system:S][user:U][assistant:" {
		t.Errorf("then got %q", got)
	}
}

func TestBadConversations(t *testing.T) {
	m, hi := open(t, `{% if refuse %}{{ raise_exception('never') }}{% endif %}`+plainTemplate), messages{say("user", "U")}
	deep := `{"a":` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}"
	for want, c := range map[string]chat.Conversation{
		"no message":         {},
		`role "robot"`:       {Messages: messages{say("robot", "")}},
		`call (id "x")`:      {Messages: messages{ask("", get("y", "")), result("x", "")}},
		"4096 tool calls":    {Messages: messages{ask("", slices.Repeat([]chat.ToolCall{get("", "")}, maxWaiting+1)...)}},
		"no name":            {Messages: messages{ask("", chat.ToolCall{})}},
		"only the assistant": {Messages: messages{{Role: "user", Reasoning: "R"}}},
		"can be continued":   {Messages: hi, Continue: true},
		"not UTF-8":          {Messages: messages{say("user", "caf\xe9")}},
		"effort":             {Messages: hi, Effort: "hard"},
		"a JSON object":      {Messages: hi, Variables: []byte("[]")},
		`variable "tools"`:   {Messages: hi, Variables: []byte(`{"tools": 1}`)},
		"256 deep":           {Messages: hi, Variables: []byte(deep)},
		"never":              {Messages: hi, Variables: []byte(`{"refuse": true}`)},
		"tool 1 has":         {Messages: hi, Tools: []chat.Tool{{Name: `a"`}}},
		"two tools":          {Messages: hi, Tools: []chat.Tool{{Name: "a"}, {Name: "a"}}},
		"JSON Schema":        {Messages: hi, Tools: []chat.Tool{{Name: "a", Parameters: []byte("{")}}},
	} {
		if _, err := m.Prompt(t.Context(), m.template, c); !errors.Is(err, chat.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
}
