package store

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"exoc/engine"
	"exoc/engine/hub"
	"exoc/engine/weights"
)

func TestThreeNodesDownloadOnce(t *testing.T) {
	files := sharded(1, 2<<20)
	w := newWorld(t, files)
	w.cutAfter.Store(300_000)
	w.holdAt.Store(files.size() / 2)
	var group errgroup.Group
	paths := make([]string, 3)
	pull := func(i int, n *node) {
		group.Go(func() error {
			ref, err := n.Add(t.Context(), repo, false)
			if err == nil {
				paths[i], err = n.Fetch(t.Context(), ref, nil)
			}
			if errors.Is(err, errClosed) {
				return nil
			}
			return err
		})
	}
	nodes := []*node{w.start("a"), w.start("b"), w.start("c")}
	for i, n := range nodes {
		pull(i, n)
	}
	for _, n := range nodes {
		eventually(t, "the download on "+n.id, func() bool { return len(n.Holdings()) > 0 && n.Holdings()[0].Have > files.size()/3 })
	}
	i := w.awaitHold(t, nodes...)
	nodes[i] = w.restart(nodes[i])
	pull(i, nodes[i])
	w.holdAt.Store(0)
	must(t, group.Wait())
	for i, path := range paths {
		files.isIn(t, path)
		equal(t, "the list", nodes[i].listed(t), repo+" ready")
	}
	w.sentAtMost(t, files.size()*21/20)
	t.Logf("the hub sent %.4f times the model", float64(w.sent.Load())/float64(files.size()))

	w.hub.Close()
	fourth := w.start("d")
	path := fourth.mustFetch(t, fourth.mustAdd(t, repo))
	files.isIn(t, path)
	resolved, err := fourth.hub.Resolve(t.Context(), repo, hub.NeedAll)
	must(t, err)
	equal(t, "what `exoc run` takes", resolved, path)
}

func TestWhatAStoppedDownloadHasIsNotFetchedAgain(t *testing.T) {
	for _, away := range []bool{false, true} {
		files := sharded(1, 1<<20)
		w := newWorld(t, files)
		w.holdAt.Store(files.size() / 2)
		a, b := w.start("a"), w.start("b")
		ref := a.mustAdd(t, repo)
		var fetches errgroup.Group
		fetches.Go(func() error {
			_, _ = a.Fetch(t.Context(), ref, nil)
			return nil
		})
		w.awaitHold(t, a)
		_, err := b.Outline(t.Context(), ref)
		must(t, err)
		if w.stop(a); !away {
			w.start("a", a.home)
		}
		fetches.Go(func() error {
			_, err := b.Fetch(t.Context(), ref, nil)
			return err
		})
		if away {
			eventually(t, "b ask the hub", func() bool { return b.stance("file/"+ref.ID+"/"+shard(0)) == fetching })
			w.start("a", a.home)
		}
		eventually(t, "b take what a has", func() bool { return b.holding(ref).Have > files.size()*48/100 })
		w.holdAt.Store(0)
		must(t, fetches.Wait())
		files.isIn(t, b.mustFetch(t, ref))
		w.sentAtMost(t, files.size()*21/20)
	}
}

func TestSharesAddUp(t *testing.T) {
	files := sharded(1, 100_000)
	w := newWorld(t, files)
	a, b := w.start("a"), w.start("b")
	var shown sync.Map
	a.hub.Progress = func(_ context.Context, model string, files []*hub.Transfer) { shown.Store(files[0].Name(), model) }
	ref := a.mustAdd(t, repo)
	view := a.mustFetch(t, ref, shard(0))
	files.isIn(t, view, shard(0))
	if model, _ := shown.Load(shard(0)); model != repo {
		t.Fatalf("progress was shown for %v", model)
	}
	equal(t, "the list", a.listed(t), "org/model incomplete")
	equal(t, "whole with a third", a.Whole(ref), false)
	files.isIn(t, b.mustFetch(t, ref, shard(1), shard(2)), shard(1), shard(2))
	equal(t, "whole between them", a.Whole(ref), true)
	w.sentAtMost(t, files.size()+2000)
	_, err := a.Fetch(t.Context(), ref, []string{"other.safetensors"})
	wantError(t, err, "no file")

	w.hub.Close()
	a = w.restart(a)
	files.isIn(t, a.mustFetch(t, ref))
	files.isIn(t, view) // a rank that was given this path can still open it
	equal(t, "the list", a.listed(t), repo+" ready")
	must(t, a.Remove(t.Context(), ref))
	equal(t, "the list", a.listed(t), "")
	equal(t, "the holdings", len(a.Holdings()), 0)

	_, err = b.Fetch(t.Context(), ref, nil)
	wantError(t, err, shard(0), "cannot reach the hub")
	equal(t, "the problem", strings.Contains(b.holding(ref).Problem, shard(0)), true)
	_, _, err = b.hub.Remove(t.Context(), repo)
	must(t, errors.Join(err, b.Rescan()))
	equal(t, "the holdings after `exoc rm`", len(b.Holdings()), 0)
}

