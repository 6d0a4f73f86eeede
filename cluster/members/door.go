package members

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"exoc/internal/keyed"
	"exoc/internal/wait"
)

// Every connection is TLS, in which ALPN names its purpose. It opens with a greeting from each end, the caller's first.

const (
	forBond   = "exoc-bond"
	forGossip = "exoc-gossip"
	forHTTP2  = "h2"
	forHTTP1  = "http/1.1"

	// connectTimeout ends a try after its second SYN, since the system would wait ever longer between them.
	connectTimeout  = 2*round - round/10
	greetingTimeout = 10 * time.Second
)

var errOtherKey = errors.New("it has another key")

// greeting keeps its form in every protocol, so that any two releases can tell that they differ.
type greeting struct {
	Protocol int
	// Run is random, and new at each start. A visitor has neither it nor an ID.
	ID, Run, Name string
	Port          uint16
	Addresses     []netip.AddrPort
}

func (g greeting) write(w io.Writer) error {
	text, err := json.Marshal(g)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
	}
	return err
}

func readGreeting(r io.Reader) (g greeting, err error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return g, err
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return g, err
	}
	return g, json.Unmarshal(text, &g)
}

// wire is a TCP connection that ends with a context.
type wire struct {
	net.Conn
	untie func() bool
}

func tie(life context.Context, conn net.Conn) *wire {
	return &wire{conn, context.AfterFunc(life, func() { conn.Close() })}
}

// retie is for a wire that no other goroutine has yet.
func (w *wire) retie(life context.Context) {
	w.untie()
	w.untie = tie(life, w.Conn).untie
}

func (w *wire) Close() error {
	w.untie()
	return w.Conn.Close()
}

// dialer has what each end of a connection shows the other.
type dialer struct {
	tls  *tls.Config
	self greeting
	// from is the one address at which this node can be called back, if it has only one.
	from netip.Addr
}

func newDialer(k key, self greeting) (dialer, error) {
	config, err := keyed.TLS(k.derive("tls"), errOtherKey)
	config.NextProtos = []string{forBond, forGossip, forHTTP2, forHTTP1}
	return dialer{tls: config, self: self}, err
}

// dial returns a connection that ends with life. The other context bounds only its making.
func (d dialer) dial(ctx, life context.Context, at netip.AddrPort, purpose string) (conn *tls.Conn, other greeting, err error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	tcp := net.Dialer{Timeout: connectTimeout}
	if d.from.IsValid() {
		tcp.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(d.from, 0))
	}
	raw, err := tcp.DialContext(ctx, "tcp", at.String())
	if err != nil {
		return nil, other, err
	}
	w, config := tie(ctx, raw), d.tls.Clone()
	config.NextProtos = []string{purpose}
	conn = tls.Client(w, config)
	if err = d.self.write(conn); err == nil {
		other, err = readGreeting(conn)
	}
	if err != nil {
		w.Close()
		return nil, other, fmt.Errorf("greet %s: %w", at, cmp.Or(context.Cause(ctx), err))
	}
	w.retie(life)
	return conn, other, nil
}

// dialNode is dial, but makes sure who has answered, since addresses pass from one machine to another.
func (d dialer) dialNode(ctx, life context.Context, id string, at netip.AddrPort, purpose string) (net.Conn, error) {
	conn, other, err := d.dial(ctx, life, at, purpose)
	if err != nil {
		return nil, err
	} else if other.ID != id {
		err = fmt.Errorf("the node at %s is %q, and not the one asked for", at, other.Name)
	} else if other.Protocol != d.self.Protocol {
		err = fmt.Errorf("the node at %s %w", at, errOtherProtocol)
	} else {
		return conn, nil
	}
	conn.Close()
	return nil, err
}

var errOtherProtocol = errors.New("runs another release of exoc")

// introduction is the dialer with this node's addresses as they are now.
func (r *Roster) introduction() dialer {
	d := r.dialer
	d.self.Addresses = r.Self().Addresses
	return d
}

func (r *Roster) accept() {
	for {
		if conn, err := r.sockets.tcp.Accept(); err == nil {
			r.tasks.Go(func() { r.admit(conn) })
		} else if !wait.For(r.life, beat) { // such as for want of files
			return
		}
	}
}

// admit tells a caller nothing until it has shown the key.
func (r *Roster) admit(raw net.Conn) {
	ctx, cancel := context.WithTimeout(r.life, greetingTimeout)
	defer cancel() // which closes the wire, unless it has been tied to something else
	w := tie(ctx, raw)
	conn := tls.Server(w, r.dialer.tls)
	other, err := readGreeting(conn)
	if err != nil || r.binding.off && other.ID != "" || r.introduction().self.write(conn) != nil {
		return
	}
	purpose := conn.ConnectionState().NegotiatedProtocol
	if purpose != forBond && other.Protocol != r.dialer.self.Protocol {
		return
	}
	switch purpose {
	case forBond:
		w.retie(r.life)
		_, _ = r.propose(conn, other, netip.AddrPortFrom(addressOf(raw.RemoteAddr()).Addr(), other.Port)) // the caller tries again
	case forGossip:
		w.retie(r.lifeOf(other.ID))
		r.streams.put(conn)
	default:
		w.retie(r.lifeOf(other.ID))
		r.requests.put(conn)
	}
}

// queue is a net.Listener of connections that have been admitted.
type queue struct {
	life  context.Context
	conns chan net.Conn
}

func newQueue(life context.Context) queue { return queue{life, make(chan net.Conn)} }

func (q queue) put(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.life.Done():
	}
}

func (q queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.life.Done():
		return nil, net.ErrClosed
	}
}

func (queue) Close() error   { return nil }
func (queue) Addr() net.Addr { return &net.TCPAddr{} }
