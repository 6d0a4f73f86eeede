package server

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"exoc/engine"
	"exoc/engine/chat"
	"exoc/engine/dialect"
)

// These lack their closing brace.
const (
	ollamaHello  = `{"model": "llama-f32", "messages": [{"role": "user", "content": "Q"}]`
	ollamaPrompt = `{"model": "llama-f32", "prompt": "Q"`
)

// jsonLines splits a stream of a value a line.
func (a answer) jsonLines() (all []answer) {
	for line := range strings.Lines(a.body) {
		all = append(all, answer{body: line})
	}
	return all
}

// joined is all that a stream's lines have at a path.
func (a answer) joined(path string) (text string) {
	for _, line := range a.jsonLines() {
		text += strings.TrimPrefix(line.at(path), "<nil>")
	}
	return text
}

// expect takes paths and their values in turn. Of a stream it joins the lines.
func (a answer) expect(t *testing.T, wants ...string) {
	t.Helper()
	for i := 0; i < len(wants); i += 2 {
		if got := a.joined(wants[i]); got != wants[i+1] {
			t.Errorf("%s is %q, not %q, in %s", wants[i], got, wants[i+1], a.body)
		}
	}
}

// ollamaBothWays checks a stream, which is the default, and then a whole reply.
func (s *testServer) ollamaBothWays(route, body string, wants ...string) {
	s.t.Helper()
	for _, way := range [][2]string{{"}", "application/x-ndjson"}, {`, "stream": false}`, "application/json"}} {
		got := s.do(route, body+way[0])
		lines := got.jsonLines()
		if got.header.Get("Content-Type") != way[1] || got.joined("done") != strings.Repeat("false", len(lines)-1)+"true" {
			s.t.Fatalf("got %+v", got)
		}
		got.expect(s.t, wants...)
		for _, part := range []string{"total", "load", "prompt_eval", "eval"} {
			if duration := got.joined(part + "_duration"); duration == "" || duration[0] == '-' {
				s.t.Errorf("%s_duration is %q", part, duration)
			}
		}
	}
}

func TestOllamaChat(t *testing.T) {
	s, a := serveActor(t, Options{})
	a.say("AB🍰C", nil)
	read := fmt.Sprint(len(must(a.text.Tokenizer.Encode("<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"))))
	for _, base := range []string{"/api", "/ollama/api", "/ollama/api/api", "/ollama/api/v1"} {
		s.ollamaBothWays("POST "+base+"/chat", ollamaHello, "message.content", "AB🍰C", "done_reason", "stop", "prompt_eval_count", read, "eval_count", "8")
	}
	s.ollamaBothWays("POST /api/chat", ollamaHello+`, "options": {"num_predict": 2.0}`, "message.content", "AB", "done_reason", "length")
	s.ollamaBothWays("POST /api/chat", ollamaHello+`, "options": {"num_predict": -2, "stop": ["🍰"]}, "format": "", "think": false`, "message.content", "AB", "done_reason", "stop")
	s.ollamaBothWays("POST /api/chat", ollamaHello+`, "options": {"num_predict": 1}, "logprobs": true, "top_logprobs": 2`,
		"logprobs.0.logprob", "-0.5", "logprobs.0.top_logprobs.1.token", "A")
	s.ollamaBothWays("POST /api/chat", ollamaHello+`, "options": null, "format": null, "think": null, "keep_alive": null, "tools": null`, "message.content", "AB🍰C")
	s.ollamaBothWays("POST /api/chat", `{"model": "llama-f32:latest", "messages": [{"role": "User", "content": "Q"}, {"role": "assistant", "content": "Well,"}]`)
	if !strings.HasSuffix(a.heard(), "assistant\nWell,") {
		t.Errorf("heard %q", a.heard())
	}
	s.do("POST /api/chat", `{"model": "Llama-f32:latest", "messages": []}`).expect(t, "model", "Llama-f32:latest", "done_reason", "load", "message.role", "assistant")
}

func TestOllamaGenerate(t *testing.T) {
	s, a := serveActor(t, Options{})
	a.say("AB", nil)
	for more, want := range map[string]string{
		`, "system": "S", "suffix": "", "template": "", "context": []`: "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n",
		`, "raw": true, "think": false`:                                "Q",
	} {
		if s.ollamaBothWays("POST /ollama/api/generate", ollamaPrompt+more, "response", "AB", "done_reason", "stop"); a.heard() != want {
			t.Errorf("with %s it heard %q", more, a.heard())
		}
	}
	must(0, a.text.Template.Close())
	a.text.Template = chat.New("", nil)
	if s.ollamaBothWays("POST /api/generate", ollamaPrompt, "response", "AB"); a.heard() != "Q" {
		t.Errorf("a model with no template heard %q", a.heard())
	}
}

