package members

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// A bond carries single bytes: first each end's vote on keeping it, and then pings.
const (
	voteYes, voteSpare, voteTwin byte = 'y', 's', 't'
	ping, pong                   byte = '?', '!'
)

var (
	errRefused = errors.New("the two nodes cannot be in one cluster")
	errSilent  = errors.New("it stopped answering")
	errHungUp  = errors.New("it left, or its connection broke")
)

// bond is one life of another node.
type bond struct {
	greeting
	address netip.AddrPort
	conn    *tls.Conn
	life    context.Context
	end     context.CancelCauseFunc
	// talk and bulk each have one connection, so that tokens do not queue behind files.
	talk, bulk *http.Transport
	doubts     chan doubt
	asking     sync.Mutex
	pongs      chan struct{}
}

// bondWith returns nil unless the node is live. The caller holds the mutex.
func (r *Roster) bondWith(id string) *bond {
	if b := r.bonds[id]; b != nil && b.life.Err() == nil {
		return b
	}
	return nil
}

func (r *Roster) findBond(id string) *bond {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.bondWith(id)
}

// lifeOf returns a node's, or this one's if that is not live.
func (r *Roster) lifeOf(id string) context.Context {
	if b := r.findBond(id); b != nil {
		return b.life
	}
	return r.life
}

// propose runs at both ends of a new connection, and makes it their bond or closes it. It returns the life of the node that it reached.
func (r *Roster) propose(conn *tls.Conn, other greeting, at netip.AddrPort) (life context.Context, err error) {
	self, kept := r.dialer.self, false
	defer func() {
		if !kept {
			conn.Close()
		}
	}()
	if other.Run == self.Run {
		return r.life, nil
	} else if err := r.vet(other, at); err != nil {
		return nil, err
	}
	mine, old := voteYes, r.findBond(other.ID)
	if old != nil && old.answers(doubt{beats: patience}) {
		if mine = voteSpare; old.Run != other.Run {
			mine = voteTwin
		}
	}
	// Two nodes may call each other at once. The one with the lower ID votes last, and so decides which connection stays.
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout)) // the next read fails too
	decides := self.ID < other.ID
	if !decides {
		say(conn, mine)
	}
	theirs, err := hear(conn)
	_ = conn.SetDeadline(time.Time{})
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if decides && mine == voteYes && r.bondWith(other.ID) != nil {
		mine = voteSpare
	}
	if decides {
		say(conn, mine)
	}
	switch {
	case err != nil:
		return nil, err
	case mine == voteTwin:
		return nil, r.complainOfTwins(other.ID, describe(old.Name, old.address), describe(other.Name, at))
	case theirs == voteTwin:
		return nil, r.complainOfTwins(self.ID, "this node", "another that is with "+describe(other.Name, at))
	case mine == voteYes && theirs == voteYes && r.life.Err() == nil:
		kept = true
		r.keep(conn, other, at)
	}
	if b := r.bondWith(other.ID); b != nil {
		return b.life, nil
	}
	return pastLife, nil
}

// vet refuses a node that can never be in one cluster with this.
func (r *Roster) vet(other greeting, at netip.AddrPort) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if other.Protocol != r.dialer.self.Protocol {
		return r.complainOfProtocol(other, at)
	} else if other.ID == r.dialer.self.ID {
		return r.complainOfTwins(other.ID, "this node", describe(other.Name, at))
	}
	return nil
}

// say leaves a failure to the reader, which meets it too. So few bytes never fill a socket.
func say(w io.Writer, b byte) { _, _ = w.Write([]byte{b}) }

func hear(r io.Reader) (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}

// keep starts a life. The caller holds the mutex.
func (r *Roster) keep(conn *tls.Conn, other greeting, at netip.AddrPort) {
	if old := r.bonds[other.ID]; old != nil {
		old.end(errHungUp)
	}
	b := &bond{greeting: other, address: at, conn: conn, doubts: make(chan doubt, 1), pongs: make(chan struct{}, 1)}
	b.life, b.end = context.WithCancelCause(r.life)
	b.talk, b.bulk = r.transportTo(b), r.transportTo(b)
	conn.NetConn().(*wire).retie(b.life)
	_, returns := r.known[b.ID]
	r.bonds[b.ID], r.known[b.ID] = b, acquaintance{b.Name, at, b.Addresses, time.Now()}
	r.withdraw(b.ID)
	r.withdraw(at.String())
	r.withdraw(lonely)
	r.acquaintancesChanged()
	offer(r.unheard, struct{}{})
	r.log.Info().Str("node", b.Name).Stringer("address", at).Msg("a node has joined")
	if returns { // and so may those that went with it
		r.callMissing(len(r.known))
	}
	r.spawn(b.watch)
	r.spawn(func() {
		b.listen()
		r.lose(b)
	})
}

func (b *bond) listen() {
	for {
		switch heard, err := hear(b.conn); {
		case err != nil:
			b.end(errHungUp)
			return
		case heard == ping:
			say(b.conn, pong)
		case heard == pong:
			offer(b.pongs, struct{}{})
		}
	}
}

func (r *Roster) lose(b *bond) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.life.Err() != nil {
		return
	}
	r.log.Warn().Str("node", b.Name).AnErr("reason", context.Cause(b.life)).Msg("a node is lost")
	if r.bonds[b.ID] == b {
		delete(r.bonds, b.ID)
		r.see(b.ID)
		r.withdraw(b.ID)
		r.acquaintancesChanged()
		r.callAll(r.known[b.ID].places())
	}
}
