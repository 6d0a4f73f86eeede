//go:build netns && linux

package members

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/shirou/gopsutil/v4/process"

	"exoc/internal/testnet"
)

// These tests log how long each thing took, and leave the judging of that to whoever reads them.

const nodeVariable = "EXOC_TEST_MEMBER"

type order struct {
	Dir, Join, Name string
	Peers           []string
}

// sight is what a node prints at each change. Ended counts the lives that it has seen end, by name.
type sight struct {
	Live     map[string]string // the address in use, by name
	Ended    map[string]int
	Problems []string
	JoinLine string
}

func init() {
	asNode = func() {
		var o order
		if json.Unmarshal([]byte(os.Getenv(nodeVariable)), &o) != nil {
			return
		}
		changes := make(chan struct{}, 1)
		r, err := Start(zerolog.Nop().WithContext(context.Background()), Config{
			Dir: o.Dir, Join: o.Join, Name: o.Name, Peers: o.Peers, Handler: http.NotFoundHandler(), Changed: func() { offer(changes, struct{}{}) },
		})
		if err != nil {
			panic(err)
		}
		for lives := map[context.Context]string{}; ; <-changes {
			s := sight{map[string]string{}, map[string]int{}, r.Problems(), r.JoinLine()}
			for _, m := range r.Live() {
				s.Live[m.Name], lives[m.Life] = m.Address.Addr().String(), m.Name
			}
			for life, name := range lives {
				if life.Err() != nil {
					s.Ended[name]++
				}
			}
			_ = json.NewEncoder(os.Stdout).Encode(s)
		}
	}
}

// lan is machines on a switch, with no default route. Machine i is 10.0.0.(i+1).
type lan struct {
	*testing.T
	key, hub string
	machines []*machine
}

type machine struct {
	order
	namespace string
	cmd       *exec.Cmd
	sight     atomic.Pointer[sight]
}

func (l *lan) ip(namespace, format string, a ...any) {
	testnet.Run(l, "ip -n "+namespace+" "+format, a...)
}

func newLAN(t *testing.T, size int, multicast bool) *lan {
	l := &lan{T: t, key: newKey().String()}
	l.hub = testnet.Namespace(l)
	l.ip(l.hub, "link add switch up type bridge mcast_snooping 0")
	l.ip(l.hub, "link add island up type bridge mcast_snooping 0")
	for i := range size {
		m := &machine{order: order{Dir: t.TempDir(), Join: l.key, Name: fmt.Sprint("m", i)}, namespace: testnet.Namespace(l)}
		l.ip(l.hub, "link add %s up master switch type veth peer wire netns %s", m.Name, m.namespace)
		l.ip(m.namespace, "address add 10.0.0.%d/24 dev wire", i+1)
		l.ip(m.namespace, "link set wire up multicast %s", map[bool]string{true: "on", false: "off"}[multicast])
		if !multicast && i > 0 {
			m.Peers = []string{"10.0.0.1"}
		}
		l.machines = append(l.machines, m)
	}
	return l
}

func (l *lan) start(machines ...*machine) {
	for _, m := range machines {
		text, _ := json.Marshal(m.order)
		var terminal journal
		cmd := exec.Command("ip", "netns", "exec", m.namespace, os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), nodeVariable+"="+string(text)), &terminal
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		out, err := cmd.StdoutPipe()
		check(l, err)
		check(l, cmd.Start())
		m.cmd, m.Join, m.Peers = cmd, "", nil
		m.sight.Store(&sight{})
		go func() {
			for lines := bufio.NewScanner(out); lines.Scan(); {
				var s sight
				if json.Unmarshal(lines.Bytes(), &s) == nil {
					m.sight.Store(&s)
				}
			}
		}()
		l.Cleanup(func() {
			stop(cmd)
			expect(l, "what it wrote to the terminal", terminal.text.String(), "")
		})
	}
}

func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

