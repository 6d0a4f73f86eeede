package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/rs/zerolog"
)

// manifestVersion is a stored format: every later release must open it.
const manifestVersion = 1

// manifest lists the finished models of one repository. Replacing it is the
// single step that makes a download, an update or a removal take effect.
type manifest struct {
	Version int     `json:"version"`
	Repo    string  `json:"repo"`
	Models  []entry `json:"models"`
}

// entry is one model. Its files lie in the folder that its commit names.
type entry struct {
	Tag     string `json:"tag,omitempty"`
	GGUF    string `json:"gguf,omitempty"` // the first part; empty for a safetensors folder
	Commit  string `json:"commit"`
	Weights bool   `json:"weights"`
	Drafter bool   `json:"drafter,omitempty"` // it has the weights of NeedDrafter, if not all
	Files   []File `json:"files"`
}

func (e entry) valid() bool {
	return hashPattern.MatchString(e.Commit) && (e.GGUF == "" || safePath(e.GGUF)) &&
		!slices.ContainsFunc(e.Files, func(f File) bool { return !safePath(f.Path) })
}

// repository is the folder that holds our copy of one hub repository.
type repository string

// repository lowers the case of ids, because the hub ignores it.
func (h *Hub) repository(repo string) repository {
	return repository(filepath.Join(h.cache, strings.ToLower(folderName(repo))))
}

func (r repository) path(names ...string) string {
	return filepath.Join(string(r), filepath.Join(names...))
}

// staging is where the files of an unfinished download wait.
func (r repository) staging(tag string) string {
	return r.path("partial", "model-"+strings.ToLower(folderName(tag)))
}

// staged is where one file is written. The hash in its name lets a download resume after the branch moves on.
func (r repository) staged(e entry, f File) string {
	return filepath.Join(r.staging(e.Tag), cmp.Or(f.hash(), digest(e.Commit, f.Path))+"-"+filepath.Base(f.Path))
}

// readManifest takes a damaged manifest for an empty one: the next download
// finds the files by their hashes and writes it again.
func (r repository) readManifest() (*manifest, error) {
	text, err := os.ReadFile(r.path("manifest.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var m manifest
	err = json.Unmarshal(text, &m)
	if m.Version > manifestVersion {
		return nil, fmt.Errorf("%s has cache format %d, and this exoc reads up to %d; upgrade exoc", r, m.Version, manifestVersion)
	}
	if err != nil || m.Version != manifestVersion || !validRepo(m.Repo) {
		return &manifest{}, nil
	}
	m.Models = slices.DeleteFunc(m.Models, func(e entry) bool { return !e.valid() })
	return &m, nil
}

// replace makes models the repository's content, then deletes what no model
// uses any more. The caller holds the lock.
func (r repository) replace(repo string, models []entry) error {
	text, err := json.MarshalIndent(manifest{manifestVersion, repo, models}, "", "  ")
	if err != nil {
		return err
	}
	next, err := os.Create(r.path("manifest.json.new"))
	if err != nil {
		return err
	}
	_, err = next.Write(append(text, '\n'))
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), r.path("manifest.json")); err != nil {
		return err
	}
	return r.sweep(models)
}

func (r repository) sweep(models []entry) error {
	used := map[string]bool{}
	for _, e := range models {
		used[e.Commit] = true
		for _, f := range e.Files {
			used[e.Commit+"/"+strings.ToLower(f.Path)] = true // the disk may ignore case
		}
	}
	var errs []error
	for _, commit := range r.commits() {
		if !used[commit] {
			errs = append(errs, os.RemoveAll(r.path(commit)))
		}
		for path := range filesUnder(r.path(commit)) {
			if !used[commit+"/"+strings.ToLower(path)] {
				errs = append(errs, os.Remove(r.path(commit, path)))
			}
		}
	}
	return errors.Join(errs...)
}

func (r repository) commits() []string {
	return slices.DeleteFunc(namesIn(string(r)), func(name string) bool { return !hashPattern.MatchString(name) })
}

// intact checks sizes alone, so that a cached model starts at once.
func (r repository) intact(e entry, need Need) bool {
	for _, f := range e.Files {
		if need == NeedTokenizer && e.GGUF == "" && !slices.Contains(textFiles, f.Path) {
			continue
		}
		if size, ok := fileSize(r.path(e.Commit, f.Path)); !ok || size != f.Size {
			return false
		}
	}
	return true
}

// lockFile keeps other writers out while it is held. It lies outside the folder, so that it outlives a removal.
func (r repository) lockFile() (*flock.Flock, error) {
	cache, name := filepath.Split(string(r))
	return flock.New(filepath.Join(cache, ".locks", name)), os.MkdirAll(filepath.Join(cache, ".locks"), 0o777)
}

// lock holds that until unlock is called or the process ends.
func (r repository) lock(ctx context.Context) (unlock func(), err error) {
	lock, err := r.lockFile()
	if err != nil {
		return nil, err
	}
	locked, err := lock.TryLock()
	if err == nil && !locked {
		zerolog.Ctx(ctx).Warn().Str("model", repoName(filepath.Base(string(r)))).Msg("waiting for another download of this model")
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}