func TestOllamaThinking(t *testing.T) {
	s, a := serveActor(t, Options{})
	source := "{{ 'T' if enable_thinking else 'F' }}{{ reasoning_effort }}{# <think> #}" + a.text.Template.Source()
	must(0, a.text.Template.Close())
	a.text.Template, a.text.Dialect = chat.New(source, nil), dialect.For(source)
	a.say("<think>\nXYZXYZXYZXYZ</think>\n\nAB", nil)
	for more, want := range map[string]string{"": "T", `, "think": true`: "T", `, "think": "low"`: "Tlow"} {
		if s.ollamaBothWays("POST /api/chat", ollamaHello+more, "message.thinking", "XYZXYZXYZXYZ", "message.content", "AB"); !strings.HasPrefix(a.heard(), want) {
			t.Errorf("with %q it heard %q", more, a.heard())
		}
	}
	limit := len(must(a.text.Tokenizer.Encode("<think>\nXYZ")))
	s.ollamaBothWays("POST /api/generate", fmt.Sprintf(`%s, "options": {"num_predict": %d}`, ollamaPrompt, limit), "thinking", "XYZ", "response", "", "done_reason", "length")
	if s.ollamaBothWays("POST /api/chat", ollamaHello+`, "think": false`); !strings.HasPrefix(a.heard(), "F") {
		t.Errorf("heard %q", a.heard())
	}
}

const ollamaTools = `, "tools": [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}}]`

func TestOllamaToolRoundTrip(t *testing.T) {
	s, a := serveActor(t, Options{})
	const call = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"%s\"}}\n</tool_call>"
	lines := "I will look.\n" + fmt.Sprintf(call, "Paris") + "\n" + fmt.Sprintf(call, "Oslo")
	a.say(lines, nil)
	s.ollamaBothWays("POST /api/chat", ollamaHello+ollamaTools, "message.content", "I will look.", "done_reason", "stop",
		"message.tool_calls.0.function", "map[arguments:map[city:Paris] index:0 name:weather]", "message.tool_calls.1.function", "map[arguments:map[city:Oslo] index:1 name:weather]")
	limit := len(must(a.text.Tokenizer.Encode(lines[:strings.Index(lines, "slo")])))
	for _, cut := range []string{fmt.Sprint(`"num_predict": `, limit), `"stop": ["slo"]`} {
		got := s.do("POST /api/chat", ollamaHello+ollamaTools+`, "options": {`+cut+`}}`)
		if strings.Count(got.body, `"arguments"`) != 1 || !strings.HasSuffix(got.joined("done"), "true") {
			t.Errorf("a call that was cut short must be left out: %s", got.body)
		}
	}

	a.say("Oslo", nil)
	s.ollamaBothWays("POST /api/chat", `{"model": "llama-f32", "messages": [{"role": "user", "content": "Q"},
		{"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "Paris"}}}, {"function": {"name": "clock"}}]},
		{"role": "tool", "tool_name": "clock", "content": "NOON"}, {"role": "tool", "tool_name": "weather", "content": "RAIN"}]`+ollamaTools, "message.content", "Oslo")
	if _, results, _ := strings.Cut(a.heard(), "RAIN"); !strings.Contains(a.heard(), `"Paris"`) || !strings.Contains(results, "NOON") {
		t.Errorf("heard %q", a.heard())
	}
}

func TestOllamaFormatAndSeed(t *testing.T) {
	s := serveTiny(t)
	reply := func(more string) answer {
		return answer{body: s.do("POST /api/generate", ollamaPrompt+more+"}").joined("response")}
	}
	const schema = `, "format": {"type": "object", "properties": {"a": {"const": 7}}, "required": ["a"], "additionalProperties": false}`
	for _, more := range []string{schema, schema + `, "raw": true`} {
		if got := reply(more); got.at("a") != "7" {
			t.Errorf("got %q", got.body)
		}
	}
	if got := reply(`, "format": "json", "options": {"num_predict": 30}`); !strings.HasPrefix(strings.TrimSpace(got.body), "{") {
		t.Errorf("got %q", got.body)
	}
	seeded := func(seed int) string {
		return reply(fmt.Sprintf(`, "options": {"num_predict": 30, "temperature": 5, "seed": %d}`, seed)).body
	}
	if got := []string{seeded(0), seeded(0), seeded(1), seeded(-1), seeded(-1)}; got[0] != got[1] || got[0] == got[2] || got[3] == got[4] {
		t.Errorf("the seeds 0, 0, 1, -1 and -1 gave %q", got)
	}
}

