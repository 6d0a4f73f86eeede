package members

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"
)

// asNode is set where the tests start this program as a node.
var asNode = func() {}

func TestMain(m *testing.M) {
	asNode()
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(40 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened that " + what)
		}
	}
}

type journal struct {
	sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(p []byte) (int, error) {
	j.Lock()
	defer j.Unlock()
	return j.text.Write(p)
}

func (j *journal) count(words string) int {
	j.Lock()
	defer j.Unlock()
	return strings.Count(j.text.String(), words)
}

type node struct {
	*Roster
	journal          journal
	changes, holding atomic.Int32
}

func launch(t testing.TB, c Config) *node { return launchSpeaking(t, c, Protocol) }

func launchSpeaking(t testing.TB, c Config, protocol int) *node {
	t.Helper()
	n := &node{}
	if c.Dir == "" {
		c.Dir = t.TempDir()
	}
	if c.Listen == "" {
		c.Listen = "127.0.0.1:0"
	}
	c.Changed = func() { n.changes.Add(1) }
	c.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch filepath.Base(r.URL.Path) {
		case "hold":
			n.holding.Add(1)
			defer n.holding.Add(-1)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case "caller":
			fmt.Fprint(w, r.RemoteAddr)
		default:
			fmt.Fprint(w, c.Name, " ", r.Proto)
		}
	})
	var err error
	n.Roster, err = start(zerolog.New(&n.journal).WithContext(context.Background()), c, protocol)
	check(t, err)
	t.Cleanup(func() { check(t, n.Close()) })
	return n
}

func (n *node) address() netip.AddrPort { return n.Self().Addresses[0] }
func (n *node) url(path string) string  { return "https://" + n.Self().ID + path }

// invite follows the node's JoinLine.
func (n *node) invite(name string) Config {
	words := strings.Fields(n.JoinLine())
	return Config{Name: name, Join: words[3], Peers: words[5:]}
}

func (n *node) complains(words string) func() bool {
	return func() bool { return strings.Contains(strings.Join(n.Problems(), "\n"), words) }
}

func formed(nodes ...*node) func() bool {
	return func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return len(n.Live()) != len(nodes)-1 })
	}
}

func pair(t *testing.T) (a, b *node) {
	a = launch(t, Config{Name: "a"})
	b = launch(t, a.invite("b"))
	await(t, "two nodes joined", formed(a, b))
	return a, b
}

func get(t testing.TB, client *http.Client, url string) string {
	t.Helper()
	response, err := client.Get(url)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return string(text)
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func expectError(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("the error is %v, want one with %q", err, words)
	}
}

func TestOnePeerBringsAll(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	c := launch(t, b.invite("c"))
	await(t, "three nodes joined", formed(a, b, c))
	<-c.Settled()
	for _, from := range []*node{a, b, c} {
		for _, m := range from.Live() {
			expect(t, "the reply", get(t, from.Client(), "https://"+m.ID+"/"), m.Name+" HTTP/2.0")
			expect(t, "the address in use", m.Address, m.Addresses[0])
		}
		await(t, "Changed was called", func() bool { return from.changes.Load() > 0 })
		expect(t, "the problems", len(from.Problems()), 0)
		expect(t, "the secret", from.Secret("x"), a.Secret("x"))
	}
	if a.Secret("x") == a.Secret("y") {
		t.Error("two purposes have one secret")
	}
}

func TestNodesThatCallEachOtherAtOnceKeepOneLife(t *testing.T) {
	t.Parallel()
	key := newKey().String()
	var nodes []*node
	for range 6 {
		nodes = append(nodes, launch(t, Config{Join: key}))
	}
	for _, from := range nodes {
		from.mutex.Lock()
		for _, to := range nodes {
			from.call(to.sockets.door())
		}
		from.mutex.Unlock()
	}
	await(t, "all joined", formed(nodes...))
	for _, n := range nodes {
		expect(t, "the number of joins", n.journal.count("has joined"), len(nodes)-1)
	}
}

func TestLeavingEndsLifeAndRequests(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	life := a.Live()[0].Life
	to, err := a.Client().Get(b.url("/hold"))
	check(t, err)
	defer to.Body.Close()
	from, err := b.Client().Get(a.url("/hold"))
	check(t, err)
	defer from.Body.Close()
	check(t, b.Close())
	<-life.Done()
	for _, response := range []io.Reader{to.Body, from.Body} {
		if _, err := io.ReadAll(response); err == nil {
			t.Error("a reply that was cut off seems whole")
		}
	}
	await(t, "the handlers ended", func() bool { return a.holding.Load()+b.holding.Load() == 0 })
	expect(t, "the lost node", a.Lost()[0].Name, "b")
	_, err = a.Client().Get(b.url("/")) //nolint:bodyclose // there is none
	expectError(t, err, "not in the cluster")
}

func TestALifeEndsOnBothSides(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	toB, toA := a.findBond(b.Self().ID), b.findBond(a.Self().ID)
	expect(t, "whether it answers", toB.answers(doubt{beats: 200}), true)
	expect(t, "whether it answers in no time", toB.answers(doubt{}), false)
	<-toA.life.Done()
	await(t, "they joined again", formed(a, b))
}

func TestRestartsNeedNoFlags(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	life, id := a.Live()[0].Life, b.Self().ID
	check(t, b.Close())
	b = launch(t, Config{Dir: b.Dir()})
	await(t, "it came back", func() bool { return life.Err() != nil && formed(a, b)() })
	expect(t, "its id", a.Live()[0].ID, id)
	check(t, a.Close())
	check(t, b.Close())
	a = launch(t, Config{Dir: a.Dir(), Join: a.invite("").Join})
	expect(t, "the remembered node", a.Lost()[0].ID, id)
	b = launch(t, Config{Dir: b.Dir()})
	await(t, "both came back", formed(a, b))
	expect(t, "the problems", len(a.Problems())+len(b.Problems()), 0)
}

