package meet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// proxy is the network between ranks that pretend to be on machines of their own. It has tiny buffers.
// A caller first sends its rank and the port that it wants.
type proxy struct {
	address string
	ctx     context.Context

	open func() // after which only severed may change

	delay   time.Duration                      // at most, before some pieces
	reaches func(from, port int) bool          // nil for always
	tamper  func(w *wire, piece []byte) []byte // sees every piece, from many goroutines
	severed atomic.Pointer[func(*wire) bool]

	mutex sync.Mutex
	seed  uint64
	calls map[[2]int]int
}

// wire is one direction of a connection.
type wire struct {
	from, port int
	call       int // between these two; a pair's control connection is 0 and its data link 1
	outward    bool
}

func tinyBuffers(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 4096)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 4096)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1000) // or no segment fits the window
	})
}

var tinyDialer = net.Dialer{Control: tinyBuffers}

func newProxy(t *testing.T, seed uint64) *proxy {
	listener, err := (&net.ListenConfig{Control: tinyBuffers}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &proxy{address: listener.Addr().String(), ctx: ctx, seed: seed, calls: map[[2]int]int{}}
	var all sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		all.Wait()
	})
	p.open = sync.OnceFunc(func() {
		all.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				all.Go(func() { p.serve(conn) })
			}
		})
	})
	return p
}

// sever makes some wires drop all that comes, and say nothing of it.
func (p *proxy) sever(which func(*wire) bool) { p.severed.Store(&which) }

func (p *proxy) passes(w *wire) bool {
	if which := p.severed.Load(); which != nil && (*which)(w) {
		<-p.ctx.Done()
	}
	return p.ctx.Err() == nil
}

func (p *proxy) serve(caller net.Conn) {
	defer caller.Close()
	defer context.AfterFunc(p.ctx, func() { _ = caller.Close() })()
	var wish [2]uint16
	if binary.Read(caller, binary.BigEndian, &wish) != nil {
		return
	}
	out := wire{from: int(wish[0]), port: int(wish[1]), outward: true}
	if p.reaches != nil && !p.reaches(out.from, out.port) || !p.passes(&out) {
		return
	}
	callee, err := tinyDialer.Dial("tcp", loopback(out.port))
	if err != nil {
		return
	}
	defer callee.Close()
	defer context.AfterFunc(p.ctx, func() { _ = callee.Close() })()
	p.mutex.Lock()
	out.call = p.calls[[2]int{out.from, out.port}]
	p.calls[[2]int{out.from, out.port}]++
	p.mutex.Unlock()
	back := out
	back.outward = false
	_, _ = caller.Write([]byte{1})
	var both sync.WaitGroup
	both.Go(func() { p.pump(&out, caller, callee) })
	p.pump(&back, callee, caller)
	both.Wait()
}

func (p *proxy) pump(w *wire, from, to net.Conn) {
	random, buffer := rand.New(rand.NewPCG(p.seed, uint64(w.from<<8|w.call))), make([]byte, 8192)
	for {
		n, err := from.Read(buffer[:1+random.IntN(len(buffer))])
		if p.delay > 0 && random.IntN(16) == 0 {
			time.Sleep(time.Duration(random.Int64N(int64(p.delay))))
		}
		piece := buffer[:n]
		if p.tamper != nil && n > 0 {
			piece = p.tamper(w, piece)
		}
		if !p.passes(w) {
			return
		}
		if _, writeErr := to.Write(piece); err != nil || writeErr != nil {
			hangUp(to)
			return
		}
	}
}

// hostBehind is a machine whose TCP calls all go through a proxy.
func hostBehind(proxy string, rank int, machine string) host {
	h := thisHost()
	direct := h.dial
	h.Machine, h.dial = machine, func(ctx context.Context, network, address string) (net.Conn, error) {
		if network != "tcp" {
			return direct(ctx, network, address)
		}
		conn, err := tinyDialer.DialContext(ctx, network, proxy)
		if err != nil {
			return nil, err
		}
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, port := split(address)
		_ = binary.Write(conn, binary.BigEndian, [2]uint16{uint16(rank), uint16(port)})
		if _, err := io.ReadFull(conn, []byte{0}); err != nil {
			return nil, errors.Join(fmt.Errorf("%s is out of reach", address), conn.Close())
		}
		return conn, nil
	}
	return h
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

var nextPort = func() *atomic.Int32 { n := new(atomic.Int32); n.Store(rand.Int32N(1 << 20)); return n }()

// freePort stays below the ports that the system hands out, so nobody takes it before its rank has started.
func freePort() int {
	for {
		port := 12000 + int(nextPort.Add(1))%20000
		if listener, err := net.Listen("tcp", loopback(port)); err == nil && listener.Close() == nil {
			return port
		}
	}
}
