package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/cluster"
	"exoc/cluster/store"
	"exoc/server/dashboard"
)

func TestStatusSaysWhenNoNodeRuns(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	for _, line := range []string{"status", "status --join", "status --json"} {
		if r := exoc("", line); r.status != exitFailure || r.stdout != "" || !strings.Contains(r.stderr, "no node is running on this machine; start one with: exoc serve") {
			t.Errorf("got %+v", r)
		}
	}
}

func TestStatusShowsAClusterAndNoNameCommandsTheTerminal(t *testing.T) {
	got := describeCluster(dashboard.Overview{
		Self: "a",
		Nodes: []dashboard.Node{
			{ID: "a", Name: "studio", Live: true, Device: "metal", Chip: "M3", Memory: 64 << 30, Free: 12 << 30, Bandwidth: 8e11, Compute: 7e12},
			{ID: "b", Name: "\x1b[2J\n\t\u202e", Live: true, Device: "cpu", Chip: "N100", Memory: 16 << 30, Free: 15 << 30},
			{ID: "c", Name: "mini"},
		},
		Links: []dashboard.Link{{From: "a", To: "b", Interface: "en0", Transport: "tcp", Bandwidth: 125e6, Latency: 150_000}},
		Instances: []dashboard.Instance{{ID: "7", Model: "org/m", State: cluster.Loading, Problem: "the node mini was lost", Plan: dashboard.Plan{
			Split: "pipeline", Quantize: "q4", Context: 4096, Decode: 12.5, Ranks: []dashboard.Rank{
				{Node: "a", Part: "layers 0-9", Bytes: 20 << 30, State: cluster.WarmingUp},
				{Node: "b", Part: "layer 10", Bytes: 512 << 20, State: cluster.Loading, Progress: 0.4},
			},
		}}},
		Downloads: []dashboard.Copy{{Node: "b", Model: "org/n", Download: &store.Download{Bytes: 40 << 30, Done: 10 << 30, Rate: 5e7, From: []string{"a", "hub"}}}},
		Problems:  []dashboard.Problem{{Node: "a", Text: "old has\ranother protocol"}},
	})
	const want = `NODE     STATE     DEVICE    FREE MEMORY           BANDWIDTH  COMPUTE
studio   this one  metal M3  12.0 GiB of 64.0 GiB  800 GB/s   14 TFLOPS
?[2J???  live      cpu N100  15.0 GiB of 16.0 GiB  -          -
mini     lost      -         -                     -          -

LINK              TRANSPORT  SPEED   LATENCY  INTERFACE
studio - ?[2J???  tcp        1 Gb/s  150 µs   en0

org/m: loading, quantized to q4, pipeline split, context 4096, 12.5 tok/s predicted
  instance 7
  rank 0  studio   layers 0-9  20.0 GiB  warming up
  rank 1  ?[2J???  layer 10    512 MiB   loading 40%
  last failure: the node mini was lost

DOWNLOAD  NODE     DONE                  STATE
org/n     ?[2J???  10.0 GiB of 40.0 GiB  50 MB/s from studio, hub

Problem on studio: old has?another protocol`
	if diff := cmp.Diff(want, strings.ReplaceAll(got, "\ufffd", "?")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