func TestOllamaOptions(t *testing.T) {
	const all = `{"seed": 3, "temperature": 0.5, "top_k": 40.0, "top_p": 0.9, "min_p": 0.1, "repeat_penalty": 1.1, "presence_penalty": 0.2, "frequency_penalty": 0.3}`
	for options, want := range map[string]engine.Sampling{
		all: {Seed: 3, Temperature: 0.5, TopK: 40, TopP: 0.9, MinP: 0.1, RepeatPenalty: 1.1, PresencePenalty: 0.2, FrequencyPenalty: 0.3},
		`{"top_k": -5, "repeat_penalty": 2, "repeat_last_n": 0}`: {Temperature: 1, RepeatPenalty: 1},
	} {
		var o ollamaOptions
		must(0, decode([]byte(options), &o, ""))
		if got := must(o.query().settings.Over(engine.Sampling{Temperature: 1, TopK: 9})); got != want {
			t.Errorf("%s gave %+v", options, got)
		}
	}
	s, _ := serveActor(t, Options{})
	s.ollamaBothWays("POST /api/chat", ollamaHello+`, "options": {"num_ctx": 4096, "use_mmap": true, "mirostat": 2, "repeat_last_n": 64, "tfs_z": null}`)
	for name, want := range map[string]int{"mirostat": 1, "repeat_last_n": 1, "num_ctx": 0, "use_mmap": 0, "tfs_z": 0, "options": 0} {
		if strings.Count(s.logs.text(), name) != want {
			t.Errorf("the log should name %s %d times: %s", name, want, s.logs.text())
		}
	}
}

var badOllamaRequests = []struct {
	route, body string
	status      int
	want        string
}{
	{"chat", `{"model": "nope"`, 404, `"nope" is not on this server`},
	{"chat", `{"model": "nope", "keep_alive": 0`, 404, `"nope" is not on this server`},
	{"show", `{"name": "` + tiny + `"`, 404, "is not on this server"},
	{"chat", `{"model": "llama-f32", "messages": [{"role": "user", "images": ["AA=="]}]`, 400, "messages.0.images: "},
	{"chat", `{"model": "llama-f32", "messages": [{"role": "king"}]`, 400, "messages.0.role: "},
	{"chat", ollamaHello + `, "think": true`, 400, "does not support thinking"},
	{"chat", ollamaHello + `, "think": "hard"`, 400, "think: "},
	{"chat", ollamaHello + `, "think": 1`, 400, "think: "},
	{"chat", ollamaHello + `, "format": "yaml"`, 400, "format: "},
	{"chat", ollamaHello + `, "format": {"type": "array", "unevaluatedItems": false}`, 400, "unevaluatedItems"},
	{"chat", ollamaHello + `, "keep_alive": "soon"`, 400, "keep_alive: "},
	{"chat", ollamaHello + `, "options": {"top_k": "1"}`, 400, "options.top_k: it must be a number"},
	{"chat", ollamaHello + `, "options": []`, 400, "options: it must be an object"},
	{"chat", ollamaHello + `, "options": {"temperature": -1}`, 400, "temperature"},
	{"chat", ollamaHello + `, "top_logprobs": 1`, 400, "top_logprobs: "},
	{"generate", ollamaPrompt + `, "suffix": "Z"`, 400, "suffix: "},
	{"generate", ollamaPrompt + `, "template": "{{ .Prompt }}"`, 400, "template: "},
	{"generate", ollamaPrompt + `, "context": [1]`, 400, "context: "},
	{"generate", ollamaPrompt + `, "images": ["AA=="]`, 400, "images: "},
	{"generate", ollamaPrompt + `, "raw": true, "system": "S"`, 400, "system: "},
	{"generate", ollamaPrompt + `, "raw": true, "think": "low"`, 400, "think: "},
	{"generate", `{"model": "llama-f32", "raw": true, "prompt": "` + strings.Repeat("Q", 9000) + `"`, 400, "9000 tokens leave no room for a reply in a context of 8192"},
	{"embed", `{"model": "llama-f32", "input": [1]`, 400, "input.0: "},
	{"pull", `{"model": "org/name"`, 501, "exoc pull"},
	{"create", `{"model": "new", "from": "llama-f32"`, 501, "exoc pull"},
}

func TestOllamaErrors(t *testing.T) {
	s, a := serveActor(t, Options{})
	for _, bad := range badOllamaRequests {
		if got := s.do("POST /api/"+bad.route, bad.body+"}"); got.status != bad.status || !strings.HasPrefix(got.body, `{"error":"`) || !strings.Contains(got.at("error"), bad.want) {
			t.Errorf("%.200s got %d %s", bad.body, got.status, got.body)
		}
	}
	a.say("ABC", func(said int) error { return map[int]error{2: errors.New("the device broke")}[said] })
	got := s.do("POST /api/chat", ollamaHello+"}")
	if lines := got.jsonLines(); got.joined("done") != "falsefalse" || !strings.Contains(lines[len(lines)-1].at("error"), "the device broke") {
		t.Errorf("got %+v", got)
	}
	if got := s.do("POST /api/chat", ollamaHello+`, "stream": false}`); got.status != 500 || !strings.Contains(got.at("error"), "the device broke") {
		t.Errorf("got %+v", got)
	}
}
