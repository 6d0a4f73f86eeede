// Package members lets nodes that hold one key find each other, notice a loss, and speak HTTP in private.
package members

import (
	"context"
	"net"
	"net/http"
	"net/netip"
)

// Protocol changes whenever nodes of two releases could misunderstand each other.
const Protocol = 1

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
type Roster struct{}

// Start listens, and returns without waiting for others. Logs go to the context's logger.
func Start(ctx context.Context, c Config) (*Roster, error) { panic("unwritten") }

// Self returns this node.
func (r *Roster) Self() Member { panic("unwritten") }

// Dir returns Config.Dir, or "" if another running node has it.
func (r *Roster) Dir() string { panic("unwritten") }

// Host returns the IP address at which it listens, or "" for every interface.
func (r *Roster) Host() string { panic("unwritten") }

// Live returns the other nodes that are there, by ID.
func (r *Roster) Live() []Member { panic("unwritten") }

// Lost returns those that were, in this run or an earlier one.
func (r *Roster) Lost() []Member { panic("unwritten") }

// Settled is closed once the nodes that were given or remembered have come, or have had 3 s to. With none it is closed at once.
func (r *Roster) Settled() <-chan struct{} { panic("unwritten") }

// Problems has a sentence for each thing that a user should know, such as a node with another protocol.
func (r *Roster) Problems() []string { panic("unwritten") }

// Secret returns a key for some purpose, which all nodes share.
func (r *Roster) Secret(purpose string) string { panic("unwritten") }

// JoinLine returns the command to run on another machine, or "" if none could reach this one.
func (r *Roster) JoinLine() string { panic("unwritten") }

// Client reaches a live node at "https://ID/". A request fails as soon as that node's Life ends.
func (r *Roster) Client() *http.Client { panic("unwritten") }

// Dial opens a private connection for HTTP/1.1 to one address of a node, and checks that it is that node.
func (r *Roster) Dial(ctx context.Context, id string, at netip.AddrPort) (net.Conn, error) {
	panic("unwritten")
}

// Close tells the others that this node leaves, and ends all requests.
func (r *Roster) Close() error { panic("unwritten") }

// Visit returns a client that reaches, at "https://node/", the node that is running with a Dir, or nil if none is.
// It works even if that node's Listen is "off".
func Visit(ctx context.Context, dir string) (*http.Client, error) { panic("unwritten") }
