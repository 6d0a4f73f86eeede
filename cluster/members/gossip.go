package members

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"

	"exoc/internal/wait"
)

// memberlist gives a node one address for good, and nodes have several, which change. So to memberlist all are nowhere, and the
// transport goes by name to the address of the node's bond. A node's real addresses are its metadata.
var nowhere = netip.AddrPortFrom(loopback, 1)

// alias is a node's name in memberlist. It is new at each start, so that nothing said of an earlier run counts against this one.
func (g greeting) alias() string { return g.ID + "." + g.Run }

func idOf(alias string) string {
	id, _, _ := strings.Cut(alias, ".")
	return id
}

// gossiper is memberlist's transport and its delegates.
type gossiper struct {
	*Roster
	packets chan *memberlist.Packet
}

func (r *Roster) startGossip() (err error) {
	g, c := gossiper{r, make(chan *memberlist.Packet)}, memberlist.DefaultLANConfig()
	c.Name, c.SecretKey, c.LogOutput, c.EnableCompression = r.dialer.self.alias(), r.key.derive("gossip"), io.Discard, false
	c.Transport, c.Delegate, c.Events, c.DisableTcpPingsForNode = g, g, g, g.missedProbe
	c.ProbeInterval, c.ProbeTimeout, c.TCPTimeout, c.SuspicionMaxTimeoutMult = probeInterval, probeTimeout, patience*beat, 2
	c.GossipInterval = time.Second // news also rides on the probes, and each wake costs an idle node
	if r.gossip, err = memberlist.Create(c); err == nil {
		r.tasks.Go(g.receive)
		r.tasks.Go(r.keepHearing)
	}
	return err
}

// keepHearing sees that memberlist knows of every live node, and until then watches over it in memberlist's place.
// It exchanges state with one node at a time, since each tells of all the rest.
func (r *Roster) keepHearing() {
	for {
		select {
		case <-r.unheard:
		case <-r.life.Done():
			return
		}
		for b := r.doubtUnheard(); b != nil && r.life.Err() == nil; b = r.doubtUnheard() {
			_, _ = r.gossip.Join([]string{b.alias() + "/" + nowhere.String()}) // tried again if need be
			wait.For(r.life, beat)
		}
	}
}

// doubtUnheard returns any one of those that it doubts.
func (r *Roster) doubtUnheard() (one *bond) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, b := range r.bonds {
		if r.heard[b.alias()] == nil {
			one = b
			offer(b.doubts, doubt{beats: patience})
		}
	}
	return one
}

func (g gossiper) NotifyLeave(n *memberlist.Node) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	delete(g.heard, n.Name)
	if b := g.bonds[idOf(n.Name)]; b != nil && b.alias() == n.Name {
		offer(g.unheard, struct{}{})
	}
}

func (g gossiper) NotifyJoin(n *memberlist.Node) { g.NotifyUpdate(n) }

func (g gossiper) NotifyUpdate(n *memberlist.Node) {
	var addresses []netip.AddrPort
	if n.Name == g.dialer.self.alias() || json.Unmarshal(n.Meta, &addresses) != nil {
		return
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.heard[n.Name] = addresses
	if b := g.bondWith(idOf(n.Name)); b == nil || b.alias() != n.Name {
		g.callAll(addresses)
	} else if a := g.known[b.ID]; !slices.Equal(a.Addresses, addresses) {
		a.Addresses = addresses
		g.known[b.ID] = a
		g.acquaintancesChanged()
	}
}

// NodeMeta has as many addresses as fit.
func (g gossiper) NodeMeta(limit int) []byte {
	for addresses := g.Self().Addresses; ; addresses = addresses[:len(addresses)-1] {
		if text, _ := json.Marshal(addresses); len(text) <= limit {
			return text
		}
	}
}

func (gossiper) GetBroadcasts(int, int) [][]byte { return nil }
func (gossiper) LocalState(bool) []byte          { return nil }
func (gossiper) MergeRemoteState([]byte, bool)   {}

func (g gossiper) receive() {
	for buffer := make([]byte, 2048); g.life.Err() == nil; {
		if size, from, err := g.sockets.udp.ReadFrom(buffer); err == nil {
			select {
			case g.packets <- &memberlist.Packet{Buf: slices.Clone(buffer[:size]), From: from, Timestamp: time.Now()}:
			case <-g.life.Done():
			}
		}
	}
}

// WriteToAddress takes a packet that cannot be sent as one that was lost on the way.
func (g gossiper) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	g.mutex.Lock()
	addresses := g.heard[to.Name]
	if b := g.bondWith(idOf(to.Name)); b != nil {
		addresses = []netip.AddrPort{b.address}
	}
	g.mutex.Unlock()
	for _, at := range addresses {
		_, _ = g.sockets.udp.WriteToUDPAddrPort(packet, at)
	}
	return time.Now(), nil
}

func (g gossiper) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	b := g.findBond(idOf(to.Name))
	if b == nil || b.alias() != to.Name {
		return nil, errNotLive
	}
	ctx, cancel := context.WithTimeout(b.life, timeout)
	defer cancel()
	conn, err := g.dialer.dialNode(ctx, b.life, b.ID, b.address, forGossip)
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(timeout)) // the next read fails too
	}
	return conn, err
}

func (gossiper) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return nowhere.Addr().AsSlice(), int(nowhere.Port()), nil
}

func (gossiper) WriteTo([]byte, string) (time.Time, error) { return time.Time{}, errors.ErrUnsupported }
func (gossiper) DialTimeout(string, time.Duration) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
func (g gossiper) PacketCh() <-chan *memberlist.Packet { return g.packets }
func (g gossiper) StreamCh() <-chan net.Conn           { return g.streams.conns }
func (gossiper) Shutdown() error                       { return nil }
