package meet

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"exoc/collective"
	"exoc/engine/op"
)

const (
	testKey  = "5f1c0e9a7b3d4c2e8a6f0b1d3c5e7a9b"
	patience = time.Minute // only a hang takes this long
)

// site is a meeting to be held in this process.
type site struct {
	*testing.T
	*proxy
	configs []Config
	hosts   []host
	ports   []int
}

// layOut gives the ranks' configurations, and the ports that they name.
func layOut(shape string, size int) (configs []Config, ports []int) {
	c := Config{Size: size, Job: rand.Text(), Key: testKey}
	switch shape {
	case "star":
		ports = []int{freePort()}
		c.Coordinator = loopback(ports[0])
	case "ring":
		for rank := range size {
			ports = append(ports, freePort())
			c.Ring = append(c.Ring, []string{loopback(ports[rank])})
		}
	}
	for c.Rank = range size {
		configs = append(configs, c)
	}
	return configs, ports
}

// onlyAdjacent lets through just the calls without which ranks cannot meet.
func onlyAdjacent(ports []int) func(from, port int) bool {
	return func(from, port int) bool { return port == ports[(from+1)%len(ports)] || len(ports) == 1 && from == 0 }
}

// newSite has a rank for each letter, which names its machine.
func newSite(t *testing.T, shape, machines string) *site {
	s := &site{T: t, proxy: newProxy(t, 1)}
	s.configs, s.ports = layOut(shape, len(machines))
	for rank, machine := range machines {
		s.hosts = append(s.hosts, hostBehind(s.address, rank, string(machine)))
	}
	return s
}

func (s *site) change(change func(c *Config)) {
	for rank := range s.configs {
		change(&s.configs[rank])
	}
}

type arrival struct {
	party *Party
	err   error
}

func (s *site) start(ctx context.Context, c Config, h host) func() arrival {
	s.open()
	ctx, cancel := context.WithTimeout(ctx, patience)
	done := make(chan arrival, 1)
	go func() {
		party, err := gather(ctx, c, h)
		done <- arrival{party, err}
	}()
	result := sync.OnceValue(func() arrival { return <-done })
	s.Cleanup(func() {
		if cancel(); result().party != nil {
			_ = result().party.Close()
		}
	})
	return result
}

func (s *site) startAll(ctx context.Context, ranks ...int) (results []func() arrival) {
	for _, rank := range ranks {
		results = append(results, s.start(ctx, s.configs[rank], s.hosts[rank]))
	}
	return results
}

func (s *site) parties(results []func() arrival) (parties []*Party) {
	s.Helper()
	for _, result := range results {
		if result().err != nil {
			s.Fatal(result().err)
		}
		parties = append(parties, result().party)
	}
	return parties
}

func (s *site) everyone() (ranks []int) {
	for rank := range s.configs {
		ranks = append(ranks, rank)
	}
	return ranks
}

func (s *site) meet() []*Party {
	s.Helper()
	return s.parties(s.startAll(s.Context(), s.everyone()...))
}

func each(parties []*Party, do func(rank int, p *Party)) {
	var all sync.WaitGroup
	for rank, p := range parties {
		all.Go(func() { do(rank, p) })
	}
	all.Wait()
}

// sum adds up rank+1 over all ranks, in so many columns, and checks the result.
func sum(p *Party, columns int) error {
	size := len(p.peers)
	data := slices.Repeat([]float32{float32(p.rank + 1)}, columns)
	if err := p.Group().Sum(op.Range{End: size}, data, columns, op.F32); err != nil {
		return err
	}
	if want := float32(size * (size + 1) / 2); slices.Min(data) != want || slices.Max(data) != want {
		panic(fmt.Sprintf("rank %d summed to between %v and %v, want %v", p.rank, slices.Min(data), slices.Max(data), want))
	}
	return nil
}

func checkWorks(t *testing.T, parties []*Party) {
	each(parties, func(rank int, p *Party) {
		if err := sum(p, 5000); err != nil {
			t.Errorf("rank %d: %v", rank, err)
		}
	})
}

func checkError(t *testing.T, err error, rank int, parts ...string) {
	t.Helper()
	if fault, ok := errors.AsType[*Fault](err); rank >= 0 && (!ok || fault.Rank != rank) {
		t.Errorf("got %v, want a fault of rank %d", err, rank)
	}
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("got %v, want it to say %q", err, part)
		}
	}
}

