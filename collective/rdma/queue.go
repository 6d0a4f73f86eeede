// Package rdma carries a link of the collective over RDMA: Apple's Thunderbolt library, or Linux's verbs on RoCE and
// InfiniBand. The library is opened at run time. channel.h describes what crosses the wire.
package rdma

// #cgo CFLAGS: -std=c11 -O3 -Wall -Wextra -Wno-unused-parameter
// #include "channel.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"
)

// ErrAbsent means that an end has no library, or no device for the link.
var ErrAbsent = errors.New("no RDMA")

// reason is a failure in words alone, which may be ErrAbsent.
type reason struct {
	words  string
	absent bool
}

func (r reason) Error() string        { return r.words }
func (r reason) Is(target error) bool { return r.absent && target == ErrAbsent }

func absent(format string, a ...any) error { return reason{fmt.Sprintf(format, a...), true} }

// Config describes one end of a link.
type Config struct {
	// Device is a name, or "" for the device that has the socket's address. For loopback that is the first active one.
	Device string
	// Socket reaches the peer. Once the queue is connected it is only the stream's doorbell.
	Socket int
	// Talk swaps messages of one size with the peer, over a link that is authenticated.
	Talk func(mine, theirs []byte) error
}

// Queue is one end of a connected queue pair.
type Queue struct {
	pair  *pair
	close func() error
}

// Connect makes and tests a queue pair. Both ends make the same calls to Talk, and come to the same verdict.
func Connect(c Config) (*Queue, error) { return connect(c, systemLibrary) }

func newQueue(p *pair, socket int) *Queue {
	p.channel.stream.socket = C.int(socket)
	return &Queue{p, sync.OnceValue(func() error {
		for start := time.Now(); p.sending() && time.Since(start) < patience/2; {
			time.Sleep(pause)
		}
		defer p.library.release(p.port)
		if err := discard(p); err != nil {
			return p.port.blame(err)
		}
		return nil
	})}
}

// Stream points at a Stream of collective/stream.h, which lasts until Close.
func (q *Queue) Stream() unsafe.Pointer { return unsafe.Pointer(q.pair.channel) }

// Device names this end's device.
func (q *Queue) Device() string { return q.pair.port.name }

// Direct tells whether the link is a Thunderbolt cable, which nobody else can reach.
func (q *Queue) Direct() bool { return q.pair.framed }

// Close gives what was written a moment to leave, and destroys the queue pair. Close the socket afterwards: its end
// tells the peer that nothing more will come.
func (q *Queue) Close() error { return q.close() }

// discard destroys a pair on another thread, since that can hang in the kernel while the peer's device goes away.
func discard(p *pair) error {
	done := make(chan error, 1)
	go func() { done <- p.destroy() }()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		return errors.New("it hangs on destroying a queue; restart the machine if it stays unusable")
	}
}
