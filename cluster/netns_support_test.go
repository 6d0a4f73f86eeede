//go:build netns && linux

package cluster

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"exoc/internal/testnet"
)

var program = flag.String("exoc", "../exoc", "the program that runs in network namespaces")

const nodeAddress, nodeURL = "127.0.0.1:52415", "http://" + nodeAddress

// lan is machines on a switch, each of which may run `exoc serve`.
type lan struct {
	testing.TB
	hub      string
	machines []*machine
}

type machine struct {
	*lan
	number          int
	namespace, home string
	before, flags   []string // of its program
	node            *exec.Cmd
	web             http.Client
}

func newLAN(t testing.TB, size int) *lan {
	names, hub := testnet.Star(t, size)
	l := &lan{TB: t, hub: hub}
	for i, name := range names {
		m := &machine{lan: l, number: i, namespace: name, home: t.TempDir(), flags: []string{"--name", fmt.Sprint("m", i), "--threads", "1", "--kv", "f32"}}
		m.web.Transport = &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return testnet.Dial(ctx, name, address)
		}}
		l.machines = append(l.machines, m)
		t.Cleanup(func() {
			left := m.processes()
			if m.kill(); t.Failed() {
				log, _ := os.ReadFile(filepath.Join(m.home, "log"))
				t.Logf("m%d, with the processes %q:\n%s", i, left, log[max(len(log)-6000, 0):])
			}
		})
	}
	return l
}

func (m *machine) command(words ...string) *exec.Cmd {
	cmd := exec.Command("ip", slices.Concat([]string{"netns", "exec", m.namespace}, m.before, []string{*program}, words)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + m.home, "EXOC_HOME=" + m.home, "EXOC_DEVICE=cpu", "HF_HUB_OFFLINE=1"}
	return cmd
}

func (m *machine) exoc(words ...string) []byte {
	m.Helper()
	var complaint strings.Builder
	cmd := m.command(words...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		m.Fatalf("m%d: exoc %v: %v\n%s", m.number, words, err, &complaint)
	}
	return out
}

func (m *machine) start(words ...string) {
	log := must(os.OpenFile(filepath.Join(m.home, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	defer log.Close()
	m.node = m.command(append(append([]string{"serve"}, m.flags...), words...)...)
	m.node.Stderr = log
	must(0, m.node.Start())
}

func (m *machine) kill() {
	if m.node != nil {
		must(0, m.node.Process.Kill())
		_, m.node = m.node.Wait(), nil
	}
}

// unplug leaves the machine's own end up, as when a switch beyond it fails.
func (m *machine) unplug() { testnet.Run(m, "ip -n %s link set port%d nomaster", m.hub, m.number) }
func (m *machine) plug()   { testnet.Run(m, "ip -n %s link set port%d master switch", m.hub, m.number) }

func (l *lan) eventually(what string, holds func() bool) {
	l.Helper()
	for began := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patient {
			l.Fatalf("it never came to %s", what)
		}
	}
}

// joinLine returns the flags that the first node prints.
func (m *machine) joinLine() (words []string) {
	m.eventually("a line to join by", func() bool {
		log, _ := os.ReadFile(filepath.Join(m.home, "log"))
		_, line, _ := strings.Cut(string(log), "\nexoc serve ")
		line, _, whole := strings.Cut(line, "\n")
		words = strings.Fields(line)
		return whole
	})
	return words
}

func (m *machine) request(method, path, body string) (status int, reply io.ReadCloser) {
	r, err := m.web.Do(must(http.NewRequestWithContext(m.Context(), method, nodeURL+path, strings.NewReader(body))))
	must(0, err)
	return r.StatusCode, r.Body
}

func (m *machine) call(method, path, body string) string {
	m.Helper()
	status, reply := m.request(method, path, body)
	defer reply.Close()
	text := string(must(io.ReadAll(reply)))
	if status != http.StatusOK {
		m.Fatalf("m%d: %s %s gives %d: %s", m.number, method, path, status, text)
	}
	return text
}

// viewVariable has a copy of the tests print the view of the node in its namespace.
const viewVariable = "EXOC_TEST_VIEW"

func init() {
	if dir := os.Getenv(viewVariable); dir != "" {
		var v View
		if node, _ := Visit(context.Background(), dir); node != nil {
			v, _ = node.View(context.Background())
		}
		must(0, sendLine(os.Stdout, v))
		os.Exit(0)
	}
}

// view is empty until the node answers.
func (m *machine) view() (v View) {
	cmd := exec.Command("ip", "netns", "exec", m.namespace, os.Args[0])
	cmd.Env = append(os.Environ(), viewVariable+"="+filepath.Join(m.home, "cluster"))
	must(0, json.Unmarshal(must(cmd.Output()), &v))
	return v
}

func (l *lan) everywhere(what string, among []*machine, holds func(View) bool) {
	l.Helper()
	for _, m := range among {
		l.eventually(fmt.Sprintf("%s on m%d", what, m.number), func() bool { return holds(m.view()) })
	}
}

func (l *lan) formed(among ...*machine) {
	l.Helper()
	l.everywhere("all nodes", among, func(v View) bool { return len(v.Live()) == len(among) })
}

func (m *machine) pids() []string {
	return strings.Fields(string(must(exec.Command("ip", "netns", "pids", m.namespace).Output())))
}

// processes returns the command line of each in the machine's namespace, but its node.
func (m *machine) processes() (all []string) {
	for _, pid := range m.pids() {
		if line, _ := os.ReadFile("/proc/" + pid + "/cmdline"); len(line) > 0 && (m.node == nil || pid != strconv.Itoa(m.node.Process.Pid)) {
			all = append(all, strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return all
}

func (m *machine) process() *process.Process {
	return must(process.NewProcess(int32(m.node.Process.Pid)))
}

// stream returns a completion's text, and its error if it ends with one. It does something after the first text.
func (m *machine) stream(meanwhile func()) (text, complaint string) {
	_, reply := m.request(http.MethodPost, "/v1/completions", `{"model": "llama-f32", "prompt": "Once upon a time", "stream": true,
		"max_tokens": 480, "seed": 3, "temperature": 0.8, "frequency_penalty": 0.1, "logit_bias": {"0": -100, "1": -100, "2": -100}}`)
	defer reply.Close()
	for lines := bufio.NewScanner(reply); lines.Scan(); {
		var chunk struct {
			Choices []struct{ Text string }
			Error   struct{ Message string }
		}
		if lines.Text() == "data: [DONE]" {
			return text, complaint
		} else if json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &chunk, json.MatchCaseInsensitiveNames(true)) != nil {
			continue
		}
		for _, c := range chunk.Choices {
			if text += c.Text; text != "" && meanwhile != nil {
				meanwhile()
				meanwhile = nil
			}
		}
		complaint += chunk.Error.Message
	}
	return text, "it broke off: " + complaint
}
