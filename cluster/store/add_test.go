package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"exoc/engine/hub"
)

func TestAPathIsUsedInPlaceAndRemembered(t *testing.T) {
	w := newWorld(t, nil)
	n, files := w.start("a"), sharded(1, 100)
	first, second := files.write(t, t.TempDir()+"/model"), sharded(2, 100).write(t, t.TempDir()+"/model")
	ref, other := n.mustAdd(t, first), n.mustAdd(t, second)
	equal(t, "the name", ref.Name, "model")
	equal(t, "the same again", n.mustAdd(t, second+"/"), other)

	n = w.restart(n)
	equal(t, "the first's path", n.mustFetch(t, ref), first)
	equal(t, "the second's path", n.mustFetch(t, other, shard(0)), second)
	equal(t, "what the name means", n.mustAdd(t, "MODEL"), other)
	equal(t, "a second process's path", w.start("a", n.home).mustFetch(t, ref), first)
	if h := n.holding(ref); !h.Foreign || h.Have != files.size() || !n.Whole(ref) {
		t.Fatalf("the holding is %+v", h)
	}

	must(t, os.Chtimes(filepath.Join(first, shard(1)), time.Time{}, time.Now().Add(time.Hour)))
	_, err := n.Fetch(t.Context(), ref, nil)
	wantError(t, err, "its folder has changed")
	changed := n.mustAdd(t, first)
	equal(t, "a changed folder keeps its ID", changed == ref, false)
	must(t, n.Remove(t.Context(), changed))
	equal(t, "the holdings", len(n.Holdings()), 1)
	files.isIn(t, first)
	equal(t, "the hub's bytes", w.sent.Load(), 0)
}

func TestBadNames(t *testing.T) {
	n := newWorld(t, sharded(1, 100)).start("a")
	n.hub.Check = func([]byte) error { return errors.New("no such family") }
	folder := sharded(1, 100).write(t, t.TempDir())
	for _, name := range []string{folder + "/absent", t.TempDir(), folder + "/config.json", "a b", "Org/Absent", repo, repo + ":Q9"} {
		_, want := n.hub.Resolve(t.Context(), name, hub.NeedAll)
		_, err := n.Add(t.Context(), name, true)
		wantError(t, err, want.Error())
	}
	_, err := n.Add(t.Context(), folder, false)
	wantError(t, err, "not a Hugging Face id")
	_, err = n.Outline(t.Context(), Ref{repo, "../up"})
	wantError(t, err, "not the ID")
	equal(t, "the holdings", len(n.Holdings()), 0)
}

func TestCopiesOfACommitHaveOneID(t *testing.T) {
	files := sharded(1, 10_000)
	w := newWorld(t, files)
	pulled := w.start("pulled")
	_, err := pulled.hub.Pull(t.Context(), repo)
	must(t, err)
	ref := pulled.mustAdd(t, "hf.co/org/model")
	w.hub.Close()

	cached := w.start("cached")
	root := filepath.Join(cached.home, ".cache/huggingface/hub/models--Org--Model")
	snapshot := filepath.Join(root, "snapshots", commit)
	must(t, os.MkdirAll(snapshot, 0o777))
	tree{"refs/main": []byte(commit)}.write(t, root)
	for path, data := range files {
		tree{"blobs/" + etag(path, data): data}.write(t, root)
		must(t, os.Symlink("../../blobs/"+etag(path, data), filepath.Join(snapshot, path)))
	}
	equal(t, "the ID in the Hugging Face cache", cached.mustAdd(t, repo).ID, ref.ID)
	equal(t, "the ID of its path", cached.mustAdd(t, snapshot).ID, ref.ID)
	equal(t, "its path", cached.mustFetch(t, ref), snapshot)
	wantError(t, cached.Remove(t.Context(), ref), "deletes only its own")

	for _, id := range []string{"adds", "is told"} {
		exo := w.start(id[:2])
		folder := files.write(t, filepath.Join(exo.home, "exo/models/Org--Model"))
		if id == "adds" {
			equal(t, "the ID in exo's folder", exo.mustAdd(t, repo).ID, ref.ID)
		}
		equal(t, "the path of one that "+id, exo.mustFetch(t, ref), folder)
	}
	other := w.start("other")
	sharded(2, 10_000).write(t, filepath.Join(other.home, "exo/models/Org--Model"))
	equal(t, "other weights have the same ID", other.mustAdd(t, repo).ID == ref.ID, false)
	files.isIn(t, other.mustFetch(t, ref))
}

