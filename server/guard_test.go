package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const hello = `{"model": "llama-f32", "messages": [{"role": "user", "content": "Hello"}]`

func TestWhoMayCall(t *testing.T) {
	open, _ := serveActor(t, Options{Origins: []string{"HTTP://localhost:3000/"}})
	locked, _ := serveActor(t, Options{Key: "secret"})
	for _, tc := range []struct {
		name    string
		s       *testServer
		route   string
		headers []string
		status  int
		allowed string
	}{
		{"a program", open, "GET /v1/models", nil, 200, ""},
		{"any key will do without one", open, "GET /v1/models", []string{"Authorization", "Bearer x"}, 200, ""},
		{"localhost", open, "GET /v1/models", []string{"Host", "LocalHost:1"}, 200, ""},
		{"an IPv6 address", open, "GET /v1/models", []string{"Host", "[::1]:1"}, 200, ""},
		{"a rebound name", open, "GET /v1/models", []string{"Host", "page.example:1"}, 403, ""},
		{"a rebound name that is its own origin", open, "GET /metrics", []string{"Host", "localhost.example", "Origin", "http://localhost.example"}, 403, ""},
		{"a web page", open, "POST /v1/chat/completions", []string{"Origin", "https://page.example", "Content-Type", "text/plain"}, 403, ""},
		{"a page on another port", open, "GET /v1/models", []string{"Origin", "http://127.0.0.1:1"}, 403, ""},
		{"a sandboxed page", open, "GET /v1/models", []string{"Origin", "null"}, 403, ""},
		{"a page's preflight", open, "OPTIONS /v1/chat/completions", []string{"Origin", "https://page.example"}, 403, ""},
		{"an allowed page", open, "GET /v1/models", []string{"Origin", "http://localhost:3000"}, 200, "http://localhost:3000"},
		{"its preflight", open, "OPTIONS /v1/chat/completions", []string{"Origin", "http://localhost:3000"}, 204, "http://localhost:3000"},
		{"a desktop app", open, "GET /v1/models", []string{"Origin", "tauri://localhost"}, 200, "tauri://localhost"},
		{"no key", locked, "GET /v1/models", nil, 401, ""},
		{"no key, for metrics", locked, "GET /metrics", nil, 401, ""},
		{"no key, for a route that is not there", locked, "GET /nope", nil, 401, ""},
		{"no key, for health", locked, "GET /health", nil, 200, ""},
		{"a wrong key", locked, "GET /v1/models", []string{"Authorization", "Bearer secre"}, 401, ""},
		{"a bearer's key, under any name", locked, "GET /v1/models", []string{"Authorization", "bearer secret", "Host", "mac.example"}, 200, ""},
		{"Anthropic's header", locked, "GET /v1/models", []string{"X-Api-Key", "secret"}, 200, ""},
		{"a page with the key", locked, "GET /v1/models", []string{"X-Api-Key", "secret", "Origin", "https://page.example"}, 403, ""},
		{"the wrong method", open, "GET /v1/chat/completions", nil, 405, ""},
		{"no such route", open, "POST /v1/v1/chat/completions", nil, 404, ""},
	} {
		a := tc.s.do(tc.route, "", tc.headers...)
		if a.status != tc.status || a.header.Get("Access-Control-Allow-Origin") != tc.allowed || (a.at("error.message") != "<nil>") != (tc.status >= 400) {
			t.Errorf("%s: got %+v, want %d", tc.name, a, tc.status)
		}
	}
}

func TestOnlyLoopbackNeedsNoKey(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"} {
		if _, err := Listen(address, ""); !strings.Contains(fmt.Sprint(err), "needs a key") {
			t.Errorf("%s: got %v", address, err)
		}
	}
	for _, origin := range []string{"*", "localhost:3000", "http://*.example", "http://a/b"} {
		if _, err := New(Options{Origins: []string{origin}}); err == nil {
			t.Errorf("the origin %q is allowed", origin)
		}
	}
}

