package server

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"exoc/cluster"
	"exoc/engine"
)

func TestMain(m *testing.M) {
	cluster.ServeRank()
	goleak.VerifyTestMain(m)
}

// eventually waits for what another goroutine is about to bring about.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("never: %s", what)
		}
	}
}

// heldStream starts a chat whose actor stops after its first token, until it is let go. It returns the stream's first chunk, and the rest.
func heldStream(s *testServer, a *actor) (first answer, rest io.ReadCloser, letGo func()) {
	held := make(chan struct{})
	a.say(strings.Repeat("A", 5000), func(said int) error {
		if said > 0 {
			<-held
			time.Sleep(100 * time.Microsecond)
		}
		return nil
	})
	response := must(http.Post(s.url+"/v1/chat/completions", "", strings.NewReader(hello+`, "stream": true}`))) //nolint:bodyclose // the caller does
	lines := bufio.NewReader(response.Body)
	for found := false; !found; {
		first.body, found = strings.CutPrefix(must(lines.ReadString('\n')), "data: ")
	}
	return first, struct {
		io.Reader
		io.Closer
	}{lines, response.Body}, sync.OnceFunc(func() { close(held) })
}

func endOf(stream io.ReadCloser) string {
	defer stream.Close()
	text := strings.TrimSpace(string(must(io.ReadAll(stream))))
	return text[strings.LastIndex(text, "\n")+1:]
}

func (s *testServer) metric(name string) string {
	for line := range strings.Lines(s.do("GET /metrics", "").body) {
		if value, ok := strings.CutPrefix(line, name); ok {
			return strings.TrimSpace(value[strings.LastIndex(value, " "):])
		}
	}
	return ""
}

func TestAFullQueueRefusesAndAClientThatLeavesFreesAll(t *testing.T) {
	s, a := serveActor(t, Options{Queue: 2})
	_, rest, letGo := heldStream(s, a)
	if got := s.do("POST /v1/chat/completions", hello+`, "n": 2}`); got.status != 429 || got.header.Get("Retry-After") == "" {
		t.Errorf("got %+v", got)
	}
	if running, read := s.metric("exoc_replies_running"), s.metric("exoc_prefill_tokens_total"); running != "1" || read == "0" {
		t.Errorf("%s replies run, and %s tokens were read", running, read)
	}
	must(0, rest.Close())
	letGo()
	eventually(t, "the reply is counted as cancelled", func() bool {
		return s.metric(`exoc_requests_total{route="POST /v1/chat/completions",status="499"}`) == "1"
	})
	eventually(t, "its pages are free", func() bool { return s.metric("exoc_kv_held_tokens") == "0" })
	a.say("Hi", nil)
	if got := s.do("POST /v1/chat/completions", hello+`, "n": 2}`); got.at("choices.1.message.content") != "Hi" {
		t.Errorf("got %+v", got)
	}
}

func TestCancel(t *testing.T) {
	s, a := serveActor(t, Options{})
	first, rest, letGo := heldStream(s, a)
	got := s.do("POST /v1/cancel/"+first.at("id"), "")
	letGo()
	if end := endOf(rest); got.at("command_id") != first.at("id") || !strings.Contains(end, `"code":"cancelled"`) {
		t.Errorf("got %+v, and the stream ends in %s", got, end)
	}
	if got := s.do("POST /v1/cancel/"+first.at("id"), ""); got.status != 404 {
		t.Errorf("got %+v", got)
	}
}

func TestDrain(t *testing.T) {
	for drain, want := range map[time.Duration]string{time.Hour: "[DONE]", time.Nanosecond: "the server is stopping"} {
		s, a := serveActor(t, Options{Drain: drain})
		_, rest, letGo := heldStream(s, a)
		go s.stop()
		eventually(t, "new requests are refused", func() bool { return s.do("GET /health", "").status == 0 })
		if letGo(); !strings.Contains(endOf(rest), want) {
			t.Errorf("with a drain of %v the stream does not end in %q", drain, want)
		}
	}
}

func TestAModelThatFailsSaysSo(t *testing.T) {
	failing := func(rest string) answer {
		s, a := serveActor(t, Options{})
		a.say("ABC", diesAtTheThirdToken)
		return s.do("POST /v1/chat/completions", hello+rest)
	}
	if got := failing("}"); got.status != 500 || got.at("error.message") != "rank 1 died" {
		t.Errorf("got %+v", got)
	}
	if got := failing(`, "stream": true}`); !strings.Contains(got.body, `"B"`) || !strings.Contains(got.body, "rank 1 died") ||
		strings.Contains(got.body, "[DONE]") || strings.Contains(got.body, `"stop"`) {
		t.Errorf("got %+v", got)
	}
}

// mover has only empty events after a reply's first token, as while its instance is placed again, until it is told to go on.
type mover struct {
	engine.Worker
	goOn chan struct{}
}

func (m mover) Work(ctx context.Context, t engine.Task, tell func(engine.Event) error) (engine.Outcome, error) {
	moved := false
	return m.Worker.Work(ctx, t, func(e engine.Event) error {
		err := tell(e)
		for err == nil && e.Chosen != nil && !moved {
			select {
			case <-m.goOn:
				moved = true
			case <-time.After(time.Millisecond):
				err = tell(engine.Event{Read: e.Read, Cached: e.Cached})
			}
		}
		return err
	})
}

func TestEveryAPIKeepsItsClientWhileAReplyMoves(t *testing.T) {
	a, model := newActor()
	m := mover{model.Worker, make(chan struct{})}
	s := setUp{model: tiny, loaded: engine.NewFront(a.text, m)}.start(t)
	s.silence = 20 * time.Millisecond
	a.say("AB", nil)
	for _, tc := range []struct{ route, body, sign, end string }{
		{"/v1/chat/completions", hello, ": keep-alive", "[DONE]"},
		{"/v1/completions", `{"prompt": "Q"`, ": keep-alive", "[DONE]"},
		{"/v1/responses", `{"input": "Q"`, "event: response.in_progress", `"output_text":"AB"`},
		{"/v1/messages", hello + `, "max_tokens": 9`, "event: ping", "message_stop"},
		{"/api/generate", `{"prompt": "Q"`, `"response":""`, `"done_reason":"stop"`},
	} {
		response := must(http.Post(s.url+tc.route, "", strings.NewReader(tc.body+`, "stream": true}`))) //nolint:bodyclose // it is, below
		lines := bufio.NewReader(response.Body)
		for _, want := range []string{`"A"`, tc.sign} {
			for line := ""; !strings.Contains(line, want); {
				line = must(lines.ReadString('\n'))
			}
		}
		m.goOn <- struct{}{}
		if rest := string(must(io.ReadAll(lines))); !strings.Contains(rest, `"B"`) || !strings.Contains(rest, tc.end) {
			t.Errorf("%s goes on with %s", tc.route, rest)
		}
		must(0, response.Body.Close())
	}
}