func TestPeerThatStartsLater(t *testing.T) {
	t.Parallel()
	a := launch(t, Config{})
	check(t, a.Close())
	b := launch(t, Config{Join: a.invite("").Join, Peers: []string{fmt.Sprint("localhost:", a.address().Port())}})
	await(t, "it said why it is alone", b.complains("cannot be reached"))
	a = launch(t, Config{Dir: a.Dir()})
	await(t, "they joined", formed(a, b))
	expect(t, "the problems", len(b.Problems()), 0)
}

func TestWrongKey(t *testing.T) {
	t.Parallel()
	a := launch(t, Config{Name: "private"})
	c := a.invite("b")
	c.Join = newKey().String()
	b := launch(t, c)
	await(t, "it complained", b.complains("has another key"))
	expect(t, "the warnings", b.journal.count("has another key"), 1)
	expect(t, "what it learned", b.journal.count("private")+len(b.Live())+len(b.Lost()), 0)

	// A caller that does not check the node's key is still refused.
	d := b.dialer
	d.tls = d.tls.Clone()
	d.tls.VerifyConnection = nil
	_, other, err := d.dial(t.Context(), t.Context(), a.address(), forHTTP2)
	expectError(t, err, "bad certificate")
	expect(t, "the name that it heard", other.Name, "")
	expect(t, "what it changed", len(a.Live())+len(a.Lost())+len(a.Problems())+int(a.changes.Load()), 0)
}

func TestOtherProtocol(t *testing.T) {
	t.Parallel()
	old := launch(t, Config{Name: "old"})
	young := launchSpeaking(t, old.invite("young"), Protocol+1)
	for _, n := range []*node{old, young} {
		await(t, "it complained", n.complains(`upgrade exoc on "old"`))
		expect(t, "the live nodes", len(n.Live()), 0)
		expect(t, "the warnings", n.journal.count("upgrade"), 1)
	}
	_, err := Visit(t.Context(), young.Dir())
	expectError(t, err, "another release")
}

func TestCopiedFolder(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	life, dir := a.Live()[0].Life, t.TempDir()
	text, err := os.ReadFile(filepath.Join(b.Dir(), stateFile))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, stateFile), text, 0o600))
	twin := launch(t, Config{Dir: dir, Peers: []string{a.address().String(), b.address().String()}})
	for _, n := range []*node{a, b, twin} {
		await(t, "it complained", n.complains("the same id"))
	}
	check(t, life.Err())
	expect(t, "the copy's live nodes", len(twin.Live()), 0)
}

func TestDialChecksWhoAnswers(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	_, err := a.Dial(t.Context(), b.Self().ID, a.address())
	expectError(t, err, "not the one asked for")
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return a.Dial(ctx, b.Self().ID, b.address())
	}}}
	expect(t, "the reply", get(t, client, "http://node/"), "b HTTP/1.1")
}

func TestThousandsOfStreams(t *testing.T) {
	t.Parallel()
	const streams = 2000
	a, b := pair(t)
	var requests sync.WaitGroup
	for range streams {
		requests.Go(func() {
			if response, err := a.Client().Get(b.url("/hold")); err == nil {
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
		})
	}
	await(t, "all were open at once", func() bool { return b.holding.Load() == streams })
	if get(t, a.Client(), b.url("/caller")) == get(t, a.Client(), b.url("/store/caller")) {
		t.Error("files share the connection of tokens")
	}
	check(t, a.Close())
	requests.Wait()
}

func TestVisit(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "node")
	nobody := func() {
		t.Helper()
		if client, err := Visit(t.Context(), dir); client != nil || err != nil {
			t.Errorf("Visit gave %v, %v with no node", client, err)
		}
	}
	nobody()
	if _, err := os.Stat(dir); err == nil {
		t.Error("Visit made the folder")
	}
	for _, listen := range []string{"off", "127.0.0.1:0"} {
		n := launch(t, Config{Dir: dir, Name: "here", Listen: listen})
		<-n.Settled()
		client, err := Visit(t.Context(), dir)
		check(t, err)
		expect(t, "the reply", get(t, client, "https://node/"), "here HTTP/2.0")
		expect(t, "whether it has a join line", n.JoinLine() != "", listen != "off")
		check(t, n.Close())
		nobody()
	}
}

func TestSecondNodeOfAFolderStaysAlone(t *testing.T) {
	t.Parallel()
	a := launch(t, Config{})
	c := a.invite("b")
	c.Dir = a.Dir()
	b := launch(t, c)
	<-b.Settled()
	expect(t, "its folder and join line", b.Dir()+b.JoinLine(), "")
	expect(t, "its host", b.Host(), "127.0.0.1")
	expect(t, "whether it says so", b.complains("stays alone")(), true)
	expect(t, "whether it has the other's id", a.Self().ID == b.Self().ID, false)
}

func TestPorts(t *testing.T) {
	t.Parallel()
	a, b := launch(t, Config{Listen: "127.0.0.1"}), launch(t, Config{Listen: "127.0.0.1"})
	expect(t, "whether two nodes have one port", a.address() == b.address(), false)
	_, err := Start(t.Context(), Config{Dir: t.TempDir(), Listen: b.address().String()})
	expectError(t, err, "give another port")
}
