package native

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"time"

	"exoc/collective"
	"exoc/engine"
	"exoc/engine/internal/self"
	"exoc/engine/op"
)

const (
	// silentBeats is how many heartbeats a rank may miss before it counts as stopped.
	silentBeats = 8
	// startingBeats stands for it until the first. Many processes start slowly on a busy machine.
	startingBeats = 60
)

// team is rank 0 with the processes of the other ranks. The first failure of any ends them all.
type team struct {
	engine.Pipeline
	group    *collective.Group
	alive    context.Context // its cause is that failure
	fail     context.CancelCauseFunc
	watchers sync.WaitGroup
}

// launch starts the ranks of the other jobs, loads the first job's program, and returns a runner for them all.
func launch(ctx context.Context, jobs []job, program *op.Program) (op.Runner, error) {
	if len(jobs) == 1 {
		return jobs[0].load(ctx, program, nil)
	}
	links, err := collective.Wire(len(jobs), collective.Transport(jobs[0].Transport))
	if err != nil {
		return nil, err
	}
	t := new(team)
	t.alive, t.fail = context.WithCancelCause(context.Background())
	t.group, err = collective.Open(0, links[0], collective.Options{Timeout: waitLimit, Crowded: len(jobs) > runtime.NumCPU()})
	ready := make(chan struct{}, len(jobs))
	for _, j := range jobs[1:] {
		if err == nil {
			err = t.startRank(j, links[j.Rank], ready)
		}
	}
	// Only the ranks may hold their ends, or a death would not close them.
	if err = errors.Join(err, collective.CloseLinks(slices.Concat(links[1:]...))); err == nil {
		context.AfterFunc(t.alive, func() { t.group.Abort(context.Cause(t.alive)) })
		detach := context.AfterFunc(ctx, func() { t.fail(context.Cause(ctx)) })
		if err = t.loadOwn(jobs, program, ready); !detach() { // too late: the team is failing, loaded or not
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		_ = t.Close() // the first error says more
		return nil, err
	}
	return t, nil
}

func (t *team) loadOwn(jobs []job, program *op.Program, ready <-chan struct{}) error {
	own, err := jobs[0].load(t.alive, program, t.group)
	if err != nil {
		return err
	}
	t.Pipeline = engine.Lead(own, t.group, jobs[0].Plan)
	for range jobs[1:] {
		select {
		case <-ready:
		case <-t.alive.Done():
		}
	}
	return context.Cause(t.alive)
}

func (t *team) startRank(j job, links []collective.Link, ready chan<- struct{}) error {
	cmd, err := self.Command(t.alive, []string{rankVariable + "=1"}, "rank", fmt.Sprint(j.Rank))
	if err != nil {
		return err
	}
	reports, reporter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reporter.Close()
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, []*os.File{reporter}
	dieWithParent(cmd.SysProcAttr)
	for _, link := range links {
		cmd.ExtraFiles = append(cmd.ExtraFiles, link.Socket, link.Shared)
	}
	cmd.ExtraFiles = slices.DeleteFunc(cmd.ExtraFiles, func(f *os.File) bool { return f == nil })
	lifeline, err := cmd.StdinPipe()
	if err == nil {
		err = t.startOnOwnThread(cmd)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("start rank %d: %w", j.Rank, err), reports.Close())
	}
	t.watchers.Go(func() {
		defer reports.Close()
		_ = json.NewEncoder(lifeline).Encode(j) // a rank that cannot take its job has died, which watch notices
		if err := watch(reports, ready); !errors.Is(err, io.EOF) {
			t.fail(fmt.Errorf("rank %d (process %d) %w", j.Rank, cmd.Process.Pid, err))
		}
		_ = cmd.Wait() // the state says more
		t.fail(fmt.Errorf("rank %d (process %d) died: %v", j.Rank, cmd.Process.Pid, cmd.ProcessState))
	})
	return nil
}

// startOnOwnThread keeps the thread that starts a rank until the team ends, for dieWithParent.
func (t *team) startOnOwnThread(cmd *exec.Cmd) error {
	started := make(chan error)
	t.watchers.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		<-t.alive.Done()
	})
	return <-started
}

// watch reads a rank's reports until it fails, falls silent, or ends with io.EOF.
func watch(reports *os.File, ready chan<- struct{}) error {
	reader := &patientReader{reports, startingBeats}
	for decoder := json.NewDecoder(reader); ; reader.beats = silentBeats {
		var r report
		switch err := decoder.Decode(&r); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("has been silent for %v; it was stopped, or the machine is overloaded", time.Duration(reader.beats)*heartbeat)
		case err != nil:
			return io.EOF
		case r.Error != "":
			return fmt.Errorf("failed: %s", r.Error)
		case r.Ready:
			ready <- struct{}{}
		}
	}
}

// patientReader fails after some reads in a row time out. It counts them, and not the clock,
// so that time in which this process was itself suspended is held against nobody.
type patientReader struct {
	pipe  *os.File
	beats int
}

func (r *patientReader) Read(p []byte) (n int, err error) {
	for range r.beats {
		if err = r.pipe.SetReadDeadline(time.Now().Add(heartbeat)); err == nil {
			n, err = r.pipe.Read(p)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return n, err
}

// Start implements engine.Pipeline.
func (t *team) Start(step *op.Step) error { return t.explain(t.Pipeline.Start(step)) }

// Finish implements engine.Pipeline.
func (t *team) Finish() ([]op.Choice, error) {
	choices, err := t.Pipeline.Finish()
	return choices, t.explain(err)
}

// explain waits a little when a link breaks, since the rank's watcher is about to learn why.
func (t *team) explain(err error) error {
	if errors.Is(err, collective.ErrLeft) {
		select {
		case <-t.alive.Done():
			err = context.Cause(t.alive)
		case <-time.After(heartbeat):
		}
	}
	return err
}

// Err returns the first failure, even one that came between steps.
func (t *team) Err() error { return context.Cause(t.alive) }

// Close implements op.Runner. Ranks hold nothing worth saving, so they are killed.
func (t *team) Close() (err error) {
	t.fail(errors.New("the model is closed"))
	t.watchers.Wait()
	if t.Pipeline != nil {
		err = t.Pipeline.Close()
	}
	if t.group != nil {
		err = errors.Join(err, t.group.Close())
	}
	return err
}
