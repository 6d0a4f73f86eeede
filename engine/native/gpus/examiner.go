package gpus

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"exoc/csrc/cpu"
	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/internal/self"
)

// A GPU is first touched by an examiner, a copy of this program, since a driver that meets a system
// it was never tested on may crash or hang.
type examiner = self.Aide[question, answer]

const examinerVariable = "EXOC_GPU_EXAMINER"

// answerLimit allows for compiling a trial's kernels on a slow, busy machine.
var answerLimit = 3 * time.Minute

// errCrashed marks an examiner that died or hung.
var errCrashed = errors.New("the GPU's driver crashed or hung")

// question asks about a card, and with a Trial to run that too.
type question struct {
	Card     Card
	Trial    *Trial
	Features gpu.Features
}

type answer struct {
	Info          driver.Info
	Features      gpu.Features // all that the card should have
	Error         string
	Absent, Wrong bool
}

func init() {
	self.Assist(examinerVariable, func(q question) answer {
		a, err := q.answer()
		if err != nil {
			a.Error, a.Absent, a.Wrong = err.Error(), errors.Is(err, driver.ErrAbsent), errors.Is(err, errWrong)
		}
		return a
	})
}

func (q question) answer() (a answer, err error) {
	d, err := q.Card.driver()
	if err != nil {
		return a, err
	}
	if a.Info, err = d.Info(); err != nil || q.Trial == nil {
		a.Features = gpu.FeaturesOf(d.Dialect(), a.Info)
		return a, err
	}
	host, err := cpu.New(1, "")
	if err != nil {
		return a, err
	}
	device, err := gpu.New(d, gpu.Options{Features: q.Features, Host: host, Threads: runtime.GOMAXPROCS(0)})
	if err != nil {
		return a, err
	}
	return a, q.Trial.compare(context.Background(), device, host)
}

// failure is an examiner's error, of the same kind as it was there.
type failure struct {
	text string
	kind error
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.kind }

func (q question) ask(ctx context.Context, e *examiner) (answer, error) {
	a, err := e.Ask(ctx, q, answerLimit)
	if err == nil && a.Error == "" {
		return a, nil
	}
	switch e.Stop(); { // any failure may have left the driver unwell
	case ctx.Err() != nil:
		return a, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return a, fmt.Errorf("%w (no answer in %v)", errCrashed, answerLimit)
	case errors.As(err, new(self.Death)):
		return a, fmt.Errorf("%w (%w)", errCrashed, err)
	case err != nil:
		return a, err
	case a.Absent:
		return a, failure{a.Error, driver.ErrAbsent}
	case a.Wrong:
		return a, failure{a.Error, errWrong}
	default:
		return a, failure{text: a.Error}
	}
}
