package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"exoc/cluster/place"
)

func TestPlanForDescribedMachines(t *testing.T) {
	const machines = "\ufeff[[machine]]\r\nname = 'mini'\r\ncount = 2\r\nmemory = '8 GiB'\r\nbandwidth = '100 GB/s'\r\n" +
		"[[link]]\r\nlatency = '50us'\r\nbandwidth = '10 Gb/s'\r\n"
	path := filepath.Join(t.TempDir(), "machines.toml")
	check(t, os.WriteFile(path, []byte(machines), 0o600))
	if p := decode[place.Plan](t, exoc("", "plan TINY --json --machines", path)); len(p.Ranks) != 1 || len(p.Why) != 2 {
		t.Errorf("a tiny model is quickest on one node, but got %+v", p)
	}
	r := exoc("", "plan TINY --shards 2 --split tensor --machines", path)
	if text := strings.Join(strings.Fields(r.stdout), " "); !strings.Contains(text, "mini-1 mini-2 tcp, network 10 Gb/s and 50 µs") {
		t.Errorf("got %+v", r)
	}
	if r := exoc("", "plan "+pipelines+"Qwen-Image --shards 2 --machines", path); !strings.Contains(r.stdout, "one for the negative prompt") {
		t.Errorf("got %+v", r)
	}
	exoc("", "plan TINY --cache 1000000000 --machines", path).refused(t, "not enough memory", "2 nodes have 16.0 GiB free")
	exoc("", "plan TINY --threads 2 --machines", path).refused(t, "leave out")
	exoc("speed = 1", "plan TINY --machines -").refused(t, `"speed" is not known`)
}
