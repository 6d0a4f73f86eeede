//go:build netns && linux

package cluster

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"exoc/internal/testnet"
)

// These tests log how long things took, and leave the judging of that to whoever reads them.

var rounds = flag.Int("rounds", 4, "how many times a node is lost")

// found starts the first machine with the tiny model, and has the others join it by discovery or by address.
func (l *lan) found(machines []*machine, discovery bool, model ...string) {
	machines[0].start(model...)
	line := machines[0].joinLine()
	if discovery {
		line = line[:2]
	}
	began := time.Now()
	for _, m := range machines[1:] {
		m.start(line...)
	}
	l.formed(machines...)
	l.Logf("%d nodes formed in %v, by discovery: %v", len(machines), time.Since(began).Round(time.Millisecond), discovery)
}

// capture returns all that has crossed the switch, when it is called.
func (l *lan) capture() func() []byte {
	var packets bytes.Buffer
	cmd := exec.Command("ip", "netns", "exec", l.hub, "tcpdump", "-i", "any", "-Q", "in", "-U", "--immediate-mode", "-w", "-")
	cmd.Stdout = &packets
	listening := must(cmd.StderrPipe())
	must(0, cmd.Start())
	l.Cleanup(func() { _ = cmd.Process.Kill() })
	for lines := bufio.NewScanner(listening); lines.Scan() && !strings.Contains(lines.Text(), "listening"); {
	}
	return func() []byte {
		must(0, cmd.Process.Signal(syscall.SIGINT))
		must(0, cmd.Wait())
		return packets.Bytes()
	}
}

// hasFloats finds 24 in a row, at any alignment, that could be weights or activations. Random bytes give that once in 10²⁴ places.
func hasFloats(data []byte) bool {
	var runs [4]int
	for i := 0; i+4 <= len(data); i++ {
		if x := math.Abs(float64(math.Float32frombits(binary.LittleEndian.Uint32(data[i:])))); x < 1e-5 || !(x < 100) {
			runs[i%4] = 0
		} else if runs[i%4]++; runs[i%4] == 24 {
			return true
		}
	}
	return false
}

func TestNamespacesServeFromEveryNode(t *testing.T) {
	const secret = "the password is swordfish"
	for _, discovery := range []bool{true, false} {
		t.Run(fmt.Sprint("discovery ", discovery), func(t *testing.T) {
			l := newLAN(t, 4)
			nodes, stranger := l.machines[:3], l.machines[3]
			for _, m := range l.machines {
				testnet.Run(t, "ip -n %s link set wire multicast %s", m.namespace, map[bool]string{true: "on", false: "off"}[discovery])
			}
			captured := l.capture()
			l.found(nodes, discovery)
			stranger.start("--peer", "10.0.0.1", "--peer", "10.0.0.2")

			tokens := func(m *machine, model string, more ...string) (r struct{ Tokens []int32 }) {
				out := m.exoc(append([]string{"run", model, secret, "--raw", "--json", "--max-tokens", "24", "--kv", "f32"}, more...)...)
				must(0, json.Unmarshal(out, &r, json.MatchCaseInsensitiveNames(true)))
				return r
			}
			want, name := tokens(nodes[0], tiny, "--local"), tiny
			for _, m := range nodes {
				if got := tokens(m, name, "--shards", "2"); !slices.Equal(got.Tokens, want.Tokens) {
					t.Errorf("m%d gives %v; want %v", m.number, got, want)
				}
				name = "llama-f32" // the others know it only by name
				chat := fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, secret)
				for path, body := range map[string]string{
					"/v1/chat/completions": chat + `, "max_tokens": 4`, "/v1/messages": chat + `, "max_tokens": 4, "stream": true`,
					"/api/chat": chat + `, "options": {"num_predict": 4}`, "/v1/responses": fmt.Sprintf(`"input": %q, "max_output_tokens": 16`, secret),
					"/v1/embeddings": fmt.Sprintf(`"input": %q`, secret), "/v1/completions": fmt.Sprintf(`"prompt": %q, "max_tokens": 4, "logprobs": 2`, secret),
					"/bench/chat/completions": chat + `, "max_tokens": 4, "response_format": {"type": "json_object"}`,
				} {
					if answer := m.call(http.MethodPost, path, `{"model": "llama-f32", `+body+"}"); strings.Contains(answer, `"error":{`) {
						t.Errorf("m%d: %s gives %s", m.number, path, answer)
					}
				}
			}
			l.everywhere("one instance on two of three nodes", nodes, func(v View) bool {
				return len(v.Nodes) == 3 && len(v.Instances) == 1 && len(v.Instances[0].Ranks) == 2
			})
			l.everywhere("a complaint", []*machine{stranger}, func(v View) bool { return len(v.Nodes) > 0 && len(v.Nodes[0].Problems) > 0 })
			if v := stranger.view(); len(v.Nodes) != 1 || len(v.Instances)+len(v.Holdings()) > 0 {
				t.Errorf("a node with another key sees %+v", v)
			}

			packets, weights := captured(), must(os.ReadFile(filepath.Join(tiny, "model.safetensors")))
			if len(packets) < len(weights) || !hasFloats(weights) {
				t.Fatalf("the capture has only %d bytes, or floats cannot be found even where they are", len(packets))
			}
			for _, text := range []string{"swordfish", "llama-f32", `"Prompt"`, nodes[0].view().Self, nodes[0].joinLine()[1]} {
				if bytes.Contains(packets, []byte(text)) {
					t.Errorf("%q crossed the switch in the clear", text)
				}
			}
			if hasFloats(packets) {
				t.Error("numbers crossed the switch in the clear")
			}
		})
	}
}

