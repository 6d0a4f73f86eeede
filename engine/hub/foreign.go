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
func (f foreignFolder) find(tag string, need Need, drafts tensorTest) (Copy, bool) {
	sizes := filesUnder(f.dir)
	s, err := selectFiles(slices.Sorted(maps.Keys(sizes)), tag, need, drafts, readerOf(f.dir))
	if err != nil {
		return Copy{}, false
	}
	listed := f.listedSizes()
	if s.image {
		if !imageComplete(s.paths, slices.Concat(slices.Collect(maps.Keys(sizes)), slices.Collect(maps.Keys(listed))), readerOf(f.dir)) {
			return Copy{}, false
		}
	} else if s.gguf == "" && need != NeedDrafter {
		for _, path := range settingsFiles {
			_, present := sizes[path]
			_, inRepository := listed[path]
			_, begun := sizes[path+".partial"]
			if !present && (inRepository || begun || (listed == nil && path == tokenizerConfigFile)) {
				return Copy{}, false
			}
		}
	}
	e := s.entry(f.commit, need)
	for i, path := range s.paths {
		if want, ok := listed[path]; ok && want.Size != sizes[path] {
			return Copy{}, false
		}
		e.Files[i] = File{Path: path, Size: sizes[path]}
		// huggingface_hub links to a blob that is named by its hash.
		if blob, _ := os.Readlink(filepath.Join(f.dir, path)); f.commit != "" && hashPattern.MatchString(filepath.Base(blob)) {
			e.Files[i].setHash(filepath.Base(blob))
		}
	}
	return Copy{Listing: newListing(f.repo, e), Dir: f.dir, Source: f.source}, true
}

func readerOf(dir string) func(path string) ([]byte, error) {
	return func(path string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, path)) }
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

// copies returns every complete model in the folder.
func (f foreignFolder) copies() (all []Copy) {
	tags := []string{""}
	for _, g := range ggufModels(slices.Collect(maps.Keys(filesUnder(f.dir)))) {
		tags = append(tags, g.stem)
	}
	for _, tag := range tags {
		if c, ok := f.find(tag, NeedAll, nil); ok && !slices.ContainsFunc(all, func(other Copy) bool { return other.GGUF == c.GGUF }) {
			all = append(all, c)
		}
	}
	return all
}

func (f foreignFolder) models() (all []Model) {
	for _, c := range f.copies() {
		all = append(all, c.model())
	}
	return all
}
