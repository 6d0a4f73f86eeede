package meet

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"exoc/collective"
)

// Config says where a rank finds the others. With neither Coordinator nor Ring, all are on this machine.
type Config struct {
	Rank, Size int
	// Key is EXOC_KEY. It may be empty if the Coordinator is on loopback, or the whole Ring on this machine.
	Key string
	// Coordinator is the host:port where rank 0 listens.
	Coordinator string
	// Ring has a list of host:port for each rank. A rank listens on its own, and must be able to reach the next rank's.
	Ring [][]string
	// Job tells launches apart, and is the same on all ranks.
	Job string
	// Devices has this rank's RDMA device towards each peer, "" where there is no cable. It may be nil.
	Devices []string
	// Transport is "" for the best of each link.
	Transport collective.Transport
}

func (c Config) check() error {
	switch {
	case c.Size > collective.MaxRanks || c.Rank < 0 || c.Rank >= c.Size:
		return fmt.Errorf("cannot be rank %d of %d; ranks count from 0, and a group has at most %d", c.Rank, c.Size, collective.MaxRanks)
	case !slices.Contains([]collective.Transport{"", collective.SharedMemory, collective.TCP, collective.RDMA}, c.Transport):
		return fmt.Errorf("the transport %q is not supported; use shm, tcp or rdma", c.Transport)
	case c.Ring != nil && c.Coordinator != "":
		return fmt.Errorf("there is both a ring and the coordinator %s; give one of them", c.Coordinator)
	case c.Ring != nil && len(c.Ring) != c.Size:
		return fmt.Errorf("the ring lists %d ranks, but there are %d", len(c.Ring), c.Size)
	case c.Devices != nil && len(c.Devices) != c.Size:
		return fmt.Errorf("the RDMA devices are listed for %d ranks, but there are %d", len(c.Devices), c.Size)
	}
	for _, address := range c.addresses() {
		if _, port := split(address); port < 0 || port == 0 && c.Ring == nil {
			return fmt.Errorf("the address %q is not a host and a port, such as 192.168.1.2:32323", address)
		}
	}
	for rank, addresses := range c.Ring {
		if c.Size > 1 && (rank == c.Rank || rank == c.next()) && len(usable(addresses)) == 0 {
			return fmt.Errorf("the ring has no address with a port for rank %d", rank)
		}
	}
	return nil
}

func (c Config) addresses() []string {
	if c.Coordinator != "" {
		return []string{c.Coordinator}
	}
	return slices.Concat(c.Ring...)
}

// split gives the port -1 for what is no address.
func split(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address) // gives no digits on an error
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", -1
	}
	return host, int(number)
}

// usable drops the dummies, with port 0, that exo lists for ranks that are no neighbours.
func usable(addresses []string) []string {
	return slices.DeleteFunc(slices.Clone(addresses), func(a string) bool { _, port := split(a); return port == 0 })
}

// settle checks the key, and takes the addresses out of a meeting that has none. That meeting is held on this machine, and opens no port.
func (c Config) settle() (Config, error) {
	c.Key = strings.TrimSpace(c.Key)
	if c.Key != "" && len(c.addresses()) > 0 && c.Size > 1 {
		return c, checkKey(c.Key)
	}
	for _, address := range c.addresses() {
		// A ring names every rank's machine, but a coordinator only that of rank 0.
		host, port := split(address)
		if c.Size > 1 && !isLoopback(host) && (c.Ring == nil || !isOwn(host)) {
			return c, fmt.Errorf("%w, and ranks that meet at %s, which is not loopback, may be on different machines; %s", ErrNoKey, address, keyAdvice)
		}
		c.Job += fmt.Sprint(" ", port)
	}
	c.Key, c.Coordinator, c.Ring = "", "", nil
	return c, nil
}

// isLoopback looks up no names, because a machine's own name may stand for loopback there alone.
func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func isOwn(host string) bool {
	ip := net.ParseIP(host)
	own, _ := net.InterfaceAddrs() // what is not listed is not known to be here
	return ip.IsUnspecified() || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

// local reports whether a settled meeting is on this machine alone.
func (c Config) local() bool { return c.Key == "" }

// socket names a Unix socket of this user's.
func socket(name string) string {
	sum := sha256.Sum256(fmt.Append(nil, os.Geteuid(), " ", name))
	return fmt.Sprintf("%sexoc-%x", socketPrefix, sum[:16])
}

func (c Config) next() int { return (c.Rank + 1) % c.Size }

// calls reports whether this rank is the one of a pair that connects. On a ring that is the one with the shorter way.
func (c Config) calls(peer int) bool {
	if c.Ring == nil {
		return peer < c.Rank
	}
	hops := (peer - c.Rank + c.Size) % c.Size
	return hops > 0 && 2*hops < c.Size || 2*hops == c.Size && c.Rank < peer
}

// hop returns the rank through which one rank is sure to reach another, which may be that one itself.
func (c Config) hop(from, to int) int {
	switch {
	case c.Ring != nil:
		return (from + 1) % c.Size
	case from == 0:
		return to
	}
	return 0
}

// adjacent reports whether a pair connects before anything is known of the others.
func (c Config) adjacent(peer int) bool {
	return c.hop(c.Rank, peer) == peer || c.hop(peer, c.Rank) == c.Rank
}
