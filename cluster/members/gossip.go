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
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval, c.TCPTimeout = beat, beat/2, beat, patience*beat
	// It may be hasty, since its verdict only leads to a check.
	c.SuspicionMult, c.SuspicionMaxTimeoutMult, c.AwarenessMaxMultiplier = 1, 1, 1
	if r.gossip, err = memberlist.Create(c); err == nil {
		r.tasks.Go(g.receive)
	}
	return err
}

func (r *Roster) hasHeard(b *bond) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	_, heard := r.heard[b.alias()]
	return heard
}

// missedProbe checks the bond, which may be broken though the node answers by way of others. It leaves memberlist's TCP pings on.
func (g gossiper) missedProbe(alias string) bool {
	if b := g.findBond(idOf(alias)); b != nil {
		offer(b.doubts, patience+2)
	}
	return false
}

// NotifyLeave checks every node, since those behind one switch go together, and memberlist would come to each only in its turn.
func (g gossiper) NotifyLeave(n *memberlist.Node) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	delete(g.heard, n.Name)
	if b := g.bonds[idOf(n.Name)]; b != nil && b.alias() == n.Name {
		for _, b := range g.bonds {
			offer(b.doubts, patience)
		}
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

func (gossiper) NotifyMsg([]byte)                {}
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
	if b := g.findBond(idOf(to.Name)); b != nil {
		// Packets for a neighbour that has gone can fill the socket, and must not hold up memberlist.
		_ = g.sockets.udp.SetWriteDeadline(time.Now().Add(beat / 10))
		_, _ = g.sockets.udp.WriteToUDPAddrPort(packet, b.address)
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
