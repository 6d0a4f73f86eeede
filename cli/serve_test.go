package cli

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/shirou/gopsutil/v4/process"
)

func TestServeDrainsOnSIGTERM(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	t.Setenv("EXOC_API_KEY", "secret")
	cmd := exocProcess(t, "serve TINY --listen 127.0.0.1:0 --shards 2")
	cmd.Stderr = nil
	logs, err := cmd.StderrPipe()
	check(t, err, cmd.Start())
	url, found := "", false
	for lines := bufio.NewScanner(logs); !found && lines.Scan(); {
		_, url, found = strings.Cut(lines.Text(), "url=")
	}
	request, err := http.NewRequest(http.MethodPost, url+"/v1/completions", strings.NewReader(`{"prompt": "a", "max_tokens": 400, "ignore_eos": true, "stream": true}`))
	check(t, err)
	request.Header.Set("Authorization", "Bearer secret")
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	for _, child := range childrenOf(t, cmd) { // as systemd does
		check(t, child.Terminate())
	}
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	_, _ = io.Copy(io.Discard, logs)
	if check(t, err, cmd.Wait()); !strings.Contains(string(body), `"completion_tokens":400`) || !strings.HasSuffix(string(body), "[DONE]\n\n") {
		t.Errorf("the stream ends in %s", body[max(len(body)-300, 0):])
	}
}

