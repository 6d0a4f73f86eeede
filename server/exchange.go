package server

import (
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"time"

	"exoc/engine"
)

// patience is how long a client may take to send a request, or to take a part of its reply.
const patience = time.Minute

// exchange is one request and its reply.
type exchange struct {
	server *Server
	w      http.ResponseWriter
	r      *http.Request
	route  route
	ctx    context.Context
	cancel context.CancelCauseFunc
	// id is unique. An API puts its own prefix before it.
	id    string
	began time.Time

	// model and modelName are set by useModel.
	model     *engine.Model
	modelName string
	// sampling is that of the query that was last prepared.
	sampling engine.Sampling

	status  int // once it is written
	places  int // in the queue
	held    int // bytes of its body
	stream  *stream
	cleanUp []func()
}

// run takes a request through a route, and sees that a failure reaches the client as one.
func (s *Server) run(r route, w http.ResponseWriter, request *http.Request) {
	x := &exchange{server: s, w: w, r: request, route: r, id: rand.Text(), began: time.Now()}
	x.ctx, x.cancel = context.WithCancelCause(request.Context())
	defer x.close()
	w.Header().Set("X-Request-Id", x.id)
	if request.ContentLength != 0 { // package http waits even for a body that no route reads
		x.awaitBody()
	}
	answered, err := x.guard()
	if err == nil && !answered {
		err = r.handle(x)
	}
	outcome := x.status
	if err != nil {
		f := failureOf(err, http.StatusInternalServerError)
		if outcome = f.status; outcome >= http.StatusInternalServerError && outcome != http.StatusNotImplemented { // other messages may quote the request
			s.Log.Error().Str("route", r.pattern).Str("model", x.modelName).Msg(f.message)
			f = &failure{status: f.status, code: f.code, param: f.param, message: s.forClient(f.message)}
		}
		x.fail(f)
	}
	s.metrics.count(r.pattern, outcome)
	s.Log.Debug().Str("route", r.pattern).Str("model", x.modelName).Int("status", outcome).Stringer("took", time.Since(x.began)).Msg("request")
}

func (x *exchange) fail(f *failure) {
	if x.stream != nil {
		x.stream.fail(f)
		return
	}
	if f.status == http.StatusTooManyRequests || f.status == http.StatusServiceUnavailable {
		x.w.Header().Set("Retry-After", "1")
	}
	if x.status == 0 {
		_ = x.write(f.status, x.route.api.errorBody(f)) // there is nobody else to tell
	}
}

func (x *exchange) close() {
	x.cancel(nil)
	for _, step := range x.cleanUp {
		step()
	}
	x.server.mutex.Lock()
	defer x.server.mutex.Unlock()
	x.server.queued, x.server.held = x.server.queued-x.places, x.server.held-x.held
	delete(x.server.underWay, x.id)
}

// queue takes places for so many replies in all. From then on the request can be cancelled by its id.
func (x *exchange) queue(places int) error {
	s := x.server
	s.mutex.Lock()
	defer s.mutex.Unlock()
	more := max(min(places, s.Queue)-x.places, 0)
	if s.queued+more > s.Queue {
		return busy("%d replies are under way, and the server takes %d", s.queued, s.Queue)
	}
	s.queued, x.places, s.underWay[x.id] = s.queued+more, x.places+more, x
	return nil
}

func (x *exchange) writeHeader(status int) {
	x.status = status
	x.w.WriteHeader(status)
}

// encode never fails on a model's text, which may hold half a character.
func encode(value any) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

// reply answers with one JSON value.
func (x *exchange) reply(value any) error { return x.write(http.StatusOK, value) }

func (x *exchange) write(status int, value any) error {
	body, err := encode(value)
	if err != nil {
		return err
	}
	x.w.Header().Set("Content-Type", "application/json")
	x.writeHeader(status)
	return x.send(append(body, '\n'))
}

// send writes and flushes. A client that stops reading counts as gone.
func (x *exchange) send(data []byte) error {
	control := http.NewResponseController(x.w)
	_ = control.SetWriteDeadline(time.Now().Add(x.server.patience)) // not every writer has one
	_, err := x.w.Write(data)
	if err == nil {
		err = control.Flush()
	}
	if err != nil {
		err = &failure{status: statusCancelled, message: "the client is gone", cause: err}
		x.cancel(err)
	}
	return err
}

// object is a JSON object that is only ever written.
type object = map[string]any

// orNull makes a zero value JSON's null.
func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
