package cluster

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"exoc/cluster/place"
	"exoc/engine"
	"exoc/engine/native"
)

const patient = time.Minute

var tiny = must(filepath.Abs("../testdata/models/llama-f32"))

func TestMain(m *testing.M) {
	ServeRank()
	for name, value := range map[string]string{"HF_HUB_OFFLINE": "1", "EXOC_DEVICE": "cpu", "HF_HOME": os.DevNull, "EXO_HOME": os.DevNull} {
		must(0, os.Setenv(name, value))
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// site is nodes on loopback. Each can be stopped, and started again with its state.
type site struct {
	*testing.T
	homes []string
	nodes []*Node
	key   string
}

func newSite(t *testing.T, size int) *site {
	s := &site{T: t, nodes: make([]*Node, size)}
	for range size {
		s.homes = append(s.homes, t.TempDir())
	}
	t.Cleanup(func() {
		for i := range size {
			s.stop(i)
		}
	})
	for i := range size {
		s.start(i, 0)
	}
	s.formed()
	return s
}

func (s *site) start(i int, memory int64) {
	s.Setenv("EXOC_HOME", s.homes[i])
	c := Config{Dir: filepath.Join(s.homes[i], "cluster"), Listen: "127.0.0.1:0", Name: string(rune('a' + i)), Join: s.key}
	c.Options = native.Options{Hub: must(native.NewHub()), Threads: 1, KV: "f32", Memory: memory}
	for _, other := range s.running() {
		c.Peers = append(c.Peers, addressesOf(other.roster.Self())...)
	}
	log := zerolog.New(zerolog.ConsoleWriter{Out: s.Output(), NoColor: true, TimeFormat: time.TimeOnly}).Level(zerolog.InfoLevel).With().Timestamp().Str("on", c.Name).Logger()
	s.nodes[i] = must(Start(log.WithContext(s.Context()), c))
	if s.key == "" {
		s.key = strings.Fields(s.nodes[i].JoinLine())[3]
	}
}

func (s *site) stop(i int) {
	if n := s.nodes[i]; n != nil {
		s.nodes[i] = nil
		must(0, n.Close())
	}
}

func (s *site) running() (all []*Node) {
	for _, n := range s.nodes {
		if n != nil {
			all = append(all, n)
		}
	}
	return all
}

func (s *site) index(id string) int {
	for i, n := range s.nodes {
		if n != nil && n.ID() == id {
			return i
		}
	}
	panic("no node has the id " + id)
}

// everywhere waits until something holds of every node's view.
func (s *site) everywhere(what string, holds func(View) bool) (v View) {
	s.Helper()
	for _, n := range s.running() {
		if v = must(n.awaitAtMost(s.Context(), patient, holds)); !holds(v) {
			s.Fatalf("%s never saw %s; it has %+v", v.nameOf(v.Self), what, v)
		}
	}
	return v
}

func (s *site) formed() {
	s.Helper()
	s.everywhere("all nodes", func(v View) bool { return len(v.Live()) == len(s.running()) })
}

// serving waits for one placement, on so many nodes.
func (s *site) serving(ranks int) Instance {
	s.Helper()
	return s.everywhere("one instance", func(v View) bool {
		return len(v.placements) == 1 && v.placements[0].State.Serves() && len(v.placements[0].Ranks) == ranks
	}).placements[0]
}

func (s *site) wish(n *Node, settings place.Settings) Wish {
	settings.KV = "f32"
	return must(n.Wish(s.Context(), tiny, settings, true))
}

// longReply has penalties and a temperature, whose state must also carry over.
func longReply() engine.Request {
	return engine.Request{Raw: "Once upon a time", MaxTokens: 480, Endless: true, Sampling: &engine.Sampling{Seed: 3, Temperature: 0.8, FrequencyPenalty: 0.1}}
}

// expected is what the model says with no cluster.
func expected(t *testing.T) engine.Reply {
	t.Setenv("EXOC_HOME", t.TempDir())
	m := must(native.Load(t.Context(), tiny, native.Options{Threads: 1, KV: "f32"}))
	defer m.Close()
	return must(m.Generate(t.Context(), longReply()))
}

// reply does something once the first token has come.
func reply(ctx context.Context, n *Node, w Wish, meanwhile func()) (engine.Reply, error) {
	m, release, err := n.Use(ctx, w)
	if err != nil {
		return engine.Reply{}, err
	}
	defer release()
	r := longReply()
	r.Watch = func(e engine.Event) error {
		if e.Chosen != nil && meanwhile != nil {
			meanwhile()
			meanwhile = nil
		}
		return nil
	}
	return m.Generate(ctx, r)
}
