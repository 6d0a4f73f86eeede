// Package hub turns a model's name into files on this machine. It finds local
// folders and GGUF files, uses the Hugging Face cache and exo's folders in
// place, and downloads the rest into a cache of its own. docs/downloads.md
// gives the rules and the cache's format.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// Need says how much of a model the caller will read.
type Need int

const (
	// NeedAll is everything that running the model takes.
	NeedAll Need = iota
	// NeedTokenizer leaves out the weights, unless the model is a GGUF file.
	NeedTokenizer
	// NeedDrafter does without a tokenizer, and without any shard that has none of the Hub's DraftTensors, if another has some.
	NeedDrafter
)

// Hub finds and downloads models. Make one with FromEnvironment. Its methods
// may run at the same time, in one process or in several.
type Hub struct {
	// Progress, if set, runs in its own goroutine while files download, and must
	// return once ctx ends. The download waits for it, so it can tidy a terminal.
	Progress func(ctx context.Context, model string, files []*Transfer)
	// Check, if set, sees a repository's config.json before any weights are
	// fetched, and its error stops the download. A GGUF model has no such file.
	Check func(configJSON []byte) error
	// CheckImage does the same for an image model, whose files it sees as Browse gives them.
	CheckImage func(remote fs.FS, path string) error
	// DraftTensors, if set, returns a test for the names of those tensors that draft for the rest of a model.
	DraftTensors func(configJSON []byte) func(name string) bool

	cache      string   // our own models
	hfCache    string   // read, never written
	exoFolders []string // read, never written
	offline    bool
	client     *client
	pieceSize  int64
	freeSpace  func(dir string) (uint64, error)
}

var errOffline = errors.New("HF_HUB_OFFLINE, TRANSFORMERS_OFFLINE or EXO_OFFLINE forbids downloads; unset it")

// Resolve returns a model's folder, or its GGUF file (the first, when split).
// name is a folder, a GGUF file, or a hub id with an optional ":TAG". Only a
// model with no complete copy on this machine touches the network.
func (h *Hub) Resolve(ctx context.Context, name string, need Need) (string, error) {
	path, id, err := h.locate(name, need)
	if path != "" || err != nil {
		return path, err
	}
	model, err := h.fetch(ctx, id, need, false)
	if err != nil {
		return "", fmt.Errorf("get %s: %w", id, err)
	}
	return model.Path, nil
}

// locate returns the path of a model on this machine, or else the id to ask the hub for.
func (h *Hub) locate(name string, need Need) (path string, id modelID, err error) {
	if path, tag, ok := localName(name); ok {
		path, err = resolveLocal(path, tag)
		return path, id, err
	}
	if id, err = parseID(name); err != nil {
		return "", id, err
	}
	c, found, err := h.lookup(id, need)
	if err == nil && !found {
		err = h.Allows(id.repo)
	}
	if err != nil {
		return "", id, fmt.Errorf("get %s: %w", id, err)
	}
	return c.Path(), id, nil
}

// Allows says why the hub may not be asked for a repository, if it may not.
func (h *Hub) Allows(repo string) error {
	if strings.HasPrefix(repo, localOwner) {
		return errLocal
	} else if h.offline {
		return fmt.Errorf("no complete copy is on this machine, and %w", errOffline)
	}
	return nil
}

// Pull brings a model up to the hub's newest commit. It checks the hash of each
// file already here and downloads only those that differ, so it also repairs.
func (h *Hub) Pull(ctx context.Context, name string) (Model, error) {
	id, err := parseID(name)
	if err != nil {
		return Model{}, err
	}
	if h.offline {
		return Model{}, fmt.Errorf("pull %s: %w", id, errOffline)
	} else if err := h.Allows(id.repo); err != nil {
		return Model{}, fmt.Errorf("pull %s: %w", id, err)
	}
	model, err := h.fetch(ctx, id, NeedAll, true)
	if err != nil {
		return Model{}, fmt.Errorf("pull %s: %w", id, err)
	}
	return model, nil
}

// lookup finds a complete copy: ours first, then another program's.
func (h *Hub) lookup(id modelID, need Need) (Copy, bool, error) {
	repo := h.repository(id.repo)
	m, err := repo.readManifest()
	if err != nil {
		return Copy{}, false, err
	}
	if e, ok := m.find(id.tag, need); ok {
		// A damaged copy of ours is repaired; another program's may be older.
		if repo.intact(e, need) {
			return repo.copyOf(m.Repo, e), true, nil
		}
		return Copy{}, false, nil
	}
	for _, folder := range h.foreignFolders(id.repo) {
		if c, ok := folder.find(id.tag, need, h.DraftTensors); ok {
			return c, true, nil
		}
	}
	return Copy{}, false, nil
}

// find returns the entry that a tag selects, by the rules that hold on the hub.
func (m *manifest) find(tag string, need Need) (entry, bool) {
	var paths []string
	for _, e := range m.Models {
		if e.GGUF != "" {
			paths = append(paths, e.GGUF)
		} else if tag == "" && (e.Weights || need == NeedTokenizer || need == NeedDrafter && e.Drafter) {
			return e, true
		}
	}
	g, err := chooseGGUF(ggufModels(paths), tag)
	if err != nil {
		return entry{}, false
	}
	return m.Models[slices.IndexFunc(m.Models, func(e entry) bool { return e.GGUF == g.part(0) })], true
}
