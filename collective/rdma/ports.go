package rdma

// #include "verbs.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unsafe"
)

// Info describes one port of a device.
type Info struct {
	Name      string       `json:"name"`
	Port      int          `json:"port"`
	State     string       `json:"state"`             // active, down, or unusable
	LinkLayer string       `json:"link_layer"`        // Thunderbolt, Ethernet or InfiniBand
	Addresses []netip.Addr `json:"addresses"`         // its GIDs
	Problem   string       `json:"problem,omitempty"` // unless it is active: the likely cause and the next step
}

// Devices lists this machine's ports. With no library or no device the error is ErrAbsent.
func Devices() ([]Info, error) {
	l, err := systemLibrary()
	if err != nil {
		return nil, err
	}
	return l.describe()
}

func (l *library) describe() ([]Info, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	ports, err := l.ports()
	var all []Info
	for _, p := range ports {
		info := Info{Name: p.name, Port: int(p.number), State: "active", LinkLayer: linkLayers[p.linkLayer()]}
		info.Addresses = slices.SortedFunc(maps.Keys(p.gids), netip.Addr.Compare)
		if err := l.prepare(p); err != nil {
			info.State, info.Problem = "unusable", err.Error()
			if errors.Is(err, errDown) {
				info.State = "down"
			}
		}
		all = append(all, info)
	}
	return all, err
}

const (
	infiniBand  = C.LINK_LAYER_INFINIBAND
	ethernet    = C.LINK_LAYER_ETHERNET
	thunderbolt = C.LINK_LAYER_THUNDERBOLT
)

var (
	linkLayers = map[uint8]string{infiniBand: "InfiniBand", ethernet: "Ethernet", thunderbolt: "Thunderbolt"}
	errDown    = errors.New("its port is down")
)

// device stays open, with its protection domain, until the process ends: Apple's driver wedges after many set-ups.
type device struct {
	name        string
	context, pd handle
	limits      C.DeviceAttr
	queues      int
}

// port is a port as it was when it was listed.
type port struct {
	*device
	number     uint8
	attributes C.PortAttr
	gids       map[netip.Addr]uint8 // to their indices
	gid        netip.Addr           // the one chosen
	err        error                // why it could not be queried
}

func (p port) linkLayer() uint8 { return uint8(p.attributes.link_layer) }
func (p port) active() bool     { return p.attributes.state == C.PORT_ACTIVE }

// ports lists at least one port, and opens the devices that are new.
func (l *library) ports() ([]port, error) {
	var count int32
	list := l.getDeviceList(&count)
	if list != nil {
		defer l.freeDeviceList(list)
	}
	if list == nil || count == 0 {
		return nil, absent("this machine has no device; %s", enableAdvice())
	}
	var all []port
	for _, listed := range unsafe.Slice(list, count) {
		d, err := l.open(listed)
		for i := range max(1, uint8(d.limits.phys_port_cnt)) {
			p := port{device: d, number: i + 1, err: err}
			if err == nil {
				p.err = check(l.queryPort(d.context, p.number, &p.attributes))
				p.gids = l.gids(p)
			}
			all = append(all, p)
		}
	}
	return all, nil
}

func (l *library) open(listed handle) (d *device, err error) {
	name := l.getDeviceName(listed)
	if l.devices[name] == nil {
		l.devices[name] = &device{name: name}
	}
	if d = l.devices[name]; d.context == nil {
		if d.context, err = l.openDevice.call(listed, 0, 0, 0); err != nil {
			return d, err
		}
	}
	var limits C.DeviceAttr
	err = check(l.queryDevice(d.context, &limits))
	d.limits = limits
	return d, err
}

