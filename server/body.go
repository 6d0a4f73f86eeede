package server

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"time"
)

// lenient takes what JavaScript sends when it cuts a string within a character.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// read takes a place in the queue and fills a struct from the body, whatever its Content-Type.
// Fields that the struct lacks are ignored, and the log tells of each once.
func (x *exchange) read(into any) error {
	var body []byte
	err := x.receive(MaxBodyBytes, func() (err error) {
		body, err = io.ReadAll(x.r.Body)
		return err
	})
	if err != nil {
		return err
	}
	return x.fill(into, bytes.TrimPrefix(body, []byte("\ufeff")))
}

// receive takes a place in the queue, and bounds the bytes and the time of a function that reads the body.
func (x *exchange) receive(limit int64, read func() error) error {
	if err := x.queue(1); err != nil {
		return err
	}
	tooLarge := &failure{status: http.StatusRequestEntityTooLarge, message: fmt.Sprintf("the body is larger than %d MiB; send less", limit>>20)}
	if x.r.ContentLength > limit {
		return tooLarge
	}
	x.r = x.r.WithContext(x.r.Context()) // a copy, since package http looks at the body of its own
	x.r.Body = heldBody{http.MaxBytesReader(x.w, x.r.Body, limit), x}
	switch err := read(); {
	case errors.As(err, new(*http.MaxBytesError)):
		return tooLarge
	case errors.As(err, new(*failure)):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &failure{status: http.StatusRequestTimeout, message: fmt.Sprintf("the body took more than %.0f seconds to arrive; send less, or use a faster link", patience.Seconds())}
	case err != nil:
		return invalid("body", "it broke off: %.200v", err)
	}
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Time{})
	return nil
}

// heldBody counts what is read against the server's room for bodies, until the exchange ends.
type heldBody struct {
	io.ReadCloser
	x *exchange
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	s := b.x.server
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.held+n > MaxHeldBytes {
		return 0, busy("the requests that are under way hold all of the server's %d MiB for bodies", MaxHeldBytes>>20)
	}
	s.held, b.x.held = s.held+n, b.x.held+n
	return n, err
}

func (x *exchange) awaitBody() {
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(x.server.patience)) // not every writer has one
}

func (x *exchange) fill(into any, body []byte) error {
	names, err := fieldsIn(body)
	if err == nil {
		err = decode(body, into, "")
	}
	if err == nil {
		x.noteIgnored(names, into)
	}
	return err
}

// fieldsIn checks a body's form, depth and number of values, and returns the names of its fields that are not null.
func fieldsIn(body []byte) (names []string, err error) {
	d := jsontext.NewDecoder(bytes.NewBuffer(body), lenient)
	if d.PeekKind() != '{' {
		return nil, invalid("body", "it must be a JSON object")
	}
	for values := 0; values == 0 || d.StackDepth() > 0; {
		token, err := d.ReadToken()
		if err != nil {
			return nil, invalid("body", "it is not valid JSON: %.200s", strings.TrimPrefix(err.Error(), "jsontext: "))
		} else if d.StackDepth() > MaxNesting {
			return nil, invalid("body", "it nests deeper than %d", MaxNesting)
		} else if token.Kind() == '}' || token.Kind() == ']' {
			continue
		} else if values++; values > MaxValues {
			return nil, invalid("body", "it has more than %d names and values; send less", MaxValues)
		}
		const mostNames = 256
		if _, count := d.StackIndex(d.StackDepth()); d.StackDepth() == 1 && count%2 == 1 && len(names) < mostNames {
			if name := token.String(); d.PeekKind() != 'n' {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// decode fills a value from the part of a body at a path, such as "messages.0".
func decode(data []byte, into any, path string) error {
	err := json.Unmarshal(data, into, lenient)
	if err == nil {
		return nil
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return invalid("body", "it is not valid JSON: %.200s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	path = fmt.Sprintf("%.200s", strings.Trim(path+strings.ReplaceAll(string(wrong.JSONPointer), "/", "."), "."))
	if f, ok := errors.AsType[*failure](wrong.Err); ok { // from a union within
		return invalid(strings.Trim(path+"."+f.param, "."), "%s", strings.TrimPrefix(f.message, f.param+": "))
	}
	return invalid(path, "it must be %s", describeType(wrong.GoType))
}

func describeType(t reflect.Type) string {
	switch {
	case t == nil:
		return "of another type"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Slice:
		return "a list"
	case t.Kind() == reflect.Float32 || t.Kind() == reflect.Float64:
		return "a number"
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Map:
		return "an object"
	default:
		return fmt.Sprintf("a whole number of up to %d bits", 8*t.Size())
	}
}
