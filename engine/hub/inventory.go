package hub

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Model is one copy of a hub model on this machine.
type Model struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	State  string `json:"state"`
	Commit string `json:"commit,omitempty"`
	Bytes  int64  `json:"bytes"`
	Path   string `json:"path"`
}

// The values of Model.Source and Model.State.
const (
	SourceExoc        = "exoc"
	SourceHuggingFace = "huggingface"
	SourceExo         = "exo"

	StateReady      = "ready"
	StateTokenizer  = "tokenizer"  // fetched without its weights
	StateDrafter    = "drafter"    // fetched only to draft for another
	StateIncomplete = "incomplete" // still downloading, interrupted or damaged
)

func (c Copy) model() Model {
	model := Model{Name: c.Name, Source: c.Source, State: StateReady, Commit: c.Commit, Bytes: c.Bytes(), Path: c.Path()}
	if c.Drafter {
		model.State = StateDrafter
	} else if !c.Weights {
		model.State = StateTokenizer
	}
	return model
}

func (r repository) copyOf(repo string, e entry) Copy {
	return Copy{Listing: newListing(repo, e), Dir: r.path(e.Commit), Source: SourceExoc}
}

func (r repository) model(repo string, e entry) Model {
	model := r.copyOf(repo, e).model()
	if !r.intact(e, NeedAll) {
		model.State = StateIncomplete
	}
	return model
}

// models returns the manifest's models, then the unfinished downloads.
func (r repository) models(repo string, m *manifest) []Model {
	var models []Model
	for _, e := range m.Models {
		models = append(models, r.model(m.Repo, e))
	}
	unfinished := func(tag, dir string) {
		model := Model{Name: modelID{cmp.Or(m.Repo, repo), tag}.String(), Source: SourceExoc, State: StateIncomplete, Path: dir}
		for _, size := range filesUnder(dir) {
			model.Bytes += size
		}
		models = append(models, model)
	}
	for _, name := range namesIn(r.path("partial")) {
		if tag, ok := strings.CutPrefix(name, "model-"); ok {
			unfinished(repoName(tag), r.path("partial", name))
		}
	}
	if len(models) == 0 && len(r.commits()) > 0 {
		unfinished("", string(r))
	}
	return models
}

// repositories names those of our cache.
func (h *Hub) repositories() (names []string) {
	for _, folder := range namesIn(h.cache) {
		if name := repoName(folder); validRepo(name) {
			names = append(names, name)
		}
	}
	return names
}

// List returns, by name, what our cache holds and the complete models of the
// Hugging Face cache and exo.
func (h *Hub) List() ([]Model, error) {
	models := []Model{}
	for _, name := range h.repositories() {
		repo := h.repository(name)
		m, err := repo.readManifest()
		if err != nil {
			return nil, err
		}
		models = append(models, repo.models(name, m)...)
	}
	for _, folder := range h.foreignFolders("") {
		models = append(models, folder.models()...)
	}
	slices.SortStableFunc(models, func(a, b Model) int { return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) })
	return models, nil
}

// Remove deletes a model from our own cache; with no tag, all of its repository.
// kept are other programs' copies, which it leaves alone.
func (h *Hub) Remove(ctx context.Context, name string) (removed, kept []Model, err error) {
	id, err := parseID(name)
	if err != nil {
		return nil, nil, err
	}
	for _, folder := range h.foreignFolders(id.repo) {
		if id.tag == "" {
			kept = append(kept, folder.models()...)
		} else if c, ok := folder.find(id.tag, NeedAll, nil); ok {
			kept = append(kept, c.model())
		}
	}
	removed, err = h.repository(id.repo).remove(ctx, id)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("remove %s: %w", id, err)
	case len(removed) > 0:
		return removed, kept, nil
	case len(kept) > 0:
		return nil, nil, notOurs(id.String(), kept[0])
	}
	return nil, nil, fmt.Errorf("%s is not in exoc's cache; `exoc list` shows what is", id)
}

func notOurs(name string, kept Model) error {
	return fmt.Errorf("%s belongs to %s, and exoc deletes only its own downloads; it is in %s", name, kept.Source, kept.Path)
}

func (r repository) remove(ctx context.Context, id modelID) ([]Model, error) {
	if len(namesIn(string(r))) == 0 {
		return nil, nil
	}
	unlock, err := r.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	m, err := r.readManifest()
	if err != nil {
		return nil, err
	}
	all := r.models(id.repo, m)
	if id.tag == "" {
		return all, os.RemoveAll(string(r))
	}
	e, found := m.find(id.tag, NeedAll)
	staging := r.staging(cmp.Or(e.Tag, id.tag))
	removed := slices.DeleteFunc(slices.Clone(all), func(model Model) bool {
		return model.Path != staging && (!found || model.Path != r.path(e.Commit, e.GGUF))
	})
	if len(removed) == len(all) {
		return removed, os.RemoveAll(string(r))
	}
	if err := os.RemoveAll(staging); err != nil || !found {
		return removed, err
	}
	return removed, r.replace(m.Repo, slices.DeleteFunc(m.Models, func(other entry) bool { return other.GGUF == e.GGUF }))
}
