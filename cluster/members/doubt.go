package members

import (
	"time"

	"github.com/hashicorp/memberlist"
)

// A node that misses one of memberlist's probes is pinged over its bond. If it is late with that too, the prober alerts all others,
// which ping it themselves. Each decides alone, so no rumour can end a life, and all notice within 1.3 s of the probe.
const (
	probeInterval = 250 * time.Millisecond
	probeTimeout  = 100 * time.Millisecond
	// A ping is late after one beat, and has failed after patience beats.
	beat     = 200 * time.Millisecond
	patience = 5
)

// doubt is a reason to ping a node.
type doubt struct {
	beats int
	// late and dispelled, where they are set, hear how it goes.
	late      func()
	dispelled chan struct{}
}

// watch checks a node whenever there is doubt of it.
func (b *bond) watch() {
	for {
		select {
		case d := <-b.doubts:
			if b.answers(d) {
				offer(d.dispelled, struct{}{})
			}
		case <-b.life.Done():
			return
		}
	}
}

// answers ends the life if the node does not. It counts beats and not the clock, so that a stall of this process is not held against it.
func (b *bond) answers(d doubt) bool {
	b.asking.Lock()
	defer b.asking.Unlock()
	say(b.conn, ping)
	for i := range d.beats {
		select {
		case <-b.pongs:
			return true
		case <-b.life.Done():
			return false
		case <-time.After(beat):
		}
		if i == 0 && d.late != nil {
			d.late()
		}
	}
	b.end(errSilent)
	return false
}

// missedProbe reports whether memberlist is to do without a TCP ping. That costs a handshake, and helps only where UDP is blocked,
// as a prompt answer over the bond suggests.
func (r *Roster) missedProbe(alias string) bool {
	b, dispelled := r.findBond(idOf(alias)), make(chan struct{}, 1)
	if b == nil {
		return true
	}
	offer(b.doubts, doubt{patience + 1, func() { r.alert(b) }, dispelled})
	select {
	case <-dispelled:
		return false
	case <-time.After(beat / 10):
		return true
	}
}

func (r *Roster) alert(silent *bond) {
	for _, b := range r.doubtAll() {
		if b != silent {
			_ = r.gossip.SendToAddress(memberlist.Address{Addr: nowhere.String(), Name: b.alias()}, []byte(silent.ID)) // gossip follows
		}
	}
}

// NotifyMsg takes an alert.
func (g gossiper) NotifyMsg(id []byte) {
	if b := g.findBond(string(id)); b != nil {
		offer(b.doubts, doubt{beats: patience, late: func() { g.doubtAll() }})
	}
}

// doubtAll is for when one node is late. Those behind one switch go together, and memberlist would come to each only in its turn.
func (r *Roster) doubtAll() (all []*bond) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, b := range r.bonds {
		all = append(all, b)
		offer(b.doubts, doubt{beats: patience})
	}
	return all
}
