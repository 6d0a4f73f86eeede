package server

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"exoc/engine/native"
)

// variedChat returns one of many chats, short of its last brace. They start alike in many ways, and each samples in its own.
func variedChat(i int) string {
	settings := []string{
		`"temperature": 0`, `"temperature": 1.5, "top_k": 20`, `"top_p": 0.8, "repetition_penalty": 1.3`, `"temperature": 1, "min_p": 0.1, "presence_penalty": 1`,
		`"temperature": 1, "response_format": {"type": "json_object"}`, `"temperature": 1, "n": 2, "logit_bias": {"70": 3}, "stop": "the"`,
	}[i%6]
	text := strings.Repeat("SYSTEM", i%3*6) + strings.Repeat(fmt.Sprint("Q", i%7), 1+i%5)
	return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "seed": %d, "max_tokens": %d, "logprobs": true, %s`, text, i, 5+i*7%40, settings)
}

// chatsAlone runs each on a server that has seen nothing else, and has no node. Their choices have every token, with its log probability.
func chatsAlone(t *testing.T, u setUp, count int, chat func(int) string) (want []string) {
	u.node, u.options.Hub = false, emptyHub(t)
	for i := range count {
		s := u.start(t)
		got := s.do("POST /v1/chat/completions", chat(i)+"}")
		if want = append(want, got.at("choices")); got.status != 200 {
			t.Fatalf("%s: got %+v", chat(i), got)
		}
		s.stop()
	}
	return want
}

func checkSixteenAtOnce(t *testing.T, u setUp, chat func(int) string) {
	want, s := chatsAlone(t, u, 16, chat), u.start(t)
	for _, cache := range []string{"cold", "warm"} {
		var clients sync.WaitGroup
		for i := range want {
			clients.Go(func() {
				if got := s.do("POST /v1/chat/completions", chat(i)+"}"); got.at("choices") != want[i] {
					t.Errorf("chat %d with a %s cache gives\n%s, and alone\n%s", i, cache, got.at("choices"), want[i])
				}
			})
		}
		clients.Wait()
	}
	if s.metric("exoc_cached_tokens_total") == "0" {
		t.Error("nothing was reused")
	}
}

func TestSixteenAtOnceEqualTheirSoloRuns(t *testing.T) {
	for _, o := range []native.Options{{}, {Shards: 2}, {Shards: 2, Split: "pipeline"}} {
		t.Run(fmt.Sprint(o.Shards, o.Split), func(t *testing.T) {
			o.Threads, o.Sequences = 1, 32
			checkSixteenAtOnce(t, setUp{model: tinyModels + "llama-gguf-q4_0/model.gguf", options: o, node: true}, variedChat)
		})
	}
}

func liveHeap() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

// TestMain looks for goroutines that are left.
func TestASoakLeavesNothingWrongOrLeaked(t *testing.T) {
	const clients, chats = 64, 42
	u := setUp{model: tiny, options: native.Options{Threads: 1, Sequences: 64, Cache: 192, Context: 128}}
	want, s := chatsAlone(t, u, chats, variedChat), u.start(t)
	one := func(noise *rand.Rand) {
		i := noise.IntN(chats)
		switch body := variedChat(i); noise.IntN(10) {
		case 0:
			if got := s.do("POST /v1/chat/completions", body[:noise.IntN(len(body))]); got.status != 400 {
				t.Errorf("a cut body gets %+v", got)
			}
		case 1:
			if got := s.do("POST /v1/completions", `{"prompt": "`+strings.Repeat("A", 128+i)+`"}`); got.status != 400 ||
				!strings.Contains(got.body, fmt.Sprintf("its %d tokens leave no room for a reply in a context of 128", 128+i)) {
				t.Errorf("a long prompt gets %+v", got)
			}
		case 2, 3:
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/chat/completions", strings.NewReader(body+`, "stream": true}`))))
			must(0, err)
			defer response.Body.Close()
			_, _ = io.CopyN(io.Discard, response.Body, noise.Int64N(2000))
		default:
			if got := s.do("POST /v1/chat/completions", body+"}"); got.at("choices") != want[i] {
				t.Errorf("chat %d gives %.300s, and alone %.300s", i, got.body, want[i])
			}
		}
	}
	round := func(number, requests int) uint64 {
		var all sync.WaitGroup
		for client := range clients {
			all.Go(func() {
				noise := rand.New(rand.NewPCG(uint64(number), uint64(client)))
				for range requests / clients {
					one(noise)
				}
			})
		}
		all.Wait()
		eventually(t, "all pages and places are free", func() bool {
			s.mutex.Lock()
			idle := s.queued == 0 && len(s.underWay) == 0
			s.mutex.Unlock()
			return idle && s.metric("exoc_kv_held_tokens")+s.metric("exoc_replies_running")+s.metric("exoc_replies_waiting") == "000"
		})
		s.logs.Lock()
		s.logs.Buffer = bytes.Buffer{}
		s.logs.Unlock()
		return liveHeap()
	}
	requests := 1536
	if testing.Short() {
		requests = 128
	}
	early, late := round(1, requests/3), round(2, requests)
	if t.Logf("the heap holds %d bytes and then %d; %s preemptions", early, late, s.metric("exoc_preemptions_total")); late > early+500_000 || s.metric("exoc_preemptions_total") == "0" {
		t.Error("it grew, or the cache was never short")
	}
}

// checkSchemas samples 200 replies at a high temperature, and has another library judge them.
func checkSchemas(t *testing.T, s *testServer, maxTokens int) {
	var schemas map[string]json.RawMessage
	must(0, json.Unmarshal(must(os.ReadFile("../engine/grammar/testdata/schemas.json")), &schemas))
	valid, each := 0, (200+len(schemas)-1)/len(schemas)
	for i, name := range slices.Sorted(maps.Keys(schemas)) {
		schema := schemas[name]
		compiler := jsonschema.NewCompiler()
		compiler.AssertFormat()
		must(0, compiler.AddResource("schema.json", must(jsonschema.UnmarshalJSON(bytes.NewReader(schema)))))
		judge := compiler.MustCompile("schema.json")
		got := s.do("POST /v1/chat/completions", fmt.Sprintf(`{"messages": [{"role": "user", "content": "Make up an example."}], "temperature": 1.2,
			"seed": %d, "n": %d, "max_tokens": %d, "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": %s}}}`, i, each, maxTokens, schema))
		for choice := range each {
			text := got.at(fmt.Sprint("choices.", choice, ".message.content"))
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
			if err == nil {
				err = judge.Validate(value)
			}
			if reason := got.at(fmt.Sprint("choices.", choice, ".finish_reason")); err != nil || reason != "stop" {
				t.Errorf("%s gives %q, ended by %s: %v %s", name, text, reason, err, got.at("error.message"))
			} else {
				valid++
			}
		}
	}
	t.Logf("%d of %d replies are valid", valid, each*len(schemas))
}

func TestSampledRepliesObeyTheirSchemas(t *testing.T) { checkSchemas(t, serveTiny(t), 2000) }
