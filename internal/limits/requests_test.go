package limits

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

const (
	chat, count = "/v1/chat/completions", "/v1/messages/count_tokens"
	hello       = `{"max_tokens": 4, "messages": [{"role": "user", "content": "Hello"}]`
	prose       = "The quick brown fox, aged 12, jumps over the lazy dog. "

	servedContext = 8192
	// fullText nearly fills a body, and leaves room for what a template's variables add.
	fullText = 32<<20 - 1024
)

var requestLimits = []limit{
	{"body", 32 << 20, "32 MiB", func(r *rig, n int) error { return r.post(chat, filled(hello+`, "user": "`, "a", `"}`, n)) }},
	{"nesting", 128, "deeper than 128", with(`"user": %s`, func(n int) string { return nested("[", "", "]", n-1) })},
	{"values", 1 << 20, "more than 1048576", with(`"user": [%s]`, func(n int) string { return list("0", n-12) })},
	{"replies", 128, "1 to 128", with(`"n": %s`, number)},
	{"likeliest tokens", 20, "0 to 20", with(`"logprobs": true, "top_logprobs": %s`, number)},
	{"stop strings", 256, "256 stop strings", with(`"n": 128, "stop": [%s]`, listOf(`"`+strings.Repeat("a", 4090)+`§"`))},
	{"stop string", 4096, "4096 bytes", with(`"stop": %q`, letters)},
	{"tool name", 256, "up to 256", with(`"tools": [{"name": %q}]`, letters)},
	{"texts to embed", 2048, "1 to 2048", func(r *rig, n int) error { return r.post("/v1/embeddings", text(`{"input": [%s]}`, list(`"a §"`, n))) }},
	{"context", servedContext - 1, "context of 8192", func(r *rig, n int) error { return r.post("/v1/completions", text(`{"prompt": [%s]}`, list("5", n))) }},
	{"namespace", 128, "128 bytes", func(r *rig, n int) error {
		return r.post("/v1/responses/input_tokens", text(`{"input": "Hello", "tools": [{"type": "namespace", "name": %q, "tools": [{"name": "a"}]}]}`, letters(n)))
	}},
	{"prose", fullText, "", says(prose)},
	{"one word", fullText, "", says("the")},
	{"spaces", fullText, "", says(" ")},
	{"special tokens", fullText, "", says("<|im_end|>")},
	{"messages", 200_000, "", converses(listOf(`{"role": "user", "content": "a §"}`))},
	{"parts", 1_000_000, "", converses(func(n int) string { return `{"role": "user", "content": [` + list(`"a"`, n) + "]}" })},
	{"calls", 4096, "4096 tool calls", converses(func(n int) string {
		return `{"role": "assistant", "content": [` + list(`{"type": "tool_use", "name": "a", "id": "§", "input": {}}`, n) +
			`]}, {"role": "user", "content": [` + list(`{"type": "tool_result", "tool_use_id": "§", "content": "b"}`, n) + "]}"
	})},
	{"tools", 100_000, "", func(r *rig, n int) error {
		return r.post(count, text(`%s, "tools": [%s]}`, hello, list(`{"name": "t§"}`, n)))
	}},
}

