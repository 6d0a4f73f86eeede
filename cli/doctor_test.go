package cli

import (
	"strings"
	"testing"

	"exoc/cluster"
	"exoc/cluster/place"
	"exoc/engine/native"
)

func TestDiagnose(t *testing.T) {
	const gigabit = 1e9 / 8
	type scene struct {
		self, other *cluster.Member
		out, back   *place.Link
		eth0, eth1  *native.Interface
	}
	for name, tc := range map[string]struct {
		change func(scene)
		want   string
	}{
		"all is well":       {func(scene) {}, ""},
		"lost":              {func(s scene) { s.other.Live = false }, "it is lost; it was at 10.0.0.2:7"},
		"versions":          {func(s scene) { s.other.Version = "v2" }, "it runs exoc v2, and this node v1"},
		"its own problem":   {func(s scene) { s.other.Problems = []string{"its disk is full"} }, "bee: its disk is full"},
		"not yet measured":  {func(s scene) { s.other.Machine.Links = nil }, "not measured yet"},
		"unreachable":       {func(s scene) { s.out.Problem, s.back.Problem = "silence", "silence" }, "firewall of each"},
		"a firewall there":  {func(s scene) { s.out.Problem = "silence" }, "firewall of that machine"},
		"a firewall here":   {func(s scene) { s.back.Problem = "silence" }, "firewall of this machine"},
		"Wi-Fi":             {func(s scene) { s.eth0.Kind = native.WiFi }, "its best link is Wi-Fi"},
		"a faster port":     {func(s scene) { s.eth1.Up = true }, "eth1 (Ethernet) is faster"},
		"a slow link":       {func(s scene) { s.out.Bandwidth = gigabit / 10 }, "carries 100 Mb/s, though eth0 runs at 1 Gb/s"},
		"RDMA here":         {func(s scene) { s.out.RDMA = "rxe0" }, "only at this end"},
		"RDMA there":        {func(s scene) { s.back.RDMA = "rxe0" }, "only at its end"},
		"RDMA at both ends": {func(s scene) { s.out.RDMA, s.back.RDMA = "rxe0", "rxe1" }, ""},
		"RDMA is down":      {func(s scene) { s.back.RDMA, s.eth0.RDMA, s.eth0.RDMAProblem = "rxe0", "rxe1", "check its cable" }, "check its cable"},
	} {
		t.Run(name, func(t *testing.T) {
			member := func(id, name, to string) cluster.Member {
				links := []place.Link{{To: to, Address: "10.0.0.2", Interface: "eth0", Bandwidth: 0.94 * gigabit}}
				return cluster.Member{Version: "v1", Machine: place.Machine{ID: id, Name: name, Links: links}, Live: true, Addresses: []string{"10.0.0.2:7"}}
			}
			v := cluster.View{Self: "a", Nodes: []cluster.Member{member("a", "ant", "b"), member("b", "bee", "a")}}
			ports := []native.Interface{{Name: "eth0", Up: true, Kind: native.Ethernet, Speed: gigabit}, {Name: "eth1", Kind: native.Ethernet, Speed: 10 * gigabit}}
			tc.change(scene{&v.Nodes[0], &v.Nodes[1], &v.Nodes[0].Machine.Links[0], &v.Nodes[1].Machine.Links[0], &ports[0], &ports[1]})
			d := diagnose(v, ports)
			text := strings.Join(d.rows(), "\n")
			if want := min(len(tc.want), 1); len(d.Problems) != want || !strings.Contains(text, tc.want) {
				t.Errorf("want %d problems, with %q, but got:\n%s", want, tc.want, text)
			}
		})
	}
}