func TestOutlinesOpen(t *testing.T) {
	for _, name := range []string{"llama-split-gguf-q8_0", "qwen3-f32"} {
		files := testdata(t, "models/"+name)
		w := newWorld(t, files)
		a, b, owner := w.start("a"), w.start("b"), w.start("c")
		ref, local := a.mustAdd(t, repo), owner.mustAdd(t, files.write(t, t.TempDir()))
		opens := func(n *node, ref Ref) {
			path, err := n.Outline(t.Context(), ref)
			must(t, err)
			file, err := weights.Open(path)
			must(t, err)
			equal(t, "partial", file.Partial(), true)
			text, err := engine.OpenText(path)
			must(t, err)
			text.Close()
			must(t, file.Close())
		}
		opens(a, ref)
		w.sentAtMost(t, files.size()/3)
		files.isIn(t, a.mustFetch(t, ref))
		w.sentAtMost(t, files.size()+2000)
		w.hub.Close()
		opens(b, ref)
		opens(b, local)
		files.isIn(t, b.mustFetch(t, local))
	}
}

func TestALocalFolderRunsOnAllAndOutlivesItsNode(t *testing.T) {
	files := sharded(1, 100_000)
	w := newWorld(t, nil)
	owner, b, c := w.start("a"), w.start("b"), w.start("c")
	folder := files.write(t, t.TempDir()+"/my model")
	earlier := b.mustFetch(t, owner.mustAdd(t, folder))
	before, err := os.Stat(filepath.Join(earlier, shard(0)))
	must(t, err)

	files["config.json"] = []byte(`{"model_type":"qwen2"}`)
	tree{"config.json": files["config.json"]}.write(t, folder)
	ref := owner.mustAdd(t, folder)
	equal(t, "what the name means", b.mustAdd(t, "my model"), ref)
	after, err := os.Stat(filepath.Join(b.mustFetch(t, ref), shard(0)))
	must(t, err)
	equal(t, "the weights were kept", os.SameFile(before, after), true)
	equal(t, "the holdings", len(b.Holdings()), 1)

	w.stop(owner)
	w.restart(b)
	equal(t, "whole", c.Whole(ref), true)
	equal(t, "what the name means", c.mustAdd(t, "my model"), ref)
	files.isIn(t, c.mustFetch(t, ref))
	name, state, _ := strings.Cut(c.listed(t), " ")
	equal(t, "the state", state, "ready")
	_, err = c.hub.Pull(t.Context(), name)
	wantError(t, err, "the hub does not have it")
	equal(t, "the hub's bytes", w.sent.Load(), 0)
}

func TestACorruptPeerIsPassedOver(t *testing.T) {
	files := sharded(1, 100_000)
	w := newWorld(t, files)
	a, b := w.start("a"), w.start("b")
	ref, local := a.mustAdd(t, repo), a.mustAdd(t, files.write(t, t.TempDir()))
	a.mustFetch(t, ref)
	a.tamper.Store(new(func(path string, body []byte) []byte {
		if strings.Contains(path, "/file/") || strings.HasSuffix(path, ref.ID+"/outline/tokenizer.json") {
			body[len(body)-1]++
		}
		return body
	}))
	files.isIn(t, b.mustFetch(t, ref))
	_, err := b.Fetch(t.Context(), local, []string{shard(1)})
	wantError(t, err, shard(1), "from the node a", "checksum")
	equal(t, "the bytes that were kept", b.holding(local).Have, 0)
}

