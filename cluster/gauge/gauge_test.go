package gauge

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"exoc/cluster/members"
	"exoc/cluster/place"
	"exoc/engine/native"
)

var small = native.Options{Device: "cpu", Threads: 1, Memory: 64 << 20}

// node is a gauge with a roster, wired as in a cluster.
type node struct {
	*Gauge
	roster *members.Roster
	stop   func()
	busy   atomic.Bool
}

func startNode(t *testing.T, c members.Config, o native.Options, busy bool) *node {
	t.Helper()
	ctx, end := context.WithCancel(context.Background())
	n, started := new(node), make(chan struct{})
	n.busy.Store(busy)
	c.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-started
		n.ServeHTTP(w, r)
	})
	c.Changed = func() {
		go func() {
			<-started
			n.Notice()
		}()
	}
	var err error
	if n.roster, err = members.Start(ctx, c); err != nil {
		t.Fatal(err)
	}
	n.Gauge = Start(ctx, Config{Dir: c.Dir, Roster: n.roster, Options: o, Busy: n.busy.Load, Changed: func() {}})
	close(started)
	n.stop = sync.OnceFunc(func() {
		_ = n.roster.Close()
		end()
		n.Wait()
	})
	t.Cleanup(n.stop)
	return n
}

func (n *node) key() string {
	return strings.Fields(n.roster.JoinLine())[3]
}

// rested returns a folder with speeds, so that a node that is busy need not take the time to measure them.
func rested(t *testing.T) string {
	g := Gauge{config: Config{Dir: t.TempDir()}}
	r := small.Processor()
	r.Bandwidth, r.Compute = 1, 2
	g.keep(r)
	return g.config.Dir
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

func TestDevice(t *testing.T) {
	dir := t.TempDir()
	n := startNode(t, members.Config{Dir: dir, Listen: "off", Name: "ant"}, small, false)
	m := n.Machine()
	if m.ID != n.roster.Self().ID || m.Name != "ant" || m.Device != "cpu" || m.Threads != 1 || m.Memory != small.Memory || m.Free <= small.Memory || m.Bandwidth != 0 {
		t.Errorf("before it is asked, the machine is %+v", m)
	}
	if err := n.Measure(t.Context()); err != nil {
		t.Fatal(err)
	} else if m = n.Machine(); m.Bandwidth <= 0 || m.Compute <= 0 {
		t.Fatalf("the machine is %+v", m)
	}
	n.stop()

	n = startNode(t, members.Config{Dir: dir, Listen: "off"}, small, true)
	if err := n.Measure(t.Context()); err != nil || n.Machine().Bandwidth != m.Bandwidth {
		t.Errorf("a node that starts busy has %+v (%v), want the kept %v", n.Machine(), err, m.Bandwidth)
	}
}

func TestDeviceThatCannotBeUsed(t *testing.T) {
	n := startNode(t, members.Config{Dir: t.TempDir(), Listen: "off"}, native.Options{Device: "abacus"}, false)
	if err := n.Measure(t.Context()); err == nil || !strings.Contains(err.Error(), "abacus") || len(n.Problems()) != 1 || n.Machine().Free != 0 {
		t.Errorf("it says %v and %v, and offers %+v", err, n.Problems(), n.Machine())
	}
}

func TestLaterRecordIsLeftAlone(t *testing.T) {
	n := startNode(t, members.Config{Dir: rested(t), Listen: "off"}, small, false)
	path := filepath.Join(n.config.Dir, recordName)
	text, _ := os.ReadFile(path)
	later := strings.Replace(string(text), `"version":1`, `"version":2`, 1)
	if err := os.WriteFile(path, []byte(later), 0o600); err != nil {
		t.Fatal(err)
	}
	n.keep(small.Processor())
	if text, _ = os.ReadFile(path); n.recall() || string(text) != later {
		t.Errorf("it was used, or is now %s", text)
	}
}

func TestFreeMemory(t *testing.T) {
	const mb = 1 << 20
	var f freeMemory
	for _, step := range [][2]int64{{1030, 1024}, {1022, 1008}, {1030, 1008}, {1010, 1008}, {1041, 1040}, {100, 96}} {
		if f.follow(step[0] * mb); f.bytes != step[1]*mb {
			t.Errorf("%d MB free shows as %d, want %d", step[0], f.bytes/mb, step[1])
		}
	}
	for _, tc := range []struct {
		native.Rating
		machine, want int64
	}{
		{native.Rating{Device: "cpu", Memory: 64}, 50, 50},
		{native.Rating{Device: "cuda", Memory: 80, Free: 70, Discrete: true}, 50, 60},
		{native.Rating{Device: "metal", Memory: 48}, 50, 38},
		{native.Rating{Device: "metal", Memory: 48}, 20, 20},
	} {
		if got := (&device{Rating: tc.Rating}).room(tc.machine, 10); got != tc.want {
			t.Errorf("with 10 taken, %+v has %d, want %d", tc, got, tc.want)
		}
	}
}

func startNodes(t *testing.T, count int) (nodes []*node, joining members.Config) {
	joining = members.Config{Listen: "127.0.0.1:0"}
	for range count {
		joining.Dir = rested(t)
		nodes = append(nodes, startNode(t, joining, small, true))
		joining.Join, joining.Peers = nodes[0].key(), []string{nodes[0].roster.Self().Addresses[0].String()}
	}
	eventually(t, "all links are measured", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return len(n.Machine().Links) < count-1 })
	})
	return nodes, joining
}

