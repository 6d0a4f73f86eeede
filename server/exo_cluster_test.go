package server

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/place"
	"exoc/engine/native"
)

// The keys that these tests expect are those of exo's types, in its shared/types and api/types.

const exoTiny = "org/tiny"

// exoPair returns two nodes on loopback. Only the first has the model, in exo's folder.
func exoPair(t *testing.T) (servers []*testServer) {
	var join string
	var peers []string
	for _, name := range []string{"one", "<two>"} {
		ctx, cancel := context.WithCancel(context.Background())
		if emptyHub(t); join == "" {
			must(0, os.CopyFS(filepath.Join(os.Getenv("EXO_HOME"), "models", "org--tiny"), os.DirFS(tiny)))
		}
		options := native.Options{Hub: must(native.NewHub()), Device: "cpu", Threads: 1}
		node := must(cluster.Start(ctx, cluster.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Name: name, Join: join, Peers: peers, Options: options}))
		if words := strings.Fields(node.JoinLine()); join == "" {
			join, peers = words[slices.Index(words, "--join")+1], node.View().Nodes[0].Addresses
		}
		listener, served := must(Listen("127.0.0.1:0", "")), make(chan error)
		s := &testServer{t: t, url: "http://" + listener.Addr().String(), Server: must(New(Options{Node: node, Models: NewNodeModels(ctx, node)}))}
		go func() { served <- s.Serve(ctx, listener) }()
		t.Cleanup(func() {
			http.DefaultClient.CloseIdleConnections()
			cancel()
			must(0, <-served)
			must(0, node.Close())
		})
		servers = append(servers, s)
	}
	return servers
}

// poll asks until the answer has some text.
func (s *testServer) poll(route, want string) answer {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if a := s.do(route, ""); a.status == http.StatusOK && strings.Contains(a.body, want) {
			return a
		} else if time.Now().After(deadline) {
			s.t.Fatalf("%s never had %q: %s", route, want, a.body)
		}
	}
}

func expectKeys(t *testing.T, a answer, want string) {
	t.Helper()
	var fields map[string]any
	_ = json.Unmarshal([]byte(a.body), &fields)
	if diff := cmp.Diff(slices.Sorted(strings.FieldsSeq(want)), slices.Sorted(maps.Keys(fields))); diff != "" {
		t.Errorf("the keys of %s (-want +got):\n%s", a.body, diff)
	}
}

