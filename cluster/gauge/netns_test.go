//go:build netns && linux

package gauge

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"exoc/cluster/members"
	"exoc/cluster/place"
	"exoc/internal/testnet"
)

const nodeVariable = "EXOC_TEST_GAUGE"

// TestNode is a node in a namespace. It writes its key, and then its machine whenever it is sent a line.
func TestNode(t *testing.T) {
	var c members.Config
	words := strings.Fields(os.Getenv(nodeVariable))
	if len(words) == 0 {
		return
	} else if c.Dir, c.Name = t.TempDir(), words[0]; len(words) > 1 {
		c.Join, c.Peers = words[1], words[2:]
	}
	n := startNode(t, c, small, false)
	fmt.Println(n.key())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if err := json.NewEncoder(os.Stdout).Encode(n.Machine()); err != nil {
			t.Fatal(err)
		}
	}
}

// measureIn starts a node in each namespace, and returns their machines once each has links to all others.
func measureIn(t *testing.T, names []string) []place.Machine {
	var looks []func() place.Machine
	joining := ""
	for _, name := range names {
		cmd := exec.Command("ip", "netns", "exec", name, os.Args[0], "-test.run=^TestNode$")
		cmd.Env, cmd.Stderr = append(os.Environ(), nodeVariable+"="+name+joining), os.Stderr
		input, _ := cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
		lines := bufio.NewReader(output)
		key, _ := lines.ReadString('\n')
		joining = " " + key + " 10.0.0.1"
		looks = append(looks, func() place.Machine {
			var m place.Machine
			_, _ = io.WriteString(input, "\n")
			if line, _ := lines.ReadBytes('\n'); json.Unmarshal(line, &m) != nil {
				t.Fatalf("%s says %s", name, line)
			}
			return m
		})
	}
	began, machines := time.Now(), make([]place.Machine, len(names))
	for i, look := range looks {
		eventually(t, names[i]+" has measured all", func() bool {
			time.Sleep(20 * time.Millisecond)
			machines[i] = look()
			return machines[i].Bandwidth > 0 && len(slices.CompactFunc(slices.Clone(machines[i].Links), func(a, b place.Link) bool { return a.To == b.To })) == len(names)-1
		})
	}
	t.Logf("%d nodes took %v", len(names), time.Since(began))
	return machines
}

func wantLink(t *testing.T, from place.Machine, address, leavesBy string, megabits int) {
	t.Helper()
	const payload = 1448.0 / 1514 // of each frame
	i := slices.IndexFunc(from.Links, func(l place.Link) bool { return l.Address == address })
	if i < 0 {
		t.Fatalf("there is no link to %s among %+v", address, from.Links)
	}
	l := from.Links[i]
	share := l.Bandwidth / (float64(megabits) * 1e6 / 8 * payload)
	t.Logf("to %s: %.3f of %d Mb/s, %v", address, share, megabits, l.Latency)
	if l.Interface != leavesBy || l.Problem != "" || l.Latency <= 0 || math.Abs(share-1) > 0.1 {
		t.Errorf("the link is %+v, want %d Mb/s by %s", l, megabits, leavesBy)
	}
}

func TestNamespacesWithShapedLinks(t *testing.T) {
	rates := []int{10, 100, 1000}
	for _, burst := range []int{32, 1024} {
		t.Run(fmt.Sprintf("senders with a burst of %d KB", burst), func(t *testing.T) {
			names, _ := testnet.Star(t, len(rates))
			for i, name := range names {
				testnet.Shape(t, name, "wire", rates[i], burst)
			}
			for i, m := range measureIn(t, names) {
				wantLink(t, m, fmt.Sprint("10.0.0.", (i+1)%3+1), "wire", rates[i])
				wantLink(t, m, fmt.Sprint("10.0.0.", (i+2)%3+1), "wire", rates[i])
			}
		})
	}
	t.Run("a switch that drops", func(t *testing.T) {
		names, hub := testnet.Star(t, len(rates))
		for i, rate := range rates {
			testnet.Shape(t, hub, fmt.Sprint("port", i), rate, 64)
		}
		for i, m := range measureIn(t, names) {
			for _, to := range []int{(i + 1) % 3, (i + 2) % 3} {
				wantLink(t, m, fmt.Sprint("10.0.0.", to+1), "wire", rates[to])
			}
		}
	})
}

func TestNamespacesWithTwoInterfaces(t *testing.T) {
	names, _ := testnet.Star(t, 2)
	testnet.Run(t, "ip -n %s link add cable type veth peer cable netns %s", names[0], names[1])
	for i, name := range names {
		testnet.Run(t, "ip -n %s address add 10.0.1.%d/24 dev cable", name, i+1)
		testnet.Run(t, "ip -n %s link set cable up", name)
		testnet.Shape(t, name, "wire", 50, 32)
		testnet.Shape(t, name, "cable", 2500, 1024)
	}
	testnet.Run(t, "ip -n %s address add 10.0.2.2/24 dev wire", names[1]) // the other has no route to it
	for i, m := range measureIn(t, names) {
		wantLink(t, m, fmt.Sprint("10.0.0.", 2-i), "wire", 50)
		wantLink(t, m, fmt.Sprint("10.0.1.", 2-i), "cable", 2500)
		if m.Links[0].Interface != "cable" || slices.ContainsFunc(m.Links, func(l place.Link) bool { return l.Address == "10.0.2.2" }) {
			t.Errorf("the links are %+v", m.Links)
		}
	}
}

func TestNamespacesWithAFirewall(t *testing.T) {
	names, _ := testnet.Star(t, 2)
	// Every packet from the second is lost, unless it is to or from a node's own port.
	testnet.Run(t, "ip -n %s rule add priority 1 sport 52414 lookup main", names[1])
	testnet.Run(t, "ip -n %s rule add priority 2 dport 52414 lookup main", names[1])
	testnet.Run(t, "ip -n %s rule add priority 3 ipproto tcp sport 1024-65534 prohibit", names[1])
	for _, m := range measureIn(t, names) {
		if l := m.Links[0]; !strings.Contains(l.Problem, "ranks meet") || l.Bandwidth != 0 {
			t.Errorf("the link is %+v", l)
		}
	}
}

func TestNamespacesOfALargerCluster(t *testing.T) {
	names, _ := testnet.Star(t, 12)
	for _, name := range names {
		testnet.Shape(t, name, "wire", 100, 64)
	}
	for _, m := range measureIn(t, names) {
		for _, l := range m.Links {
			if l.Problem != "" || l.Bandwidth < 10e6 || l.Bandwidth > 13e6 {
				t.Errorf("a link of 100 Mb/s is %+v", l)
			}
		}
	}
}
