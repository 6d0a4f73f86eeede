package meet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"exoc/collective"
)

// connectLimit allows for one lost packet. An address that takes longer is out of reach.
const connectLimit = 2 * time.Second

// place is where a rank runs.
type place struct {
	Kernel  string // ranks that share one share its cores
	Machine string // ranks that share one can reach each other's Unix sockets
	Cores   []int
}

// host is what a meeting needs of its surroundings.
type host struct {
	place
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func thisHost() host {
	kernel, namespace := identify()
	name, _ := os.Hostname() // tells apart the clones of a running virtual machine
	kernel = cmp.Or(kernel, rand.Text()) + name
	return host{place{kernel, fmt.Sprint(kernel, namespace, " ", os.Geteuid()), allowedCores()}, (&net.Dialer{Timeout: connectLimit}).DialContext}
}

// crowded reports whether the ranks that share a kernel outnumber the cores that they may use together.
func crowded(kernel string, cards []*card) bool {
	ranks, cores := 0, map[int]bool{}
	for _, c := range cards {
		if c.Kernel == kernel {
			ranks++
			for _, core := range c.Cores {
				cores[core] = true
			}
		}
	}
	return ranks > len(cores)
}

// listenUnix replaces the file of a socket that a killed rank left behind.
func listenUnix(name string) (net.Listener, error) {
	listener, err := net.Listen("unix", name)
	if errors.Is(err, syscall.EADDRINUSE) {
		if conn, refusal := net.Dial("unix", name); refusal == nil {
			_ = conn.Close() // nothing was sent
		} else if errors.Is(refusal, syscall.ECONNREFUSED) && os.Remove(name) == nil {
			return net.Listen("unix", name)
		}
	}
	return listener, err
}

// checkUser refuses a Unix socket whose other end is another user's.
func checkUser(conn net.Conn) error {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return nil
	}
	raw, err := local.SyscallConn()
	if err != nil {
		return err
	}
	var user int
	controlErr := raw.Control(func(fd uintptr) { user, err = userAt(int(fd)) })
	if err = cmp.Or(controlErr, err); err == nil && user != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d; start all ranks of a machine as one user", user)
	}
	return err
}

// offerLink makes a link within this machine, and passes one end over a Unix socket.
func offerLink(conn *net.UnixConn, t collective.Transport) (collective.Link, error) {
	links, err := collective.Wire(2, t)
	if err != nil {
		return collective.Link{}, err
	}
	defer func() { _ = collective.CloseLinks(links[1]) }() // the peer has its own copies
	var descriptors []int
	for _, f := range filesOf(links[1][0]) {
		descriptors = append(descriptors, int(f.Fd()))
	}
	if _, _, err = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(descriptors...), nil); err == nil {
		_, err = conn.Read([]byte{0}) // the receipt
	}
	if err != nil {
		return collective.Link{}, errors.Join(err, collective.CloseLinks(links[0]))
	}
	return links[0][1], nil
}

func acceptLink(conn *net.UnixConn, t collective.Transport) (collective.Link, error) {
	rights := make([]byte, unix.CmsgSpace(2*4))
	_, n, _, _, err := conn.ReadMsgUnix([]byte{0}, rights)
	if err != nil {
		return collective.Link{}, err
	}
	var descriptors []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) > 0 { // what is missing shows below
		descriptors, _ = unix.ParseUnixRights(&messages[0])
	}
	link := inheritLink(t, func() (f *os.File) {
		if len(descriptors) == 0 {
			err = errors.New("its descriptors did not arrive; raise ulimit -n")
			return nil
		}
		f, descriptors = os.NewFile(uintptr(descriptors[0]), "link"), descriptors[1:]
		return f
	})
	if err == nil {
		_, err = conn.Write([]byte{0})
	}
	if err != nil {
		return collective.Link{}, errors.Join(err, collective.CloseLinks([]collective.Link{link}))
	}
	return link, nil
}
