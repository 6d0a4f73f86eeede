package collective

// #include "collective.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

// Wire links every pair of some ranks on this machine. Rank r's links are the result's row r.
// They have no names or open ports, so no other process can reach them.
func Wire(ranks int, transport Transport) ([][]Link, error) {
	connect := map[Transport]func(a, b *Link) error{SharedMemory: connectShared, TCP: connectTCP, RDMA: connectRDMA}[transport]
	if connect == nil {
		return nil, fmt.Errorf("the transport %q is not supported; use shm, tcp or rdma", transport)
	}
	if ranks < 1 || ranks > MaxRanks {
		return nil, fmt.Errorf("cannot link %d ranks; a group has from 1 to %d", ranks, MaxRanks)
	}
	links := make([][]Link, ranks)
	for a := range links {
		links[a] = make([]Link, ranks)
		for b := range a {
			if err := connect(&links[a][b], &links[b][a]); err != nil {
				_ = CloseLinks(slices.Concat(links...)) // the first error says more
				if errors.Is(err, syscall.EMFILE) {
					err = fmt.Errorf("%w; use fewer shards, or raise ulimit -n to %d", err, 2*ranks*ranks+256)
				}
				return nil, fmt.Errorf("link ranks %d and %d by %s: %w", b, a, transport, err)
			}
		}
	}
	return links, nil
}

func connectShared(a, b *Link) (err error) {
	if a.Shared, err = anonymousFile(); err != nil {
		return err
	}
	if err := a.Shared.Truncate(C.SHARED_BYTES); err != nil {
		return err
	}
	syscall.ForkLock.RLock() // no child may inherit a descriptor before it is marked
	defer syscall.ForkLock.RUnlock()
	own := func(fd int) *os.File {
		syscall.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "link")
	}
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	a.Socket, b.Socket = own(sockets[0]), own(sockets[1])
	shared, err := syscall.Dup(int(a.Shared.Fd()))
	if err == nil {
		b.Shared = own(shared)
	}
	return err
}

func connectRDMA(a, b *Link) error {
	a.RDMA, b.RDMA = AnyDevice, AnyDevice
	return connectTCP(a, b)
}

// connectTCP connects over loopback. Go turns off Nagle's algorithm by itself.
func connectTCP(a, b *Link) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	dialed, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return err
	}
	defer dialed.Close()
	a.Socket, err = dialed.File()
	for err = cmp.Or(err, listener.SetDeadline(time.Now().Add(10*time.Second))); err == nil && b.Socket == nil; {
		var accepted *net.TCPConn
		if accepted, err = listener.AcceptTCP(); err != nil {
			break
		}
		if accepted.RemoteAddr().String() == dialed.LocalAddr().String() { // and not a stranger who found the port
			b.Socket, err = accepted.File()
		}
		err = cmp.Or(err, accepted.Close())
	}
	return err
}
