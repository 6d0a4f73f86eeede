package place

import (
	"encoding/json/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/cluster/card"
)

const described = `
[[machine]]
name = "mini"
count = 2
device = "Metal"
memory = "24 GiB"
bandwidth = "100 gb/s"
compute = "4 TFLOPS"

[[Machine]]
Name = "pc"
memory = "8GB"
bandwidth = "40 GB/s"
threads = 6

[[link]]
latency = "0.1 ms"
bandwidth = "1 Gb/s"

[[link]]
between = ["mini", "MINI"]
bandwidth = "5 GB/s"
rdma = true

[[link]]
between = ["pc", "mini-2"]
bandwidth = "none"
`

func TestParseMachines(t *testing.T) {
	mini := func(name string, links ...Link) Machine {
		return Machine{ID: name, Name: name, Device: "metal", Threads: 8, Memory: 24 * gib, Free: 24 * gib, Bandwidth: 1e11, Compute: 2e12, Links: links}
	}
	const latency = 100 * time.Microsecond
	want := []Machine{
		mini("mini-1", Link{To: "mini-2", Interface: "cable 2", RDMA: "rdma", Latency: latency, Bandwidth: 5e9}, Link{To: "pc", Interface: "network", Latency: latency, Bandwidth: 125e6}),
		mini("mini-2", Link{To: "mini-1", Interface: "cable 1", RDMA: "rdma", Latency: latency, Bandwidth: 5e9}),
		{ID: "pc", Name: "pc", Device: "cpu", Threads: 6, Memory: 8e9, Free: 8e9, Bandwidth: 4e10, Links: []Link{{To: "mini-1", Interface: "network", Latency: latency, Bandwidth: 125e6}}},
	}
	if diff := cmp.Diff(want, must(ParseMachines(described))); diff != "" {
		t.Error(diff)
	}
	for _, tc := range [][3]string{
		{"threads", "cores", `line 14: the key "machine.cores" is not known`},
		{`"8GB"`, "8", `machine 2: cannot read the memory "8"; write it like "24 GiB"`},
		{`"8GB"`, `"1,5 GB"`, "cannot read the memory"},
		{`"8GB"`, "8GB", "line 12: "},
		{`bandwidth = "40 GB/s"`, "", "machine 2: it needs a bandwidth"},
		{"1 Gb/s", "1 gb/s", `"10 Gb/s" for bits, "5 GB/s" for bytes`},
		{`latency = "0.1 ms"`, "", "link 1: it needs a latency"},
		{"mini-2", "mini-3", `link 3: there is no machine "mini-3"`},
		{`Name = "pc"`, `Name = "Mini-1"`, "two machines are named"},
		{"count = 2", "count = 1000000", "from 1 to 256"},
		{"Metal", "tpu", "use cpu, metal or cuda"},
		{described, "", "it has no [[machine]]"},
	} {
		if _, err := ParseMachines(strings.Replace(described, tc[0], tc[1], 1)); err == nil || !strings.Contains(err.Error(), tc[2]) {
			t.Errorf("with %s: got %v, want %q", tc[1], err, tc[2])
		}
	}
}

// One target has both of the files that users write in TOML.
func FuzzMachinesAndCards(f *testing.F) {
	f.Add(described)
	f.Add("\ufeffmodel_id = 'a/b'\r\nn_layers = 2\n[sampling_defaults]\ntop_p = 0.9\n[sampling_defaults.thinking]\ntemperature = 1.0")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := card.Read(strings.NewReader(text)); err == nil {
			if _, err := json.Marshal(c); err != nil || c.Name() == "" { // the ledger keeps it so
				t.Errorf("got %+v, which gives %v as JSON", c, err)
			}
		}
		machines, err := ParseMachines(text)
		for _, m := range machines {
			if err == nil && (m.ID == "" || m.Free < 0 || !(m.Bandwidth > 0) || len(m.Links) >= len(machines)) {
				t.Errorf("got %+v", m)
			}
		}
	})
}
