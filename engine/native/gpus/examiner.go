package gpus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"exoc/csrc/cpu"
	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/internal/self"
)

// A GPU is first touched by an examiner, a copy of this program, since a driver that meets a system
// it was never tested on may crash or hang. It answers questions on descriptor 3 until its input closes.
const (
	examinerVariable = "EXOC_GPU_EXAMINER"
	answersFile      = 3
)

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
	if !self.Is(examinerVariable) {
		return
	}
	questions := make(chan question)
	go func() {
		for decoder := json.NewDecoder(os.Stdin); ; {
			var q question
			if decoder.Decode(&q) != nil {
				os.Exit(0)
			}
			questions <- q
		}
	}()
	answers := json.NewEncoder(os.NewFile(answersFile, "answers"))
	for q := range questions {
		a, err := q.answer()
		if err != nil {
			a.Error, a.Absent, a.Wrong = err.Error(), errors.Is(err, driver.ErrAbsent), errors.Is(err, errWrong)
		}
		_ = answers.Encode(a) // the input closes too
	}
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

// examiner is the parent's end. It starts a process when it has none.
type examiner struct {
	cmd        *exec.Cmd
	questions  io.WriteCloser
	answers    *os.File
	complaints bytes.Buffer
}

func (e *examiner) start(ctx context.Context) error {
	cmd, err := self.Command(ctx, []string{examinerVariable + "=1"}, "examine")
	if err != nil {
		return err
	}
	answers, answerer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answerer.Close()
	e.complaints.Reset()
	cmd.Stderr, cmd.ExtraFiles, cmd.WaitDelay = &e.complaints, []*os.File{answerer}, time.Second
	if e.questions, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("start the check of a GPU: %w", err), answers.Close())
	}
	e.cmd, e.answers = cmd, answers
	return nil
}

// stop returns how the process ended, with the start of its complaints. Metal's validation opens them with banners.
func (e *examiner) stop() string {
	if e.cmd == nil {
		return ""
	}
	_, _, _ = e.cmd.Process.Kill(), e.cmd.Wait(), e.answers.Close() // the state says more
	state, complaints := e.cmd.ProcessState, strings.Join(strings.Fields(e.complaints.String()), " ")
	e.cmd = nil
	return strings.TrimSuffix(fmt.Sprintf("%v: %.600s", state, complaints), ": ")
}

// failure is an examiner's error, of the same kind as it was there.
type failure struct {
	text string
	kind error
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.kind }

func (e *examiner) ask(ctx context.Context, q question) (a answer, err error) {
	if e.cmd == nil {
		if err := e.start(ctx); err != nil {
			return a, err
		}
	}
	if err = errors.Join(e.answers.SetReadDeadline(time.Now().Add(answerLimit)), json.NewEncoder(e.questions).Encode(q)); err == nil {
		err = json.NewDecoder(e.answers).Decode(&a)
	}
	if err == nil && a.Error == "" {
		return a, nil
	}
	switch ending := e.stop(); { // any failure may have left the driver unwell
	case ctx.Err() != nil:
		return a, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return a, fmt.Errorf("%w (no answer in %v)", errCrashed, answerLimit)
	case err != nil:
		return a, fmt.Errorf("%w (%s)", errCrashed, ending)
	case a.Absent:
		return a, failure{a.Error, driver.ErrAbsent}
	case a.Wrong:
		return a, failure{a.Error, errWrong}
	default:
		return a, failure{text: a.Error}
	}
}
