// Package collective joins the ranks of a plan over shared memory or TCP. Go sets up the links,
// and C moves and sums the data, on the thread that asks.
package collective

// #cgo CFLAGS: -std=c11 -O3 -Wall -Wextra -Wno-unused-parameter
// #include "collective.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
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

const (
	// ringAbove is the size from which the ring's smaller traffic outweighs its many steps.
	ringAbove = 32 << 10
	// pieceBytes is about how much is summed at a time, so that it stays in the cache.
	pieceBytes = 256 << 10
)

// ErrLeft means that a rank closed its links or died.
var ErrLeft = errors.New("it has left the group")

// Group is one rank's end of the links to all others. It implements op.Group.
type Group struct {
	native  *C.Group // apart, because cgo refuses memory that holds Go pointers
	links   []Link
	shared  [][]byte
	scratch []float32
	failure atomic.Pointer[error]
	closing sync.Mutex // keeps Abort off descriptors that Close has given back
}

// Join takes over a rank's links, which are indexed by peer. A wait that makes no progress for
// the timeout fails.
func Join(rank int, links []Link, timeout time.Duration) (*Group, error) {
	g := &Group{native: new(C.Group), links: links}
	if len(links) > MaxRanks || rank < 0 || rank >= len(links) {
		return nil, errors.Join(fmt.Errorf("cannot be rank %d of %d; a group has at most %d", rank, len(links), MaxRanks), g.Close())
	}
	g.native.rank, g.native.timeout_ms = C.int32_t(rank), C.int32_t(min(max(timeout.Milliseconds(), 1), math.MaxInt32))
	g.native.crowded = len(links) > runtime.NumCPU()
	for peer := range links {
		if peer == rank {
			continue
		}
		if err := g.open(peer); err != nil {
			return nil, errors.Join(fmt.Errorf("open the link to rank %d: %w", peer, err), g.Close())
		}
	}
	return g, nil
}

func (g *Group) open(peer int) error {
	link, native := g.links[peer], &g.native.links[peer]
	native.socket = C.int(link.Socket.Fd())
	if errno := C.exoc_link_open(&C.Link{socket: native.socket}); errno != 0 {
		return syscall.Errno(errno)
	}
	if err := unix.SetNonblock(int(native.socket), true); err != nil || link.Shared == nil {
		return err
	}
	memory, err := unix.Mmap(int(link.Shared.Fd()), 0, C.SHARED_BYTES, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		g.shared, native.shared = append(g.shared, memory), unsafe.Pointer(&memory[0])
	}
	return err
}

// Rank implements op.Group.
func (g *Group) Rank() int { return int(g.native.rank) }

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
	for peer, link := range g.links {
		if link.Socket != nil {
			_ = unix.Shutdown(int(g.native.links[peer].socket), unix.SHUT_RDWR) // fails only if the peer got there first
		}
	}
}

// Close releases the links. No other call but Abort may be under way.
func (g *Group) Close() (err error) {
	g.failure.CompareAndSwap(nil, new(errors.New("the group is closed")))
	g.closing.Lock()
	defer g.closing.Unlock()
	for _, memory := range g.shared {
		err = errors.Join(err, unix.Munmap(memory))
	}
	err = errors.Join(err, CloseLinks(g.links))
	g.links, g.shared = nil, nil
	return err
}

func (g *Group) result(o C.Outcome) error {
	if o.error == 0 {
		return nil
	}
	var cause error = syscall.Errno(o.error)
	switch syscall.Errno(o.error) {
	case syscall.EPIPE:
		cause = ErrLeft
	case syscall.ETIMEDOUT:
		cause = fmt.Errorf("it did not answer for %v", time.Duration(g.native.timeout_ms)*time.Millisecond)
	}
	g.failure.CompareAndSwap(nil, new(fmt.Errorf("lost rank %d: %w", o.peer, cause)))
	return g.Err()
}

func (g *Group) checkPeer(peer int) error {
	if err := g.Err(); err != nil || peer >= 0 && peer < len(g.links) && peer != g.Rank() {
		return err
	}
	return fmt.Errorf("rank %d of %d has no link to rank %d", g.Rank(), len(g.links), peer)
}

func (g *Group) checkRanks(ranks op.Range) error {
	if err := g.Err(); err != nil || ranks.Within(len(g.links)) && ranks.Contains(g.Rank()) {
		return err
	}
	return fmt.Errorf("rank %d of %d is not among ranks %v", g.Rank(), len(g.links), ranks)
}

// Send implements op.Group.
func (g *Group) Send(to int, data []byte) error {
	if err := g.checkPeer(to); err != nil || len(data) == 0 {
		return err
	}
	return g.result(C.exoc_send(g.native, C.int32_t(to), unsafe.Pointer(&data[0]), C.size_t(len(data))))
}

// Receive implements op.Group.
func (g *Group) Receive(from int, data []byte) error {
	if err := g.checkPeer(from); err != nil || len(data) == 0 {
		return err
	}
	return g.result(C.exoc_receive(g.native, C.int32_t(from), unsafe.Pointer(&data[0]), C.size_t(len(data))))
}

// Await implements op.Group.
func (g *Group) Await(from int) error {
	if err := g.checkPeer(from); err != nil {
		return err
	}
	return g.result(C.exoc_await(g.native, C.int32_t(from)))
}

// Gather implements op.Group.
func (g *Group) Gather(ranks op.Range, part, all []byte) error {
	if len(all) != len(part)*ranks.Len() {
		return fmt.Errorf("cannot gather %d parts of %d bytes into %d", ranks.Len(), len(part), len(all))
	}
	if err := g.checkRanks(ranks); err != nil || len(part) == 0 {
		return err
	}
	return g.result(C.exoc_gather(g.native, C.int32_t(ranks.Start), C.int32_t(ranks.Len()),
		unsafe.Pointer(&part[0]), unsafe.Pointer(&all[0]), C.size_t(len(part))))
}

// Sum implements op.Group.
func (g *Group) Sum(ranks op.Range, data []float32, width int) error {
	if width < 1 || len(data)%width != 0 {
		return fmt.Errorf("cannot sum %d floats as rows of %d", len(data), width)
	}
	err := g.checkRanks(ranks)
	for len(data) > 0 && err == nil {
		rows := min(len(data)/width, op.CeilDiv(pieceBytes/4, width))
		g.scratch = op.Sized(g.scratch, max(ranks.Len(), 2)*rows*width)
		first, count, piece, scratch := C.int32_t(ranks.Start), C.int32_t(ranks.Len()), (*C.float)(&data[0]), (*C.float)(&g.scratch[0])
		if ranks.Len() > 2 && 4*rows*width > ringAbove {
			err = g.result(C.exoc_sum_ring(g.native, first, count, piece, C.size_t(rows), C.size_t(width), scratch))
		} else {
			err = g.result(C.exoc_sum_one_shot(g.native, first, count, piece, C.size_t(rows), C.size_t(width), scratch))
		}
		data = data[rows*width:]
	}
	return err
}
