package members

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"exoc/internal/wait"
)

const (
	// round is how often a node looks at its interfaces, and calls those that it misses.
	round = time.Second
	// callsPerRound is how many missing nodes are called. One that answers brings all that it is with.
	callsPerRound = 4
	// maxCalls bounds what answers to mDNS can make a node do.
	maxCalls   = 1024
	settleTime = 3 * time.Second
	// An address that refused is called again after refusedRest, which keeps its Problem standing, or if it makes none after strangerRest.
	refusedRest, strangerRest = 4 * time.Second, time.Minute
)

// call is the last try at an address.
type call struct {
	busy      bool
	notBefore time.Time
	reached   context.Context // the life of the node that answered
	err       error
}

func (c *call) connected() bool { return c != nil && c.reached != nil && c.reached.Err() == nil }
func (c *call) stands() bool {
	return c != nil && (c.busy || c.connected() || time.Now().Before(c.notBefore))
}

// peer is one of Config.Peers.
type peer struct {
	text, host string
	port       uint16
	resolving  bool
	addresses  []netip.AddrPort
	err        error
}

func parsePeer(text string) (*peer, error) {
	host, port, ok := splitAddress(text)
	if port == noPort {
		port = defaultPort
	}
	if !ok || host == "" || port == 0 {
		return nil, fmt.Errorf("the peer %q is not valid; give HOST or HOST:PORT", text)
	}
	return &peer{text: text, host: host, port: uint16(port)}, nil
}

func (a acquaintance) places() []netip.AddrPort {
	return append([]netip.AddrPort{a.Address}, a.Addresses...)
}

func (r *Roster) startSeeking() error {
	n := &network{binding: r.binding}
	n.look()
	r.addresses = n.addresses(r.sockets.port())
	if err := r.startGossip(); err != nil {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.callMissing(len(r.known))
	r.forget() // only now, since the whole cluster may have been off
	if len(r.known)+len(r.peers) == 0 {
		r.settle()
	}
	r.spawn(func() { r.seek(n) })
	r.spawn(r.awaitExpected)
	r.spawn(r.keepSaving)
	return nil
}

func (r *Roster) seek(n *network) {
	d := &discovery{roster: r}
	defer d.close()
	d.move(n.outlets)
	ticker := time.NewTicker(round)
	defer ticker.Stop()
	for {
		d.askIfDue()
		select {
		case <-ticker.C:
		case <-r.life.Done():
			return
		}
		if n.look() && r.move(n) {
			d.move(n.outlets)
		}
		r.mutex.Lock()
		r.expireProblems()
		r.complainOfPeers()
		for at, c := range r.calls {
			if errors.Is(c.err, errRefused) {
				r.call(at)
			} else if !c.stands() {
				delete(r.calls, at)
			}
		}
		r.callMissing(callsPerRound)
		r.mutex.Unlock()
	}
}

// move follows a change of this machine's addresses, and reports whether there was one.
func (r *Roster) move(n *network) bool {
	r.mutex.Lock()
	before, now := r.addresses, n.addresses(r.sockets.port())
	if slices.Equal(before, now) {
		r.mutex.Unlock()
		return false
	}
	r.addresses = now
	maps.DeleteFunc(r.calls, func(_ netip.AddrPort, c *call) bool { return !c.busy })
	for _, b := range r.bonds {
		own := netip.AddrPortFrom(addressOf(b.conn.LocalAddr()).Addr(), r.sockets.port())
		if slices.Contains(before, own) && !slices.Contains(now, own) {
			offer(b.doubts, doubt{beats: patience})
		}
	}
	offer(r.news, struct{}{})
	r.mutex.Unlock()
	_ = r.gossip.UpdateNode(time.Nanosecond) // the news spreads though nobody waits for it
	return true
}

// callMissing calls the peers, and some nodes that are not live: half of them those seen last, and half by chance.
// The caller holds the mutex.
func (r *Roster) callMissing(limit int) {
	for _, p := range r.peers {
		if !p.resolving && !slices.ContainsFunc(p.addresses, func(at netip.AddrPort) bool { return r.calls[at].connected() }) {
			p.resolving = true
			r.spawn(func() { r.callPeer(p) })
		}
	}
	missing := r.missing()
	if len(missing) > limit {
		slices.SortFunc(missing, func(a, b acquaintance) int { return b.Seen.Compare(a.Seen) })
		rest := missing[limit/2:]
		rand.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
		missing = missing[:limit]
	}
	for _, a := range missing {
		r.callAll(a.places())
	}
}

// missing returns the nodes that are known or heard of, and not live. The caller holds the mutex.
func (r *Roster) missing() (all []acquaintance) {
	for id, a := range r.known {
		if r.bondWith(id) == nil {
			all = append(all, a)
		}
	}
	for alias, addresses := range r.heard {
		if r.bondWith(idOf(alias)) == nil {
			all = append(all, acquaintance{Addresses: addresses, Seen: time.Now()})
		}
	}
	return all
}

func (r *Roster) callPeer(p *peer) {
	ctx, cancel := context.WithTimeout(r.life, greetingTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", p.host)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	p.resolving, p.addresses, p.err = false, nil, err
	for _, ip := range ips {
		p.addresses = append(p.addresses, netip.AddrPortFrom(ip.Unmap(), p.port))
		r.call(p.addresses[len(p.addresses)-1])
	}
}

// callAll passes over this node's own addresses, which another machine may have too, on a bridge of its own. The caller holds the mutex.
func (r *Roster) callAll(addresses []netip.AddrPort) {
	for _, at := range addresses {
		if at.IsValid() && !slices.Contains(r.addresses, at) {
			r.call(at)
		}
	}
}

// call offers a bond to whoever is at an address, unless the last try stands. The caller holds the mutex.
func (r *Roster) call(at netip.AddrPort) {
	if r.calls[at].stands() {
		return
	}
	c := &call{busy: true, notBefore: time.Now().Add(beat)}
	r.calls[at] = c
	r.spawn(func() {
		var reached context.Context
		conn, other, err := r.introduction().dial(r.life, r.life, at, forBond)
		if err == nil {
			reached, err = r.propose(conn, other, at)
		}
		r.mutex.Lock()
		defer r.mutex.Unlock()
		c.busy, c.reached, c.err = false, reached, err
		if errors.Is(err, errRefused) || errors.Is(err, errOtherKey) && r.complainOfKey(at) {
			c.notBefore = time.Now().Add(refusedRest)
		} else if errors.Is(err, errOtherKey) {
			c.notBefore = time.Now().Add(strangerRest)
		}
	})
}

// awaitExpected closes settled.
func (r *Roster) awaitExpected() {
	defer r.settle()
	ctx, cancel := context.WithTimeout(r.life, settleTime)
	defer cancel()
	for !r.complete() && wait.For(ctx, 10*time.Millisecond) {
	}
}

// complete reports whether every peer has answered, and all nodes that this one or its bonds know of are live.
func (r *Roster) complete() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	answered := func(at netip.AddrPort) bool {
		c := r.calls[at]
		return c.connected() || c != nil && (errors.Is(c.err, errRefused) || errors.Is(c.err, errOtherKey))
	}
	for _, p := range r.peers {
		if !slices.ContainsFunc(p.addresses, answered) {
			return false
		}
	}
	for _, b := range r.bonds {
		if r.heard[b.alias()] == nil {
			return false
		}
	}
	for alias := range r.heard {
		if id := idOf(alias); r.bondWith(id) == nil && id != r.dialer.self.ID {
			return false
		}
	}
	return len(r.known) == len(r.bonds)
}