func TestRanksMeet(t *testing.T) {
	for _, tc := range []struct {
		name, shape, machines string
		key                   string
		transport             collective.Transport
		forwarded             bool
	}{
		{"one rank", "star", "a", "", "", false},
		{"no address", "", "aaa", "", "", false},
		{"no address, by TCP", "", "aa", "", collective.TCP, false},
		{"a coordinator on loopback needs no key", "star", "aa", "", collective.SharedMemory, false},
		{"nor does a ring", "ring", "aaa", "", "", false},
		{"a star", "star", "abab", testKey, "", false},
		{"a star through rank 0", "star", "abc", testKey, "", true},
		{"a ring of two", "ring", "ab", testKey, "", false},
		{"a ring", "ring", "aabc", testKey, collective.TCP, false},
		{"a ring that forwards", "ring", "abcdeb", testKey, "", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newSite(t, tc.shape, tc.machines)
			s.change(func(c *Config) { c.Key, c.Transport = tc.key, tc.transport })
			if tc.forwarded {
				s.reaches = onlyAdjacent(s.ports)
			}
			parties := s.meet()
			checkWorks(t, parties)
			each(parties, func(rank int, p *Party) {
				for peer := range parties {
					if got, want := p.Machine(peer), strings.IndexByte(tc.machines, tc.machines[peer]); got != want {
						t.Errorf("rank %d has rank %d on machine %d, want %d", rank, peer, got, want)
					}
					if peer == rank {
						continue
					}
					link, apart := p.Group().Describe(peer), tc.machines[rank] != tc.machines[peer]
					if link.Sealed != apart || (link.Transport == collective.TCP) != (apart || tc.transport == collective.TCP) {
						t.Errorf("rank %d has the link %+v to rank %d", rank, link, peer)
					}
					var got [2]int
					if err := errors.Join(p.Tell(peer, [2]int{rank, peer}), p.Hear(t.Context(), peer, &got)); err != nil || got != [2]int{peer, rank} {
						t.Errorf("rank %d hears %v from rank %d: %v", rank, got, peer, err)
					}
				}
			})
			for _, port := range s.ports {
				listener, err := net.Listen("tcp", loopback(port))
				if err != nil {
					t.Fatalf("the port is still open: %v", err)
				}
				_ = listener.Close()
			}
			each(parties, func(_ int, p *Party) {
				if p.rank > 0 {
					<-p.Alive().Done()
				}
				if err := p.Close(); err != nil || !errors.Is(context.Cause(p.Alive()), ErrEnded) {
					t.Errorf("rank %d ends with %v, and closes with %v", p.rank, context.Cause(p.Alive()), err)
				}
			})
		})
	}
}

// exo tells each rank only of its neighbours, and has it listen on every interface. The others are then found by their cards.
func TestRingWithDummies(t *testing.T) {
	s := newSite(t, "ring", "abcd")
	s.change(func(c *Config) {
		c.Ring = slices.Clone(c.Ring)
		c.Ring[(c.Rank+2)%4] = []string{"198.51.100.1:0"}
	})
	parties := s.meet()
	checkWorks(t, parties)
	if q, _ := parties[0].peer(2); q.forwarded {
		t.Error("rank 0 goes through rank 1, though it can reach rank 2")
	}
}

func TestMissingRankIsNamed(t *testing.T) {
	for _, shape := range []string{"", "star", "ring"} {
		for _, missing := range []int{0, 2} {
			t.Run(fmt.Sprint(shape, missing), func(t *testing.T) {
				s := newSite(t, shape, "abc")
				ctx, expire := expiring()
				connected := make(chan struct{}, 2)
				ctx = onLog(ctx, func(e event) {
					if e.Message == "connected" {
						connected <- struct{}{}
					}
				})
				results := s.startAll(ctx, 1, 2-missing)
				if shape == "ring" || missing > 0 {
					<-connected
					<-connected
				}
				expire()
				for _, result := range results {
					checkError(t, result().err, missing, "did not come")
				}
			})
		}
	}
}

// Two terminals, of which only one has the key, never meet. Their user need not wait for the limit to learn what may be wrong.
func TestReminderGivesAdvice(t *testing.T) {
	defer func(usual time.Duration) { remindAfter = usual }(remindAfter)
	remindAfter = heartbeat
	s := newSite(t, "star", "aa")
	s.configs[1].Key = ""
	ctx, cancel := context.WithCancel(t.Context())
	var warning string
	s.startAll(onLog(ctx, func(e event) {
		if e.Level == "warn" {
			warning = e.Message
			cancel()
		}
	}), 1)[0]()
	checkError(t, errors.New(warning), -1, "rank 0 did not come yet", "EXOC_KEY")
}

