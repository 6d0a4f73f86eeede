//go:build netns && linux

// Package testnet makes networks of namespaces for tests, which need root and iproute2. They go when their test ends.
package testnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

var namespaces atomic.Int32

// Run runs a command, whose words have no spaces.
func Run(t testing.TB, format string, a ...any) {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, a...))
	if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v, which needs root and iproute2: %v\n%s", words, err, out)
	}
}

// Namespace returns the name of a new one, with only loopback.
func Namespace(t testing.TB) string {
	name := fmt.Sprintf("exoc-test-%d-%d", os.Getpid(), namespaces.Add(1))
	Run(t, "ip netns add %s", name)
	t.Cleanup(func() { Run(t, "ip netns delete %s", name) })
	Run(t, "ip -n %s link set lo up", name)
	return name
}

// Star joins machines by the bridge "switch" in hub, whose ports are port0 and so on. Each has "wire", at 10.0.0.1 and so on, and no default route.
func Star(t testing.TB, size int) (names []string, hub string) {
	hub = Namespace(t)
	Run(t, "ip -n %s link add switch up type bridge mcast_snooping 0", hub)
	for i := range size {
		names = append(names, Namespace(t))
		Run(t, "ip -n %s link add port%d up master switch type veth peer wire netns %s", hub, i, names[i])
		Run(t, "ip -n %s address add 10.0.0.%d/24 dev wire", names[i], i+1)
		Run(t, "ip -n %s link set wire up", names[i])
	}
	return names, hub
}

// Shape limits what a device sends.
func Shape(t testing.TB, name, device string, megabits, burstKB int) {
	Run(t, "tc -n %s qdisc replace dev %s root tbf rate %dmbit burst %dkb latency 50ms", name, device, megabits, burstKB)
}

// Dial connects to an IP address from within a namespace.
func Dial(ctx context.Context, name, address string) (conn net.Conn, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer home.Close()
	away, err := os.Open("/run/netns/" + name)
	if err != nil {
		return nil, err
	}
	defer away.Close()
	if err := unix.Setns(int(away.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	return conn, errors.Join(err, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
}