var schemaLimits = []limit{
	{"size", 1 << 20, "1 MiB", obeys(`{"title": %q}`, func(n int) string { return letters(n - len(`{"title": ""}`)) })},
	{"nesting", 256, "256", func(r *rig, n int) error { // a request's body cannot nest so deep
		return r.run(text(`{"prompt": "Hello", "schema": %s}`, nested(`{"items": `, "true", "}", n)), "run", r.model(nil), "--prompts", "-", "--max-tokens", "4")
	}},
	{"chain of references", 256, "256", obeys(`{"$ref": "#/$defs/0", "$defs": {%s}}`, func(n int) (links string) {
		for i := range n - 1 {
			links += fmt.Sprintf(`"%d": {"$ref": "#/$defs/%d"}, `, i, i+1)
		}
		return fmt.Sprintf(`%s"%d": {}`, links, n-1)
	})},
	{"alternatives", 4096, "4096 alternatives", obeys(`{"anyOf": [%s]}`, listOf(`{"const": §}`))},
	{"pattern", 8192, "8192", obeys(`{"pattern": "^%s$"}`, func(n int) string { return letters(n - 2) })},
	{"count in a pattern", 1000, "1000", obeys(`{"pattern": "^a{%s}$"}`, number)},
	{"length", 1_000_000_000, "1000000000", obeys(`{"minLength": %s}`, number)},
	{"items", 1_000_000_000, "1000000000", obeys(`{"minItems": %s}`, number)},
	{"properties", 5000, "", obeys(`{"properties": {%s}}`, listOf(`"p§": {"type": "string"}`))},
	{"listed values", 20_000, "", obeys(`{"enum": [%s]}`, listOf(`"value §"`))},
	{"multiple", 3600, "", obeys(`{"type": "integer", "multipleOf": %s}`, number)},
	{"tools that are too complex", 50, "", with(`"tool_choice": "required", "tools": [%s]`, listOf(`{"name": "t§", "parameters": {"properties": {"a": {"pattern": "a[ab]{30}$"}}}}`))},
}

func number(n int) string  { return fmt.Sprint(n) }
func letters(n int) string { return strings.Repeat("a", n) }

func listOf(item string) func(int) string { return func(n int) string { return list(item, n) } }

// with adds a field to a short chat.
func with(field string, value func(int) string) func(*rig, int) error {
	return func(r *rig, n int) error { return r.post(chat, text(hello+", "+field+"}", value(n))) }
}

func obeys(schema string, value func(int) string) func(*rig, int) error {
	return with(`"response_format": {"type": "json_schema", "schema": `+schema+"}", value)
}

// says and converses count tokens, which no context bounds.
func says(unit string) func(*rig, int) error {
	return func(r *rig, n int) error {
		return r.post(count, filled(`{"messages": [{"role": "user", "content": "`, unit, `"}]}`, n))
	}
}

func converses(messages func(int) string) func(*rig, int) error {
	return func(r *rig, n int) error { return r.post(count, text(`{"messages": [%s]}`, messages(n))) }
}

// serve starts the rig's server, unless it runs.
func (r *rig) serve(model func() string) {
	if r.url != "" {
		return
	}
	cmd := r.command(r.Context(), "serve", model(), "--listen", "127.0.0.1:0")
	logs := must(cmd.StderrPipe())
	must(0, cmd.Start())
	r.Cleanup(func() { _ = cmd.Wait() }) // the test's end has killed it
	for lines := bufio.NewScanner(logs); r.url == ""; r.url = address.FindString(lines.Text()) {
		if last := lines.Text(); !lines.Scan() {
			r.Fatalf("the server ended: %s", last)
		}
	}
	go io.Copy(io.Discard, logs) //nolint:errcheck // it ends with the server
}

var address = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

func (r *rig) post(path string, body io.Reader) error {
	r.serve(func() string { return r.model(object{"max_position_embeddings": servedContext}) })
	return r.send(path, "application/json", body)
}

// send returns a refusal. Any other failure ends the test, as does a server that no longer answers.
func (r *rig) send(path, contentType string, body io.Reader) error {
	var status int
	var reply []byte
	r.measure(func(ctx context.Context) {
		request := must(http.NewRequestWithContext(ctx, http.MethodPost, r.url+path, body))
		request.Header.Set("Content-Type", contentType)
		if response, err := http.DefaultClient.Do(request); err != nil {
			reply = []byte(err.Error())
		} else {
			status, reply = response.StatusCode, must(io.ReadAll(response.Body))
			must(0, response.Body.Close())
		}
	})
	if health, err := http.Get(r.url + "/health"); err != nil || health.Body.Close() != nil {
		r.Fatalf("the server is gone: %v", err)
	} else if status == http.StatusOK {
		return nil
	} else if status/100 != 4 {
		r.Fatalf("%d %.500s", status, reply)
	}
	return fmt.Errorf("%d %s", status, reply)
}