func (l *lan) await(what string, holds func() bool) {
	l.Helper()
	began := time.Now()
	await(l, what, holds)
	l.Logf("%4.2f s: %s", time.Since(began).Seconds(), what)
}

// groups holds when each machine has just the others of its group.
func groups(all ...[]*machine) func() bool {
	return func() bool {
		for _, group := range all {
			for _, m := range group {
				live := m.sight.Load().Live
				if len(live) != len(group)-1 || slices.ContainsFunc(group, func(o *machine) bool { return o != m && live[o.Name] == "" }) {
					return false
				}
			}
		}
		return true
	}
}

func (l *lan) form() []*machine {
	l.Helper()
	l.start(l.machines...)
	l.await("all formed", groups(l.machines))
	return l.machines
}

// undisturbed checks that no machine of a group has ever lost another.
func (l *lan) undisturbed(group []*machine) {
	l.Helper()
	for _, m := range group {
		expect(l, "the problems of "+m.Name, fmt.Sprint(m.sight.Load().Problems), "[]")
		for _, other := range group {
			expect(l, "how often "+m.Name+" lost "+other.Name, m.sight.Load().Ended[other.Name], 0)
		}
	}
}

func (l *lan) renumber(m *machine, host int) {
	l.ip(m.namespace, "-4 address flush dev wire")
	l.ip(m.namespace, "address add 10.0.0.%d/24 dev wire", host)
}

func (m *machine) reaches(other *machine, ip string) bool {
	return m.sight.Load().Live[other.Name] == ip
}

func TestNamespacesLosses(t *testing.T) {
	l := newLAN(t, 3, false)
	m := l.form()
	expect(t, "the join line", m[0].sight.Load().JoinLine, "exoc serve --join "+l.key+" --peer 10.0.0.1")
	time.Sleep(time.Second)
	check(t, m[2].cmd.Process.Signal(syscall.SIGSTOP))
	l.await("a stopped node was lost", groups(m[:2]))
	check(t, m[2].cmd.Process.Signal(syscall.SIGCONT))
	l.await("it came back", func() bool { return groups(m)() && m[2].sight.Load().Ended["m0"] == 1 })
	l.ip(l.hub, "link set m2 master island")
	l.await("a node that was cut off was lost", groups(m[:2], m[2:]))
	time.Sleep(4 * time.Second)
	l.ip(l.hub, "link set m2 master switch")
	l.await("it came back", groups(m))
	stop(m[2].cmd)
	l.await("a killed node was lost", groups(m[:2]))
	l.renumber(m[2], 33)
	l.start(m[2])
	l.await("it came back at another address", groups(m))
	l.renumber(m[2], 43)
	l.await("it moved while running", func() bool { return groups(m)() && m[0].reaches(m[2], "10.0.0.43") && m[1].reaches(m[2], "10.0.0.43") })
	l.undisturbed(m[:2])
}

func TestNamespacesPartition(t *testing.T) {
	l := newLAN(t, 8, false)
	m := l.form()
	for _, side := range []string{"island", "switch", "island", "switch"} {
		time.Sleep(time.Second)
		for _, moved := range m[5:] {
			l.ip(l.hub, "link set %s master %s", moved.Name, side)
		}
		if side == "island" {
			l.await("the cluster split", groups(m[:5], m[5:]))
		} else {
			l.await("it healed", groups(m))
		}
	}
	time.Sleep(2 * time.Second)
	l.undisturbed(m[:5])
	l.undisturbed(m[5:])
}

