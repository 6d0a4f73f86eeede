//go:build netns && linux

package cluster

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/native"
	"exoc/internal/testnet"
	"exoc/internal/wait"
)

var (
	soakTime  = flag.Duration("soak", 30*time.Minute, "how long the soak lasts")
	soakSeed  = flag.Uint64("seed", 1, "the seed of its requests and faults")
	soakPause = flag.Duration("pause", time.Second, "the mean time between two requests of each of its users")
)

// The steady model has two shards on the first node and meets no fault, so that a slow leak can show. The passer is loaded and unloaded by requests.
const steady, passer, painterName = "qwen3_5-bf16", "nemotron_h-bf16", "FLUX.1-schnell"

// pinned has the splits of the models that are placed on all nodes. Experts go by layers, which changes no bit:
// a tie among them moves the logits by more than rounding does.
var pinned = map[string]string{"qwen3_vl-bf16": "Tensor", "gemma3_text-bf16": "Tensor", "gpt_oss-bf16": "Pipeline"}

var pinnedNames = slices.Sorted(maps.Keys(pinned))

type soak struct {
	*lan
	oracles map[string]*oracle
	painter diffusion.Painter
	// mortal is the one node that is killed. deaths is odd while it is away.
	mortal *machine
	deaths atomic.Int64
	// calm is shared by the requests that are under way.
	calm sync.RWMutex
	// watched are the processes that last the whole soak, and readings what was found at each rest.
	watched  map[string]*process.Process
	readings map[string][]float64

	mutex   sync.Mutex
	counts  map[string]int
	slowest time.Duration
}

func (s *soak) count(what string, more int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.counts[what] += more
}

func (s *soak) waited(took time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.slowest = max(s.slowest, took)
}

func newSoak(t *testing.T) *soak {
	t.Setenv("EXOC_HOME", t.TempDir())
	s := &soak{lan: newLAN(t, 3), oracles: map[string]*oracle{}, watched: map[string]*process.Process{}, readings: map[string][]float64{}, counts: map[string]int{}}
	quiet, paths := native.Options{Threads: 1, KV: "f32"}, map[string]string{painterName: diffusiontest.Folder(t, painterName)}
	s.painter = must(native.LoadPainter(t.Context(), paths[painterName], quiet))
	t.Cleanup(func() { must(0, s.painter.Close()) })
	quiet.Draft = "off"
	for _, name := range append([]string{steady, passer}, pinnedNames...) {
		paths[name] = filepath.Join(filepath.Dir(tiny), name)
		model := must(native.Load(t.Context(), paths[name], quiet))
		t.Cleanup(func() { must(0, model.Close()) })
		s.oracles[name] = &oracle{Model: model}
	}
	for _, m := range s.machines { // all have the files, so no fault is an excuse for an error
		m.flags = append(m.flags, "--cache", "2048")
		folder := m.home + "/.local/share/exo/models/"
		must(0, os.MkdirAll(folder, 0o700))
		for name, path := range paths {
			if name != steady {
				must(0, exec.Command("cp", "-RL", path, folder+"tiny--"+name).Run())
			}
		}
	}
	first := s.machines[0]
	first.start(paths[steady], "--shards", "2")
	s.everywhere("the steady model", s.machines[:1], func(v View) bool { return len(v.Instances) == 1 && v.Instances[0].State.Serves() })
	rank := must(process.NewProcess(int32(first.view().Instances[0].Ranks[0].Process)))
	for _, m := range s.machines[1:] {
		m.start(first.joinLine()...)
	}
	s.formed(s.machines...)
	s.mortal, s.watched = s.machines[2], map[string]*process.Process{"m0": first.process(), "m1": s.machines[1].process(), "rank 0": rank, "rank 1": must(rank.Children())[0]}
	for _, name := range pinnedNames {
		s.replace(name)
	}
	return s
}

// fillPools has the nodes start all the processes that they may keep for templates, which would otherwise look like a slow leak.
func (s *soak) fillPools(dice *rand.Rand) {
	for _, model := range append([]string{steady}, pinnedNames...) {
		var all sync.WaitGroup
		for range 32 {
			u := s.newUser(dice, model)
			body := object{"model": model, "messages": []object{{"role": "user", "content": "Hi"}}}
			all.Go(func() { u.post(s.Context(), "/v1/messages/count_tokens", body, http.StatusOK, into(new(any))) })
		}
		all.Wait()
	}
}

