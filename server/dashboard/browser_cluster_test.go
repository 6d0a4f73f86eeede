//go:build browser

package dashboard

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const apiKey = "the-api-key"

// node is a real `exoc serve` on loopback, with a home of its own and no hub.
type node struct {
	t               *testing.T
	exoc, home, url string
	process         *os.Process
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func (n node) command(arguments ...string) *exec.Cmd {
	cmd := exec.Command(n.exoc, arguments...)
	cmd.Env = []string{"HOME=" + n.home, "EXO_MODELS_DIRS=" + n.home + "/models", "HF_HUB_OFFLINE=1", "EXOC_DEVICE=cpu", "EXOC_CLUSTER_LISTEN=127.0.0.1:0"}
	return cmd
}

func (n node) status(flags ...string) string {
	n.t.Helper()
	out, err := n.command(append([]string{"status"}, flags...)...).CombinedOutput()
	if err != nil {
		n.t.Fatalf("exoc status: %v\n%s", err, out)
	}
	return string(out)
}

func startNode(t *testing.T, exoc, name string, flags ...string) node {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, free.Close())
	n, log := node{t: t, exoc: exoc, home: t.TempDir(), url: fmt.Sprint("http://", free.Addr())}, new(strings.Builder)
	cmd := n.command(append([]string{"serve", "--name", name, "--listen", free.Addr().String(), "--api-key", apiKey, "--threads", "1"}, flags...)...)
	cmd.Stderr = log
	check(t, cmd.Start())
	n.process = cmd.Process
	t.Cleanup(func() {
		_ = n.process.Signal(syscall.SIGTERM) // it may have been killed
		if err := cmd.Wait(); t.Failed() {
			t.Logf("%s ended with %v:\n%s", name, err, log)
		}
	})
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		response, err := http.Get(n.url + "/health")
		if err == nil {
			check(t, response.Body.Close())
			return n
		} else if time.Since(start) > 30*time.Second {
			t.Fatal(err)
		}
	}
}

func TestABrowserOnRealNodes(t *testing.T) {
	exoc := filepath.Join(t.TempDir(), "exoc")
	if out, err := exec.Command("go", "build", "-o", exoc, "exoc").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Run("it launches a model, chats and watches a node fail", func(t *testing.T) { testCluster(t, exoc) })
	t.Run("it edits a picture", func(t *testing.T) { testEditing(t, exoc) })
}