func TestExosBenchmarkStepsWorkOnTwoNodes(t *testing.T) {
	pair := exoPair(t)
	first, s := pair[0].Node.ID(), pair[1]
	second := s.Node.ID()
	s.poll("GET /models?status=downloaded", `"hugging_face_id":"org/tiny"`).expect(t, "data.0.name", "tiny", "data.1", "")
	var listed struct {
		Previews []struct {
			Sharding string
			Meta     string `json:"instance_meta"`
			Instance json.RawMessage
			Memory   map[string]int64 `json:"memory_delta_by_node"`
			Error    *string
		}
	}
	previews := s.do("GET /instance/previews?model_id="+exoTiny, "")
	must(0, json.Unmarshal([]byte(previews.body), &listed))
	var kinds []string
	for _, p := range listed.Previews {
		kinds = append(kinds, fmt.Sprint(p.Sharding, " ", p.Meta, " ", len(p.Memory), p.Error != nil))
	}
	if diff := cmp.Diff([]string{
		"Pipeline MlxRing 1 false", "Pipeline MlxRing 2 false", "Pipeline MlxJaccl 0 true", "Tensor MlxRing 1 false", "Tensor MlxRing 2 false", "Tensor MlxJaccl 0 true",
	}, kinds); diff != "" {
		t.Fatalf("the previews (-want +got):\n%s\n%s", diff, previews.body)
	}

	download := `{"target_node_id": "` + second + `", "shard_metadata": {"PipelineShardMetadata": {"model_card": {"model_id": "org/tiny"}}}}`
	expectKeys(t, s.do("POST /download/start", download), "commandId")
	expectKeys(t, s.poll("GET /state/downloads/"+second+"/-1/DownloadCompleted", exoTiny), "nodeId shardMetadata modelDirectory total readOnly")
	s.do("GET /state/downloads/"+first+"/0", "").expect(t, "DownloadCompleted.readOnly", "true")

	for _, index := range []int{1, 4} {
		p := listed.Previews[index]
		preview, body := answer{body: string(p.Instance)}, `{"instance": `+string(p.Instance)+`}`
		id, runner := preview.at("MlxRingInstance.instanceId"), preview.at("MlxRingInstance.shardAssignments.nodeToRunner."+first)
		s.do("POST /instance", body).expect(t, "message", "Command received.", "model_card.modelId", exoTiny)
		s.do("POST /instance", body).expect(t, "error.code", "409", "error.type", "Conflict")
		if a := pair[0].do("GET /instance/await?model_id="+exoTiny, ""); !strings.Contains(a.body, `"instance_id":"`+id) {
			t.Errorf("await answers %s", a.body)
		}
		s.poll("GET /state/runners/"+runner, "RunnerReady")
		instance := "GET /state/instances/" + id + "/MlxRingInstance"
		expectKeys(t, s.do(instance, ""), "instanceId shardAssignments hostsByNode ephemeralPort")
		shard := s.do(instance+"/shardAssignments/runnerToShard/"+runner+"/"+p.Sharding+"ShardMetadata", "")
		expectKeys(t, shard, "modelCard deviceRank worldSize immediateException shouldTimeout startLayer endLayer nLayers")
		shard.expect(t, "worldSize", "2")
		s.do("POST /bench/chat/completions", `{"model": "org/tiny", "max_tokens": 3, "messages": [{"role": "user", "content": "a secret"}]}`).
			expect(t, "generation_stats.generation_tokens", "3")
		if all := s.do("GET /state", "").body + s.do("GET /events", "").body; strings.Contains(all, "secret") || strings.Contains(all, os.TempDir()+"/") {
			t.Errorf("a prompt or a path shows in %s", all)
		}
		s.do("DELETE /download/"+second+"/"+exoTiny, "").expect(t, "error.code", "409")
		s.do("DELETE /instance/"+id, "").expect(t, "instance_id", id)
		s.do("GET /instance/"+id, "").expect(t, "error.code", "404")
		s.poll("GET /events", `"instance_id":"`+id+`"}}`)
	}

	expectKeys(t, s.do("GET /state", ""), `instances runners downloads tasks lastSeen topology lastEventAppliedIdx nodeIdentities nodeMemory nodeDisk nodeSystem
		nodeNetwork nodeThunderbolt nodeThunderboltBridge nodeRdmaCtl nodeBackends thunderboltBridgeCycles instanceLinks prefillServerPorts customModelCards`)
	s.do("GET /state", "").expect(t, "nodeIdentities."+second+".friendlyName", "<two>", "topology.connections."+first+"."+second+".0.sinkMultiaddr.ip_address", "127.0.0.1")
	expectKeys(t, s.do("DELETE /download/"+second+"/"+exoTiny, ""), "commandId")

	s.do("POST /models/add", `{"model_id": "org/tiny"}`).expect(t, "hugging_face_id", exoTiny, "is_custom", "true")
	pair[0].poll("GET /state/customModelCards", exoTiny)
	pair[0].do("DELETE /models/custom/org/tiny", "").expect(t, "model_id", exoTiny)
	s.poll("GET /events", "CustomModelCardDeleted")
}

