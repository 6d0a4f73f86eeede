package meet

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"exoc/internal/wait"
)

// maxWarnings keeps strangers from filling the log.
const maxWarnings = 8

// doors lists the TCP addresses on which this rank listens.
func (m *meeting) doors() []string {
	if m.local() {
		return nil
	}
	if m.Ring != nil {
		return usable(m.Ring[m.Rank])
	}
	host, port := split(m.Coordinator)
	if !isLoopback(host) && (m.Rank > 0 || net.ParseIP(host) == nil) {
		host = "" // every interface, since the others may reach it by any
	}
	if m.Rank > 0 {
		port = 0
	}
	return []string{net.JoinHostPort(host, fmt.Sprint(port))}
}

// openDoors completes this rank's card, and answers calls until the meeting ends.
func (m *meeting) openDoors() error {
	if m.own.Socket = socket(m.own.ID); m.local() && m.Rank == 0 && m.Size > 1 {
		m.own.Socket = socket(m.Job)
	}
	listener, err := listenUnix(m.own.Socket)
	listeners := []net.Listener{listener}
	for _, address := range m.doors() {
		if err != nil {
			break
		}
		if listener, err = net.Listen("tcp", address); err == nil {
			listeners, m.own.Port = append(listeners, listener), cmp.Or(m.own.Port, listener.Addr().(*net.TCPAddr).Port)
		}
	}
	m.update(func() { m.learn(&m.own) })
	m.log.Debug().Int("port", m.own.Port).Msg("listening")
	for _, listener := range listeners {
		if listener != nil {
			m.tasks.Go(func() { m.answerCalls(listener) })
		}
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; is another process rank %d already?", err, m.Rank)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w; start rank %d on the machine that has this address", err, m.Rank)
	}
	return err
}

func (m *meeting) answerCalls(listener net.Listener) {
	m.tasks.Go(func() {
		<-m.ctx.Done()
		_ = listener.Close() // it holds no data
	})
	for m.ctx.Err() == nil {
		socket, err := listener.Accept()
		if err != nil { // such as a lack of descriptors, which may pass
			m.warn(err.Error())
			wait.For(m.ctx, heartbeat)
			continue
		}
		m.tasks.Go(func() {
			if err := m.attend(socket, func() (func(), error) { return m.answerCall(socket) }); err != nil {
				caller, _ := split(fmt.Sprint(socket.RemoteAddr()))
				m.warn(fmt.Sprintf("a call from %s failed: %v", cmp.Or(caller, "this machine"), err))
			}
		})
	}
}

func (m *meeting) warn(warning string) {
	m.update(func() {
		if m.ctx.Err() == nil && len(m.warned) < maxWarnings && !slices.Contains(m.warned, warning) {
			m.warned = append(m.warned, warning)
			m.log.Warn().Msgf("rank %d: %s", m.Rank, warning)
		}
	})
}

func (m *meeting) answerCall(socket net.Conn) (use func(), err error) {
	conn := tls.Server(socket, m.tls)
	if err := conn.Handshake(); err != nil {
		return nil, errors.New("it is no rank, or its EXOC_KEY is another")
	}
	var g greeting
	if err := hear(conn, &g); err != nil && (g.Protocol == 0 || g.Protocol == protocol) {
		return nil, err
	}
	if m.update(func() { err = m.admit(g, socket) }); err != nil {
		return nil, errors.Join(err, say(conn, answer{Refusal: err.Error()}))
	}
	if g.Purpose == forPassage {
		return m.forward(conn, m.hop(m.Rank, g.Towards))
	}
	_ = say(conn, answer{Card: &m.own}) // the caller has come, so from here on its loss is for the watch to find
	return m.keep(conn, g, g.From)
}

// admit says why a caller is refused, in words that suit both ends. The caller holds the mutex.
func (m *meeting) admit(g greeting, socket net.Conn) error {
	switch {
	case g.Protocol != protocol:
		return fmt.Errorf("they speak the protocols %d and %d; install the same release of exoc on every machine", g.Protocol, protocol)
	case g.Job != m.Job:
		return errors.New("they belong to different jobs; give each job its own port")
	case g.Size != m.Size:
		return fmt.Errorf("they count %d and %d ranks; start all with the same number", g.Size, m.Size)
	case g.Transport != m.Transport:
		return fmt.Errorf("they want the transports %s and %s; start all with the same", cmp.Or(g.Transport, "auto"), cmp.Or(m.Transport, "auto"))
	case g.To != m.Rank:
		return fmt.Errorf("the address of rank %d leads to rank %d; give all ranks the same list", g.To, m.Rank)
	case g.From == nil || !slices.Contains([]purpose{forControl, forData, forPassage}, g.Purpose) || g.Towards < 0 || g.Towards >= m.Size:
		return errors.New("the greeting is malformed")
	}
	if err := m.recognize(g.From, socket, g.Forwarded); err != nil || g.Purpose == forPassage {
		return err
	}
	p := &m.pairs[g.From.Rank]
	if m.calls(g.From.Rank) || slices.Contains(p.admitted, g.Purpose) {
		return errors.New("they are connected already, or only one of them has a ring")
	}
	p.admitted = append(p.admitted, g.Purpose)
	return nil
}

// forward joins a caller to another rank's door, for as long as the party lasts. It cannot read what passes.
func (m *meeting) forward(caller *tls.Conn, to int) (use func(), err error) {
	var onward net.Conn
	err = fmt.Errorf("rank %d has no known address", to)
	for _, r := range m.routes(to) {
		if onward, err = m.dial(m.ctx, r.network, r.address); err == nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if err := say(caller, answer{Card: &m.own}); err != nil {
		return nil, errors.Join(err, onward.Close())
	}
	pass := func(from, to net.Conn) func() {
		return func() {
			_, _ = io.Copy(to, from) // the two ends notice for themselves
			hangUp(to)
		}
	}
	back := caller.NetConn()
	return func() { m.party.hold([]net.Conn{back, onward}, pass(back, onward), pass(onward, back)) }, nil
}
