//go:build netns && linux

package cluster

import (
	"encoding/json/v2"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"exoc/internal/testnet"
)

var largeModel = flag.String("model", "", "a GGUF file for the benchmarks")

func BenchmarkIdleNode(b *testing.B) {
	l := newLAN(b, 3)
	l.found(l.machines, true)
	l.everywhere("measurements", l.machines, View.measured)
	time.Sleep(2 * time.Second)
	p := l.machines[0].process()
	spent := func() float64 { times := must(p.Times()); return times.User + times.System }
	before := spent()
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*(spent()-before)/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(float64(must(p.MemoryInfo()).RSS)/1e6, "MB")
}

// pair is two nodes with a core each. Both have the model, so that no disk is timed.
func pair(b *testing.B, megabits int, prepare func(first, second *machine)) *lan {
	l := newLAN(b, 2)
	for i, m := range l.machines {
		m.flags, m.before = []string{"--name", fmt.Sprint("m", i), "--draft", "off"}, []string{"taskset", "-c", fmt.Sprint(i)}
		if megabits > 0 {
			testnet.Shape(b, m.namespace, "wire", megabits, 3)
		}
		folder := m.home + "/.local/share/exo/models/bench--model"
		must(0, os.MkdirAll(folder, 0o777))
		must(0, os.Symlink(*largeModel, folder+"/model-Q4_0.gguf"))
	}
	prepare(l.machines[0], l.machines[1])
	l.machines[0].start()
	l.machines[1].start(l.machines[0].joinLine()...)
	time.Sleep(4 * time.Second) // to look at them meanwhile would take their cores
	l.everywhere("measurements", l.machines, View.measured)
	return l
}

func (m *machine) decode(tokens int, flags ...string) float64 {
	var r struct {
		Rate float64 `json:"decode_tok_s"`
	}
	words := []string{"run", "bench/model:Q4_0", "Hello", "--raw", "--json", "--draft", "off", "--max-tokens", fmt.Sprint(tokens)}
	must(0, json.Unmarshal(m.exoc(append(words, flags...)...), &r))
	return r.Rate
}

// BenchmarkPlacement compares a plan's speed with its prediction, and with that of the first node alone, in turns.
func BenchmarkPlacement(b *testing.B) {
	asItIs := func(_, _ *machine) {}
	for _, tc := range []struct {
		name     string
		megabits int
		prepare  func(first, second *machine)
		flags    []string
	}{
		{"1Gb", 1000, asItIs, nil},
		{"100Mb", 100, asItIs, nil},
		{"100Mb-tensor", 100, asItIs, []string{"--shards", "2", "--split", "tensor"}},
		{"20Mb-pipeline", 20, asItIs, []string{"--shards", "2", "--split", "pipeline"}},
		{"slow-kernels", 1000, func(_, m *machine) { m.before = append(m.before, "env", "EXOC_ISA=portable") }, nil},
		{"a-third-of-a-core", 1000, func(_, m *machine) {
			for range 2 {
				hog := exec.Command("taskset", "-c", "1", "sh", "-c", "while :; do :; done")
				must(0, hog.Start())
				m.Cleanup(func() { _, _ = hog.Process.Kill(), hog.Wait() })
			}
		}, nil},
	} {
		b.Run(tc.name, func(b *testing.B) {
			m := pair(b, tc.megabits, tc.prepare).machines[0]
			var planned, ratios []float64
			for b.Loop() {
				planned = append(planned, m.decode(40, tc.flags...))
				ratios = append(ratios, planned[len(planned)-1]/m.decode(40, "--local"))
			}
			plan, median := m.view().Instances[0].Plan, func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
			b.Log(strings.Join(plan.Why, " "))
			b.ReportMetric(median(planned), "tok/s")
			b.ReportMetric(plan.Decode/median(planned), "predicted/measured")
			b.ReportMetric(median(ratios), "x-alone")
		})
	}
}

// BenchmarkBudgets gives two nodes 75% and 50% of the model's size, reads a prompt of one whole step, and reports the peaks of each one's processes together.
func BenchmarkBudgets(b *testing.B) {
	size, shares := float64(must(os.Stat(*largeModel)).Size()), []float64{0.75, 0.5}
	l := pair(b, 0, func(first, second *machine) {
		for i, m := range []*machine{first, second} {
			m.flags = append(m.flags, "--max-memory", fmt.Sprintf("%.0f", shares[i]*size))
		}
	})
	for b.Loop() {
		l.machines[1].call(http.MethodPost, "/v1/completions", `{"model": "bench/model", "max_tokens": 8, "prompt": [`+strings.Repeat("7, ", 255)+`7]}`)
	}
	i := l.machines[0].view().Instances[0]
	b.Log(strings.Join(i.Plan.Why, " "))
	for n, m := range l.machines {
		peak := 0
		for _, pid := range m.pids() {
			var kilobytes int
			_, status, _ := strings.Cut(string(must(os.ReadFile("/proc/"+pid+"/status"))), "VmHWM:")
			must(fmt.Sscan(status, &kilobytes))
			peak += kilobytes << 10
		}
		b.ReportMetric(float64(peak)/(shares[n]*size), fmt.Sprint("of-budget-", n))
	}
}