func TestExosRoutesOnALoneNode(t *testing.T) {
	s := setUp{model: tiny, node: true, options: native.Options{Threads: 1}}.start(t)
	self, path := s.Node.ID(), must(filepath.Abs(tinyModels+"qwen3-f32"))
	instance := func(id, node string) string {
		return fmt.Sprintf(`{"instance": {"MlxRingInstance": {"instanceId": %q, "shardAssignments": {"modelId": %q,
			"nodeToRunner": {%q: "r"}, "runnerToShard": {"r": {"PipelineShardMetadata": {}}}}}}}`, id, tinyName, node)
	}
	for _, c := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"GET /node_id", "", 200, `"` + self + `"`},
		{"GET /state/instances", "", 200, `"endLayer":3`},
		{"GET /state/runners", "", 200, "RunnerReady"},
		{"GET /state/topology/nodes/0/", "", 200, self},
		{"GET /state/topology/nodes/1", "", 404, "Not Found"},
		{"GET /models", "", 200, `"name":"Kimi-K2.6"`},
		{"GET /v1/models", "", 200, `"hugging_face_id":"llama-f32"`},
		{"GET /onboarding", "", 200, "false"},
		{"POST /onboarding", "", 200, "true"},
		{"GET /v1/feature-flags", "", 200, `{"disaggregation":false}`},
		{"GET /v1/instance-links", "", 200, "[]"},
		{"POST /v1/instance-links", "{}", 404, "no links"},
		{"GET /v1/traces", "", 200, `{"traces":[]}`},
		{"GET /v1/traces/x/raw", "", 404, "no trace"},
		{"POST /v1/traces/delete", `{"taskIds": ["x"]}`, 200, `{"deleted":[],"notFound":["x"]}`},
		{"GET /instance/await?model_id=x&timeout_seconds=0.001", "", 200, `"type":"timeout"`},
		{"GET /instance/await?model_id=x&timeout_seconds=301", "", 400, "from 0 to 300"},
		{"GET /instance/placement?model_id=llama-f32&sharding=Tensor", "", 200, "PipelineShardMetadata"},
		{"GET /instance/placement?model_id=llama-f32&sharding=Sideways", "", 400, "Pipeline or Tensor"},
		{"GET /instance/previews", "", 400, "model_id: it is missing"},
		{"GET /instance/previews?model_id=llama-f32&node_ids=gone", "", 400, "is not there"},
		{"GET /instance/previews?model_id=" + path, "", 400, "Bad Request"},
		{"POST /models/add", `{"model_id": "` + path + `"}`, 400, "Bad Request"},
		{"POST /models/add", `{"model_id": "` + strings.Repeat("a", 257) + `"}`, 400, "at most 256"},
		{"DELETE /models/custom/moonshotai/Kimi-K2.6", "", 404, "no such card"},
		{"POST /place_instance", `{"model_id": "llama-f32", "min_nodes": 2}`, 400, "the cluster has 1"},
		{"POST /place_instance", `{"model_id": "llama-f32", "instance_meta": "MlxJaccl"}`, 400, "needs RDMA"},
		{"POST /place_instance", `{"model_id": "Kimi-K2.6"}`, 400, "moonshotai/Kimi-K2.6"},
		{"POST /place_instance", `{"model_id": "llama-f32"}`, 200, `"instance_id"`},
		{"POST /instance", `{"instance": {}}`, 400, "MlxRingInstance or MlxJacclInstance"},
		{"POST /instance", instance("a\nb", self), 400, "printable"},
		{"POST /instance", instance("a/b", self), 400, "in a URL"},
		{"POST /instance", instance("mine", "gone"), 400, "is not there"},
		{"DELETE /instance/mine", "", 404, "no instance"},
		{"POST /download/start", `{"targetNodeId": "` + self + `"}`, 400, "shardMetadata"},
		{"POST /download/cancel", `{"targetNodeId": "` + self + `", "modelId": "x"}`, 404, "has nothing of"},
	} {
		if a := s.do(c.route, c.body); a.status != c.status || !strings.Contains(a.body, c.want) {
			t.Errorf("%s %s: got %d %s, want %d with %s", c.route, c.body, a.status, a.body, c.status, c.want)
		}
	}
	s.do("GET /v1/models", "").expect(t, "data.1", "")
}

func TestASearchFallsBackToTheWholeHub(t *testing.T) {
	standIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hits := "[]"
		if r.URL.String() == "/api/models?limit=1&search=a%26b&sort=downloads" {
			hits = `[{"id": "org/a", "downloads": 7, "likes": 2, "lastModified": "2026", "tags": ["mlx"]}]`
		}
		_, _ = w.Write([]byte(hits))
	}))
	defer standIn.Close()
	emptyHub(t)
	t.Setenv("HF_HUB_OFFLINE", "0")
	t.Setenv("HF_ENDPOINT", standIn.URL)
	got := setUp{options: native.Options{Hub: must(native.NewHub())}}.start(t).do("GET /models/search?query=a%26b&limit=1", "").body
	if want := `[{"author":"","downloads":7,"id":"org/a","last_modified":"2026","likes":2,"tags":["mlx"]}]` + "\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnUnevenPipelineOverRDMAInExosShape(t *testing.T) {
	i := cluster.Instance{ID: "i", Plan: place.Plan{Layers: 8, Settings: place.Settings{Split: "pipeline", Transport: "rdma"}, Ranks: []place.Rank{
		{Node: "a", Layers: 6, Links: []place.Link{{}, {Address: "10.0.0.2", RDMA: "rdma_en3"}}},
		{Node: "b", FirstLayer: 6, Layers: 2, Links: []place.Link{{Address: "10.0.0.1", RDMA: "rdma_en4"}, {}}},
	}}, Ranks: []cluster.Rank{{Port: 9}, {}}}
	const root = "MlxJacclInstance."
	shard := root + "shardAssignments.runnerToShard." + runnerID("i", "b") + ".PipelineShardMetadata."
	answer{body: string(must(encode(camel(exoInstance(i, card.Card{})))))}.expect(t,
		root+"jacclDevices", "[[<nil> rdma_en3] [rdma_en4 <nil>]]", root+"jacclCoordinators", "map[a:0.0.0.0:9 b:10.0.0.1:9]",
		shard+"startLayer", "6", shard+"endLayer", "8", shard+"deviceRank", "1")
}

func TestTheEventLogKeepsTheLatestChanges(t *testing.T) {
	var l eventLog
	for version := range MaxEvents + 5 {
		for range 2 {
			l.update(func() []fact { return []fact{{"a", fmt.Sprint(version), event{tag: "came"}, event{tag: "went"}}} })
		}
	}
	events := l.update(func() []fact { return nil })
	if len(events) != MaxEvents || l.last() != MaxEvents+5 || events[MaxEvents-1].tag != "went" {
		t.Errorf("it has %d events, the last at %d", len(events), l.last())
	}
}
