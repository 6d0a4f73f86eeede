package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"exoc/collective"
	"exoc/collective/meet"
	"exoc/internal/self"
)

// rankVariable gives a child its rank, the number of ranks and their transport. Its ends of the links are its descriptors from 3 on.
const rankVariable = "EXOC_RANK_PROCESS"

// beforeLoading lets tests stall a child.
var beforeLoading = func() {}

func init() {
	if self.Is(rankVariable) {
		serveParent()
		os.Exit(0) // its parent knows why; any other status is a death
	}
}

// serveParent returns when the party ends, which it does with the parent.
func serveParent() {
	var rank, ranks int
	var transport collective.Transport
	if _, err := fmt.Sscan(os.Getenv(rankVariable), &rank, &ranks, &transport); err != nil {
		os.Exit(1)
	}
	descriptor := uintptr(2)
	party, err := meet.Adopt(context.Background(), rank, meet.Inherit(rank, ranks, transport, func() *os.File {
		descriptor++
		return os.NewFile(descriptor, "link")
	}))
	if err != nil {
		return
	}
	go func() {
		var next order
		var m subject
		err := party.Hear(party.Alive(), 0, &next)
		if beforeLoading(); err == nil {
			m, err = next.Job.open()
		}
		if err == nil {
			err = m.follow(party.Alive(), party, *next.Job)
		}
		party.Fail(err)
	}()
	<-party.Alive().Done() // even in the midst of a long step
}

// children are ranks that this process started.
type children struct {
	party     *meet.Party
	processes []child // by rank
	life      context.Context
	kill      context.CancelFunc
	keepers   sync.WaitGroup
	naming    sync.Once
	failure   error
}

type child struct {
	*exec.Cmd
	ended chan struct{}
}

func startChildren(ctx context.Context, ranks int, transport collective.Transport) (*children, error) {
	transport = cmp.Or(transport, collective.SharedMemory)
	ends, err := meet.Wire(ranks, transport)
	if err != nil {
		return nil, err
	}
	c := &children{processes: make([]child, ranks)}
	c.life, c.kill = context.WithCancel(context.Background())
	for rank := 1; rank < ranks; rank++ {
		if err == nil {
			err = c.start(rank, transport, ends[rank])
		}
		err = errors.Join(err, ends[rank].Close()) // only the rank may hold its ends, or its death would not close them
	}
	if err == nil {
		c.party, err = meet.Adopt(ctx, 0, ends[0])
	}
	if err != nil {
		if err = c.name(err); ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		c.kill()
		c.keepers.Wait()
		return nil, errors.Join(err, ends[0].Close())
	}
	alive := c.party.Alive()
	context.AfterFunc(alive, func() {
		_ = c.name(context.Cause(alive)) // while the state of its process still tells
		c.kill()
	})
	return c, nil
}

// start keeps the thread that starts a rank until that has ended, for dieWithParent.
func (c *children) start(rank int, transport collective.Transport, ends meet.Ends) error {
	cmd, err := self.Command(c.life, []string{fmt.Sprintf("%s=%d %d %s", rankVariable, rank, len(c.processes), transport)}, "rank", fmt.Sprint(rank))
	if err != nil {
		return err
	}
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, ends.Files()
	dieWithParent(cmd.SysProcAttr)
	p, started := child{cmd, make(chan struct{})}, make(chan error)
	c.processes[rank] = p
	c.keepers.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.ended)
		started <- cmd.Start()
		_ = cmd.Wait() // the state says more
	})
	if err := <-started; err != nil {
		return fmt.Errorf("start rank %d: %w", rank, err)
	}
	return nil
}

// name adds what only a parent knows to a child's fault: its process, and how that ended.
func (c *children) name(err error) error {
	const lastBreath = 500 * time.Millisecond
	fault, ok := errors.AsType[*meet.Fault](err)
	if !ok || fault.Rank == 0 {
		return err
	}
	c.naming.Do(func() {
		p, why := c.processes[fault.Rank], fault.Err
		select {
		case <-p.ended:
			if !p.ProcessState.Success() {
				why = fmt.Errorf("died: %v", p.ProcessState)
			}
		case <-time.After(lastBreath):
		}
		c.failure = fmt.Errorf("rank %d (process %d) %w", fault.Rank, p.Process.Pid, why)
	})
	return c.failure
}

func (c *children) blame(err error) error { return c.name(c.party.Blame(err)) }

// dismiss kills the ranks, which hold nothing worth saving.
func (c *children) dismiss() error {
	c.party.Fail(errors.New("the model is closed"))
	c.kill()
	c.keepers.Wait()
	return c.party.Close()
}