func TestLinks(t *testing.T) {
	nodes, joining := startNodes(t, 3)
	for _, n := range nodes {
		for i, l := range n.Machine().Links {
			if l.To != n.roster.Live()[i].ID || l.Address != "127.0.0.1" || !strings.HasPrefix(l.Interface, "lo") || l.Latency <= 0 || l.Bandwidth <= 0 || l.Problem != "" {
				t.Errorf("a link is %+v", l)
			}
		}
	}
	first, before := nodes[0], nodes[0].Machine().Links
	gone := nodes[2].roster.Self().ID
	nodes[2].stop()
	eventually(t, "a node that left has no link", func() bool {
		return !slices.ContainsFunc(first.Machine().Links, func(l place.Link) bool { return l.To == gone })
	})
	back := startNode(t, joining, small, true)
	eventually(t, "it is back", func() bool { return len(back.Machine().Links) == 2 && len(first.Machine().Links) == 2 })
	if after := first.Machine().Links; !slices.Equal(after, before) {
		t.Errorf("its restart changed the links from %+v to %+v", before, after)
	}
}

func TestLargeClusterStreamsOnlySamples(t *testing.T) {
	nodes, _ := startNodes(t, 2)
	from, to := nodes[0], nodes[1]
	ways := []way{{Link: from.Machine().Links[0]}}
	for i := range samples {
		id := strings.Repeat("x", i+1)
		to.noteReceived(ways[0].Interface, id, 1e15)
		from.mutex.Lock()
		from.peers[id] = &peer{ways: []way{{Interface: ways[0].Interface, Latency: time.Second, Bandwidth: 2e15, sampled: true}}}
		from.mutex.Unlock()
	}
	like := &ways[0]
	if near, far := from.bestSent(like, time.Millisecond), from.bestSent(like, time.Second); near != 0 || far != 2e15 {
		t.Errorf("the samples stand for %v nearby, and %v as far away as they are", near, far)
	}
	from.mutex.Lock()
	for _, p := range from.peers {
		for latency := time.Microsecond; p.end == nil && latency < answerLimit; latency *= 2 { // whatever it turns out to be
			p.ways = append(p.ways, way{Interface: like.Interface, Latency: latency, Bandwidth: 2e15, sampled: true})
		}
	}
	from.mutex.Unlock()
	like.Bandwidth = 0
	eventually(t, "they have a session", func() bool { return from.ask(t.Context(), like.To, ways) == nil })
	if like.Bandwidth != 1e15 || like.sampled {
		t.Errorf("the way is %+v, want the lesser of the two ends' best", like)
	}
}
