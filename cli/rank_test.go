package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"exoc/engine"
)

var launches atomic.Int32

// ranks prepares a process for each command line. With no key they open no port: its number only names their meeting.
// Only rank 0 has a standard input that ends.
func ranks(t *testing.T, input string, lines ...string) (all []*exec.Cmd) {
	port := 1 + (os.Getpid()*64+int(launches.Add(1)))%65535
	endless, writer, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { check(t, writer.Close(), endless.Close()) })
	for rank, line := range lines {
		cmd := exocProcess(t, line)
		cmd.Env = append(cmd.Env, fmt.Sprint("EXOC_RANK=", rank), fmt.Sprint("EXOC_RANKS=", len(lines)), fmt.Sprint("EXOC_COORDINATOR=127.0.0.1:", port), "EXOC_KEY=")
		if cmd.Stdout, cmd.Stdin = new(strings.Builder), endless; rank == 0 {
			cmd.Stdin = strings.NewReader(input)
		}
		all = append(all, cmd)
	}
	return all
}

func ending(cmd *exec.Cmd) result {
	_ = cmd.Wait() // the status says more
	return result{strings.Join(cmd.Args[1:], " "), fmt.Sprint(cmd.Stdout), fmt.Sprint(cmd.Stderr), cmd.ProcessState.ExitCode()}
}

func launch(t *testing.T, input string, lines ...string) (results []result) {
	all := ranks(t, input, lines...)
	for _, cmd := range all {
		check(t, cmd.Start())
	}
	for _, cmd := range all {
		results = append(results, ending(cmd))
	}
	return results
}

const greedy = "run TINY --raw --max-tokens 8 --temperature 0 --kv f32 --json"

// traced counts each rank's ops and waits.
func traced(t *testing.T, path string) map[string]int {
	var trace struct {
		TraceEvents []struct {
			Cat string
			Pid int
		}
	}
	text, err := os.ReadFile(path)
	check(t, err, json.Unmarshal(text, &trace))
	counts := map[string]int{}
	for _, e := range trace.TraceEvents {
		counts[fmt.Sprint(e.Cat, e.Pid)]++
	}
	return counts
}

func TestLaunchedRanks(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	for line, count := range map[string]int{
		greedy + " --stages 2 --trace " + path: 3, "perplexity TINY -": 2, "bench prefill TINY --tokens 8 --split pipeline": 2,
	} {
		if testing.Short() && count == 2 {
			continue
		}
		results := launch(t, "a text to score", slices.Repeat([]string{line}, count)...)
		for rank, r := range results {
			if r.status != 0 || (r.stdout == "") != (rank > 0) {
				t.Errorf("rank %d: got %+v", rank, r)
			}
		}
		if count == 3 {
			if got, want := decode[engine.Reply](t, results[0]), decode[engine.Reply](t, exoc("a text to score", greedy)); !slices.Equal(got.Tokens, want.Tokens) {
				t.Errorf("got %v, where one rank has %v", got.Tokens, want.Tokens)
			}
		}
	}
	if counts := traced(t, path); min(counts["op0"], counts["op1"], counts["op2"], counts["wait0"], counts["wait1"], counts["wait2"]) == 0 {
		t.Errorf("the trace has %v", counts)
	}
}

func TestTraceOfShards(t *testing.T) {
	for shards := 1; shards <= 2; shards++ {
		path := filepath.Join(t.TempDir(), "trace.json")
		decode[engine.Reply](t, exoc("hi", greedy, "--shards", fmt.Sprint(shards), "--trace", path))
		if counts := traced(t, path); counts["op0"] < 8 || counts[fmt.Sprint("op", shards-1)] < 8 {
			t.Errorf("the trace of %d shards has %v", shards, counts)
		}
	}
}