func TestTheHubStandsInForALostCopyOfExos(t *testing.T) {
	files := sharded(1, 10_000)
	w := newWorld(t, files)
	exo, n := w.start("exo"), w.start("b")
	files.write(t, filepath.Join(exo.home, "exo/models/Org--Model"))
	ref := exo.mustAdd(t, repo)
	files.isIn(t, n.mustFetch(t, ref, shard(0)), shard(0))
	equal(t, "the hub's bytes", w.sent.Load(), 0)
	w.stop(exo)
	files.isIn(t, n.mustFetch(t, ref))
	equal(t, "the list", n.listed(t), repo+" ready")
}

func TestARefResolvesFromTheHubAlone(t *testing.T) {
	files := sharded(1, 100)
	w := newWorld(t, files)
	n := w.start("a")
	ref := n.mustAdd(t, repo)
	n = w.restart(n)
	equal(t, "the holding", n.holding(ref).Bytes, files.size())
	equal(t, "the list", n.listed(t), "")
	equal(t, "whole", n.Whole(ref), false)
	w.stop(n)
	files.isIn(t, w.start("b").mustFetch(t, ref))
}

func TestNamesOfDifferentFoldersAreNotMixedUp(t *testing.T) {
	w := newWorld(t, nil)
	a, b, c := w.start("a"), w.start("b"), w.start("c")
	first := a.mustAdd(t, sharded(1, 100).write(t, t.TempDir()+"/model"))
	equal(t, "what the name means", c.mustAdd(t, "model"), first)
	second := b.mustAdd(t, sharded(2, 100).write(t, t.TempDir()+"/model"))
	_, err := c.Add(t.Context(), "model", false)
	wantError(t, err, "different models")
	one, two := c.mustFetch(t, first), c.mustFetch(t, second)
	sharded(1, 100).isIn(t, one)
	sharded(2, 100).isIn(t, two)
}

func TestALaterFormatIsRefused(t *testing.T) {
	n := newWorld(t, nil).start("a")
	tree{"x/model.json": []byte(`{"version":2}`)}.write(t, n.config.Dir)
	_, err := Open(t.Context(), n.config)
	wantError(t, err, "format 2", "upgrade exoc")
}

func TestDrafters(t *testing.T) {
	block, mtp := testdata(t, "drafters/deepspec-dflash"), sharded(1, 100)
	target := testdata(t, "models/llama-f32")
	w := newWorld(t, target)
	mtp["config.json"] = target["config.json"]
	mtp["model.safetensors.index.json"] = []byte(`{"weight_map":{"a":"model-0.safetensors","mtp.fc.weight":"model-2.safetensors"}}`)
	w.repos["Org/Block"], w.repos["Org/MTP"], w.repos["Org/Small"] = block, mtp, sharded(2, 100)
	n := w.start("a")
	model, refs := n.mustAdd(t, repo), map[string]Ref{}
	for _, name := range []string{"Org/Block", "Org/MTP", "Org/Small"} {
		ref, err := n.AddDrafter(t.Context(), name, false, model)
		must(t, err)
		refs[name] = ref
	}
	w.stop(n)
	n = w.start("b")
	block.isIn(t, n.mustFetch(t, refs["Org/Block"]))
	sharded(2, 100).isIn(t, n.mustFetch(t, refs["Org/Small"]))
	shards, _ := filepath.Glob(n.mustFetch(t, refs["Org/MTP"]) + "/*.safetensors")
	if len(shards) != 1 || filepath.Base(shards[0]) != shard(2) {
		t.Fatalf("the MTP drafter has %q", shards)
	}
	equal(t, "the list", n.listed(t), "Org/Block drafter, Org/MTP drafter, Org/Small ready")
	_, err := n.Add(t.Context(), "Org/Block", false)
	wantError(t, err, "no tokenizer.json")
}
