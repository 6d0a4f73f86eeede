package meet

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"

	"exoc/collective"
	"exoc/internal/wait"
)

const (
	// protocol changes whenever ranks of two releases could misunderstand each other.
	protocol = 1
	// greetingLimit bounds a call's set-up, and greetingBytes a greeting or its answer.
	greetingLimit = 10 * time.Second
	greetingBytes = 1 << 20
)

// purpose is what a call is for. Each begins with TLS, a greeting and an answer. Only a control connection stays inside TLS.
// After the others the socket is used bare, and nothing is sent on it while the other end's TLS could still read ahead.
type purpose string

const (
	forControl purpose = "control"
	forData    purpose = "data"
	forPassage purpose = "passage" // the callee connects the caller to the next rank on the way
)

type greeting struct {
	Protocol  int
	Job       string
	Size      int
	Transport collective.Transport
	From      *card
	To        int
	Purpose   purpose
	Towards   int // of a passage
	Forwarded bool
}

type answer struct {
	Refusal string
	Card    *card
}

// refusal is an answer that calling again would not change.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// say and hear pass one value. A TLS read never joins two writes, so hear takes nothing that follows.
func say(conn io.Writer, v any) error {
	data, err := json.Marshal(v)
	if err == nil {
		_, err = conn.Write(data)
	}
	return err
}

func hear(conn io.Reader, v any) error {
	return json.NewDecoder(io.LimitReader(conn, greetingBytes)).Decode(v)
}

// route is a way to a rank: an address, at which a rank on the way answers if it is forwarded.
type route struct {
	network, address string
	forwarded        bool
}

// routes lists the ways to a peer, best first.
func (m *meeting) routes(peer int) (routes []route) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	var addresses []string
	other := m.cards[peer]
	switch {
	case other != nil && !m.remote(other) && (m.local() || !m.adjacent(peer)):
		return []route{{"unix", other.Socket, false}}
	case m.local():
		return []route{{"unix", socket(m.Job), false}}
	case m.Ring != nil:
		addresses = usable(m.Ring[peer])
	case peer == 0:
		addresses = []string{m.Coordinator}
	}
	for _, c := range m.cards { // a rank that was seen over loopback may be found by its machine's other ranks
		if other == nil || c == nil || c.Machine != other.Machine || c.Host == "" {
			continue
		}
		if address := net.JoinHostPort(c.Host, strconv.Itoa(other.Port)); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	for _, address := range addresses {
		routes = append(routes, route{"tcp", address, false})
	}
	return routes
}

// court makes this rank's two calls to a peer. They take the same route, unless the link stays within the machine.
func (m *meeting) court(peer int, everyoneCame <-chan struct{}) {
	awaitEveryone := func() bool {
		select {
		case <-everyoneCame:
		case <-m.ctx.Done():
		}
		return m.ctx.Err() == nil
	}
	if !m.adjacent(peer) && !awaitEveryone() {
		return
	}
	routes, hop := m.routes(peer), m.hop(m.Rank, peer)
	if hop != peer {
		for _, r := range m.routes(hop) {
			routes = append(routes, route{r.network, r.address, true})
		}
	}
	r := m.insist(peer, forControl, routes)
	if !awaitEveryone() {
		return
	}
	if other := m.cards[peer]; !m.remote(other) {
		r = route{"unix", other.Socket, false}
	} else if r.forwarded {
		m.log.Info().Msgf("rank %d cannot reach rank %d directly, and goes through rank %d", m.Rank, peer, hop)
	}
	m.insist(peer, forData, []route{r})
}

// insist calls until it gets through or the meeting ends, and returns the route that worked.
// It blames only a rank that refuses: one that is out of reach may be late, or have left because of another.
func (m *meeting) insist(peer int, p purpose, routes []route) route {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, heartbeat) {
		for _, r := range routes {
			err := m.call(peer, p, r)
			if err == nil {
				return r
			}
			if _, refused := errors.AsType[refusal](err); refused && m.adjacent(peer) {
				m.party.end(faultf(peer, "at %s cannot be met by rank %d: %w", r.address, m.Rank, err))
			}
			m.update(func() { m.pairs[peer].obstacle = err })
		}
		if !wait.For(m.ctx, pause) {
			return route{}
		}
	}
}

func (m *meeting) call(peer int, p purpose, r route) error {
	socket, err := m.dial(m.ctx, r.network, r.address)
	if err != nil {
		return err
	}
	return m.attend(socket, func() (func(), error) {
		g := greeting{protocol, m.Job, m.Size, m.Transport, &m.own, peer, forPassage, peer, r.forwarded}
		for g.To = m.hop(m.Rank, peer); r.forwarded && g.To != peer; g.To = m.hop(g.To, peer) {
			if _, _, err := m.greet(socket, g); err != nil {
				return nil, fmt.Errorf("through rank %d: %w", g.To, err)
			}
		}
		g.To, g.Purpose = peer, p
		conn, other, err := m.greet(socket, g)
		if err != nil {
			return nil, err
		}
		return m.keep(conn, g, other)
	})
}

// attend runs a call's set-up, at either end. That may return a use for the socket, which is otherwise closed.
// When the meeting ends an answer still goes out, so that its caller connects and learns the cause.
func (m *meeting) attend(socket net.Conn, setUp func() (use func(), err error)) error {
	ctx, cancel := context.WithTimeout(m.ctx, greetingLimit)
	defer cancel()
	interrupted := make(chan struct{})
	detach := context.AfterFunc(ctx, func() {
		_, _ = socket.SetReadDeadline(time.Now()), socket.SetWriteDeadline(time.Now().Add(heartbeat)) // it is open, so neither fails
		close(interrupted)
	})
	var use func()
	err := checkUser(socket)
	if err == nil {
		use, err = setUp()
	}
	if !detach() {
		<-interrupted
		_ = socket.SetDeadline(time.Time{})
	}
	if use == nil {
		_ = socket.Close() // nothing more is to be sent
		return err
	}
	use()
	return nil
}

func (m *meeting) greet(socket net.Conn, g greeting) (*tls.Conn, *card, error) {
	var a answer
	conn := tls.Client(socket, m.tls)
	err := say(conn, g)
	if err == nil {
		err = hear(conn, &a)
	}
	switch {
	case errors.Is(err, errOtherKey):
		return nil, nil, refusal{err}
	case a.Refusal != "":
		return nil, nil, refusal{errors.New(a.Refusal)}
	case err != nil:
		return nil, nil, fmt.Errorf("greet %v: %w", socket.RemoteAddr(), err)
	case a.Card == nil || a.Card.Rank != g.To:
		return nil, nil, refusal{errors.New("it answers as another rank")}
	}
	if m.update(func() { err = m.recognize(a.Card, socket, g.Forwarded) }); err != nil {
		return nil, nil, refusal{err}
	}
	return conn, a.Card, nil
}

// recognize learns the card that a socket's other end has shown. The caller holds the mutex.
func (m *meeting) recognize(c *card, socket net.Conn, forwarded bool) error {
	if !m.fits(c) {
		return fmt.Errorf("there is no such rank as %d", c.Rank)
	}
	if known := m.cards[c.Rank]; known != nil && known.ID != c.ID || c.Rank == m.Rank {
		return fmt.Errorf("another process is rank %d already; give each its own rank", c.Rank)
	}
	if !forwarded {
		c.Host, _ = split(fmt.Sprint(socket.RemoteAddr()))
	}
	m.learn(c)
	return nil
}
