// Package members lets nodes that hold one key find each other, notice a loss, and speak HTTP in private.
//
// A node is live to another for as long as the two share a bond, which is one quiet TLS connection. So both see a life end, and a
// node that exits is missed at once. Beside the bonds runs memberlist, which spreads who is there, and whose probes find who has
// fallen silent at a cost that does not grow with the cluster. Such a node is then asked over its bond, and is lost if it does not answer.
package members

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/memberlist"
	"github.com/rs/zerolog"
)

// Protocol changes whenever nodes of two releases could misunderstand each other.
const Protocol = 1

const maxNameBytes = 255

// Config describes this node.
type Config struct {
	// Dir keeps its id, the cluster's key and the nodes that it has known. If another running node has it, this one stays alone.
	Dir string
	// Listen is where other nodes reach it: "" for every interface, an address with or without a port, or "off".
	Listen string
	// Join is a cluster's key, which replaces the one in Dir. Peers are HOST or HOST:PORT.
	Join  string
	Peers []string
	// Name is for people. The default is the host's.
	Name string
	// Handler answers whoever has the key.
	Handler http.Handler
	// Changed is called when Live, Lost or Problems would differ. It must not wait.
	Changed func()
}

// Member is a node.
type Member struct {
	// ID is 32 hex digits, and lasts across restarts.
	ID, Name string
	// Addresses are all at which it listens. Address is the one in use, and is not valid for this node.
	Addresses []netip.AddrPort
	Address   netip.AddrPort
	// Life ends when the node is lost, leaves or restarts. When it comes back it has another.
	Life context.Context
}

// Roster is this node's membership. Any goroutine may use it.
type Roster struct {
	config Config
	log    *zerolog.Logger
	life   context.Context
	end    context.CancelCauseFunc
	tasks  sync.WaitGroup
	close  func() error

	folder  *folder // nil if another node has it
	key     key
	binding binding
	dialer  dialer
	sockets sockets
	gossip  *memberlist.Memberlist // nil if Listen is off
	// streams and requests take the connections that come for memberlist and for HTTP.
	streams, requests queue
	// These wake tell, keepSaving and keepHearing.
	news, unsaved, unheard chan struct{}
	settled                chan struct{}
	settle                 func()

	// memberlist takes this mutex while it holds its own, so it is never called with this one held.
	mutex     sync.Mutex
	addresses []netip.AddrPort
	bonds     map[string]*bond            // by ID
	known     map[string]acquaintance     // by ID, the live ones too
	heard     map[string][]netip.AddrPort // those that memberlist takes to be alive, by alias
	calls     map[netip.AddrPort]*call
	peers     []*peer
	problems  map[string]problem // by subject
}

var errClosed = errors.New("this node has left the cluster")

// Start listens, and returns without waiting for others. Logs go to the context's logger.
func Start(ctx context.Context, c Config) (*Roster, error) { return start(ctx, c, Protocol) }