func TestAPeersListingIsChecked(t *testing.T) {
	w := newWorld(t, nil)
	a, b := w.start("a"), w.start("b")
	ref := a.mustAdd(t, sharded(1, 100).write(t, t.TempDir()))
	for good, bad := range map[string]string{shard(0): "../up.safetensors", "tokenizer.json": "run.sh", `"size":2`: `"size":-2`, `"size":3`: `"size":3000000000`, "_local-": "_other-"} {
		a.tamper.Store(new(func(_ string, body []byte) []byte { return bytes.ReplaceAll(body, []byte(good), []byte(bad)) }))
		_, err := b.Fetch(t.Context(), ref, nil)
		wantError(t, err, "listing")
	}
	a.tamper.Store(new(func(_ string, body []byte) []byte {
		return bytes.ReplaceAll(body, []byte(`.safetensors","size":`), []byte(`.safetensors","size":4000000000`))
	}))
	_, err := b.Fetch(t.Context(), ref, nil)
	wantError(t, err, "not enough disk space")
	a.tamper.Store(nil)
	for _, path := range []string{"file/secret.txt", "outline/..%2F..%2Fx", "sum/model.json"} {
		if _, err := b.peer("a", ref.ID).Get(t.Context(), path); !errors.Is(err, hub.ErrAbsent) {
			t.Errorf("%s gives %v", path, err)
		}
	}
}

func TestCancelledDownloadsResume(t *testing.T) {
	files := sharded(1, 1<<20)
	w := newWorld(t, files)
	n := w.start("a")
	ref := n.mustAdd(t, repo)
	w.holdAt.Store(files.size() / 2)
	begin := func(ctx context.Context, n *node) chan error {
		ended := make(chan error, 1)
		go func() {
			_, err := n.Fetch(ctx, ref, nil)
			ended <- err
		}()
		return ended
	}
	ended := begin(t.Context(), n)
	eventually(t, "a download", func() bool { return n.holding(ref).Download != nil })
	must(t, n.Remove(t.Context(), ref))
	equal(t, "the error", <-ended, errRemoved)
	equal(t, "the list", n.listed(t), "")

	w.sent.Store(0)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended = begin(ctx, n)
	w.awaitHold(t, n)
	eventually(t, "progress", func() bool {
		d := n.holding(ref).Download
		return d != nil && d.Done > 100_000 && d.Bytes == files.size() && strings.Join(d.From, "") == "hub"
	})
	second := begin(t.Context(), w.start("a", n.home)) // another process waits, and takes over
	cancel()
	equal(t, "the error", <-ended, context.Canceled)
	if h := n.holding(ref); h.Download != nil || h.Problem != "" || h.Have < 100_000 {
		t.Fatalf("the holding is %+v", h)
	}
	w.holdAt.Store(0)
	must(t, <-second)
	files.isIn(t, n.mustFetch(t, ref))
	w.sentAtMost(t, files.size()*21/20)
}

func TestAnOfflineNodeUsesItsPeers(t *testing.T) {
	files := sharded(1, 100)
	w := newWorld(t, files)
	a := w.start("a")
	t.Setenv("EXO_OFFLINE", "True")
	b := w.start("b")
	_, err := b.Add(t.Context(), repo, false)
	wantError(t, err, "EXO_OFFLINE")
	a.mustFetch(t, a.mustAdd(t, repo), shard(0))
	ref := b.mustAdd(t, repo)
	files.isIn(t, b.mustFetch(t, ref, shard(0)), shard(0))
	_, err = b.Fetch(t.Context(), ref, []string{shard(2)})
	wantError(t, err, shard(2), "EXO_OFFLINE")
}

func BenchmarkCopyBetweenNodes(b *testing.B) {
	files := sharded(1, 64<<20)
	w := newWorld(b, nil)
	ref, n := w.start("a").mustAdd(b, files.write(b, b.TempDir())), w.start("b")
	b.SetBytes(files.size())
	for b.Loop() {
		n.mustFetch(b, ref)
		must(b, n.Remove(b.Context(), ref))
	}
}