// replace places a model on all nodes, and then deletes the instances that it had.
func (s *soak) replace(model string) {
	by := s.machines[0]
	old := by.view().Instances
	by.call(http.MethodPost, "/place_instance", fmt.Sprintf(`{"model_id": "tiny/%s", "sharding": %q, "min_nodes": 3}`, model, pinned[model]))
	for _, i := range old {
		if i.Model.Name == "tiny/"+model {
			by.call(http.MethodDelete, "/instance/"+i.ID, "")
		}
	}
}

// metric sums over the labels of some.
func (m *machine) metric(names ...string) (sum float64) {
	for line := range strings.Lines(m.call(http.MethodGet, "/metrics", "")) {
		if words := strings.Fields(line); slices.Contains(names, strings.Split(words[0], "{")[0]) {
			sum += must(strconv.ParseFloat(words[len(words)-1], 64))
		}
	}
	return sum
}

// await is eventually, but leaves the processor to the nodes.
func (s *soak) await(what string, holds func() bool) {
	s.Helper()
	s.eventually(what, func() bool { return holds() || !wait.For(context.Background(), time.Second/4) })
}

// faults each return once they are over. Those of a node may also be too short for the others to notice.
var faults = map[string]func(s *soak, dice *rand.Rand, model string, rank *os.Process){
	"a rank killed":  func(_ *soak, _ *rand.Rand, _ string, rank *os.Process) { _ = rank.Kill() }, // it may just have ended
	"a rank stopped": func(_ *soak, dice *rand.Rand, _ string, rank *os.Process) { suspend(rank, dice) },
	"a node stopped": func(s *soak, dice *rand.Rand, _ string, _ *os.Process) {
		suspend(pick(dice, s.machines[1:]...).node.Process, dice)
	},
	"a node killed": func(s *soak, dice *rand.Rand, _ string, _ *os.Process) {
		s.deaths.Add(1)
		s.mortal.kill()
		time.Sleep(outage(dice))
		s.mortal.start()
		s.eventually("an open port", func() bool {
			conn, _ := testnet.Dial(s.Context(), s.mortal.namespace, nodeAddress)
			return conn != nil && conn.Close() == nil
		})
		s.mortal.web.CloseIdleConnections()
		s.deaths.Add(1)
	},
	"a cable pulled": func(s *soak, dice *rand.Rand, _ string, _ *os.Process) {
		m := pick(dice, s.machines...)
		m.unplug()
		time.Sleep(outage(dice))
		m.plug()
	},
	"an instance replaced": func(s *soak, _ *rand.Rand, model string, _ *os.Process) { s.replace(model) },
}

func outage(dice *rand.Rand) time.Duration {
	return time.Duration(dice.Int64N(int64(pick(dice, 4*time.Second, 15*time.Second))))
}

func suspend(p *os.Process, dice *rand.Rand) {
	_ = p.Signal(syscall.SIGSTOP) // a rank may have ended, or be killed meanwhile
	time.Sleep(outage(dice))
	_ = p.Signal(syscall.SIGCONT)
}

// strike lets a fault loose in the midst of some long replies, and waits until the nodes are together again.
func (s *soak) strike(dice *rand.Rand, fault string) {
	for _, i := range s.machines[0].view().Instances {
		if i.Pinned && len(i.Ranks) < len(s.machines) { // it is never idle for long enough to move by itself
			s.replace(strings.TrimPrefix(i.Model.Name, "tiny/"))
		}
	}
	model := pick(dice, pinnedNames...)
	var i Instance
	s.await("an instance of "+model, func() (found bool) {
		i, found = find(s.machines[0].view().Instances, func(i Instance) bool { return i.Model.Name == "tiny/"+model && i.State.Serves() })
		return found
	})
	rank := must(os.FindProcess(pick(dice, i.Ranks...).Process))
	var users sync.WaitGroup
	defer users.Wait()
	begun := make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	for range 3 {
		u, a := s.newUser(dice, model), pick(dice, apis...)
		u.wordy = true
		users.Go(func() {
			defer begin()
			u.ask(s.Context(), a, u.compose(a), func(got answer) error {
				if len(got.Text+got.Call) > 8 {
					begin()
				}
				return nil
			})
		})
	}
	<-begun
	s.Logf("%s: %s, under %s on %d nodes", time.Now().Format(time.TimeOnly), fault, model, len(i.Ranks))
	faults[fault](s, dice, model, rank)
	s.count("fault: "+fault, 1)
	for _, m := range s.machines {
		s.await("all nodes", func() bool { return m.metric("exoc_nodes_live") == 3 })
	}
}

