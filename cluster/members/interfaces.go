package members

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// outlet is an address of this machine at which another could reach the node.
type outlet struct {
	ip     netip.Addr
	device net.Interface
}

// network follows this machine's interfaces.
type network struct {
	binding binding
	summary string
	outlets []outlet // the likeliest first
}

// look reports whether anything has changed. It asks for the addresses of each interface, which is slow, only if so.
func (n *network) look() bool {
	if n.binding.host.IsLoopback() {
		return false
	}
	devices, err := net.Interfaces()
	all, err2 := net.InterfaceAddrs()
	summary := fmt.Sprint(devices, all)
	if err != nil || err2 != nil || summary == n.summary {
		return false
	}
	var outlets []outlet
	for _, d := range devices {
		if d.Flags&(net.FlagUp|net.FlagRunning|net.FlagLoopback) != net.FlagUp|net.FlagRunning {
			continue
		}
		addresses, err := d.Addrs()
		if err != nil {
			return false
		}
		for _, a := range addresses {
			prefix, _ := netip.ParsePrefix(a.String()) // the zero one passes no test below
			ip, host := prefix.Addr(), n.binding.host
			// A link-local IPv6 address needs a zone, which means nothing on another machine.
			if (ip.IsGlobalUnicast() || ip.Is4() && ip.IsLinkLocalUnicast()) && (ip == host || !host.IsValid()) {
				outlets = append(outlets, outlet{ip, d})
			}
		}
	}
	slices.SortStableFunc(outlets, func(a, b outlet) int { return cmp.Compare(a.oddness(), b.oddness()) })
	n.summary, n.outlets = summary, outlets
	return true
}

// oddness puts an IPv4 address on the local network first.
func (o outlet) oddness() int {
	virtual := func(prefix string) bool { return strings.HasPrefix(o.device.Name, prefix) }
	return 1 + slices.Index([]bool{
		o.ip.Is4() && (o.ip.IsLinkLocalUnicast() || o.device.Flags&net.FlagPointToPoint != 0),
		slices.ContainsFunc([]string{"docker", "br-", "virbr", "vmnet", "vboxnet", "bridge1", "lxdbr", "cni", "podman"}, virtual),
		o.ip.Is6(),
	}, true)
}

func (n *network) addresses(port uint16) (all []netip.AddrPort) {
	for _, o := range n.outlets {
		all = append(all, netip.AddrPortFrom(o.ip, port))
	}
	if all == nil {
		return []netip.AddrPort{netip.AddrPortFrom(cmp.Or(n.binding.host, loopback), port)}
	}
	return all
}
