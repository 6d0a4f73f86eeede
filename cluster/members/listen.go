package members

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	defaultPort = 52414
	noPort      = -1
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// splitAddress reads HOST, HOST:PORT or :PORT. An IPv6 address needs its brackets only before a port.
func splitAddress(text string) (host string, port int, ok bool) {
	text = strings.TrimSpace(text)
	host, digits, err := net.SplitHostPort(text)
	if port = noPort; err == nil {
		number, err := strconv.ParseUint(digits, 10, 16)
		if port = int(number); err != nil {
			return "", 0, false
		}
	} else if host = text; strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		host = text[1 : len(text)-1]
	}
	_, err = netip.ParseAddr(host)
	return host, port, err == nil || !strings.ContainsAny(host, ":/[]@, \t\r\n")
}

// binding is Config.Listen. Its host is not valid for every interface.
type binding struct {
	host netip.Addr
	port int
	off  bool
}

// offBinding serves only visitors.
var offBinding = binding{host: loopback, off: true}

func parseListen(text string) (binding, error) {
	if strings.EqualFold(strings.TrimSpace(text), "off") {
		return offBinding, nil
	}
	host, port, ok := splitAddress(text)
	if strings.EqualFold(host, "localhost") {
		host = loopback.String()
	}
	ip, err := netip.ParseAddr(host)
	if !ok || err != nil && host != "" {
		return binding{}, fmt.Errorf("the cluster address %q is not valid; give an IP address of this machine, with or without a port, or off", text)
	}
	if ip = ip.Unmap(); ip.IsUnspecified() {
		ip = netip.Addr{}
	}
	return binding{host: ip, port: port}, nil
}

// sockets have one port.
type sockets struct {
	tcp *net.TCPListener
	udp *net.UDPConn
}

// listen prefers, to any free port, the one that it had last, which other nodes remember.
func (b binding) listen(last uint16) (s sockets, err error) {
	ports := []uint16{last, 0, 0, 0, 0, 0} // a port that is free for TCP may not be for UDP
	if b.port > 0 {
		ports = []uint16{uint16(b.port)}
	} else if b.port == noPort {
		ports = slices.Insert(ports, 0, defaultPort)
	} else if last == defaultPort {
		ports = ports[1:]
	}
	for _, port := range ports {
		if s.tcp, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(b.host, port))); err == nil {
			if s.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(b.host, s.port()))); err == nil {
				return s, nil
			}
			s.tcp.Close()
		}
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return sockets{}, fmt.Errorf("listen for other nodes: %w; give another port, or none", err)
	}
	return sockets{}, fmt.Errorf("listen for other nodes: %w; give an address of this machine, or off", err)
}

func (s sockets) port() uint16 { return addressOf(s.tcp.Addr()).Port() }

func (s sockets) door() netip.AddrPort {
	if at := addressOf(s.tcp.Addr()); !at.Addr().IsUnspecified() {
		return at
	}
	return netip.AddrPortFrom(loopback, s.port())
}

func (s sockets) close() {
	if s.tcp != nil {
		s.tcp.Close()
		s.udp.Close()
	}
}

func addressOf(tcp net.Addr) netip.AddrPort {
	at := tcp.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}