func TestBadBodies(t *testing.T) {
	s, _ := serveActor(t, Options{})
	for body, want := range map[string]string{
		"": "must be a JSON object", "[]": "must be a JSON object", hello: "not valid JSON", hello + "} x": "not valid JSON",
		hello + `, "metadata": ` + strings.Repeat("[", 200):     "deeper than 128",
		hello + `, "temperature": "hot"}`:                       "temperature: it must be a number",
		hello + `, "temperature": -1}`:                          "temperature is -1",
		hello + `, "n": 1.5}`:                                   "n: it must be a whole number",
		hello + `, "n": 129}`:                                   "1 to 128",
		hello + `, "n": 0}`:                                     "1 to 128",
		hello + `, "seed": "x"}`:                                "seed: it must be a whole number",
		hello + `, "max_tokens": 0}`:                            "max_tokens: it is 0",
		hello + `, "stop": [1]}`:                                "stop.0: it must be a string",
		hello + `, "logprobs": true, "top_logprobs": 21}`:       "0 to 20",
		hello + `, "top_logprobs": 2}`:                          "needs logprobs",
		hello + `, "logit_bias": {"99999": 1}}`:                 "token 99999",
		hello + `, "logit_bias": {"a": 1}}`:                     "logit_bias",
		hello + `, "tool_choice": "maybe"}`:                     `tool_choice: it is "maybe"`,
		hello + `, "tool_choice": "required"}`:                  "tool",
		hello + `, "tools": [{"type": "custom"}]}`:              "only functions",
		hello + `, "functions": [{}]}`:                          "use tools",
		hello + `, "reasoning_effort": "lots"}`:                 "reasoning_effort",
		hello + `, "response_format": {"type": "json_schema"}}`: "needs a schema",
		hello + `, "response_format": {"type": "json_object", "schema": {"not": {"type": "string"}}}}`: `"not"`,
		`{"messages": []}`:                "there are none",
		`{"messages": [{"role": "cat"}]}`: "messages.0.role",
		`{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`:             "runs as a text model",
		`{"messages": [{"role": "user", "content": "` + strings.Repeat("A", 9000) + `"}]}`: "tokens leave no room for a reply in a context of 8192",
	} {
		if a := s.do("POST /v1/chat/completions", body); a.status != 400 || !strings.Contains(a.at("error.message"), want) {
			t.Errorf("%.120s: got %d and %s, want 400 and %q", body, a.status, a.body, want)
		}
	}
	for _, body := range []string{"\ufeff" + hello + "}\r\n", hello + `, "stop": null, "seed": -1, "tools": null, "user": "\ud83d"}`} {
		if a := s.do("POST /v1/chat/completions", body); a.status != 200 {
			t.Errorf("%q: got %+v", body, a)
		}
	}
}

func TestTooManyValuesAreRefusedBeforeTheyAreRead(t *testing.T) {
	s, _ := serveActor(t, Options{})
	for count, want := range map[int]string{MaxChoices: "prompt: there are 129", MaxValues: "more than 1048576 names and values"} {
		if a := s.do("POST /v1/completions", `{"prompt": [`+strings.Repeat(`"",`, count)+`""]}`); a.status != 400 || !strings.Contains(a.at("error.message"), want) {
			t.Errorf("got %d and %s, want 400 and %q", a.status, a.body, want)
		}
	}
}

func TestAHugeBodyIsRefusedEvenWithNoLength(t *testing.T) {
	s, _ := serveActor(t, Options{})
	response, err := http.Post(s.url+"/v1/completions", "", io.MultiReader(strings.NewReader(strings.Repeat(" ", MaxBodyBytes+1))))
	must(0, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("got %s", response.Status)
	}
}

func TestTheLogHasNoPrompt(t *testing.T) {
	s, a := serveActor(t, Options{})
	a.say("PRIVATE", nil)
	for _, rest := range []string{`, "novelty": "PRIVATE"}`, `, "novelty": 1, "stream": true}`, `, "tool_choice": "PRIVATE"}`, `, PRIVATE`} {
		s.do("POST /v1/chat/completions?PRIVATE", strings.Replace(hello, "Hello", "PRIVATE", 1)+rest)
	}
	s.do("GET /PRIVATE", "")
	s.stop()
	if logs := s.logs.text(); strings.Contains(logs, "PRIVATE") || strings.Count(logs, "novelty") != 1 || strings.Count(logs, `"request"`) != 5 {
		t.Errorf("the log is:\n%s", logs)
	}
}

func TestBodiesShareABoundedRoom(t *testing.T) {
	s, _ := serveActor(t, Options{})
	s.held = MaxHeldBytes - 1000
	if a := s.do("POST /v1/chat/completions", hello+strings.Repeat(" ", 1000)+"}"); a.status != 429 || !strings.Contains(a.body, "256 MiB") {
		t.Errorf("got %+v", a)
	}
	for range 5 {
		eventually(t, "a body fits again", func() bool {
			return s.do("POST /v1/chat/completions", hello+strings.Repeat(" ", 900)+"}").status == 200
		})
	}
}

func TestABodyThatStallsLosesItsConnection(t *testing.T) {
	s, _ := serveActor(t, Options{})
	s.patience = 100 * time.Millisecond
	for _, path := range []string{"/v1/completions", "/nowhere"} {
		connection := must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))
		must(fmt.Fprintf(connection, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{", path))
		must(0, connection.SetDeadline(time.Now().Add(time.Minute)))
		if _, err := io.ReadAll(connection); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection stays", path)
		}
		must(0, connection.Close())
	}
}

func TestAFormMayHaveJustSoManyParts(t *testing.T) {
	s, _ := serveSketcher(t, 1)
	fields := slices.Concat([]string{"image", string(must(os.ReadFile(turnedPhoto))), "size", "16x16"}, slices.Repeat([]string{"prompt", "a"}, MaxFormParts-2))
	expect(t, "at the limit and past it", "200 400", s.edit(fields...).status, s.edit(append(fields, "prompt", "a")...).status)
}
