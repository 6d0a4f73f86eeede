package rdma

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

type machine = func() (*library, error)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func compile(output string, arguments ...string) error {
	arguments = append(arguments, "-O1", "-o", output, "standin/devices.c", "standin/queues.c")
	if said, err := exec.Command("cc", arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, said)
	}
	return nil
}

var standIn []byte

// mac loads a copy of the stand-in for Apple's library. standin/standin.h lists the settings.
func mac(t *testing.T, settings string) machine {
	t.Helper()
	path := filepath.Join(t.TempDir(), "librdma.so")
	if standIn == nil {
		must(t, compile(path, "-shared", "-fPIC"))
		standIn, _ = os.ReadFile(path)
	}
	must(t, os.WriteFile(path, standIn, 0o700))
	t.Setenv("EXOC_STANDIN", "devices=2,"+settings)
	l, err := load(path)
	must(t, err)
	return func() (*library, error) { return l, nil }
}

// impatient is for tests that wait for a dead device.
func impatient(t *testing.T) {
	usual := patience
	patience = 150 * time.Millisecond
	t.Cleanup(func() { patience = usual })
}

// link is both ends of a connection, with what came of it.
type link struct {
	sockets [2]*net.TCPConn
	configs [2]Config
	queues  [2]*Queue
	errs    [2]error
	talks   [2]int
}

func dial(t *testing.T, host string) *link {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(host)})
	must(t, err)
	defer listener.Close()
	l := new(link)
	l.sockets[0], err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	l.sockets[1], err = listener.AcceptTCP()
	must(t, err)
	for i, socket := range l.sockets {
		t.Cleanup(func() { socket.Close() })
		l.configs[i].Talk = func(mine, theirs []byte) error {
			l.talks[i]++
			_, err := socket.Write(mine)
			if err == nil {
				_, err = io.ReadFull(socket, theirs)
			}
			return err
		}
		raw, _ := socket.SyscallConn()
		must(t, raw.Control(func(fd uintptr) { l.configs[i].Socket = int(fd) }))
	}
	return l
}

func both(do func(i int)) {
	var wait sync.WaitGroup
	wait.Go(func() { do(0) })
	wait.Go(func() { do(1) })
	wait.Wait()
}

func (l *link) connect(t *testing.T, machines ...machine) *link {
	t.Helper()
	both(func(i int) { l.queues[i], l.errs[i] = connect(l.configs[i], machines[i]) })
	for _, q := range l.queues {
		if q != nil {
			t.Cleanup(func() { q.Close() })
		}
	}
	if l.talks[0] != l.talks[1] || (l.errs[0] == nil) != (l.errs[1] == nil) {
		t.Fatalf("the ends disagree: %v talks, and the errors %q", l.talks, l.errs)
	}
	return l
}

func (l *link) pairs(t *testing.T) (a, b *pair) {
	t.Helper()
	must(t, errors.Join(l.errs[:]...))
	return l.queues[0].pair, l.queues[1].pair
}

func cable(t *testing.T, first, second string) *link {
	t.Helper()
	return dial(t, "127.0.0.1").connect(t, mac(t, first), mac(t, second))
}

func wantWords(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

func TestStandInCatchesEachBreach(t *testing.T) {
	program := filepath.Join(t.TempDir(), "breaches")
	must(t, compile(program, "standin/breaches.c"))
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("EXOC_STANDIN", "")
	cmd := exec.Command(program)
	cmd.Dir = t.TempDir() // for cores
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, said)
	}
}
