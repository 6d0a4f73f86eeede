package chat

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"exoc/internal/self"
)

const advice = "check the model's files, or use a raw prompt"

// A worker is the parent's side of one child process, which does one render at a time.
type worker struct {
	pid      int
	kill     context.CancelFunc
	requests chan request
	replies  chan reply
	gone     chan struct{} // closed once the child has exited and fate is set
	fate     error
}

// startWorker returns without waiting for the child, which lives no longer than ctx.
func startWorker(ctx context.Context, s setup, running *sync.WaitGroup) (*worker, error) {
	ctx, kill := context.WithCancel(ctx)
	c, err := spawn(ctx)
	if err != nil {
		kill()
		return nil, err
	}
	w := &worker{
		pid:      c.Process.Pid,
		kill:     kill,
		requests: make(chan request, 1),
		replies:  make(chan reply, 1),
		gone:     make(chan struct{}),
	}
	running.Go(func() {
		var sending sync.WaitGroup
		sending.Go(func() { w.send(ctx, c.in, s) })
		w.receive(c.out)
		_ = c.Wait() // the exit status is in c.ProcessState
		_ = c.out.Close()
		kill()
		sending.Wait()
		w.fate = c.causeOfDeath()
		close(w.gone)
	})
	return w, nil
}

// render waits for the child's reply. After an error the worker is dead.
func (w *worker) render(ctx context.Context, r request, timeout time.Duration) (reply, error) {
	w.requests <- r
	var err error
	select {
	case answer := <-w.replies:
		return answer, nil
	case <-w.gone:
		return reply{}, w.fate
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(timeout):
		err = fmt.Errorf("the chat template did not finish within %v; %s", timeout, advice)
	}
	w.kill()
	<-w.gone // until then, send may still be reading the caller's bytes
	return reply{}, err
}

func (w *worker) alive() bool {
	select {
	case <-w.gone:
		return false
	default:
		return true
	}
}

// send needs no error path: a write fails only once the child is dead, and fate reports that.
func (w *worker) send(ctx context.Context, in io.Writer, s setup) {
	encoder := gob.NewEncoder(in)
	for err := encoder.Encode(s); err == nil; {
		select {
		case r := <-w.requests:
			err = encoder.Encode(r)
		case <-ctx.Done():
			return
		}
	}
}

func (w *worker) receive(out io.Reader) {
	decoder := gob.NewDecoder(out)
	for {
		var r reply
		if decoder.Decode(&r) != nil {
			return
		}
		w.replies <- r
	}
}

// A process is a running child with its pipes.
type process struct {
	*exec.Cmd
	in     io.WriteCloser
	out    *os.File
	stderr head
}

func spawn(ctx context.Context) (*process, error) {
	cmd, err := self.Command(ctx, []string{childVariable + "=1", "GOMAXPROCS=2", "GOTRACEBACK=none"}, "template")
	if err != nil {
		return nil, err
	}
	c := &process{Cmd: cmd}
	c.Stderr = &c.stderr
	out, childOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = childOut.Close() }()
	c.out, c.ExtraFiles = out, []*os.File{childOut}
	if c.in, err = c.StdinPipe(); err == nil {
		err = c.Start()
	}
	if err != nil {
		_ = out.Close()
		return nil, err
	}
	return c, nil
}

// causeOfDeath reads the last words of the Go runtime, or of the child's memory watch.
func (c *process) causeOfDeath() error {
	switch said := string(c.stderr); {
	case strings.Contains(said, "stack overflow"):
		return &FailedError{fmt.Sprintf("the chat template recurses too deeply (over %d MiB of stack); %s", MaxStackBytes>>20, advice)}
	case strings.Contains(said, outOfMemory):
		return fmt.Errorf("the chat template needs over %d MiB of memory; %s", MaxMemoryBytes>>20, advice)
	default:
		return fmt.Errorf("the chat template's process ended (%v) with the output %q; try again", c.ProcessState, said)
	}
}

// head keeps the first kilobyte written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 1024-len(*h))]...)
	return len(p), nil
}
