package self

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Aide is a copy for work that may crash, hang or grow. It answers questions in JSON, on descriptor 3, until its input closes.
type Aide[Question, Answer any] struct {
	// Variable marks such a copy, and Name is for ps.
	Variable, Name string

	cmd        *exec.Cmd
	questions  io.WriteCloser
	answers    *os.File
	complaints bytes.Buffer
}

// Death is how an aide ended before it had answered, with the start of its complaints.
type Death string

func (d Death) Error() string { return string(d) }

// Assist takes over a process that is an aide.
func Assist[Question, Answer any](variable string, answer func(Question) Answer) {
	if !Is(variable) {
		return
	}
	questions := make(chan Question)
	go func() {
		for decoder := json.NewDecoder(os.Stdin); ; {
			var q Question
			if decoder.Decode(&q) != nil {
				os.Exit(0)
			}
			questions <- q
		}
	}()
	for answers := json.NewEncoder(os.NewFile(3, "answers")); answers.Encode(answer(<-questions)) == nil; {
	}
	os.Exit(1)
}

// Ask starts a process if there is none, and stops it after a failure. That is the context's, os.ErrDeadlineExceeded, a Death, or one of starting.
func (a *Aide[Question, Answer]) Ask(ctx context.Context, q Question, limit time.Duration) (answer Answer, err error) {
	if a.cmd == nil {
		if err := a.start(ctx); err != nil {
			return answer, fmt.Errorf("start a process to %s: %w", a.Name, err)
		}
	}
	if err = errors.Join(a.answers.SetReadDeadline(time.Now().Add(limit)), json.NewEncoder(a.questions).Encode(q)); err == nil {
		err = json.NewDecoder(a.answers).Decode(&answer)
	}
	if err == nil {
		return answer, nil
	}
	cmd := a.cmd
	if a.Stop(); ctx.Err() != nil {
		return answer, context.Cause(ctx)
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return answer, err
	}
	complaints := strings.Join(strings.Fields(a.complaints.String()), " ") // Metal's validation opens them with banners
	return answer, Death(strings.TrimSuffix(fmt.Sprintf("%v: %.600s", cmd.ProcessState, complaints), ": "))
}

func (a *Aide[Question, Answer]) start(ctx context.Context) error {
	cmd, err := Command(ctx, []string{a.Variable + "=1"}, a.Name)
	if err != nil {
		return err
	}
	answers, answerer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answerer.Close()
	a.complaints.Reset()
	cmd.Stderr, cmd.ExtraFiles, cmd.WaitDelay = &a.complaints, []*os.File{answerer}, time.Second
	if a.questions, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(err, answers.Close())
	}
	a.cmd, a.answers = cmd, answers
	return nil
}

// Stop ends the process, if there is one.
func (a *Aide[Question, Answer]) Stop() {
	if a.cmd != nil {
		_, _, _ = a.cmd.Process.Kill(), a.cmd.Wait(), a.answers.Close() // its state says more
		a.cmd = nil
	}
}