func TestEveryRankHearsWhyALaunchFailed(t *testing.T) {
	retrained := t.TempDir()
	check(t, os.CopyFS(retrained, os.DirFS(tiny)))
	weights, err := os.ReadFile(retrained + "/model.safetensors")
	for i := len(weights) / 2; i < len(weights); i += 4 {
		weights[i] ^= 1
	}
	check(t, err, os.WriteFile(retrained+"/model.safetensors", weights, 0o600))
	for want, lines := range map[string][]string{
		"rank 1 differs in its model":                       {"run TINY hi", "run " + retrained + " hi"},
		"rank 1 differs in its KV type: q8, where rank 0":   {"run TINY hi", "run TINY hi --kv q8"},
		"rank 1 differs in its unquantized modules":         {"run TINY hi --quantize q8", "run TINY hi --quantize q8 --quantize-ignore mlp"},
		"rank 1 asks for a trace":                           {"run TINY hi", "run TINY hi --trace /nowhere/trace"},
		`nope" does not exist`:                              {"run TINY hi", "run ./nope hi"},
		"the prompt is empty":                               {"run TINY", "run TINY"},
		"context of 2":                                      {"run TINY a_b_c_d --context 2", "run TINY --context 2"},
		"serve one model":                                   {"serve", "serve"},
		"--peer is for a node":                              {"serve TINY --peer a", "serve TINY --peer a"},
		"started 2 ranks, but the options ask for 3 shards": {"run TINY hi --shards 3", "serve TINY --shards 3"},
	} {
		for _, r := range launch(t, "", lines...) {
			r.refused(t, want)
		}
	}
}

func TestServeAsRanks(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		all := ranks(t, "", slices.Repeat([]string{"serve TINY --listen 127.0.0.1:0"}, 3)...)
		all[0].Stderr = nil
		logs, err := all[0].StderrPipe()
		check(t, err, all[0].Start(), all[1].Start(), all[2].Start())
		url, found := "", false
		for lines := bufio.NewScanner(logs); !found && lines.Scan(); {
			_, url, found = strings.Cut(lines.Text(), "url=")
		}
		for range 2 { // the first would unload another model
			response, err := http.Post(url+"/api/generate", "application/json", strings.NewReader(`{"model": "default", "prompt": "a", "keep_alive": 0, "options": {"num_predict": 2}}`))
			check(t, err)
			body, err := io.ReadAll(response.Body)
			if check(t, err, response.Body.Close()); response.StatusCode != http.StatusOK {
				t.Errorf("got %s", body)
			}
		}
		if check(t, all[2].Process.Signal(signal)); signal == syscall.SIGTERM { // as a launcher does
			check(t, all[1].Process.Signal(signal), all[0].Process.Signal(signal))
		}
		rest, _ := io.ReadAll(logs)
		results := []result{ending(all[0]), ending(all[1]), ending(all[2])}
		results[0].stderr = string(rest)
		for rank, r := range results[:2] {
			if killed := signal == syscall.SIGKILL; (r.status == exitFailure) != killed || strings.Contains(r.stderr, "exoc: rank 2 died") != killed {
				t.Errorf("after rank 2 was %v, rank %d has %+v", signal, rank, r)
			}
		}
	}
}

func TestOnlyRankZeroNeedsTheDrafter(t *testing.T) {
	const models = "../testdata/models/"
	line, path := strings.Replace(greedy, "TINY", models+"qwen3_5-mlx-bf16", 1), filepath.Join(t.TempDir(), "trace.json")
	want := decode[engine.Reply](t, exoc("a text", line+" --draft off"))
	line += " --split pipeline --draft-depth 2 --trace " + path + " --draft "
	got := decode[engine.Reply](t, launch(t, "a text", line+models+"qwen3_5-bf16", line+"./absent")[0])
	if !slices.Equal(got.Tokens, want.Tokens) || want.Draft != nil || got.Draft.Depth() < 1 {
		t.Errorf("got %v by %+v, and without guesses %v", got.Tokens, got.Draft, want.Tokens)
	}
}
