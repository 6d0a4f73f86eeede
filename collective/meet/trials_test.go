package meet

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine/op"
)

var (
	trials    = flag.Int("trials", 3, "how many fault trials to run")
	firstSeed = flag.Int("seed", 1, "the seed of the first trial")
	atOnce    = flag.Int("at-once", 10, "how many trials to run at a time")
	slowLoad  = flag.Duration("slow-load", 0, "how long the slow rank loads, at least")
)

const (
	// partVariable makes a copy of the test binary play a rank. It writes its log, and then its end, to standard output.
	partVariable = "EXOC_TEST_PART"
	noticeLimit  = 5 * time.Second
	// An idle rank uses the processor for less than idleShare of idleTime.
	idleTime, idleShare = time.Second, 0.03
)

// phases has for each the event with which a rank reaches it. While "meeting", one rank has yet to start.
var phases = []struct{ name, event string }{
	{"meeting", "connected"}, {"linking", "all ranks have come"}, {"forming", "all ranks are linked"},
	{"loading", "formed"}, {"idle", "stepped"}, {"stepping", "stepped"},
}

type part struct {
	Config         Config
	Proxy, Machine string
	Phase          string
	PauseAt        string // an event, after which it waits for a byte of input, so that the fault cannot come late
	Leaves         bool   // it exits as soon as it has an error
}

// ending is the event with the message "ended", or "idled".
type ending struct {
	event
	Error   string
	Culprit int
	Aborted bool
	At      int64 // nanoseconds
	Used    time.Duration
}

func (e ending) String() string {
	return strings.TrimSpace(fmt.Sprintf("%.3f %s %s", float64(e.At%1e12)/1e9, e.Message, e.Error)) + ";"
}

func TestMain(m *testing.M) {
	keyRounds = 1
	var p part
	if json.Unmarshal([]byte(os.Getenv(partVariable)), &p) != nil {
		os.Exit(m.Run())
	}
	p.play()
}

