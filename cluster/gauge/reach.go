package gauge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"exoc/cluster/members"
	"exoc/engine/native"
)

// Once one address of a node has answered, the others get only reachGrace more.
const reachLimit, reachGrace = 3 * time.Second, 500 * time.Millisecond

// reach tries all of a node's addresses at once. It returns the ways that lead to it, and whether all did.
func (g *Gauge) reach(ctx context.Context, m members.Member) (ways []way, all bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, reachLimit)
	defer cancel()
	addresses := slices.Clone(m.Addresses)
	if m.Address.IsValid() && !slices.Contains(addresses, m.Address) {
		addresses = append(addresses, m.Address)
	}
	sources, errs := make([]netip.Addr, len(addresses)), make([]error, len(addresses))
	hurry := sync.OnceFunc(func() { time.AfterFunc(reachGrace, cancel) })
	var dials sync.WaitGroup
	for i, at := range addresses {
		dials.Go(func() {
			var conn net.Conn
			if conn, errs[i] = g.config.Roster.Dial(ctx, m.ID, at); errs[i] == nil {
				sources[i], _ = hostOf(conn.LocalAddr()), conn.Close() // nothing was sent
				hurry()
			}
		})
	}
	dials.Wait()
	var causes []string
	interfaces := native.Interfaces()
	for i, at := range addresses {
		if errs[i] != nil {
			causes = append(causes, fmt.Sprintf("%v %s", at, causeOf(errs[i])))
			continue
		}
		w := way{To: m.ID, Address: at.Addr().String(), Interface: interfaceOf(interfaces, sources[i])}
		if sources[i] == at.Addr() { // it is on this machine, by whichever address
			w.Interface = interfaceOf(interfaces, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
		}
		ways = append(ways, w)
	}
	if len(ways) == 0 {
		err = fmt.Errorf("none of its addresses can be reached (%s)", strings.Join(causes, ", "))
	}
	return ways, len(causes) == 0, err
}

// causeOf says in plain words why a connection could not be opened.
func causeOf(err error) string {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refuses the connection"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "has no route to it"
	case errors.Is(err, os.ErrPermission):
		return "is blocked by a rule on the machine that calls"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return "does not answer"
	}
	return "fails: " + err.Error()
}

func hostOf(a net.Addr) netip.Addr {
	at, _ := netip.ParseAddrPort(a.String()) // one that is not of IP is on no interface
	return at.Addr().Unmap()
}

// interfaceOf names the one that has an address.
func interfaceOf(all []native.Interface, a netip.Addr) string {
	for _, i := range all {
		if a.Zone() == i.Name || a.Zone() == "" && slices.ContainsFunc(i.Addresses, func(own netip.Addr) bool { return own == a || own.IsLoopback() && a.IsLoopback() }) {
			return i.Name
		}
	}
	return ""
}

// rdmaNames has the working device of each interface. It looks again only when the node's IPv4 addresses change, as they do when a cable is plugged in.
type rdmaNames struct {
	mutex     sync.Mutex
	addresses []netip.AddrPort
	devices   map[string]string
}

func (r *rdmaNames) at(ctx context.Context, own []netip.AddrPort) map[string]string {
	own = slices.DeleteFunc(slices.Clone(own), func(a netip.AddrPort) bool { return a.Addr().IsLoopback() })
	if four := slices.DeleteFunc(slices.Clone(own), func(a netip.AddrPort) bool { return !a.Addr().Is4() }); len(four) > 0 {
		own = four
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if !sameHosts(own, r.addresses) {
		var err error
		if r.devices, err = native.RDMADevices(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot list the RDMA devices, so links use TCP")
		}
		r.addresses = own
	}
	return r.devices
}
