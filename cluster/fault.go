package cluster

import (
	"errors"
	"fmt"

	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Errors that keep their kind between processes, as native.ErrNoRoom, engine.ErrTooLong and a diffusion.BadRequest also do.
var (
	// ErrLost marks the loss of a node, a rank or a link. Another attempt may do better.
	ErrLost = errors.New("a part of the cluster was lost")
	// ErrEnded marks an instance that was unloaded to make way, and ErrRemoved one that a user deleted.
	ErrEnded   = errors.New("the instance was unloaded")
	ErrRemoved = errors.New("the instance was deleted")
	// ErrUnknown marks an instance or a node that is not there, and ErrTaken an instance that already is.
	ErrUnknown = errors.New("there is no such thing")
	ErrTaken   = errors.New("the instance is already there")
)

const kindLost, kindEnded, kindRemoved, kindRoom, kindUnknown, kindTaken = "lost", "ended", "removed", "no room", "unknown", "taken"

const kindBadRequest = "bad request"

var kinds = []struct {
	name string
	err  error
}{
	{kindLost, ErrLost}, {kindEnded, ErrEnded}, {kindRemoved, ErrRemoved}, {kindRoom, native.ErrNoRoom},
	{kindUnknown, ErrUnknown}, {kindTaken, ErrTaken}, {"too long", engine.ErrTooLong},
	{"damaged", weights.ErrDamaged}, {"not finite", op.ErrNotFinite}, {"paints", native.ErrPaints}, {"writes", native.ErrWrites},
}

// Fault is an error that can be sent.
type Fault struct {
	Kind    string `json:"kind,omitzero"`
	Message string `json:"message"`
}

func (f *Fault) Error() string { return f.Message }

func (f *Fault) Unwrap() error {
	if f.Kind == kindBadRequest {
		return diffusion.BadRequest{Err: errors.New(f.Message)}
	}
	for _, k := range kinds {
		if k.name == f.Kind {
			return k.err
		}
	}
	return nil
}

// weight is higher for a cause than for what follows from it on other nodes.
func (f *Fault) weight() int {
	if f.Kind == kindLost {
		return 0
	}
	return 1
}

func faultf(kind, format string, a ...any) *Fault { return &Fault{kind, fmt.Sprintf(format, a...)} }

func faultOf(err error) *Fault {
	if err == nil {
		return nil
	} else if errors.As(err, new(diffusion.BadRequest)) {
		return &Fault{kindBadRequest, err.Error()}
	}
	for _, k := range kinds {
		if errors.Is(err, k.err) {
			return &Fault{k.name, err.Error()}
		}
	}
	return &Fault{Message: err.Error()}
}

// orNil keeps a nil fault from passing for an error.
func (f *Fault) orNil() error {
	if f == nil {
		return nil
	}
	return f
}

// passing reports whether an error is the cluster's doing, and not that of the model or the request.
func passing(err error) bool {
	return errors.Is(err, ErrLost) || errors.Is(err, ErrEnded) || errors.Is(err, ErrTaken)
}