// deadline is a context whose time is up when a test says so.
type deadline struct{ context.Context }

func expiring() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	return deadline{ctx}, cancel
}

func (deadline) Value(any) any { return nil }

func (d deadline) Err() error {
	if d.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// event is a line of a rank's log.
type event struct {
	Level, Message string
	Peer, Port     int
}

type eventWriter func(event)

func (w eventWriter) Write(line []byte) (int, error) {
	var e event
	err := json.Unmarshal(line, &e)
	w(e)
	return len(line), err
}

func onLog(ctx context.Context, seen func(event)) context.Context {
	return zerolog.New(eventWriter(seen)).WithContext(ctx)
}

func TestBadConfigIsRefusedAtOnce(t *testing.T) {
	const far = "192.0.2.1:32323" // never called
	for want, c := range map[string]Config{
		"cannot be rank 2 of 2":             {Rank: 2, Size: 2},
		"cannot be rank 0 of 100000":        {Size: 100000},
		`the transport "udp"`:               {Size: 2, Transport: "udp"},
		"give one of them":                  {Size: 1, Coordinator: far, Ring: [][]string{{far}}},
		"the ring lists 1 ranks":            {Size: 2, Ring: [][]string{{far}}},
		"no address with a port for rank 1": {Size: 2, Ring: [][]string{{far}, {"192.0.2.2:0"}}},
		"devices are listed for 1 ranks":    {Size: 2, Devices: []string{"rdma_en2"}},
		`"192.0.2.1" is not a host and a`:   {Size: 2, Coordinator: "192.0.2.1"},
		"make a key with `export EXOC_KEY=": {Size: 2, Coordinator: far},
		"0.0.0.0:1, which is not loopback":  {Size: 2, Coordinator: "0.0.0.0:1"},
		"that meet at " + far:               {Size: 2, Key: " \n", Ring: [][]string{{"127.0.0.1:1"}, {far}}},
		"EXOC_KEY has 6 characters":         {Size: 2, Coordinator: far, Key: "secret"},
	} {
		_, err := Gather(t.Context(), c)
		checkError(t, err, -1, want)
	}
}

func TestSharedMemoryNeedsOneMachine(t *testing.T) {
	s := newSite(t, "star", "aab")
	s.change(func(c *Config) { c.Transport = collective.SharedMemory })
	for _, result := range s.startAll(t.Context(), 0, 1, 2) {
		checkError(t, result().err, -1, "cannot share memory")
	}
}

func TestIntrudersDisturbNothing(t *testing.T) {
	s := newSite(t, "star", "abc")
	warnings, connected := make(chan string, 100), make(chan struct{}, 10)
	ctx := onLog(t.Context(), func(e event) {
		if e.Level == "warn" {
			warnings <- e.Message
		} else if e.Message == "connected" {
			connected <- struct{}{}
		}
	})
	results := append(s.startAll(ctx, 0), s.startAll(t.Context(), 1)...)
	<-connected

	for want, change := range map[string]func(c *Config){
		"EXOC_KEY is another":         func(c *Config) { c.Key += "x" },
		"different jobs":              func(c *Config) { c.Job += "x" },
		"count 4 and 3 ranks":         func(c *Config) { c.Size++ },
		"the transports tcp and auto": func(c *Config) { c.Transport = collective.TCP },
		"is rank 1 already":           func(c *Config) { c.Rank = 1 },
	} {
		c := s.configs[2]
		change(&c)
		checkError(t, s.start(t.Context(), c, s.hosts[2])().err, 0, want)
		if got := <-warnings; !strings.Contains(got, want) {
			t.Errorf("rank 0 warns %q, want it to say %q", got, want)
		}
	}
	checkError(t, s.start(t.Context(), s.configs[0], s.hosts[0])().err, 0, "is another process rank 0 already?")

	call := func() net.Conn {
		conn, err := net.Dial("tcp", s.configs[0].Coordinator)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	call() // and say nothing
	_, _ = call().Write([]byte("GET / HTTP/1.1\r\n\r\n"))

	right, _ := credentials(testKey)
	trusting, _ := credentials("not the key")
	trusting.VerifyConnection = nil
	valid := greeting{protocol, s.configs[0].Job, 3, "", &card{Rank: 2}, 0, forControl, 0, false}
	for _, tc := range []struct {
		config   *tls.Config
		greeting any
		want     string
	}{
		{trusting, valid, ""},
		{&tls.Config{InsecureSkipVerify: true}, valid, ""},
		{right, map[string]any{"From": "of a new type", "Protocol": protocol + 1}, "install the same release"},
	} {
		var got answer
		conn := tls.Client(call(), tc.config)
		err := errors.Join(say(conn, tc.greeting), hear(conn, &got))
		if got.Card != nil || (err != nil) != (tc.want == "") || !strings.Contains(got.Refusal, tc.want) {
			t.Errorf("the answer is %+v, %v; want only the refusal %q", got, err, tc.want)
		}
	}
	checkWorks(t, s.parties(append(results, s.startAll(t.Context(), 2)...)))
}

func TestCancelLeavesNothingBehind(t *testing.T) {
	descriptors := func() int {
		entries, _ := os.ReadDir("/dev/fd")
		return len(slices.DeleteFunc(entries, func(e os.DirEntry) bool { // Go keeps a pool of pipes for io.Copy
			target, _ := os.Readlink("/dev/fd/" + e.Name())
			return strings.HasPrefix(target, "pipe:")
		}))
	}
	reason := errors.New("the user left")
	before := descriptors()
	for _, at := range []string{"listening", "all ranks have come", "all ranks are linked"} {
		t.Run(at, func(t *testing.T) {
			s := newSite(t, "ring", "abac")
			s.reaches = onlyAdjacent(s.ports)
			others, dismiss := context.WithCancel(t.Context())
			defer dismiss()
			ctx, cancel := context.WithCancelCause(t.Context())
			ctx = onLog(ctx, func(e event) {
				if e.Message == at {
					cancel(reason)
				}
			})
			s.startAll(others, 0, 2, 3)
			if err := s.startAll(ctx, 1)[0]().err; !errors.Is(err, reason) {
				t.Errorf("got %v, want %v", err, reason)
			}
		})
	}
	if after := descriptors(); after > before {
		t.Errorf("there are %d descriptors, and there were %d", after, before)
	}
}

func TestDevices(t *testing.T) {
	cabled, uncabled, any := []string{"rdma_en2", "rdma_en3"}, []string{"", ""}, collective.AnyDevice
	for _, tc := range []struct {
		name                string
		transport           collective.Transport
		ours, theirs        []string
		together, forwarded bool
		want                string
	}{
		{"between machines, whichever there is", "", nil, nil, false, false, any},
		{"but not through another rank", "", nil, nil, false, true, ""},
		{"a cable", "", cabled, cabled, false, false, "rdma_en3"},
		{"a cable, however the socket runs", "rdma", cabled, cabled, false, true, "rdma_en3"},
		{"no cable", "rdma", uncabled, uncabled, false, false, ""},
		{"only we name one", "", cabled, uncabled, false, false, ""},
		{"only they name one", "", uncabled, cabled, false, false, ""},
		{"only they have a list", "", nil, cabled, false, false, ""},
		{"TCP is asked for", "tcp", cabled, cabled, false, false, ""},
		{"shared memory is better", "", cabled, cabled, true, false, ""},
		{"unless RDMA is asked for", "rdma", nil, nil, true, false, any},
	} {
		m := meeting{Config: Config{Transport: tc.transport, Devices: tc.ours}}
		other := &card{Rank: 1, Devices: tc.theirs}
		if !tc.together {
			other.Machine = "far"
		}
		if got := m.device(other, tc.forwarded); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestCrowded(t *testing.T) {
	on := func(kernel string, cores ...int) *card { return &card{place: place{Kernel: kernel, Cores: cores}} }
	for _, tc := range []struct {
		name  string
		cards []*card
		want  bool
	}{
		{"a core each", []*card{on("a", 0), on("a", 1)}, false},
		{"the same core", []*card{on("a", 0), on("a", 0)}, true},
		{"the same core of two machines", []*card{on("a", 0), on("b", 0), on("b", 0)}, false},
		{"three on two", []*card{on("a", 0, 1), on("a", 0, 1), on("a", 1), on("b", 2)}, true},
	} {
		if got := crowded("a", tc.cards); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
	}
}
