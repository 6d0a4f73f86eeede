package native

import (
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"exoc/collective/rdma"
)

func TestFindRDMA(t *testing.T) {
	at := func(text string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(text)} }
	ports := []rdma.Info{
		{Name: "rxe0", Addresses: at("10.0.0.1")},
		{Name: "mlx5_0", Addresses: at("fe80::1:2")},
		{Name: "rdma_en3", LinkLayer: Thunderbolt, Addresses: at("fe80::3")},
		{Name: "rdma_en4", LinkLayer: Thunderbolt, Problem: "its port is down"},
	}
	for _, tc := range []struct {
		Interface
		hardware net.HardwareAddr
		want     string
		works    bool
	}{
		{Interface{Name: "eth0", Addresses: at("10.0.0.1")}, nil, "rxe0", true},
		{Interface{Name: "eth1", Addresses: at("10.0.1.1")}, nil, "", true},
		{Interface{Name: "ib0"}, append(make([]byte, 4), at("fe80::1:2")[0].AsSlice()...), "mlx5_0", true},
		{Interface{Name: "en3"}, nil, "rdma_en3", false},
		{Interface{Name: "en4"}, nil, "rdma_en4", false},
	} {
		if tc.findRDMA(ports, tc.hardware); tc.RDMA != tc.want || (tc.RDMAProblem == "") != tc.works {
			t.Errorf("%s has %q (%s), want %q", tc.Name, tc.RDMA, tc.RDMAProblem, tc.want)
		}
	}
}

func TestKindsOfInterface(t *testing.T) {
	listing := "\nHardware Port: Ethernet\nDevice: en0\nEthernet Address: 0\n\nHardware Port: Wi-Fi\nDevice: en1\n\nHardware Port: Thunderbolt 1\nDevice: en2\n"
	if got := hardwarePorts(listing); !maps.Equal(got, map[string]string{"en0": Ethernet, "en1": WiFi, "en2": Thunderbolt}) {
		t.Errorf("a Mac has %v", got)
	}
	dir := t.TempDir()
	for _, tc := range []struct {
		file, kind string
		speed      float64
	}{{"speed", "", 0}, {"device", Ethernet, 125e6}, {"wireless", WiFi, 0}} {
		if err := os.WriteFile(filepath.Join(dir, tc.file), []byte("1000\n"), 0o600); err != nil {
			t.Fatal(err)
		} else if kind, speed := readInterface(dir); kind != tc.kind || speed != tc.speed {
			t.Errorf("once it has %s, it is %q at %v", tc.file, kind, speed)
		}
	}
}
