package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// Nodes, their ranks and commands all speak in the same way: a request of one line, and a reply of one or more.

func urlOf(node, route string) string { return "https://" + node + "/" + route }

var errLastLine = errors.New("that was the last line")

// brokenError is the loss of the connection itself, and not one of which the other end tells.
type brokenError struct{ *Fault }

// receiveLines makes a request. Unless take ends it, its error is ErrLost, or else the context's.
func receiveLines[T any](ctx context.Context, client *http.Client, method, url string, request any, take func(T) error) error {
	var body bytes.Buffer
	if err := sendLine(&body, request); err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, method, url, &body)
	if err != nil {
		return err
	}
	var refusal error
	response, err := client.Do(r)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status says enough
			return fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(text))
		}
		err = readLines(response.Body, func(value T) error {
			refusal = take(value)
			return refusal
		})
	}
	switch {
	case errors.Is(refusal, errLastLine):
		return nil
	case refusal != nil:
		return refusal
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return brokenError{faultf(kindLost, "the connection broke: %v", err)}
}

// line is an event of a task, or else the last of a reply.
type line[Event, Out any] struct {
	Event  *Event
	Result Out
	Fault  *Fault
}

// exchange makes a request to a handler of serveWork. With an error there may also be a result.
func exchange[Out, Event any](ctx context.Context, client *http.Client, url string, in any, tell func(Event) error) (out Out, err error) {
	err = receiveLines(ctx, client, http.MethodPost, url, in, func(l line[Event, Out]) error {
		if l.Event != nil {
			return tell(*l.Event)
		} else if out = l.Result; l.Fault != nil {
			return l.Fault
		}
		return errLastLine
	})
	return out, err
}

func serveWork[In, Event, Out any](work func(context.Context, In, func(Event) error) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in *In
		err := readLines(http.MaxBytesReader(w, r.Body, maxRequestBytes), func(value In) error {
			in = &value
			return nil
		})
		if in == nil || !errors.Is(err, io.EOF) {
			http.Error(w, "the request cannot be read; use one version of exoc everywhere", http.StatusBadRequest)
			return
		}
		send := lineSender(w)
		out, err := work(r.Context(), *in, func(e Event) error { return send(line[Event, Out]{Event: &e}) })
		_ = send(line[Event, Out]{Result: out, Fault: faultOf(err)}) // there is nobody else to tell
	}
}

// noEvents is the tell of a call.
func noEvents(struct{}) error { return nil }

func serveCall[In, Out any](call func(context.Context, In) (Out, error)) http.HandlerFunc {
	return serveWork(func(ctx context.Context, in In, _ func(struct{}) error) (Out, error) { return call(ctx, in) })
}
