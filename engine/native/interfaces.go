package native

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"exoc/collective/rdma"
)

// Interface is a network interface.
type Interface struct {
	Name string `json:"name"`
	// Up says that it is switched on and has a carrier.
	Up        bool         `json:"up"`
	Addresses []netip.Addr `json:"addresses"`
	// Kind is "Wi-Fi", "Thunderbolt" or "Ethernet", and empty for one that is not hardware.
	Kind string `json:"kind,omitempty"`
	// Speed is the bytes a second that it is rated at, if the system says.
	Speed float64 `json:"speed,omitempty"`
	// RDMA names its device, and RDMAProblem says why that cannot be used.
	RDMA        string `json:"rdma,omitempty"`
	RDMAProblem string `json:"rdma_problem,omitempty"`
}

// The kinds of Interface.
const WiFi, Thunderbolt, Ethernet = "Wi-Fi", "Thunderbolt", "Ethernet"

// Interfaces returns their names, states and addresses.
func Interfaces() []Interface { return interfaces(nil) }

func interfaces(ports []rdma.Info) (all []Interface) {
	listed, _ := net.Interfaces() // what is not known is left out
	for _, system := range listed {
		i := Interface{Name: system.Name, Up: system.Flags&net.FlagRunning != 0}
		addresses, _ := system.Addrs()
		for _, a := range addresses {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				i.Addresses = append(i.Addresses, prefix.Addr())
			}
		}
		i.findRDMA(ports, system.HardwareAddr)
		all = append(all, i)
	}
	return all
}

// findRDMA knows a port by its GIDs, which are the interface's addresses or on InfiniBand the end of its hardware address, or by Apple's name for it.
func (i *Interface) findRDMA(ports []rdma.Info, hardware net.HardwareAddr) {
	gids := slices.Clone(i.Addresses)
	if len(hardware) == 20 {
		gids = append(gids, netip.AddrFrom16([16]byte(hardware[4:])))
	}
	for _, p := range ports {
		if p.Name == "rdma_"+i.Name || slices.ContainsFunc(p.Addresses, func(gid netip.Addr) bool { return slices.Contains(gids, gid) }) {
			if i.RDMA, i.RDMAProblem = p.Name, p.Problem; p.Problem == "" && p.LinkLayer == Thunderbolt && !slices.ContainsFunc(p.Addresses, netip.Addr.Is4) {
				i.RDMAProblem = "it has no IPv4 address; give " + i.Name + " one, outside the Thunderbolt Bridge"
			}
		}
	}
}

// classify fills in kinds and speeds.
func classify(ctx context.Context, all []Interface) {
	var listing []byte
	if runtime.GOOS == "darwin" {
		listing, _ = exec.CommandContext(ctx, "/usr/sbin/networksetup", "-listallhardwareports").Output() // what is not known is left out
	}
	kinds := hardwarePorts(string(listing))
	for at := range all {
		if i := &all[at]; kinds[i.Name] != "" {
			i.Kind = kinds[i.Name]
		} else {
			i.Kind, i.Speed = readInterface(filepath.Join("/sys/class/net", i.Name))
		}
	}
}

// hardwarePorts reads macOS's list, where each "Hardware Port: NAME" is followed by "Device: INTERFACE".
func hardwarePorts(listing string) map[string]string {
	kinds, kind := map[string]string{}, ""
	for line := range strings.Lines(listing) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ": "); {
		case key == "Device":
			kinds[value] = kind
		case value == WiFi:
			kind = WiFi
		case strings.HasPrefix(value, Thunderbolt) && !strings.Contains(value, Ethernet):
			kind = Thunderbolt
		default:
			kind = Ethernet
		}
	}
	return kinds
}

// readInterface reads Linux's folder for one.
func readInterface(dir string) (kind string, speed float64) {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	}
	switch {
	case has("wireless") || has("phy80211"):
		return WiFi, 0
	case !has("device"):
		return "", 0
	case strings.HasPrefix(filepath.Base(dir), "thunderbolt"):
		kind = Thunderbolt
	default:
		kind = Ethernet
	}
	megabits, _ := readNumber(filepath.Join(dir, "speed"), "") // it is -1, or cannot be read, where the driver does not know
	return kind, float64(max(megabits, 0)) * 1e6 / 8
}
