package cluster

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"exoc/cluster/place"
	"exoc/engine"
	"exoc/engine/hub"
	"exoc/engine/native"
)

func (s *site) checkReply(want engine.Reply, n *Node, w Wish, meanwhile func()) {
	s.Helper()
	if got, err := reply(s.Context(), n, w, meanwhile); err != nil || !slices.Equal(got.Tokens, want.Tokens) || got.Text != want.Text || got.FinishReason != want.FinishReason {
		s.Fatalf("the reply has %d tokens and the error %v; want the %d of one process", len(got.Tokens), err, len(want.Tokens))
	}
}

// One site goes through all of this, since its nodes take a second each to measure themselves.
func TestLifeOfAnInstance(t *testing.T) {
	want, s := expected(t), newSite(t, 3)
	w := s.wish(s.nodes[0], place.Settings{Shards: 2})
	s.everywhere("the model", func(v View) bool { return len(v.Holdings()) == 1 })

	t.Log("nodes that want a model at once come to one instance")
	var all errgroup.Group
	for _, n := range s.nodes {
		all.Go(func() error {
			_, err := reply(t.Context(), n, w, nil)
			return err
		})
	}
	must(0, all.Wait())
	first := s.serving(2)

	t.Log("a reply outlasts each rank's death")
	for rank := range 2 {
		before := s.serving(2)
		s.checkReply(want, s.nodes[rank], w, func() { must(0, syscall.Kill(before.Ranks[rank].Process, syscall.SIGKILL)) })
		s.everywhere("why it ended", func(v View) bool {
			f, _ := v.lastFailure(first.ID)
			return f.Token == before.Token && errors.Is(f.Fault, ErrLost)
		})
		s.checkReply(want, s.nodes[2], w, nil)
	}

	t.Log("a deleted instance is gone when that returns")
	last := s.serving(2)
	must(0, s.nodes[2].Remove(t.Context(), last.ID))
	if v := s.nodes[2].View(); len(v.Instances) > 0 || syscall.Kill(last.Ranks[0].Process, 0) == nil || syscall.Kill(last.Ranks[1].Process, 0) == nil {
		t.Fatalf("there still are %+v, or its processes", v.Instances)
	} else if f, lost := v.failure(func(f Failure) bool { return f.Token == last.Token && !errors.Is(f.Fault, ErrRemoved) }); lost {
		t.Errorf("a node takes it for a failure: %v", f.Fault)
	}

	t.Log("a pinned one has begun when that returns, and its id is taken")
	w.ID, w.Settings.Shards, w.Settings.Split = "mine", 3, "pipeline"
	if i := must(s.nodes[1].Place(t.Context(), w)); i.State == Placing || len(i.Ranks) != 3 || !i.Pinned {
		t.Fatalf("placing gives %+v", i)
	} else if _, err := s.nodes[1].Place(t.Context(), w); !errors.Is(err, ErrTaken) {
		t.Fatalf("placing it again gives %v", err)
	}

	t.Log("it goes on with fewer nodes when its leader leaves")
	leader := s.index(s.serving(3).leader())
	client := s.nodes[(leader+1)%3]
	for _, n := range s.nodes {
		must(n.Store.Fetch(t.Context(), w.Model, nil))
	}
	s.checkReply(want, client, w, func() { s.stop(leader) })
	if i := s.serving(2); i.ID != "mine" || !i.Plan.Short {
		t.Fatalf("it has become %+v", i)
	}

	t.Log("it comes back after all nodes restart, and not after it is deleted while one is away")
	for i := range s.nodes {
		s.stop(i)
	}
	s.start(0, 0)
	s.start(1, 0)
	s.formed()
	s.serving(2)
	must(0, s.nodes[1].Remove(t.Context(), "mine"))
	s.start(2, 0)
	s.formed()
	s.everywhere("no instance", func(v View) bool { return len(v.Instances) == 0 })

	t.Log("replicas share the load")
	w.Settings.Shards, w.Settings.Split = 1, ""
	for _, w.ID = range []string{"one", "two"} {
		must(s.nodes[0].Place(t.Context(), w))
	}
	v := s.everywhere("two replicas", func(v View) bool {
		return len(v.Instances) == 2 && v.Instances[0].State == Ready && v.Instances[1].State == Ready
	})
	seeker, task := s.nodes[2].seek(w, false), &engine.Task{Prompt: []int32{1}}
	if a, b := must(seeker.choose(t.Context(), w, task)), must(seeker.choose(t.Context(), w, task)); a.ID == b.ID || v.Instances[0].leader() == v.Instances[1].leader() {
		t.Errorf("two tasks go to %s and %s, which are on %s and %s", a.ID, b.ID, v.Instances[0].leader(), v.Instances[1].leader())
	}
}