// gids reads a port's table. RoCE has each address twice, and version 2 is the one that switches carry.
func (l *library) gids(p port) map[netip.Addr]uint8 {
	gids := map[netip.Addr]uint8{}
	for i := range min(int32(p.attributes.gid_tbl_len), 256) {
		var gid [16]byte
		if l.queryGID(p.context, p.number, i, &gid) != 0 || [8]byte(gid[8:]) == [8]byte{} {
			continue
		}
		var entry C.GidEntry
		if l.queryGIDEntry != nil {
			l.queryGIDEntry(p.context, uint32(p.number), uint32(i), &entry, 0, unsafe.Sizeof(entry))
		}
		address := netip.AddrFrom16(gid).Unmap()
		if _, seen := gids[address]; !seen || entry.gid_type != C.GID_TYPE_ROCE_V1 {
			gids[address] = uint8(i)
		}
	}
	return gids
}

// prepare gives a port's device its protection domain, or tells why the port cannot be used.
func (l *library) prepare(p port) (err error) {
	switch {
	case p.err != nil:
		return fmt.Errorf("it cannot be opened (%w); check that this user may use it, or restart the machine", p.err)
	case !p.active() && p.linkLayer() == thunderbolt:
		return fmt.Errorf("%w; cable it to a Mac that is awake and has RDMA enabled too", errDown)
	case !p.active():
		return fmt.Errorf("%w; check its cable and interface, and on InfiniBand the subnet manager", errDown)
	case p.pd == nil:
		if p.pd, err = l.allocatePD.call(p.context, 0, 0, 0); err != nil {
			return fmt.Errorf("it is wedged, and gives no protection domain (%w); restart the machine", err)
		}
	}
	return nil
}

// claim chooses the port and GID for a link, and counts a queue against its device until release.
func (l *library) claim(name string, local netip.Addr) (port, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	ports, err := l.ports()
	if err != nil {
		return port{}, err
	}
	p, err := choose(ports, name, local)
	if err != nil {
		return port{}, err
	}
	if err = l.prepare(p); err == nil && !p.gid.IsValid() {
		err = errors.New("it has no IPv4 address; give its interface one, outside any bridge")
	}
	if err != nil {
		return port{}, p.blame(err)
	}
	p.queues++
	own := *p.device // other links list the ports again while this one reads its limits
	p.device = &own
	return p, nil
}

func (l *library) release(p port) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.devices[p.name].queues--
}

func (p port) blame(err error) error { return fmt.Errorf("RDMA device %s: %w", p.name, err) }

// choose finds the port that has a socket's address, and failing that the best one of that name, or any for loopback.
func choose(ports []port, name string, local netip.Addr) (port, error) {
	var names []string
	for _, p := range ports {
		names = append(names, p.name)
	}
	known := strings.Join(slices.Compact(names), ", ")
	if name != "" {
		if ports = slices.DeleteFunc(ports, func(p port) bool { return p.name != name }); len(ports) == 0 {
			return port{}, absent("this machine has no device %q, only %s", name, known)
		}
	}
	for _, gid := range []netip.Addr{local, infiniBandGID(local)} {
		for _, p := range ports {
			if _, has := p.gids[gid]; has {
				p.gid = gid
				return p, nil
			}
		}
	}
	if name == "" && !local.IsLoopback() {
		return port{}, absent("none of %s has the link's address, %s; reach the peer at an address on their network",
			known, local)
	}
	p := ports[cmp.Or(
		1+slices.IndexFunc(ports, func(p port) bool { return p.active() && p.queues < int(p.limits.max_qp)-1 }),
		1+slices.IndexFunc(ports, port.active), 1)-1]
	// IPv4 sorts first. Thunderbolt can use nothing else.
	if gids := slices.SortedFunc(maps.Keys(p.gids), netip.Addr.Compare); len(gids) > 0 && (gids[0].Is4() || p.linkLayer() != thunderbolt) {
		p.gid = gids[0]
	}
	return p, nil
}

// infiniBandGID gives the GID under an address of IP over InfiniBand, whose hardware addresses end with it.
func infiniBandGID(local netip.Addr) netip.Addr {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if len(i.HardwareAddr) != 20 {
			continue
		}
		addresses, _ := i.Addrs()
		for _, a := range addresses {
			if prefix, _ := netip.ParsePrefix(a.String()); prefix.Addr() == local {
				return netip.AddrFrom16([16]byte(i.HardwareAddr[4:]))
			}
		}
	}
	return netip.Addr{}
}
