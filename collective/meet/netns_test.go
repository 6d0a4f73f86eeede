//go:build netns && linux

package meet

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"exoc/internal/testnet"
)

var program = flag.String("exoc", "../../exoc", "the program that runs in network namespaces")

// network is machines with shaped links. In a star each has one to a switch, and in a ring one to each neighbour, with no routes.
type network struct {
	*testing.T
	names   []string
	devices []string
	place   func(rank int) []string // a launcher's variables
}

func (n *network) raise(name, device, address string) {
	testnet.Run(n, "ip -n %s address add %s/24 dev %s", name, address, device)
	testnet.Shape(n, name, device, 100, 32)
	testnet.Run(n, "ip -n %s link set %s up", name, device)
}

func newNetwork(t *testing.T, shape string, size int) *network {
	n := &network{T: t}
	for range size {
		n.names = append(n.names, testnet.Namespace(n))
	}
	if shape == "star" {
		hub := testnet.Namespace(n)
		testnet.Run(n, "ip -n %s link add switch up type bridge", hub)
		for rank, name := range n.names {
			testnet.Run(n, "ip -n %s link add port%d up master switch type veth peer wire netns %s", hub, rank, name)
			n.raise(name, "wire", fmt.Sprint("10.0.0.", rank+1))
		}
		n.devices, n.place = []string{"wire"}, func(rank int) []string {
			return []string{fmt.Sprint("EXOC_RANK=", rank), fmt.Sprint("EXOC_RANKS=", size), "EXOC_COORDINATOR=10.0.0.1:32323"}
		}
		return n
	}
	var ring [][]string
	for rank, name := range n.names {
		before := n.names[(rank+size-1)%size]
		testnet.Run(n, "ip -n %s link add west type veth peer east netns %s", name, before)
		n.raise(name, "west", fmt.Sprintf("10.0.%d.1", rank))
		n.raise(before, "east", fmt.Sprintf("10.0.%d.2", rank))
		ring = append(ring, []string{fmt.Sprintf("10.0.%d.1:32323", rank)})
	}
	listed, _ := json.Marshal(ring)
	hostfile := n.file("hosts.json", string(listed))
	n.devices, n.place = []string{"west", "east"}, func(rank int) []string {
		return []string{fmt.Sprint("MLX_RANK=", rank), "MLX_HOSTFILE=" + hostfile}
	}
	return n
}

func (n *network) file(name, content string) string {
	path := filepath.Join(n.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		n.Fatal(err)
	}
	return path
}

// process is one `exoc run`.
type process struct {
	*exec.Cmd
	answered chan struct{} // closed on its first line of output, or its end
	wait     func() (complaint string, at time.Time)
}

// launch starts ranks that would answer prompts for many minutes.
func (n *network) launch(key, split string) (ranks []*process) {
	prompts := n.file("prompts.jsonl", strings.Repeat(`{"prompt": "Once upon a time"}`+"\n", 5000))
	for rank, name := range n.names {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		p := &process{answered: make(chan struct{}), Cmd: exec.CommandContext(ctx, "ip", "netns", "exec", name, *program,
			"run", "../../testdata/models/llama-f32", "--raw", "--prompts", prompts, "--max-tokens", "20", "--threads", "1", "--split", split)}
		var complaint strings.Builder
		p.Env, p.Stderr = append(n.place(rank), "EXOC_KEY="+key, "EXOC_DEVICE=cpu", "EXOC_HOME="+n.TempDir()), &complaint
		out, _ := p.StdoutPipe()
		if err := p.Start(); err != nil {
			n.Fatal(err)
		}
		p.wait = sync.OnceValues(func() (string, time.Time) {
			lines := bufio.NewScanner(out)
			lines.Scan()
			for close(p.answered); lines.Scan(); {
			}
			_ = p.Wait()
			return strings.TrimSpace(complaint.String()), time.Now()
		})
		go p.wait()
		n.Cleanup(func() {
			cancel()
			p.wait()
		})
		ranks = append(ranks, p)
	}
	return ranks
}

func (p *process) checkEnd(t *testing.T, rank int, since time.Time, want string) {
	complaint, at := p.wait()
	took, last := at.Sub(since), complaint[strings.LastIndex(complaint, "\n")+1:]
	if t.Logf("after %v rank %d says: %s", took.Round(time.Millisecond), rank, complaint); !strings.Contains(last, want) ||
		took < 0 || took > noticeLimit || p.ProcessState.ExitCode() != 1 {
		t.Errorf("rank %d ends with %v; want a failure within %v that says %q", rank, p.ProcessState, noticeLimit, want)
	}
}

func TestRunInNamespaces(t *testing.T) {
	for _, tc := range []struct {
		fault, shape, split string
		size, victim        int
	}{
		{"cut", "star", "tensor", 3, 2},
		{"cut", "star", "pipeline", 2, 0},
		{"cut", "ring", "tensor", 4, 1},
		{"stop", "ring", "tensor", 4, 0},
		{"stop", "star", "pipeline", 3, 1},
		{"kill", "ring", "tensor", 5, 3},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			n := newNetwork(t, tc.shape, tc.size)
			ranks := n.launch(testKey, tc.split)
			<-ranks[0].answered
			start := time.Now()
			switch victim := ranks[tc.victim].Process; tc.fault {
			case "kill":
				_ = victim.Kill()
			case "stop":
				_ = victim.Signal(syscall.SIGSTOP)
			case "cut":
				for _, device := range n.devices {
					testnet.Run(n, "ip -n %s link set %s down", n.names[tc.victim], device)
				}
			}
			for rank, p := range ranks {
				if rank != tc.victim {
					p.checkEnd(t, rank, start, fmt.Sprintf("rank %d %s", tc.victim, map[bool]string{true: "died", false: "has been silent"}[tc.fault == "kill"]))
				}
			}
		})
	}
}

func TestNoKeyInNamespaces(t *testing.T) {
	for _, shape := range []string{"star", "ring"} {
		n := newNetwork(t, shape, 2)
		start := time.Now()
		for rank, p := range n.launch("", "tensor") {
			p.checkEnd(t, rank, start, "openssl rand")
		}
	}
}

func TestOtherUserIsRefused(t *testing.T) {
	listener, err := listenUnix(socket(fmt.Sprint(t.Name(), os.Getpid())))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	called := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that this user ends with the thread
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, 65534, 65534, 65534); errno != 0 {
			called <- errno
			return
		}
		conn, err := net.Dial("unix", listener.Addr().String())
		if err == nil {
			err = conn.Close()
		}
		called <- err
	}()
	if err := <-called; err != nil {
		t.Fatal(err)
	}
	conn, err := listener.Accept()
	if err == nil {
		err = (&meeting{ctx: t.Context()}).attend(conn, func() (func(), error) { return nil, nil })
	}
	checkError(t, err, -1, "belongs to user 65534")
}