func TestNoRoomIsRefusedWithSizes(t *testing.T) {
	s := newSite(t, 1)
	s.stop(0)
	s.start(0, nodeBytes+1<<20)
	n := s.nodes[0]
	w := s.wish(n, place.Settings{})
	_, used := reply(t.Context(), n, w, nil)
	_, placed := n.Place(t.Context(), w)
	for _, err := range []error{used, placed} {
		if !errors.Is(err, native.ErrNoRoom) || !strings.Contains(err.Error(), "MiB") {
			t.Errorf("the error is %v", err)
		}
	}
	if v := n.View(); len(v.Instances) > 0 {
		t.Errorf("it has left %+v", v.Instances)
	}
}

func TestWhatNodesFetch(t *testing.T) {
	path, s := must(filepath.Abs("../testdata/models/qwen3-f32")), newSite(t, 3)
	owner := s.nodes[0]

	t.Log("a command that is interrupted ends its download")
	unlock := must(s.nodes[1].Hub().Share(must(hub.AtPath(path, owner.ID())).Listing).TryLock()) // so that it never ends by itself
	ctx, interrupt := context.WithCancel(t.Context())
	var command errgroup.Group
	command.Go(func() error {
		_, err := owner.loadForVisitor(ctx, request{Name: path, Settings: place.Settings{Shards: 3}})
		return err
	})
	s.everywhere("a download", func(v View) bool { return len(v.Instances) == 1 && v.Instances[0].State == Downloading })
	if interrupt(); !errors.Is(command.Wait(), context.Canceled) || len(owner.View().Instances) > 0 {
		t.Fatalf("the error is %v, and the instances %+v", command.Wait(), owner.View().Instances)
	}
	unlock()

	t.Log("the first stage of a pipeline fetches only its files")
	alone := must(native.Load(t.Context(), path, native.Options{Threads: 1, KV: "f32"}))
	defer alone.Close()
	want := must(alone.Generate(t.Context(), longReply()))
	w := must(owner.Wish(t.Context(), path, place.Settings{Split: "pipeline", Shares: []float64{1, 1}, KV: "f32"}, true))
	for _, n := range s.nodes[1:] {
		must(0, n.Store.Remove(t.Context(), w.Model))
		w.Terms.Nodes = append(w.Terms.Nodes, n.ID())
	}
	s.checkReply(want, s.nodes[1], w, nil)
	first := s.serving(2)
	if h := s.nodes[s.index(first.leader())].Store.Holdings(); len(h) != 1 || h[0].Have == 0 || h[0].Have >= h[0].Bytes {
		t.Errorf("its node has %+v", h)
	}

	t.Log("a reply goes on with the settings that its instance had, whatever its own node would ask for")
	s.checkReply(want, owner, Wish{Model: w.Model}, func() { must(0, syscall.Kill(first.Ranks[0].Process, syscall.SIGKILL)) })
	if v := owner.View(); slices.ContainsFunc(v.Instances, func(i Instance) bool { return i.ID != first.ID }) {
		t.Errorf("there now are %+v", v.Instances)
	}

	t.Log("a node that cannot store the files is left out")
	broken := filepath.Join(s.homes[1], "models")
	must(0, errors.Join(os.RemoveAll(broken), os.WriteFile(broken, nil, 0o600)))
	if m, err := owner.loadForVisitor(t.Context(), request{Name: tiny, Settings: place.Settings{Shards: 3, KV: "f32"}}); err != nil || m.OnlyOn != 2 {
		t.Fatalf("it is only on %d nodes, with the error %v", m.OnlyOn, err)
	}
	must(0, os.Remove(broken))

	t.Log("a command is told of too few nodes, and gets those that come back")
	s.stop(2)
	s.formed()
	r := request{Name: tiny, Settings: place.Settings{Shards: 3}}
	short := must(owner.loadForVisitor(t.Context(), r))
	s.start(2, 0)
	s.formed()
	if whole := must(owner.loadForVisitor(t.Context(), r)); short.OnlyOn != 2 || whole.OnlyOn != 0 {
		t.Errorf("it is only on %d nodes, and then on %d", short.OnlyOn, whole.OnlyOn)
	}
}
