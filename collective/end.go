package collective

// #include <stdlib.h>
// #include "link.h"
import "C"

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Transport is what carries a link's data.
type Transport string

// The transports.
const (
	SharedMemory Transport = "shm"
	TCP          Transport = "tcp"
	RDMA         Transport = "rdma"
)

// AnyDevice stands for the RDMA device that has the address of a link's socket.
const AnyDevice = "*"

// Link is one end of a connection between two ranks. Its files may be handed to another process.
type Link struct {
	Socket *os.File
	Shared *os.File // nil if the socket carries the data
	// Secret seals a link between machines. It is the same at both ends, and must never be used again.
	Secret []byte
	// RDMA, if set, is the device that Form moves the link onto. It is set at both ends or at neither.
	RDMA string
}

// CloseLinks closes links that no group has taken over.
func CloseLinks(links []Link) (err error) {
	for _, link := range links {
		for _, f := range []*os.File{link.Socket, link.Shared} {
			if f != nil {
				err = errors.Join(err, f.Close())
			}
		}
	}
	return err
}

// LinkInfo describes a link. Only those between machines are timed.
type LinkInfo struct {
	Transport Transport
	Sealed    bool
	Latency   time.Duration // one way
	Bandwidth float64       // bytes a second
}

// Describe returns what Form made of the link to a peer.
func (g *Group) Describe(peer int) LinkInfo { return g.ends[peer].info }

// end is a link that a group has taken over, with all that it must give back.
type end struct {
	Link
	info       LinkInfo
	descriptor int
	native     *C.Link
	stream     *C.Stream // the first, which a queue may replace
	memory     []byte
	queue      io.Closer
}

func (e *end) open(native *C.Link, first bool) (err error) {
	e.native, e.descriptor, e.info = native, int(e.Socket.Fd()), LinkInfo{Transport: TCP, Sealed: e.Secret != nil}
	if errno := C.exoc_socket_prepare(C.int(e.descriptor)); errno != 0 {
		return syscall.Errno(errno)
	}
	if err := unix.SetNonblock(e.descriptor, true); err != nil {
		return err
	}
	if e.Shared == nil {
		e.stream = C.exoc_socket_stream(C.int(e.descriptor))
	} else if e.memory, err = unix.Mmap(int(e.Shared.Fd()), 0, C.SHARED_BYTES, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
		e.stream, e.info.Transport = C.exoc_shared_stream(C.int(e.descriptor), unsafe.Pointer(&e.memory[0]), C.bool(first)), SharedMemory
	}
	if native.stream = e.stream; err == nil && e.stream == nil {
		err = syscall.ENOMEM
	}
	if err == nil && e.Secret != nil {
		native.seal, err = newSeal(e.Secret, first)
	}
	return err
}

func (e *end) unseal() {
	freeSeal(e.native.seal)
	e.native.seal, e.info.Sealed = nil, false
}

func (e *end) close() (err error) {
	if e.queue != nil {
		err = e.queue.Close()
	}
	if e.memory != nil {
		err = errors.Join(err, unix.Munmap(e.memory))
	}
	if e.native != nil {
		e.unseal()
		C.free(unsafe.Pointer(e.stream))
		C.free(unsafe.Pointer(e.native.backlog.data))
	}
	return errors.Join(err, CloseLinks([]Link{e.Link}))
}
