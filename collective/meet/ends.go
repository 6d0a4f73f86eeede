package meet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"

	"exoc/collective"
)

// Ends are one rank's ends of the connections among rank 0 and the ranks that it starts as its children.
type Ends struct {
	transport collective.Transport
	links     []collective.Link // by peer
	controls  []collective.Link // by peer: only sockets, and only to and from rank 0
}

// Wire connects some ranks on this machine, and returns the ends of each. Rank 0 hands each child its Files, and then closes them.
func Wire(ranks int, t collective.Transport) ([]Ends, error) {
	t = cmp.Or(t, collective.SharedMemory)
	links, err := collective.Wire(ranks, t)
	if err != nil {
		return nil, err
	}
	all := make([]Ends, ranks)
	for rank := range all {
		all[rank] = Ends{t, links[rank], make([]collective.Link, ranks)}
	}
	for child := 1; child < ranks && err == nil; child++ {
		if links, err = collective.Wire(2, collective.SharedMemory); err == nil {
			down, up := links[0][1], links[1][0]
			all[0].controls[child].Socket, all[child].controls[0].Socket = down.Socket, up.Socket
			err = errors.Join(down.Shared.Close(), up.Shared.Close())
		}
	}
	if err != nil {
		for _, e := range all {
			_ = e.Close() // the first error says more
		}
		return nil, err
	}
	return all, nil
}

// Files lists the ends in the order in which Inherit asks for them.
func (e Ends) Files() []*os.File { return filesOf(slices.Concat(e.links, e.controls)...) }

func filesOf(links ...collective.Link) (files []*os.File) {
	for _, link := range links {
		files = append(files, link.Socket, link.Shared)
	}
	return slices.DeleteFunc(files, func(f *os.File) bool { return f == nil })
}

// Close closes what Adopt has not taken over. It may be called again.
func (e Ends) Close() error {
	defer clear(e.links)
	defer clear(e.controls)
	return collective.CloseLinks(slices.Concat(e.links, e.controls))
}

// Inherit puts a child's ends together again.
func Inherit(rank, ranks int, t collective.Transport, next func() *os.File) Ends {
	e := Ends{cmp.Or(t, collective.SharedMemory), make([]collective.Link, ranks), make([]collective.Link, ranks)}
	for peer := range ranks {
		if peer != rank {
			e.links[peer] = inheritLink(e.transport, next)
		}
	}
	for peer := range ranks {
		if (peer == 0) != (rank == 0) {
			e.controls[peer].Socket = next()
		}
	}
	return e
}

// inheritLink undoes filesOf, for a link that collective.Wire made.
func inheritLink(t collective.Transport, next func() *os.File) collective.Link {
	link := collective.Link{Socket: next()}
	switch t {
	case collective.SharedMemory:
		link.Shared = next()
	case collective.RDMA:
		link.RDMA = collective.AnyDevice
	}
	return link
}

// Adopt takes over a rank's ends, and returns when all ranks have done so. The context bounds only that.
// Children never hold silence against rank 0, which Ctrl-Z suspends without them.
func Adopt(ctx context.Context, rank int, e Ends) (*Party, error) {
	defer e.Close()
	p := newParty(rank, len(e.links))
	return p.convene(ctx, func() error {
		for peer, control := range e.controls {
			if control.Socket == nil {
				continue
			}
			conn, err := net.FileConn(control.Socket)
			if err != nil {
				return fmt.Errorf("open the connection to rank %d: %w", peer, err)
			}
			p.attach(peer, conn, conn, standing{parent: peer == 0, inherited: true})
		}
		links := slices.Clone(e.links)
		clear(e.links)
		return p.form(ctx, links, e.transport, len(links) > runtime.NumCPU())
	})
}
