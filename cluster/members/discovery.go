package members

import (
	"io"
	"log"
	"net"
	"net/netip"
	"strings"

	"github.com/hashicorp/mdns"
	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
)

// A node answers mDNS with its port, an address, and its Run, which is random. Only a call shows whether it is of the same cluster.
const (
	service     = "_exoc._tcp"
	serviceName = service + ".local."
	// eagerRounds is how many times in a row a node asks after its addresses have changed.
	eagerRounds = 4
)

var (
	mdnsGroup = &net.UDPAddr{IP: net.IPv4(224, 0, 0, 251), Port: 5353}
	unlogged  = log.New(io.Discard, "", 0)
)

// discovery answers and asks on each interface. It does the asking itself, since mdns's client fails where there is no default route.
type discovery struct {
	roster  *Roster
	servers []*mdns.Server
	devices []net.Interface
	socket  *net.UDPConn
	// age counts rounds since the last move, and quiet those since the last question.
	age, quiet int
}

func (d *discovery) close() {
	for _, s := range d.servers {
		_ = s.Shutdown() // it has no way to fail
	}
	if d.socket != nil {
		d.socket.Close()
	}
	*d = discovery{roster: d.roster}
}

// move starts afresh on the interfaces that there are now.
func (d *discovery) move(outlets []outlet) {
	d.close()
	r, ips := d.roster, map[int][]net.IP{}
	for _, o := range outlets {
		if o.ip.Is4() && o.device.Flags&(net.FlagMulticast|net.FlagPointToPoint) == net.FlagMulticast {
			if ips[o.device.Index] == nil {
				d.devices = append(d.devices, o.device)
			}
			ips[o.device.Index] = append(ips[o.device.Index], o.ip.AsSlice())
		}
	}
	if d.devices == nil {
		return
	}
	for _, device := range d.devices {
		if err := d.answerOn(device, ips[device.Index]); err != nil {
			r.log.Warn().Err(err).Str("interface", device.Name).Msg("other nodes cannot discover this one; give them --peer")
		}
	}
	socket, err := net.ListenUDP("udp4", nil)
	if err != nil {
		r.log.Warn().Err(err).Msg("this node cannot discover others; give it --peer")
		d.devices = nil
		return
	}
	d.socket = socket
	r.tasks.Go(func() { r.readAnswers(socket) })
}

func (d *discovery) answerOn(device net.Interface, ips []net.IP) error {
	self := d.roster.dialer.self
	zone, err := mdns.NewMDNSService(self.Run, service, "", self.Run+".local.", int(self.Port), ips, []string{""})
	if err != nil {
		return err
	}
	server, err := mdns.NewServer(&mdns.Config{Zone: zone, Iface: &device, Logger: unlogged})
	if err == nil {
		d.servers = append(d.servers, server)
	}
	return err
}

// askIfDue is called each round. The nodes of a cluster take turns, on average, and ask seldom when they miss nobody.
func (d *discovery) askIfDue() {
	if d.devices == nil {
		return
	}
	r := d.roster
	r.mutex.Lock()
	period := max(2, 1+len(r.bonds))
	if len(r.known) == len(r.bonds) && !r.hasYetToJoin() {
		period *= 10
	}
	r.mutex.Unlock()
	if d.age, d.quiet = d.age+1, d.quiet+1; d.age > eagerRounds && d.quiet < period {
		return
	}
	d.quiet = 0
	question := dns.Msg{Question: []dns.Question{{Name: serviceName, Qtype: dns.TypePTR, Qclass: dns.ClassINET}}}
	packet, _ := question.Pack() // it is constant
	for _, device := range d.devices {
		if ipv4.NewPacketConn(d.socket).SetMulticastInterface(&device) == nil {
			_, _ = d.socket.WriteToUDP(packet, mdnsGroup) // it is asked again
		}
	}
}

func (r *Roster) readAnswers(socket *net.UDPConn) {
	for buffer := make([]byte, 9000); ; {
		size, err := socket.Read(buffer)
		if err != nil {
			return
		}
		run, addresses := parseAnswer(buffer[:size])
		r.mutex.Lock()
		wanted := run != r.dialer.self.Run && len(r.calls) < maxCalls
		for _, b := range r.bonds {
			wanted = wanted && b.Run != run
		}
		if wanted {
			r.callAll(addresses)
		}
		r.mutex.Unlock()
	}
}

func parseAnswer(packet []byte) (run string, addresses []netip.AddrPort) {
	var m dns.Msg
	if m.Unpack(packet) != nil {
		return "", nil
	}
	var port uint16
	for _, record := range m.Answer {
		switch record := record.(type) {
		case *dns.SRV:
			if name, ours := strings.CutSuffix(record.Hdr.Name, "."+serviceName); ours {
				run, port = name, record.Port
			}
		case *dns.A:
			if ip, _ := netip.AddrFromSlice(record.A.To4()); port != 0 && (ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast()) {
				addresses = append(addresses, netip.AddrPortFrom(ip, port))
			}
		}
	}
	return run, addresses
}