func TestNamespacesDiscovery(t *testing.T) {
	l := newLAN(t, 4, true)
	m, stranger := l.machines[:3], l.machines[3]
	stranger.Join = newKey().String()
	l.start(l.machines...)
	l.await("three formed", groups(m))
	l.await("the one with another key said so", func() bool { return strings.Contains(fmt.Sprint(stranger.sight.Load().Problems), "another key") })
	time.Sleep(5 * time.Second)
	l.undisturbed(m)
	for i := range m {
		l.renumber(m[i], 101+i)
	}
	l.await("all moved while running", func() bool {
		return groups(m)() && m[0].reaches(m[1], "10.0.0.102") && m[1].reaches(m[2], "10.0.0.103") && m[2].reaches(m[0], "10.0.0.101")
	})
	for i := range m {
		stop(m[i].cmd)
		l.renumber(m[i], 201+i)
	}
	l.start(m...)
	l.await("all restarted at other addresses", groups(m, l.machines[3:]))
}

func TestNamespacesSeveralInterfaces(t *testing.T) {
	l := newLAN(t, 2, true)
	m := l.machines
	l.ip(l.hub, "link set m1 master island")
	l.start(m...)
	time.Sleep(5 * time.Second)
	l.ip(m[0].namespace, "link add cable up type veth peer cable netns %s", m[1].namespace)
	for i := range m {
		l.ip(m[i].namespace, "address add 169.254.7.%d/16 dev cable", i+1)
		l.ip(m[i].namespace, "link set cable up")
	}
	l.await("they met by a cable that came later", groups(m))
	l.ip(l.hub, "link set m1 master switch")
	time.Sleep(time.Second)
	l.undisturbed(m)
	l.ip(m[0].namespace, "link delete cable")
	l.await("they met by the switch", func() bool { return m[0].reaches(m[1], "10.0.0.2") && m[1].reaches(m[0], "10.0.0.1") })
}

func TestNamespacesWithoutUDP(t *testing.T) {
	l := newLAN(t, 3, false)
	for _, m := range l.machines {
		l.ip(m.namespace, "rule add ipproto udp blackhole")
	}
	m := l.form()
	time.Sleep(3 * time.Second)
	l.undisturbed(m)
	l.ip(l.hub, "link set m2 master island")
	l.await("a node that was cut off was lost", groups(m[:2], m[2:]))
}

func TestNamespacesBusyCoresAndPauses(t *testing.T) {
	l := newLAN(t, 3, true)
	m := l.form()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	var hogs []*exec.Cmd
	for range 16 {
		hogs = append(hogs, exec.CommandContext(ctx, "sh", "-c", "while :; do :; done"))
		check(t, hogs[len(hogs)-1].Start())
	}
	for _, hog := range hogs {
		_ = hog.Wait()
	}
	check(t, m[0].cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(3 * beat)
	check(t, m[0].cmd.Process.Signal(syscall.SIGCONT))
	time.Sleep(2 * time.Second)
	l.undisturbed(m)
}

var many = flag.Int("nodes", 32, "how many nodes TestManyNodes starts")

// TestManyNodes needs a machine that does nothing else. It also logs the idle cost.
func TestManyNodes(t *testing.T) {
	l := newLAN(t, *many, true)
	m := l.machines
	for i := range m { // one machine does all their handshakes
		l.start(m[i])
		await(t, "one more joined", groups(m[:i+1]))
	}
	idle := func(what string, m *machine) {
		const span = 10 * time.Second
		time.Sleep(3 * time.Second)
		p, err := process.NewProcess(int32(m.cmd.Process.Pid))
		check(t, err)
		percent, err := p.Percent(span)
		check(t, err)
		memory, err := p.MemoryInfo()
		check(t, err)
		t.Logf("%s: %.1f%% of a core, %d MB", what, percent, memory.RSS>>20)
	}
	idle("among all", m[1])
	l.undisturbed(m)
	for range 3 {
		last := m[len(m)-1]
		m = m[:len(m)-1]
		l.ip(l.hub, "link set %s nomaster", last.Name)
		l.await("one was lost", groups(m, []*machine{last}))
		time.Sleep(time.Second)
	}
	l.undisturbed(m)
	for _, other := range m[1:] {
		stop(other.cmd)
	}
	idle("missing all", m[0])
}
