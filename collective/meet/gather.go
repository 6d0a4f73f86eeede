package meet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/collective"
)

const (
	// arrivalLimit is how far apart ranks may start.
	arrivalLimit = 2 * time.Minute
	// linkLimit bounds the rest, once all have come.
	linkLimit = 30 * time.Second
)

// remindAfter is when a rank says whom it is waiting for, and what may be wrong.
var remindAfter = 10 * time.Second

// card is what all learn of a rank.
type card struct {
	place
	Rank    int
	ID      string // random, so it tells two processes with one rank apart
	Socket  string // where it listens within its machine
	Host    string // as an adjacent rank saw it
	Port    int
	Devices []string
}

// news passes over the control connections during a meeting. With no card it is the last, and says that the sender has all its links.
type news struct{ Card *card }

// meeting has three parts. Adjacent ranks connect, and pass all cards on. Then every pair connects and links.
// Then each rank waits until all have their links. The party watches each connection from its start.
type meeting struct {
	Config
	host
	party   *Party
	ctx     context.Context // ends with the meeting
	log     *zerolog.Logger
	tls     *tls.Config
	own     card
	tasks   sync.WaitGroup
	changed chan struct{}

	mutex  sync.Mutex
	cards  []*card
	links  []collective.Link
	pairs  []pair
	warned []string
}

// pair is how far this rank has got with another.
type pair struct {
	admitted  []purpose // its calls so far
	connected bool
	ready     bool  // it has all its links
	obstacle  error // why the last call to it failed
}

// Gather meets ranks that something else has started, in any order. The context bounds only the meeting, and its logger gets warnings.
func Gather(ctx context.Context, c Config) (*Party, error) { return gather(ctx, c, thisHost()) }

func gather(ctx context.Context, c Config, h host) (_ *Party, err error) {
	if err = c.check(); err == nil {
		c, err = c.settle()
	}
	if err != nil {
		return nil, err
	}
	if c.local() {
		h.Kernel, h.Machine = "", "" // whoever reaches the socket is here
	}
	m := &meeting{
		Config: c, host: h, party: newParty(c.Rank, c.Size), log: zerolog.Ctx(ctx), changed: make(chan struct{}, 1),
		own:   card{place: h.place, Rank: c.Rank, ID: rand.Text(), Devices: c.Devices},
		cards: make([]*card, c.Size), links: make([]collective.Link, c.Size), pairs: make([]pair, c.Size),
	}
	// A deadline is not this rank's fault, but that of the ranks that are late.
	bound, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			m.giveUp(m.absent, "did not come in time")
		}
		cancel(context.Cause(ctx))
	})()
	return m.party.convene(bound, func() error {
		if err := m.hold(); err != nil {
			_ = collective.CloseLinks(m.links) // the first error says more
			return err
		}
		for rank, a := range m.cards {
			m.party.machines[rank] = slices.IndexFunc(m.cards, func(b *card) bool { return a.Machine == b.Machine })
		}
		m.log.Debug().Msg("all ranks are linked")
		return m.party.form(ctx, m.links, c.Transport, crowded(h.Kernel, m.cards))
	})
}

// hold leaves no listener and no goroutine of the meeting behind.
func (m *meeting) hold() (err error) {
	ctx, adjourn := context.WithCancel(m.party.going)
	m.ctx = ctx
	defer m.tasks.Wait()
	defer adjourn()
	if m.tls, err = credentials(m.Key); err != nil {
		return err
	}
	if err := m.openDoors(); err != nil {
		return err
	}
	everyoneCame := make(chan struct{})
	for peer := range m.Size {
		if m.calls(peer) {
			m.tasks.Go(func() { m.court(peer, everyoneCame) })
		}
	}
	if err := m.await(arrivalLimit, m.absent, "did not come"); err != nil {
		return err
	}
	if far := slices.IndexFunc(m.cards, m.remote); far >= 0 && m.Transport == collective.SharedMemory {
		m.party.end(faultf(far, "is not on the machine of rank %d, so they cannot share memory; use the transport auto, tcp or rdma", m.Rank))
		return context.Cause(m.party.going)
	}
	m.log.Debug().Msg("all ranks have come")
	close(everyoneCame)
	unlinked := func(peer int) bool { return !m.pairs[peer].connected || m.links[peer].Socket == nil }
	if err := m.await(linkLimit, unlinked, fmt.Sprintf("could not be linked to rank %d", m.Rank)); err != nil {
		return err
	}
	for q := range m.party.attached() {
		_ = m.party.Tell(q.rank, news{}) // the wait below notices a failure
	}
	return m.await(2*linkLimit, func(peer int) bool { return !m.pairs[peer].ready }, "did not get its links")
}

func (m *meeting) absent(peer int) bool { return m.cards[peer] == nil }

func (m *meeting) remote(c *card) bool { return c.Machine != m.Machine }

// update changes the meeting's state.
func (m *meeting) update(change func()) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	change()
	signal(m.changed)
}