func start(ctx context.Context, c Config, protocol int) (*Roster, error) {
	r := &Roster{
		config: c, log: zerolog.Ctx(ctx), settled: make(chan struct{}),
		news: make(chan struct{}, 1), unsaved: make(chan struct{}, 1), unheard: make(chan struct{}, 1),
		bonds: map[string]*bond{}, heard: map[string][]netip.AddrPort{}, calls: map[netip.AddrPort]*call{}, problems: map[string]problem{},
	}
	if err := r.readConfig(); err != nil {
		return nil, err
	}
	r.life, r.end = context.WithCancelCause(ctx)
	r.close, r.settle = sync.OnceValue(r.leave), sync.OnceFunc(func() { close(r.settled) })
	r.streams, r.requests = newQueue(r.life), newQueue(r.life)
	if err := r.open(protocol); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// readConfig refuses what is wrong before anything is changed.
func (r *Roster) readConfig() (err error) {
	c := &r.config
	if c.Name == "" {
		host, _ := os.Hostname() // a name is only for people
		c.Name = cmp.Or(strings.TrimSuffix(host, ".local"), "node")
	}
	if c.Name = strings.ToValidUTF8(c.Name, "\uFFFD"); len(c.Name) > maxNameBytes {
		return fmt.Errorf("the node's name has %d bytes; give one of at most %d", len(c.Name), maxNameBytes)
	}
	if r.binding, err = parseListen(c.Listen); err != nil {
		return err
	}
	if r.binding.off && len(c.Peers) > 0 {
		return errors.New("a node whose cluster address is off can have no peers; leave out one or the other")
	}
	for _, text := range c.Peers {
		p, err := parsePeer(text)
		if err != nil {
			return err
		}
		r.peers = append(r.peers, p)
	}
	if c.Join != "" {
		r.key, err = parseKey(c.Join)
	}
	return err
}

func (r *Roster) open(protocol int) (err error) {
	s := newState()
	if r.folder, err = claimFolder(r.life, r.config.Dir); err == nil && r.folder != nil {
		s, err = r.folder.load()
	}
	if err != nil {
		return err
	}
	if r.config.Join != "" && r.key != s.Key {
		s.Key, s.Nodes = r.key, map[string]acquaintance{}
	}
	if r.folder == nil {
		s.Key, r.binding = newKey(), offBinding // with the cluster's key it would share the cluster's secrets
	}
	r.key, r.known = s.Key, s.Nodes
	if r.dialer, err = newDialer(r.key, greeting{Protocol: protocol, ID: s.ID, Run: rand.Text(), Name: r.config.Name}); err != nil {
		return err
	}
	if r.folder == nil {
		r.stayAlone()
		return nil
	}
	if r.sockets, err = r.binding.listen(s.Door.Port()); err != nil {
		return err
	}
	r.dialer.self.Port, r.dialer.from = r.sockets.port(), r.binding.host
	if err := r.save(); err != nil {
		return err
	}
	if r.binding.off {
		r.settle()
	} else if err := r.startSeeking(); err != nil {
		return err
	}
	r.tasks.Go(r.tell)
	r.tasks.Go(r.serveHTTP)
	r.tasks.Go(r.accept)
	return nil
}

func (r *Roster) stayAlone() {
	text := fmt.Sprintf("another running node has %s, so this one stays alone; to add it to a cluster, give it its own EXOC_HOME", r.config.Dir)
	if r.config.Join != "" || len(r.peers) > 0 {
		r.complain(r.config.Dir, text)
	} else {
		r.log.Info().Msg(text)
	}
	r.settle()
}

// spawn runs a task that Close waits for, unless the node has left. The caller holds the mutex.
func (r *Roster) spawn(task func()) {
	if r.life.Err() == nil {
		r.tasks.Go(task)
	}
}

// tell calls Changed with no lock held.
func (r *Roster) tell() {
	for {
		select {
		case <-r.news:
			if r.config.Changed != nil {
				r.config.Changed()
			}
		case <-r.life.Done():
			return
		}
	}
}

// offer sends unless the channel is full.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// Self returns this node.
func (r *Roster) Self() Member {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return Member{ID: r.dialer.self.ID, Name: r.config.Name, Addresses: r.addresses, Life: r.life}
}

// Dir returns Config.Dir, or "" if another running node has it.
func (r *Roster) Dir() string {
	if r.folder == nil {
		return ""
	}
	return r.config.Dir
}

// Host returns the IP address at which it listens, or "" for every interface. For a node that must stay alone it is loopback.
func (r *Roster) Host() string {
	if !r.binding.host.IsValid() {
		return ""
	}
	return r.binding.host.String()
}

// Live returns the other nodes that are there, by ID.
func (r *Roster) Live() []Member { return r.members(true) }

// Lost returns those that were, in this run or an earlier one.
func (r *Roster) Lost() []Member { return r.members(false) }

var pastLife = func() context.Context {
	life, end := context.WithCancel(context.Background())
	end()
	return life
}()

func (r *Roster) members(live bool) (all []Member) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for id, a := range r.known {
		m := Member{id, a.Name, a.Addresses, a.Address, pastLife}
		if b := r.bondWith(id); b != nil {
			m.Life = b.life
		}
		if live == (m.Life != pastLife) && !r.binding.off {
			all = append(all, m)
		}
	}
	slices.SortFunc(all, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Settled is closed once the nodes that were given or remembered have come, or have had 3 s to. With none it is closed at once.
func (r *Roster) Settled() <-chan struct{} { return r.settled }

// Secret returns a key for some purpose, which all nodes share.
func (r *Roster) Secret(purpose string) string {
	return hex.EncodeToString(r.key.derive("secret " + purpose))
}

// JoinLine returns the command to run on another machine, or "" if Listen is off or this node must stay alone.
// With a loopback address it serves only on this machine.
func (r *Roster) JoinLine() string {
	addresses := r.Self().Addresses
	if len(addresses) == 0 {
		return ""
	}
	peer := addresses[0].String()
	if addresses[0].Port() == defaultPort {
		peer = addresses[0].Addr().String()
	} else if addresses[0].Addr().Is6() {
		peer = "'" + peer + "'" // shells expand brackets
	}
	return fmt.Sprintf("exoc serve --join %s --peer %s", r.key, peer)
}

// Close tells the others that this node leaves, and ends all requests.
func (r *Roster) Close() error { return r.close() }

func (r *Roster) leave() (err error) {
	r.mutex.Lock()
	r.end(errClosed)
	r.mutex.Unlock()
	r.settle()
	r.sockets.close()
	r.tasks.Wait()
	if r.gossip != nil {
		err = errors.Join(r.gossip.Shutdown(), r.save())
	}
	if r.folder != nil {
		err = errors.Join(err, r.folder.lock.Unlock())
	}
	return err
}
