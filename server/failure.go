package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"exoc/cluster"
	"exoc/engine"
	"exoc/engine/chat"
	"exoc/engine/diffusion"
	"exoc/engine/native"
)

// statusCancelled is nginx's, for a request that its client gave up.
const statusCancelled = 499

// failure is an error as a client gets it.
type failure struct {
	status  int
	code    string // OpenAI's, if it has one for this
	param   string // the field at fault, if one is
	message string
	cause   error
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.cause }

// api is how one vendor words a failure.
type api struct {
	errorBody func(*failure) any
	keyless   bool
}

// invalid blames a field of the request.
func invalid(param, format string, arguments ...any) *failure {
	return &failure{status: http.StatusBadRequest, param: param, message: param + ": " + fmt.Sprintf(format, arguments...)}
}

// failureOf gives an error its status. One of no known kind gets the status given.
func failureOf(err error, status int) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	f := &failure{status: status, message: err.Error(), cause: err}
	switch {
	case errors.Is(err, engine.ErrTooLong):
		f.status, f.code = http.StatusBadRequest, "context_length_exceeded"
	case errors.As(err, new(diffusion.BadRequest)), errors.Is(err, native.ErrPaints), errors.Is(err, native.ErrWrites):
		f.status = http.StatusBadRequest
	case errors.Is(err, context.Canceled):
		f.status = statusCancelled
	case errors.Is(err, cluster.ErrUnknown):
		f.status = http.StatusNotFound
	case errors.Is(err, cluster.ErrTaken):
		f.status = http.StatusConflict
	case errors.Is(err, native.ErrNoRoom), errors.Is(err, engine.ErrClosed), errors.Is(err, chat.ErrClosed), errors.Is(err, diffusion.ErrClosed),
		errors.Is(err, cluster.ErrLost), errors.Is(err, cluster.ErrEnded), errors.Is(err, cluster.ErrRemoved):
		f.status = http.StatusServiceUnavailable
	}
	return f
}

// blameRequest is for the errors of steps that only look at a request.
func blameRequest(err error) error {
	if err == nil {
		return nil
	}
	return failureOf(err, http.StatusBadRequest)
}

func notFound(format string, arguments ...any) *failure {
	return &failure{status: http.StatusNotFound, message: fmt.Sprintf(format, arguments...)}
}

// busy is for a request that may well work later.
func busy(format string, arguments ...any) *failure {
	return &failure{status: http.StatusTooManyRequests, code: "rate_limit_exceeded", message: fmt.Sprintf(format, arguments...) + "; send the request again shortly"}
}
