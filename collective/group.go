// Package collective joins the ranks of a plan over shared memory, RDMA or TCP. Go sets up the links,
// and C moves and sums the data, on the thread that asks.
package collective

// #cgo CFLAGS: -std=c11 -O3 -Wall -Wextra -Wno-unused-parameter
// #include <stdlib.h>
// #include "collective.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"exoc/engine/op"
)

// MaxRanks bounds a group.
const MaxRanks = C.MAX_RANKS

var (
	// ErrLeft means that a rank closed its links or died.
	ErrLeft = errors.New("it has left the group")
	// ErrForeign means that a link brought bytes that its rank had not just sent.
	ErrForeign = errors.New("its link brought bytes that are damaged, stale or not its own")
)

// LostError is the failure of the link to a rank.
type LostError struct {
	Rank  int
	Cause error
}

func (e LostError) Error() string { return fmt.Sprintf("lost rank %d: %v", e.Rank, e.Cause) }
func (e LostError) Unwrap() error { return e.Cause }

// Options say how a rank waits, and what it does without RDMA.
type Options struct {
	// Timeout, if not 0, ends a wait that makes no progress.
	Timeout time.Duration
	// Crowded says that the machine has more ranks than cores.
	Crowded bool
	// NeedRDMA makes Form fail where a link would otherwise stay on TCP. Warn, if set, is told why one does.
	NeedRDMA bool
	Warn     func(error)
}

// Group is one rank's end of the links to all others. It implements op.Group.
type Group struct {
	native  *C.Group // in C's memory, or cgo would search it for Go's pointers on every call
	rank    int
	options Options
	ends    []end

	forced    Algorithm
	choices   map[op.Range]choices
	scratch   []float32
	transfers []C.Transfer
	pinner    runtime.Pinner

	// While there is a backlog and no call, a goroutine moves it. A byte in the pipe asks it to stop.
	flushing           chan struct{}
	interrupt, stopper *os.File

	failure atomic.Pointer[error]
	closing sync.Mutex // keeps Abort off descriptors that Close has given back
}

// Open takes over a rank's links, which are indexed by peer. It talks to nobody.
func Open(rank int, links []Link, o Options) (g *Group, err error) {
	g = &Group{native: (*C.Group)(C.malloc(C.sizeof_Group)), rank: rank, options: o, choices: map[op.Range]choices{}}
	clear(unsafe.Slice((*byte)(unsafe.Pointer(g.native)), C.sizeof_Group))
	runtime.AddCleanup(g, func(native *C.Group) { C.free(unsafe.Pointer(native)) }, g.native) // Progress may outlast Close
	for _, link := range links {
		g.ends = append(g.ends, end{Link: link})
	}
	if len(links) > MaxRanks || rank < 0 || rank >= len(links) {
		return nil, errors.Join(fmt.Errorf("cannot be rank %d of %d; a group has at most %d", rank, len(links), MaxRanks), g.Close())
	}
	g.native.rank, g.native.crowded = C.int32_t(rank), C.bool(o.Crowded)
	g.setTimeout(o.Timeout)
	g.interrupt, g.stopper, err = os.Pipe()
	for peer := 0; peer < len(links) && err == nil; peer++ {
		if peer == rank {
			continue
		}
		if err = g.ends[peer].open(&g.native.links[peer], rank < peer); err != nil {
			err = fmt.Errorf("open the link to rank %d: %w", peer, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Group) setTimeout(timeout time.Duration) {
	if g.options.Timeout, g.native.timeout_ms = timeout, C.FOR_EVER; timeout > 0 {
		g.native.timeout_ms = C.int32_t(min(max(timeout.Milliseconds(), 1), math.MaxInt32))
	}
}

// Rank implements op.Group.
func (g *Group) Rank() int { return g.rank }

// Progress counts the bytes that have gone through a link. Waiting says that this rank has long been waiting for more.
type Progress struct {
	Sent, Received uint64
	Waiting        bool
}

// Progress may be called from any goroutine.
func (g *Group) Progress(peer int) Progress {
	p := C.exoc_link_progress(&g.native.links[peer])
	runtime.KeepAlive(g)
	return Progress{uint64(p.sent), uint64(p.received), bool(p.waiting)}
}

// Err returns why the group failed, or nil.
func (g *Group) Err() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Abort makes this and every later call fail with err. It may be called from any goroutine.
func (g *Group) Abort(err error) {
	g.failure.CompareAndSwap(nil, &err)
	g.closing.Lock()
	defer g.closing.Unlock()
	for i := range g.ends {
		if e := &g.ends[i]; e.Socket != nil {
			_ = unix.Shutdown(e.descriptor, unix.SHUT_RDWR) // fails only if the peer got there first
		}
	}
}

// Close releases the links, after what was sent has gone or has stuck. No other call but Abort and Progress may be under way.
func (g *Group) Close() (err error) {
	const stuckMilliseconds = 1000
	if g.takeOver(); g.Err() == nil {
		C.exoc_flush(g.native, -1, stuckMilliseconds) // a peer that takes no more has its own error
	}
	g.failure.CompareAndSwap(nil, new(errors.New("the group is closed")))
	g.closing.Lock()
	defer g.closing.Unlock()
	for i := range g.ends {
		err = errors.Join(err, g.ends[i].close())
	}
	if g.interrupt != nil {
		err = errors.Join(err, g.interrupt.Close(), g.stopper.Close())
	}
	g.ends, g.interrupt = nil, nil
	return err
}

// takeOver gets the links back from the goroutine that flushes them.
func (g *Group) takeOver() {
	if g.flushing == nil {
		return
	}
	signal := []byte{0}
	_, _ = g.stopper.Write(signal) // an open pipe that is empty does not fail
	<-g.flushing
	_, _ = g.interrupt.Read(signal)
	g.flushing = nil
}

// call runs C on the links, unless the group has failed.
func (g *Group) call(native func() C.Outcome) error {
	if g.takeOver(); g.Err() != nil {
		return g.Err()
	}
	if err := g.result(native()); err != nil || g.native.behind == 0 {
		return err
	}
	done, interrupt := make(chan struct{}), C.int(g.interrupt.Fd())
	g.flushing = done
	go func() {
		defer close(done)
		_ = g.result(C.exoc_flush(g.native, interrupt, C.FOR_EVER)) // the next call returns it
	}()
	return nil
}

func (g *Group) result(o C.Outcome) error {
	if o.error == 0 {
		return nil
	}
	var cause error = syscall.Errno(o.error)
	switch syscall.Errno(o.error) {
	case syscall.EPIPE:
		cause = ErrLeft
	case syscall.EBADMSG:
		cause = ErrForeign
	case syscall.ETIMEDOUT:
		if g.options.Timeout > 0 {
			cause = fmt.Errorf("it did not answer for %v", g.options.Timeout)
		}
	}
	g.failure.CompareAndSwap(nil, new(error(LostError{int(o.peer), cause})))
	return g.Err()
}
