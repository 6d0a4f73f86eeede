package hub

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// foreignFolder is another program's copy of a repository, perhaps unfinished.
type foreignFolder struct {
	repo, source, dir string
	commit            string // exo keeps none
	listing           string // the file in which huggingface_hub lists the commit, if it does
}

// foreignFolders returns the copies of repo, or of every repository if it is empty.
func (h *Hub) foreignFolders(repo string) []foreignFolder {
	wanted := func(folder string) bool {
		return validRepo(repoName(folder)) && (repo == "" || strings.EqualFold(repoName(folder), repo))
	}
	var folders []foreignFolder
	for _, name := range namesIn(h.hfCache) {
		folder, isModel := strings.CutPrefix(name, "models--")
		if !isModel || !wanted(folder) {
			continue
		}
		root := filepath.Join(h.hfCache, name)
		ref, _ := os.ReadFile(filepath.Join(root, "refs", "main"))
		if commit := strings.TrimSpace(string(ref)); hashPattern.MatchString(commit) {
			folders = append(folders, foreignFolder{
				repo: repoName(folder), source: SourceHuggingFace, dir: filepath.Join(root, "snapshots", commit),
				commit: commit, listing: filepath.Join(root, "trees", commit+".json"),
			})
		}
	}
	for _, root := range h.exoFolders {
		for _, name := range namesIn(root) {
			if wanted(name) && name != "caches" {
				folders = append(folders, foreignFolder{repo: repoName(name), source: SourceExo, dir: filepath.Join(root, name)})
			}
		}
	}
	return folders
}

// find returns the model that tag selects, if all its files are there.
func (f foreignFolder) find(tag string, need Need, drafts tensorTest) (Model, bool) {
	sizes := filesUnder(f.dir)
	s, err := selectFiles(slices.Sorted(maps.Keys(sizes)), tag, need, drafts, func(path string) ([]byte, error) {
		return os.ReadFile(filepath.Join(f.dir, path))
	})
	if err != nil {
		return Model{}, false
	}
	listed := f.listedSizes()
	if s.gguf == "" && need != NeedDrafter {
		for _, path := range settingsFiles {
			_, present := sizes[path]
			_, inRepository := listed[path]
			_, begun := sizes[path+".partial"]
			if !present && (inRepository || begun || (listed == nil && path == tokenizerConfigFile)) {
				return Model{}, false
			}
		}
	}
	model := Model{
		Name: modelID{f.repo, s.tag}.String(), Source: f.source, State: StateReady,
		Commit: f.commit, Path: filepath.Join(f.dir, s.gguf),
	}
	for _, path := range s.paths {
		if want, ok := listed[path]; ok && want.Size != sizes[path] {
			return Model{}, false
		}
		model.Bytes += sizes[path]
	}
	return model, true
}

// listedSizes is nil where the folder's owner kept no list of the repository.
func (f foreignFolder) listedSizes() map[string]struct{ Size int64 } {
	var listing struct {
		Files map[string]struct{ Size int64 }
	}
	if text, err := os.ReadFile(f.listing); err != nil || json.Unmarshal(text, &listing) != nil {
		return nil
	}
	return listing.Files
}

// models returns every complete model in the folder.
func (f foreignFolder) models() []Model {
	tags := []string{""}
	for _, g := range ggufModels(slices.Collect(maps.Keys(filesUnder(f.dir)))) {
		tags = append(tags, g.stem)
	}
	var models []Model
	for _, tag := range tags {
		if model, ok := f.find(tag, NeedAll, nil); ok && !slices.Contains(models, model) {
			models = append(models, model)
		}
	}
	return models
}