func TestCtrlCEndsADrainAtOnce(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	cmd := exocProcess(t, "serve --listen 127.0.0.1:0 --drain 1s")
	cmd.Stderr = nil
	logs, err := cmd.StderrPipe()
	check(t, err, cmd.Start())
	lines := bufio.NewScanner(logs)
	lines.Scan()
	_, address, _ := strings.Cut(lines.Text(), "url=http://")
	slow, err := net.Dial("tcp", address) // a request whose body never comes holds up the drain
	check(t, err)
	defer slow.Close()
	_, err = io.WriteString(slow, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n")
	check(t, err)
	_, err = slow.Read(make([]byte, 1))
	check(t, err, cmd.Process.Signal(syscall.SIGTERM))
	lines.Scan()
	check(t, cmd.Process.Signal(syscall.SIGINT))
	if err := cmd.Wait(); fmt.Sprint(err) != "signal: interrupt" {
		t.Errorf("the server ends with %v", err)
	}
}

// startNode returns the API's URL, what the node said before it served, and a way to stop it.
func startNode(t *testing.T, line string, variables ...string) (url, said string, stop func()) {
	cmd := exocProcess(t, "serve --api-port 0")
	cmd.Args = append(cmd.Args, strings.Fields(strings.Replace(line, "TINY", tiny, 1))...) // a key may hold a _
	cmd.Env, cmd.Stderr = append(cmd.Env, variables...), nil
	logs, err := cmd.StderrPipe()
	check(t, err, cmd.Start())
	found := false
	for lines := bufio.NewScanner(logs); !found && lines.Scan(); said += lines.Text() + "\n" {
		_, url, found = strings.Cut(lines.Text(), "url=")
	}
	if !found {
		t.Fatalf("%s ends with %v: %s", line, cmd.Wait(), said)
	}
	stop = sync.OnceFunc(func() {
		check(t, cmd.Process.Signal(syscall.SIGTERM))
		_, _ = io.Copy(io.Discard, logs)
		check(t, cmd.Wait())
	})
	return url, said, stop
}

// useEveryAPI ends by unloading the model.
func useEveryAPI(t *testing.T, url string) {
	const chat = `"messages": [{"role": "user", "content": "Q"}], "max_tokens": 3`
	for _, tc := range [][3]string{
		{"/v1/completions", `"prompt": "a", "max_tokens": 3, "ignore_eos": true`, `"completion_tokens":3`},
		{"/v1/chat/completions", chat + `, "stream": true, "response_format": {"type": "json_object"}`, "[DONE]"},
		{"/v1/responses", `"input": "Q", "max_output_tokens": 16`, `"output_tokens"`},
		{"/v1/embeddings", `"input": "Q"`, `"embedding":[`},
		{"/v1/messages", chat + `, "stream": true`, "message_stop"},
		{"/api/show", `"verbose": false`, `"family":"llama"`},
		{"/api/generate", `"prompt": "Q", "options": {"num_predict": 2}, "keep_alive": 0`, `"done":true`},
		{"/v1/models/llama-f32", "", `"loaded":false`},
	} {
		request, err := http.NewRequest(map[bool]string{true: "GET", false: "POST"}[tc[1] == ""], url+tc[0], strings.NewReader(`{"model": "llama-f32", `+tc[1]+"}"))
		check(t, err)
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		if check(t, err, response.Body.Close()); !strings.Contains(string(body), tc[2]) {
			t.Errorf("%s gives %s", tc[0], body)
		}
	}
}

func TestServeNeedsNoHomeThatItCanWrite(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace.json")
	url, said, stop := startNode(t, "TINY --max-memory 2GB --trace "+trace, "EXOC_HOME=/dev/null/home", "EXOC_CLUSTER_LISTEN=127.0.0.1:0")
	useEveryAPI(t, url)
	if stop(); !strings.Contains(said, "stays alone") || strings.Contains(said, "--join") || traced(t, trace)["op0"] == 0 {
		t.Errorf("it says %s", said)
	}
}

func TestANodeJoinsByTheLineThatTheFirstPrints(t *testing.T) {
	first := []string{"EXOC_HOME=" + t.TempDir(), "EXOC_CLUSTER_LISTEN=127.0.0.1:0"}
	_, said, stopFirst := startNode(t, "TINY", first...)
	line := regexp.MustCompile(`(?m)^exoc serve (--join .*)$`).FindStringSubmatch(said)
	if line == nil {
		t.Fatalf("it says %s", said)
	}
	url, second, stopSecond := startNode(t, line[1], "EXOC_HOME="+t.TempDir(), "EXOC_CLUSTER_LISTEN=127.0.0.1:0")
	useEveryAPI(t, url)
	stopSecond()
	stopFirst()
	_, again, stopFirst := startNode(t, "", first...)
	if stopFirst(); strings.Contains(second+again, "--join") {
		t.Errorf("nodes that have peers say %s", second+again)
	}
}

// systemd names the journal by its device and inode. Processes whose output goes elsewhere may inherit the variable.
func TestTheKeyStaysOutOfTheJournal(t *testing.T) {
	for _, journal := range []bool{true, false} {
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		check(t, err)
		info, err := log.Stat()
		check(t, err)
		stream := info.Sys().(*syscall.Stat_t)
		t.Setenv("JOURNAL_STREAM", fmt.Sprint(stream.Dev, ":", stream.Ino, when(!journal, "0")))
		invite(log, "exoc serve --join secret")
		said, err := os.ReadFile(log.Name())
		if check(t, err, log.Close()); strings.Contains(string(said), "secret") == journal {
			t.Errorf("with the journal %v it says %q", journal, said)
		}
	}
}

func TestBadServeCommands(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	t.Setenv("EXOC_API_KEY", "")
	for line, want := range map[string]string{
		"serve --listen :0": "needs a key", "serve --listen 127.0.0.1": "such as 127.0.0.1:52415", "serve --allow-origin *": "not an origin",
		"serve --queue 0": "--queue is 0", "serve --drain 0s": "--drain", "serve --kv f64": "f64", "serve a b": "arguments (2)",
		"serve ./nope --listen 127.0.0.1:0": "does not exist", "serve --cache 64 --context 65": "does not fit a cache of 64",
		"serve --api-port 1 --listen 127.0.0.1:0": "leave one out", "serve --api-port 65536": "0 to 65535", "serve --max-memory 24": "such as 24GiB",
		"serve --max-memory lots": "such as 24GiB", "serve --join _": "--join is empty", "serve --draft self": "name it",
	} {
		exoc("", line).refused(t, want)
	}
}

func childrenOf(t *testing.T, cmd *exec.Cmd) []*process.Process {
	children, err := (&process.Process{Pid: int32(cmd.Process.Pid)}).Children()
	check(t, err)
	return children
}