// slow makes a reply take long enough to be cut.
func (l *lan) slow() *lan {
	for _, m := range l.machines {
		testnet.Shape(l, m.namespace, "wire", 50, 4)
	}
	return l
}

// pin returns an instance of the tiny model once it serves.
func (l *lan) pin(by *machine, nodes int) (i Instance) {
	by.call(http.MethodPost, "/place_instance", fmt.Sprintf(`{"model_id": "llama-f32", "sharding": "Tensor", "min_nodes": %d}`, nodes))
	l.everywhere("an instance", []*machine{by}, func(v View) (ok bool) {
		i, ok = find(v.Instances, func(i Instance) bool { return i.Pinned && i.State.Serves() })
		return ok
	})
	return i
}

func (l *lan) unload(by *machine) {
	for _, i := range by.view().Instances {
		by.call(http.MethodDelete, "/instance/"+i.ID, "")
	}
	l.everywhere("no instance", l.machines, func(v View) bool { return len(v.Instances) == 0 })
}

func TestNamespacesMendAStream(t *testing.T) {
	l := newLAN(t, 3).slow()
	l.found(l.machines, true, tiny)
	l.everywhere("the model", l.machines, func(v View) bool { return len(v.Instances) == 1 && v.Instances[0].State.Serves() })
	want, complaint := l.machines[0].stream(nil)
	if complaint != "" {
		t.Fatal(complaint)
	}
	l.unload(l.machines[0])

	var client *machine
	var slowest time.Duration
	var memory []uint64
	leaders := 0
	for round := range *rounds {
		i := l.pin(l.machines[round%3], 3)
		leader, _ := find(l.machines, func(m *machine) bool { return m.view().Self == i.leader() })
		if client == nil {
			client = l.machines[(leader.number+1)%3]
		}
		victim, cut := l.machines[(client.number+1+round/2%2)%3], round%2 == 1
		if victim == leader {
			leaders++
		}
		others := slices.DeleteFunc(slices.Clone(l.machines), func(m *machine) bool { return m == victim })
		got, complaint := client.stream(func() {
			began := time.Now()
			map[bool]func(){true: victim.unplug, false: victim.kill}[cut]()
			l.formed(others...)
			slowest = max(slowest, time.Since(began))
		})
		if got != want || complaint != "" {
			t.Fatalf("round %d: m%d was lost (cut off: %v), and the reply is %q with the error %q; want %q", round, victim.number, cut, got, complaint, want)
		} else if log := must(os.ReadFile(filepath.Join(client.home, "log"))); bytes.Count(log, []byte("goes on elsewhere")) <= round {
			t.Fatalf("round %d: the reply had ended before the loss", round)
		}

		if cut { // it mends the instance on its own side too
			l.everywhere("an instance of its own", []*machine{victim}, func(v View) bool { return len(v.Instances[0].Ranks) == 1 && v.Instances[0].State.Serves() })
			victim.plug()
		} else {
			victim.start()
		}
		l.formed(l.machines...)
		l.eventually("one placement, and no other rank", func() bool {
			var all []string
			v := client.view()
			for _, m := range l.machines {
				all = append(all, m.processes()...)
			}
			ranks := slices.DeleteFunc(all, func(line string) bool { return !strings.Contains(line, " rank ") })
			return len(v.Instances) == 1 && v.Instances[0].State.Serves() && len(ranks) == len(v.Instances[0].Ranks)
		})
		l.unload(client)
		l.eventually("no process but the nodes", func() bool {
			return !slices.ContainsFunc(l.machines, func(m *machine) bool { return len(m.processes()) > 0 })
		})
		memory = append(memory, must(client.process().MemoryInfo()).RSS>>20)
	}
	t.Logf("%d rounds, %d of them of the leader; the slowest notice took %v; the client's MiB: %v", *rounds, leaders, slowest.Round(time.Millisecond), memory)
	if half := len(memory) / 2; slices.Min(memory[half:]) > slices.Max(memory[:max(half, 1)])+8 {
		t.Error("the client's memory grows")
	}
}

func TestNamespacesSayWhyAStreamCannotGoOn(t *testing.T) {
	l := newLAN(t, 3).slow()
	client := l.machines[2]
	client.flags = append(client.flags, "--max-memory", "100MiB")
	l.found(l.machines, true, tiny)
	l.everywhere("the model", l.machines, func(v View) bool { return len(v.Instances) == 1 && v.Instances[0].State.Serves() })
	l.unload(client)
	l.pin(client, 2)
	_, complaint := client.stream(func() {
		l.machines[0].kill()
		l.machines[1].unplug()
	})
	if t.Log(complaint); !strings.Contains(complaint, "cannot go on") || !strings.Contains(complaint, "not enough memory") {
		t.Error("that does not say why")
	}
	l.everywhere("the reason", []*machine{client}, func(v View) bool {
		return v.Instances[0].State == Failed && strings.Contains(v.Instances[0].Problem, "not enough memory")
	})
	l.machines[1].plug()
	l.everywhere("the instance again", l.machines[1:], func(v View) bool { return len(v.Instances) == 1 && v.Instances[0].State.Serves() })
}