func testCluster(t *testing.T, exoc string) {
	first := startNode(t, exoc, markup)
	check(t, os.CopyFS(first.home+"/models/org--tiny", os.DirFS("../../testdata/models/llama-f32")))
	b := openTab(t, first.url)

	b.typeIn("#key", "wrong\r")
	b.await(`text("#wrong-key")`)
	b.typeIn("#key", apiKey+"\r")
	b.await(`text("#picture").includes("exoc status --join") && text("#machines tbody th div") === x`, markup)

	_, flags, _ := strings.Cut(first.status("--join"), "serve")
	others := map[string]node{}
	for _, name := range []string{"second", "third"} {
		others[name] = startNode(t, exoc, name, strings.Fields(flags)...)
	}
	b.await(`$$(".machine").length === 3`)

	b.click("#open-picker")
	b.await(`text("#models").includes("tiny")`)
	b.typeIn("#search", "org tiny\r")
	b.eval(`($("[name=nodes]").value = 2, $("#wish").dispatchEvent(new Event("input")))`)
	b.await(`$$("#preview .ranks tr").length === 2 && $("#preview .why li")`)
	b.click(`[aria-label="Download: second"]`)
	b.await(`/second\s*All/.test(text("#copies"))`)
	b.click(`[aria-label="Delete: second"]`)
	b.click("#question .danger")
	b.await(`/second\s*Not here/.test(text("#copies"))`)
	b.click("#launch")
	b.await(`$$(".instance .ranks .state.good").length === 2 && $$(".shard").length === 2 && /b\/s.* local/.test(text(".label"))`)

	// The tiny model's words mean nothing, but it obeys a grammar.
	b.eval(`window.fetch = ((fetch) => (path, how) => fetch(path, path.startsWith("v1") ? {...how, body: JSON.stringify({...JSON.parse(how.body),
		response_format: {type: "json_schema", json_schema: {name: "reply", schema: {const: x}}}})} : how))(fetch)`, "**hi** "+markup)
	chat := func(replies int) {
		b.typeIn("#prompt", "Hello\r")
		b.await(`$$(".assistant footer").filter((f) => /tok\/s · \d+ tokens/.test(f.textContent)).length === x`, replies)
		same(t, "the reply", `"hi `+markup+`",hi`, b.eval(`[text(".assistant:last-child p"), text(".assistant:last-child strong")]`))
	}
	chat(1)

	victim := b.eval(`$$(".instance .ranks th").map((th) => th.textContent).find((name) => name !== x)`, markup)
	b.typeIn("#prompt", "half a thought")
	b.eval(`$("#prompt").setSelectionRange(2, 6)`)
	check(t, others[victim].process.Kill())
	b.await(`text(".machine.lost .name") === x && text("#problems").includes("Lost: " + x)`, victim)
	b.await(`text(".instance").includes("Mended") && $$(".instance .ranks .state.good").length === 2 && !text(".instance .ranks").includes(x)`, victim)
	same(t, "focus and selection", "prompt,2,6", b.eval(`[document.activeElement.id, $("#prompt").selectionStart, $("#prompt").selectionEnd]`))
	chat(2)
	b.hasOnlyText()

	status := first.status()
	for _, want := range []string{markup, "lost", "org/tiny: ready", "rank 1", "last failure"} {
		if !strings.Contains(status, want) {
			t.Errorf("exoc status lacks %q:\n%s", want, status)
		}
	}

	b.click(`.instance [aria-label^="Delete"]`)
	b.click("#question .danger")
	b.await(`text("#instances").includes("No model is running") && !$(".shard")`)
}

func testEditing(t *testing.T, exoc string) {
	n := startNode(t, exoc, "only")
	check(t, os.MkdirAll(n.home+"/models", 0o700), exec.Command("cp", "-RL", "../../testdata/images/pipelines/Qwen-Image-Edit-2509", n.home+"/models/org--edit").Run())
	b := openTab(t, n.url)
	b.typeIn("#key", apiKey+"\r")
	b.await(`$(".machine")`)
	b.click("#open-picker")
	b.await(`text("#models").includes("org")`)
	b.typeIn("#search", "org edit images\r")
	b.await(`text("#preview").includes("Predicted step")`)
	b.click("#launch")
	b.click(`.instance [aria-label^="Make pictures"]`)
	b.await(`$(".add")?.checkVisibility() && $("#chat-model").hidden`)

	b.eval(`new OffscreenCanvas(30, 20).getContext("2d").canvas.convertToBlob().then((blob) => {
		const dataTransfer = new DataTransfer();
		dataTransfer.items.add(new File([blob], x));
		$("#images").dispatchEvent(new DragEvent("drop", {dataTransfer}));
		$("[name=size]").add(new Option("48x32", "48x32", true, true));
	})`, markup)
	b.click("#easel summary")
	b.typeIn("[name=seed]", "7")
	b.typeIn("[name=num_inference_steps]", "3")
	b.typeIn("#image-prompt", markup+"\r")
	b.await(`$("#gallery img")?.naturalWidth === 48 && text("#gallery small").includes("3 steps · seed\u00a07") && text("#gallery p") === x && $("#gallery button")`, markup)

	b.eval(`($("[name=size]").add(new Option("192x192", "192x192", true, true)), $("[name=num_inference_steps]").value = 100, $("[name=partial_images]").value = 99)`)
	b.click("#paint")
	b.await(`$("#gallery [aria-busy=true] img") && text("#gallery [aria-busy=true]").includes("of 100")`)
	b.click("#paint")
	b.await(`text("#gallery figure:last-child").includes("cancelled") && text("#paint") === "Edit"`)
	b.hasOnlyText()
}