// rest holds all requests back, sees that they and the faults have left nothing behind, and takes readings.
func (s *soak) rest() {
	s.calm.Lock()
	defer s.calm.Unlock()
	s.await("all instances idle, and no process but their ranks", func() bool {
		ranks, kept, all := 1, 0, []string{} // the steady model's second shard is in no view
		for _, i := range s.machines[0].view().Instances {
			if ranks += len(i.Ranks); i.State != Ready {
				return false
			} else if i.Pinned {
				kept++
			}
		}
		for _, m := range s.machines {
			if all = append(all, m.processes()...); m.metric("exoc_replies_running", "exoc_replies_waiting", "exoc_kv_held_tokens") > 0 {
				return false
			}
			m.web.CloseIdleConnections()
		}
		return kept == len(pinned) && ranks == len(slices.DeleteFunc(all, func(line string) bool { return !strings.Contains(line, " rank ") }))
	})
	note := func(name string, value float64) { s.readings[name] = append(s.readings[name], value) }
	for name, p := range s.watched {
		memory, err := p.MemoryInfo() // with what it shares, as in /dev/shm
		if err != nil || memory.RSS == 0 {
			s.Fatalf("%s has ended: %v", name, err)
		}
		note(name+": MiB", float64(memory.RSS)/(1<<20))
		note(name+": descriptors", float64(must(p.NumFDs())))
		note(name+": threads", float64(must(p.NumThreads())))
	}
	for _, m := range s.machines[:2] {
		note(fmt.Sprintf("m%d: other processes", m.number), float64(len(m.processes())))
		note(fmt.Sprintf("m%d: goroutines", m.number), m.metric("go_goroutines"))
		note(fmt.Sprintf("m%d: MiB of heap at the next collection", m.number), m.metric("go_memstats_next_gc_bytes")/(1<<20))
	}
}

// report takes the first fifth of the readings for the warm-up, and wants the median of the last within a twentieth of the most in the second.
func (s *soak) report() {
	for _, m := range s.machines {
		s.counts["went on elsewhere after a loss"] += bytes.Count(must(os.ReadFile(filepath.Join(m.home, "log"))), []byte("goes on elsewhere"))
	}
	s.counts["preemptions on the first node's instances"] = int(s.machines[0].metric("exoc_preemptions_total"))
	for _, what := range slices.Sorted(maps.Keys(s.counts)) {
		s.Logf("%9d %s", s.counts[what], what)
	}
	if s.Logf("the slowest request took %v", s.slowest.Round(time.Millisecond)); s.counts["went on elsewhere after a loss"] == 0 {
		s.Error("no fault has hit a reply")
	}
	for _, name := range slices.Sorted(maps.Keys(s.readings)) {
		var medians [5]float64
		var warm float64
		for i, all := 0, s.readings[name]; i < len(medians); i++ {
			fifth := slices.Sorted(slices.Values(all[i*len(all)/5 : max((i+1)*len(all)/5, i*len(all)/5+1)]))
			if medians[i] = fifth[len(fifth)/2]; i == 1 {
				warm = slices.Max(fifth)
			}
		}
		const warmUp = 2 * time.Minute
		if s.Logf("%6.1f %s", medians, name); *soakTime >= 5*warmUp && medians[4] > 1.05*warm+1 {
			s.Error("that grows")
		}
	}
}

// TestSoak has users send all kinds of requests to three nodes, while faults come one after another.
// Every reply must be the oracle's, or one that it gives when its logits move by no more than rounding.
func TestSoak(t *testing.T) {
	s, dice := newSoak(t), rand.New(rand.NewPCG(*soakSeed, 0))
	s.fillPools(dice)
	ctx, cancel := context.WithTimeout(t.Context(), *soakTime)
	var users sync.WaitGroup
	stop := func() { cancel(); users.Wait() }
	defer stop()
	for _, model := range append([]string{steady, steady, steady, passer}, pinnedNames...) {
		u := s.newUser(dice, model)
		users.Go(func() {
			for wait.For(ctx, time.Duration(u.ExpFloat64()*float64(*soakPause))) {
				u.act()
			}
		})
	}
	kinds := slices.Sorted(maps.Keys(faults))
	for round := 0; !t.Failed() && wait.For(ctx, 8*time.Second); round++ {
		if round%len(kinds) == 0 {
			dice.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		}
		s.strike(dice, kinds[round%len(kinds)])
		wait.For(ctx, 2*time.Second)
		s.rest()
	}
	stop()
	s.rest()
	s.report()
}