// pending lists the peers that are late, from the one on which this rank depends most, and why that one could not be called.
func (m *meeting) pending(late func(peer int) bool) (peers []int, obstacle error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for i := range m.Size {
		if peer := (m.hop(m.Rank, 0) + i) % m.Size; peer != m.Rank && late(peer) {
			peers = append(peers, peer)
		}
	}
	if len(peers) == 0 {
		return nil, nil
	}
	if m.Ring == nil && peers[0] == 0 { // only it could tell of the others
		peers = peers[:1]
	}
	return peers, m.pairs[peers[0]].obstacle
}

// await returns when no peer is late. Like the watch, it counts heartbeats.
func (m *meeting) await(limit time.Duration, late func(peer int) bool, complaint string) error {
	beats := time.NewTicker(heartbeat)
	defer beats.Stop()
	for waited := time.Duration(0); ; {
		fault := m.lateness(late, complaint+" yet")
		if fault == nil {
			return nil
		}
		select {
		case <-m.changed:
		case <-m.ctx.Done():
			return context.Cause(m.ctx)
		case <-beats.C:
			if waited += heartbeat; waited == remindAfter {
				m.log.Warn().Msgf("rank %d is waiting for at most %v: %v", m.Rank, limit, fault)
			} else if waited >= limit {
				m.giveUp(late, fmt.Sprintf("%s within %v", complaint, limit))
			}
		}
	}
}

func (m *meeting) giveUp(late func(peer int) bool, complaint string) {
	if fault := m.lateness(late, complaint); fault != nil {
		m.party.end(fault)
	}
}

// lateness returns nil if no peer is late.
func (m *meeting) lateness(late func(peer int) bool, complaint string) *Fault {
	peers, obstacle := m.pending(late)
	if len(peers) == 0 {
		return nil
	}
	if len(peers) > 1 {
		complaint += fmt.Sprintf(" (also missing: %v)", peers[1:])
	}
	if obstacle != nil {
		complaint += fmt.Sprintf(" (%v)", obstacle)
	}
	return faultf(peers[0], "%s; check that it runs, with the same addresses and EXOC_KEY, and that no firewall is in the way", complaint)
}

// learn keeps the first card of each rank, and passes it on. The caller holds the mutex.
func (m *meeting) learn(c *card) {
	if !m.fits(c) || m.cards[c.Rank] != nil {
		return
	}
	m.cards[c.Rank] = c
	for peer, p := range m.pairs {
		if p.connected && m.adjacent(peer) && peer != c.Rank {
			_ = m.party.Tell(peer, news{c}) // a failure ends the meeting by itself
		}
	}
}

func (m *meeting) fits(c *card) bool {
	return c.Rank >= 0 && c.Rank < m.Size && (c.Devices == nil || len(c.Devices) == m.Size)
}

// keep ends the set-up of an accepted call, at either end. A link has its own descriptors, so it leaves no use for the socket.
func (m *meeting) keep(conn *tls.Conn, g greeting, other *card) (use func(), err error) {
	if g.Purpose == forControl {
		return func() { m.connect(conn, other, g.Forwarded) }, nil
	}
	var link collective.Link
	within := cmp.Or(m.Transport, collective.SharedMemory)
	switch socket := conn.NetConn().(type) {
	case *net.TCPConn:
		if link.Secret, err = secretOf(conn); err == nil {
			link.Socket, err = socket.File() // Go has turned off Nagle's algorithm
		}
	case *net.UnixConn:
		if g.To == m.Rank {
			link, err = acceptLink(socket, within)
		} else {
			link, err = offerLink(socket, within)
		}
	}
	if err == nil {
		link.RDMA = m.device(other, g.Forwarded)
		m.update(func() { m.links[other.Rank] = link })
	}
	return nil, err
}

func (m *meeting) connect(conn *tls.Conn, other *card, forwarded bool) {
	m.update(func() {
		m.party.attach(other.Rank, conn, conn.NetConn(), standing{remote: m.remote(other), forwarded: forwarded})
		m.pairs[other.Rank].connected = true
		for _, c := range m.cards {
			if c != nil && m.adjacent(other.Rank) {
				_ = m.party.Tell(other.Rank, news{c}) // a failure ends the meeting by itself
			}
		}
	})
	m.log.Debug().Int("peer", other.Rank).Msg("connected")
	m.tasks.Go(func() {
		for n := (news{}); m.party.Hear(m.ctx, other.Rank, &n) == nil; n = (news{}) {
			if n.Card == nil {
				m.update(func() { m.pairs[other.Rank].ready = true })
				return
			}
			m.update(func() { m.learn(n.Card) })
		}
	})
}

// device picks a link's RDMA device. Both ends agree on whether there is one.
func (m *meeting) device(other *card, forwarded bool) string {
	switch {
	case m.Transport != collective.RDMA && (m.Transport != "" || !m.remote(other)):
		return ""
	case m.Devices != nil && other.Devices != nil && other.Devices[m.Rank] != "":
		return m.Devices[other.Rank]
	case m.Devices != nil || other.Devices != nil || forwarded:
		return ""
	}
	return collective.AnyDevice
}
