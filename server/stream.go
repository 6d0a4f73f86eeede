package server

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

// silence is how long a stream may say nothing, as while a request waits or its model is placed again.
// Proxies and clients end those that are quiet for long.
const silence = 10 * time.Second

// stream is a reply that goes out in parts. Its status is 200 whatever follows, so each API must be able to say in it that it failed.
type stream struct {
	x    *exchange
	fail func(*failure)

	mutex sync.Mutex
	quiet *time.Timer
	over  bool
}

// openEvents starts server-sent events. Its comments have no blank line after them, which some clients take for an empty event.
func (x *exchange) openEvents(fail func(*failure)) (*stream, error) {
	s := x.open("text/event-stream", ": keep-alive\n", fail)
	return s, s.write([]byte(": keep-alive\n"))
}

// openLines starts a JSON value a line. They have no comments, so a value that says nothing breaks a silence.
func (x *exchange) openLines(nothing any, fail func(*failure)) error {
	keepAlive, err := encode(nothing)
	if err == nil {
		x.open("application/x-ndjson", string(keepAlive)+"\n", fail)
	}
	return err
}

func (x *exchange) open(contentType, keepAlive string, fail func(*failure)) *stream {
	header, s := x.w.Header(), &stream{x: x, fail: fail}
	header.Set("Content-Type", contentType)
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no")
	x.writeHeader(http.StatusOK)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.quiet = time.AfterFunc(x.server.silence, func() { _ = s.write([]byte(keepAlive)) }) // a failure cancels the exchange
	x.stream, x.cleanUp = s, append(x.cleanUp, func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.over = true
		s.quiet.Stop()
	})
	return s
}

func (s *stream) write(data []byte) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.over {
		return nil
	}
	s.quiet.Reset(s.x.server.silence)
	return s.x.send(data)
}

func (s *stream) framed(before string, value any, after string) error {
	data, err := encode(value)
	if err != nil {
		return err
	}
	return s.write(fmt.Appendf(nil, "%s%s%s", before, data, after))
}

// event sends a value under a name, or under none.
func (s *stream) event(name string, value any) error {
	if name == "" {
		return s.framed("data: ", value, "\n\n")
	}
	return s.framed("event: "+name+"\ndata: ", value, "\n\n")
}

// comment sends a value that only clients which look for it will see.
func (s *stream) comment(name string, value any) error { return s.framed(": "+name+" ", value, "\n") }

func (s *stream) line(value any) error { return s.framed("", value, "\n") }