func (p part) play() {
	resume := make(chan struct{})
	go func() { // and die with the test
		_, _ = os.Stdin.Read([]byte{0})
		close(resume)
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	log := zerolog.New(io.MultiWriter(os.Stdout, eventWriter(func(e event) {
		if e.Message == p.PauseAt {
			<-resume
		}
	}))).Hook(zerolog.HookFunc(func(e *zerolog.Event, _ zerolog.Level, _ string) { e.Int64("at", time.Now().UnixNano()) }))
	party, err := gather(log.WithContext(context.Background()), p.Config, hostBehind(p.Proxy, p.Config.Rank, p.Machine))
	if err == nil {
		log.Debug().Msg("formed")
		err = party.Blame(p.work(party, log))
	}
	culprit := -1
	if fault, ok := errors.AsType[*Fault](err); ok {
		culprit = fault.Rank
	}
	log.Debug().Err(err).Int("culprit", culprit).
		Bool("aborted", party == nil || party.Group().Err() != nil && party.Alive().Err() != nil).Msg("ended")
	if p.Leaves {
		os.Exit(0)
	}
	time.Sleep(2 * heartbeat)
	before := processorTime()
	time.Sleep(idleTime)
	log.Debug().Int64("used", int64(processorTime()-before)).Msg("idled")
	if party != nil {
		_ = party.Close()
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// work goes as far as the phase, and stays there.
func (p part) work(party *Party, log zerolog.Logger) error {
	group, rank, size := party.Group(), p.Config.Rank, p.Config.Size
	group.Idle(op.Pastime{Sleep: size > 2}) // many ranks that spin would starve the proxy
	for step := 0; p.Phase != "loading"; step++ {
		data := make([]byte, 100<<(step%9))
		if err := errors.Join(group.Send((rank+1)%size, data), group.Receive((rank+size-1)%size, data), sum(party, 16<<(step%11))); err != nil {
			return err
		}
		if step == 0 {
			log.Debug().Msg("stepped")
		}
		if p.Phase == "idle" && rank > 0 {
			return group.Await(0)
		} else if p.Phase == "idle" {
			break
		}
	}
	<-party.Alive().Done()
	return party.Alive().Err()
}

// player is the process of a part.
type player struct {
	*exec.Cmd
	input  io.Writer
	mutex  sync.Mutex
	events []ending
}

func startPlayer(t *testing.T, p part) *player {
	settings, _ := json.Marshal(p)
	r := &player{Cmd: exec.CommandContext(t.Context(), os.Args[0])}
	r.Env, r.Stderr = append(os.Environ(), partVariable+"="+string(settings)), os.Stderr
	in, inErr := r.StdinPipe()
	out, outErr := r.StdoutPipe()
	if err := errors.Join(inErr, outErr, r.Start()); err != nil {
		t.Fatal(err)
	}
	r.input = in
	var reader sync.WaitGroup
	reader.Go(func() {
		for decoder, e := json.NewDecoder(out), (ending{}); decoder.Decode(&e) == nil; e = (ending{}) {
			r.mutex.Lock()
			r.events = append(r.events, e)
			r.mutex.Unlock()
		}
	})
	t.Cleanup(func() {
		reader.Wait()
		_ = r.Wait()
		if t.Failed() {
			t.Logf("rank %d: %v", p.Config.Rank, r.events)
		}
	})
	return r
}

// await returns the first event with a message, and with a peer if that is given.
func (r *player) await(t *testing.T, message string, peer ...int) ending {
	t.Helper()
	for start := time.Now(); time.Since(start) < patience; time.Sleep(10 * time.Millisecond) {
		r.mutex.Lock()
		events := r.events
		r.mutex.Unlock()
		if i := slices.IndexFunc(events, func(e ending) bool { return e.Message == message && (peer == nil || e.Peer == peer[0]) }); i >= 0 {
			return events[i]
		}
		if message != "idled" && slices.ContainsFunc(events, func(e ending) bool { return e.Message == "ended" }) {
			break
		}
	}
	t.Fatalf("a rank never got to %q", message)
	return ending{}
}

// TestFaultTrials kills, stops or cuts off a rank. All the others must name it in time, and go idle.
func TestFaultTrials(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup
	var mutex sync.Mutex
	slowest, room := map[string]time.Duration{}, make(chan struct{}, *atOnce)
	for seed := *firstSeed; seed < *firstSeed+*trials; seed++ {
		room <- struct{}{}
		all.Go(func() {
			defer func() { <-room }()
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				fault, took := runTrial(t, uint64(seed))
				mutex.Lock()
				defer mutex.Unlock()
				slowest[fault] = max(slowest[fault], took.Round(time.Millisecond))
			})
		})
	}
	all.Wait()
	t.Logf("the slowest notice in %d trials: %v", *trials, slowest)
}

func runTrial(t *testing.T, seed uint64) (fault string, slowest time.Duration) {
	random := rand.New(rand.NewPCG(seed, 0))
	fault, phase := []string{"kill", "stop", "cut"}[seed%3], phases[(seed/3+seed%3*2)%6] // 18 seeds in a row have every pair
	shape, size := []string{"star", "ring"}[random.IntN(2)], 2+random.IntN(4)
	absent := -1
	if phase.name == "meeting" {
		size = max(size, 3)
		absent = 1 + random.IntN(size-1)
	}
	victim := random.IntN(size)
	for victim == absent {
		victim = random.IntN(size)
	}
	configs, ports := layOut(shape, size)
	network := newProxy(t, seed)
	network.delay = time.Duration(random.IntN(20)) * time.Millisecond
	if random.IntN(2) == 0 {
		network.reaches = onlyAdjacent(ports)
	}
	network.open()

	players, parts := map[int]*player{}, make([]part, size)
	machines := make([]byte, size)
	for _, rank := range random.Perm(size) {
		if machines[rank] = byte('a' + rank); random.IntN(3) == 0 && (fault != "cut" || rank != victim) {
			machines[rank] = 'z'
		}
		parts[rank] = part{configs[rank], network.address, string(machines[rank]), phase.name, "never", random.IntN(3) == 0}
		if rank == victim && (phase.name == "linking" || phase.name == "forming") {
			parts[rank].PauseAt = phase.event
		}
		if rank != absent {
			players[rank] = startPlayer(t, parts[rank])
		}
	}
	defer func() {
		if t.Failed() {
			t.Logf("%s rank %d while %s, in a %s on the machines %s; forwarded: %v", fault, victim, phase.name, shape, machines, network.reaches != nil)
		}
	}()
	for rank, r := range players { // a rank cannot miss one that it has not met
		for peer := range players {
			if peer != rank && configs[rank].adjacent(peer) {
				r.await(t, "connected", peer)
			}
		}
	}
	port := players[victim].await(t, "listening").Port
	players[victim].await(t, phase.event)
	_, _ = players[victim].input.Write([]byte{0})
	time.Sleep(time.Millisecond << random.IntN(9) / 2)

	start := time.Now().UnixNano()
	switch fault {
	case "kill":
		_ = players[victim].Process.Kill()
	case "stop":
		_ = players[victim].Process.Signal(syscall.SIGSTOP)
	case "cut":
		network.sever(func(w *wire) bool { return w.from == victim || w.port == port })
	}
	for rank, r := range players {
		if rank == victim {
			continue
		}
		e := r.await(t, "ended")
		took := time.Duration(e.At - start)
		if slowest = max(slowest, took); e.Culprit != victim || !e.Aborted || took < 0 || took > noticeLimit {
			t.Errorf("after %v rank %d ends with %q; its group is aborted: %v", took, rank, e.Error, e.Aborted)
		}
	}
	if fault == "kill" {
		delete(players, victim)
	} else { // it must not hang either
		_ = players[victim].Process.Signal(syscall.SIGCONT)
	}
	for rank, r := range players {
		if r.await(t, "ended"); parts[rank].Leaves {
			continue
		}
		if used := r.await(t, "idled").Used; float64(used) > idleShare*float64(idleTime) {
			t.Errorf("rank %d went on to use the processor for %v of %v", rank, used, idleTime)
		}
	}
	return fault, slowest
}

// A scheduler or a terminal suspends all the ranks of a job together.
func testSuspendedRanks(t *testing.T) {
	configs, _ := layOut("ring", 2)
	network := newProxy(t, 1)
	network.open()
	var players []*player
	for rank, c := range configs {
		players = append(players, startPlayer(t, part{c, network.address, fmt.Sprint(rank), "idle", "never", true}))
	}
	for _, r := range players {
		r.await(t, "stepped")
	}
	for _, then := range []struct {
		signal syscall.Signal
		pause  time.Duration
	}{{syscall.SIGSTOP, (silentBeats + 2) * heartbeat}, {syscall.SIGCONT, 3 * heartbeat}} {
		for _, r := range players {
			_ = r.Process.Signal(then.signal)
		}
		time.Sleep(then.pause)
	}
	_ = players[1].Process.Kill()
	if got := players[0].await(t, "ended").Error; got != "rank 1 died, or its connection broke" {
		t.Errorf("rank 0 ends with %q", got)
	}
}
