package cluster

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"

	"exoc/engine"
)

// Nodes, their ranks and commands all speak in the same way: a request of JSON, and a reply of one or more lines of it.

// maxRequestBytes has room for the longest prompt, as a conversation, as text and as tokens.
const maxRequestBytes = 256 << 20

// wire keeps nil apart from null, and takes a model's text as it is.
var wire = json.JoinOptions(json.OmitZeroStructFields(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func urlOf(node, route string) string { return "https://" + node + "/" + route }

func sendLine(w io.Writer, value any) error {
	line, err := json.Marshal(value, wire)
	if err == nil {
		_, err = w.Write(append(line, '\n'))
	}
	if flusher, ok := w.(http.Flusher); ok {
		flusher.Flush()
	}
	return err
}

// readLines returns io.EOF at the end, unless take has an error first.
func readLines[T any](r io.Reader, take func(T) error) error {
	for decoder := jsontext.NewDecoder(r, wire); ; {
		var value T
		if err := json.UnmarshalDecode(decoder, &value, wire); err != nil {
			return err
		} else if err := take(value); err != nil {
			return err
		}
	}
}

var errLastLine = errors.New("that was the last line")

// brokenError is the loss of the connection itself, and not one of which the other end tells.
type brokenError struct{ *Fault }

// receiveLines makes a request. Unless take ends it, its error is ErrLost, or else the context's.
func receiveLines[T any](ctx context.Context, client *http.Client, method, url string, request any, take func(T) error) error {
	body, err := json.Marshal(request, wire)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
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
type line[T any] struct {
	Event  *engine.Event
	Result T
	Fault  *Fault
}

// exchange makes a request to a handler of serveCall or serveWork. With an error there may also be a result.
func exchange[Out any](ctx context.Context, client *http.Client, url string, in any, tell func(engine.Event) error) (out Out, err error) {
	err = receiveLines(ctx, client, http.MethodPost, url, in, func(l line[Out]) error {
		if l.Event != nil {
			return tell(*l.Event)
		} else if out = l.Result; l.Fault != nil {
			return l.Fault
		}
		return errLastLine
	})
	return out, err
}

func serveWork[In, Out any](work func(context.Context, In, func(engine.Event) error) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxRequestBytes), &in, wire); err != nil {
			http.Error(w, "the request cannot be read; use one version of exoc everywhere", http.StatusBadRequest)
			return
		}
		out, err := work(r.Context(), in, func(e engine.Event) error { return sendLine(w, line[Out]{Event: &e}) })
		_ = sendLine(w, line[Out]{Result: out, Fault: faultOf(err)}) // there is nobody else to tell
	}
}

func serveCall[In, Out any](call func(context.Context, In) (Out, error)) http.HandlerFunc {
	return serveWork(func(ctx context.Context, in In, _ func(engine.Event) error) (Out, error) { return call(ctx, in) })
}
