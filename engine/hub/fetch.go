package hub

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"
)

const diskAdvice = "free some space, or move EXOC_HOME to a larger disk"

// fetch brings the newest commit of a model to this machine. Unless update is
// set, it settles for a copy that another process has just finished.
func (h *Hub) fetch(ctx context.Context, id modelID, need Need, update bool) (_ Model, err error) {
	defer h.client.transport.CloseIdleConnections()
	defer func() { err = h.explainFullDisk(err) }()
	repo := h.repository(id.repo)
	unlock, err := repo.lock(ctx)
	if err != nil {
		return Model{}, lockError(err)
	}
	defer unlock()
	cached, found, err := h.lookup(id, need)
	if err != nil || (found && !update) {
		return cached.model(), err
	}
	m, err := repo.readManifest()
	if err != nil {
		return Model{}, err
	}
	if old, ok := m.find(id.tag, need); ok && old.Weights {
		need = NeedAll // repairing a tokenizer must not drop its weights
	} else if ok && old.Drafter {
		need = NeedDrafter
	}
	remote, err := h.client.snapshot(ctx, id.repo)
	if err != nil {
		return Model{}, err
	}
	e, err := h.plan(ctx, remote, id.tag, need)
	if err != nil {
		return Model{}, err
	}
	copies := h.findCopies(ctx, id.repo, e)
	if found && cached.Source != SourceExoc && holdsAll(cached.model(), e, copies) {
		return cached.model(), nil
	}
	if err := h.install(ctx, remote, e, copies); err != nil {
		return Model{}, err
	}
	return repo.model(id.repo, e), repo.replace(id.repo, append(slices.DeleteFunc(m.Models, e.succeeds), e))
}

// succeeds reports whether e takes the place of another entry.
func (e entry) succeeds(old entry) bool { return old.Tag == e.Tag || old.GGUF == e.GGUF }

func lockError(err error) error {
	return fmt.Errorf("lock the cache: %w; set EXOC_HOME to a folder that you can write", err)
}

func (h *Hub) explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the disk that holds %s is full; %s, and the download resumes", h.cache, diskAdvice)
	}
	return err
}

// plan decides which files to hold, and writes nothing.
func (h *Hub) plan(ctx context.Context, remote *snapshot, tag string, need Need) (entry, error) {
	read := func(path string) ([]byte, error) { return remote.read(ctx, path) }
	s, err := selectFiles(slices.Sorted(maps.Keys(remote.files)), tag, need, h.DraftTensors, read)
	if err != nil {
		return entry{}, err
	}
	if h.CheckImage != nil && s.image {
		if err := h.CheckImage(remoteFS{ctx, remote, h.sourceOf(remote), s.paths}, remote.repo); err != nil {
			return entry{}, err
		}
	} else if h.Check != nil && s.weights && s.gguf == "" && !s.image {
		config, err := read(configFile)
		if err != nil {
			return entry{}, err
		}
		if err := h.Check(config); err != nil {
			return entry{}, err
		}
	}
	e := s.entry(remote.commit, need)
	for i, path := range s.paths {
		if e.Files[i], err = remote.file(path); err != nil {
			return entry{}, err
		}
	}
	return e, nil
}

// folders returns those in which a file of e may lie already, its own first.
func (h *Hub) folders(name string, e entry) []string {
	repo := h.repository(name)
	dirs := []string{repo.path(e.Commit)}
	for _, commit := range repo.commits() {
		if commit != e.Commit {
			dirs = append(dirs, repo.path(commit))
		}
	}
	shares := repository(repo.staging(e.Tag))
	for _, commit := range shares.commits() {
		dirs = append(dirs, shares.path(commit))
	}
	for _, folder := range h.foreignFolders(name) {
		dirs = append(dirs, folder.dir)
	}
	return dirs
}

// findCopies returns, for each file of e, a verified copy on this machine, or "".
func (h *Hub) findCopies(ctx context.Context, name string, e entry) []string {
	dirs, copies := h.folders(name, e), make([]string, len(e.Files))
	var group errgroup.Group
	group.SetLimit(connections)
	for i, f := range e.Files {
		group.Go(func() error {
			if at := slices.IndexFunc(dirs, func(dir string) bool { return f.isAt(ctx, filepath.Join(dir, f.Path)) }); at >= 0 {
				copies[i] = filepath.Join(dirs[at], f.Path)
			}
			return nil
		})
	}
	_ = group.Wait()
	return copies
}

// holdsAll reports whether the verified copies are the very files of model.
func holdsAll(model Model, e entry, copies []string) bool {
	if e.GGUF != "" {
		return copies[0] == model.Path && !slices.Contains(copies, "")
	}
	return slices.EqualFunc(e.Files, copies, func(f File, at string) bool { return at == filepath.Join(model.Path, f.Path) })
}

// install gathers e's files in its staging folder, and moves them to the
// commit's folder only when all are there.
func (h *Hub) install(ctx context.Context, remote *snapshot, e entry, copies []string) error {
	repo := h.repository(remote.repo)
	staging := repo.staging(e.Tag)
	if err := os.MkdirAll(staging, 0o777); err != nil {
		return err
	}
	defer os.Remove(staging)

	moves := map[string]string{}
	var transfers []*Transfer
	for i, f := range e.Files {
		target := repo.path(e.Commit, f.Path)
		if copies[i] == target {
			continue
		}
		staged := repo.staged(e, f)
		// A link has a name of its own, so that no later download writes through it.
		if link := staged + ".link"; copies[i] != "" && hardLink(copies[i], link) == nil {
			moves[link] = target
			continue
		}
		moves[staged] = target
		transfers = append(transfers, &Transfer{file: f, staged: staged})
	}
	source := h.sourceOf(remote)
	err := h.download(ctx, modelID{remote.repo, e.Tag}.String(), transfers, func(ctx context.Context, t *Transfer) error {
		_, err := source.Fill(ctx, t, nil)
		return err
	})
	if err != nil {
		return err
	}
	for staged, target := range moves {
		if err := move(staged, target); err != nil {
			return err
		}
	}
	if !e.Weights {
		return nil // unfinished weights may be waiting there
	}
	return os.RemoveAll(staging)
}

func move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// hardLink shares a file's bytes, so that deleting either name keeps the other.
func hardLink(from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	_ = os.Remove(to)
	return os.Link(from, to)
}

// download checks that there is room for some files, and shows their progress while get is called for each.
func (h *Hub) download(ctx context.Context, name string, transfers []*Transfer, get func(context.Context, *Transfer) error) error {
	if len(transfers) == 0 {
		return nil
	}
	var missing uint64
	for _, t := range transfers {
		t.pieces(h.pieceSize)
		missing += uint64(t.Size() - t.Done())
	}
	free, err := h.freeSpace(h.cache)
	if err != nil {
		return err
	}
	if missing > free {
		return fmt.Errorf("not enough disk space: the download needs %s, and %s has %s free; %s",
			humanize.IBytes(missing), h.cache, humanize.IBytes(free), diskAdvice)
	}

	group, ctx := errgroup.WithContext(ctx) // ctx also ends when Wait returns
	if h.Progress != nil {
		var reporter sync.WaitGroup
		reporter.Go(func() { h.Progress(ctx, name, transfers) })
		defer reporter.Wait()
	}
	group.SetLimit(connections)
	for _, t := range transfers {
		group.Go(func() error { return get(ctx, t) })
	}
	return group.Wait()
}
