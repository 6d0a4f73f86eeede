package server

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"exoc/cluster"
	"exoc/engine"
	"exoc/engine/hub"
	"exoc/engine/native"
	"exoc/engine/op"
)

// tiny is a random model with a ChatML template that knows no tools. Requests name it tinyName.
const tinyModels, tiny, tinyName = "../testdata/models/", tinyModels + tinyName, "llama-f32"

// must is for steps whose failure leaves nothing to test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// emptyHub has no model, whatever this machine has, and no network.
func emptyHub(t *testing.T) *hub.Hub {
	for _, name := range []string{"EXOC_HOME", "HF_HUB_CACHE", "EXO_HOME", "EXO_MODELS_DIRS", "XDG_DATA_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	return must(native.NewHub())
}

// testServer listens on loopback until its test ends.
type testServer struct {
	*Server
	t    *testing.T
	url  string
	stop func() // drains it
	logs *lockedBuffer
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func (b *lockedBuffer) text() string {
	b.Lock()
	defer b.Unlock()
	return b.String()
}

// setUp describes a test's server. The zero value is a node that is alone, and has no model.
type setUp struct {
	model   string
	options native.Options
	server  Options
	// A model runs in this process, as under a launcher, unless node is set. loaded stands in for its weights.
	node   bool
	loaded *engine.Model
}

func (u setUp) start(t *testing.T) *testServer {
	t.Helper()
	s := &testServer{t: t, logs: new(lockedBuffer)}
	if u.options.Hub == nil {
		u.options.Hub = emptyHub(t)
	}
	u.options.Device, u.server.Log = "cpu", zerolog.New(s.logs)
	ctx, cancel := context.WithCancel(u.server.Log.WithContext(context.Background()))
	var models io.Closer
	if u.node || u.model == "" {
		u.server.Node = must(cluster.Start(ctx, cluster.Config{Dir: t.TempDir(), Listen: "off", Options: u.options}))
		all := NewNodeModels(ctx, u.server.Node)
		if u.server.Models, models = all, u.server.Node; u.model != "" {
			must(0, all.Start(ctx, u.model))
		}
	} else {
		if u.loaded == nil {
			u.loaded = must(native.Load(ctx, u.model, u.options))
		}
		u.server.Models, models = must(OneModel(ctx, u.options.Hub, u.model, u.loaded)), u.loaded
	}
	listener, served := must(Listen("127.0.0.1:0", "")), make(chan error)
	s.Server, s.url = must(New(u.server)), "http://"+listener.Addr().String()
	go func() { served <- s.Serve(ctx, listener) }()
	s.stop = sync.OnceFunc(func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		must(0, <-served)
		must(0, models.Close())
	})
	t.Cleanup(s.stop)
	return s
}

// serveTiny serves the real tiny model, whose words mean nothing but which obeys grammars.
func serveTiny(t *testing.T) *testServer {
	return setUp{model: tiny, options: native.Options{Threads: 1}}.start(t)
}

// serveReal serves SmolLM2-135M-Instruct, under the name "hf", for tests with the tag reference.
func serveReal(t *testing.T) *testServer {
	if os.Getenv("EXOC_MODELS") == "" {
		t.Fatal("set EXOC_MODELS to a folder that testdata/scripts/real_models.py has prepared")
	}
	return setUp{model: os.Getenv("EXOC_MODELS") + "/135m/hf", node: true}.start(t)
}

// actor is a device that says its lines after any prompt, and then ends its turn.
type actor struct {
	text *engine.Text

	mutex  sync.Mutex
	lines  []int32
	cache  map[int32]int32
	prompt []int32
	hook   func(said int) error
}

const actorContext = 8192

// serveActor serves one as tinyName, with the tiny model's tokenizer and template.
func serveActor(t *testing.T, o Options) (*testServer, *actor) {
	a, model := newActor()
	return setUp{model: tiny, server: o, loaded: model}.start(t), a
}

func newActor() (*actor, *engine.Model) {
	a := &actor{cache: map[int32]int32{}, text: must(engine.OpenText(tiny))}
	limits := op.Limits{Rows: 512, Draws: 32, Context: actorContext, Pages: 4 * actorContext / op.PageSize}
	return a, engine.NewModel(a.text, engine.NewEngine(a, limits, a.text.Tokenizer.Size()))
}

// say sets its lines. hook, if set, runs before each token with the count so far, and may wait or fail.
func (a *actor) say(lines string, hook func(said int) error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.lines, a.hook = must(a.text.Tokenizer.Encode(lines+"<|im_end|>")), hook
}

// heard returns the last prompt that it answered.
func (a *actor) heard() string {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.text.Tokenizer.Decode(a.prompt)
}

func (a *actor) Run(step *op.Step) (choices []op.Choice, err error) {
	rows := step.AppendRows(nil)
	place := func(row op.Row, position int32) int32 {
		return step.Pages[row.Table+position/op.PageSize]*op.PageSize + position%op.PageSize
	}
	for _, row := range rows {
		a.cache[place(row, row.Position)] = row.Token
	}
	for _, d := range step.Draws {
		row := rows[d.Row]
		said := int(row.Position + 1 - row.Prompt)
		a.mutex.Lock()
		if a.prompt = a.prompt[:0]; len(a.lines) == 0 {
			a.lines = []int32{a.text.EndTokens[0]}
		}
		for position := range row.Prompt {
			a.prompt = append(a.prompt, a.cache[place(row, position)])
		}
		best, hook := op.Candidate{Token: a.lines[said%len(a.lines)], Logit: 5}, a.hook
		a.mutex.Unlock()
		if hook != nil {
			if err := hook(said); err != nil {
				return nil, err
			}
		}
		choices = append(choices, op.Choice{Candidate: best, Normalizer: 5.5, Top: slices.Repeat([]op.Candidate{best}, int(max(d.Report, 0))), State: []float32{3, 4}})
	}
	return choices, nil
}

func (*actor) Close() error { return nil }

// answer is a whole reply.
type answer struct {
	status int
	header http.Header
	body   string
}

// do sends a request such as "POST /v1/messages". Headers come as names and values in turn.
func (s *testServer) do(route, body string, headers ...string) answer {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

// at returns the part of a JSON body at a path such as "choices.0.text", printed, or "<nil>".
func (a answer) at(path string) string {
	var value any
	_ = json.Unmarshal([]byte(a.body), &value)
	for name := range strings.SplitSeq(path, ".") {
		var index int
		if list, ok := value.([]any); ok && must(fmt.Sscan(name, &index)) == 1 && index < len(list) {
			value = list[index]
		} else {
			fields, _ := value.(map[string]any)
			value = fields[name]
		}
	}
	return fmt.Sprint(value)
}
