package members

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

const (
	// problemLife is how long a problem stands after it was last met.
	problemLife = 3 * refusedRest
	// lonely is the subject of a problem that any bond ends.
	lonely = "lonely"
)

type problem struct {
	text string
	met  time.Time
}

// Problems has a sentence for each thing that a user should know, such as a node with another protocol.
func (r *Roster) Problems() (all []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, p := range r.problems {
		all = append(all, p.text)
	}
	slices.Sort(all)
	return all
}

// complain logs a subject once for as long as its problem stands. The caller holds the mutex, as for all that follows.
func (r *Roster) complain(subject, text string) {
	p, stands := r.problems[subject]
	if !stands {
		p.text = text
		r.log.Warn().Msg(text)
		offer(r.news, struct{}{})
	}
	r.problems[subject] = problem{p.text, time.Now()}
}

func (r *Roster) withdraw(subject string) {
	if _, stands := r.problems[subject]; stands {
		delete(r.problems, subject)
		offer(r.news, struct{}{})
	}
}

func (r *Roster) expireProblems() {
	for subject, p := range r.problems {
		if time.Since(p.met) > problemLife {
			r.withdraw(subject)
		}
	}
}

func describe(name string, at netip.AddrPort) string {
	return fmt.Sprintf("the node %q at %s", name, at)
}

func (r *Roster) complainOfProtocol(other greeting, at netip.AddrPort) error {
	self, older := r.dialer.self, other.Name
	if self.Protocol < other.Protocol {
		older = self.Name
	}
	r.complain(other.ID, fmt.Sprintf("%s speaks protocol %d and %q speaks %d, so they cannot join; upgrade exoc on %q",
		describe(other.Name, at), other.Protocol, self.Name, self.Protocol, older))
	return errRefused
}

func (r *Roster) complainOfTwins(id, one, another string) error {
	r.complain(id, fmt.Sprintf("%s and %s have the same id, as when a machine is cloned; on the copy, stop exoc, delete %s from its "+
		"cluster folder (here %s), and start it with --join", one, another, stateFile, r.config.Dir))
	return errRefused
}

// hasYetToJoin reports whether this node was given a key, and has never met another that holds it.
func (r *Roster) hasYetToJoin() bool { return r.config.Join != "" && len(r.known) == 0 }

// complainOfKey reports whether it has. Another cluster on the network is no problem, unless the user may have meant that one.
func (r *Roster) complainOfKey(at netip.AddrPort) bool {
	subject := at.String()
	if !slices.ContainsFunc(r.peers, func(p *peer) bool { return slices.Contains(p.addresses, at) }) {
		if subject = lonely; !r.hasYetToJoin() {
			return false
		}
	}
	r.complain(subject, fmt.Sprintf("the node at %s has another key; to join its cluster, use the line that `exoc serve` printed there", at))
	return true
}

// complainOfPeers says why a node that was given peers is alone.
func (r *Roster) complainOfPeers() {
	select {
	case <-r.settled:
	default:
		return
	}
	for _, p := range r.peers {
		err := p.err
		for _, at := range p.addresses {
			if c := r.calls[at]; c != nil {
				err = c.err
			}
		}
		if err != nil && len(r.known) == 0 && !errors.Is(err, errRefused) && !errors.Is(err, errOtherKey) {
			r.complain(lonely, fmt.Sprintf("the peer %s cannot be reached (%v); see that `exoc serve` runs there, and that port %d is open", p.text, err, p.port))
		}
	}
}
