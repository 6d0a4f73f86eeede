package hub

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"exoc/engine/internal/modeldir"
)

// Copy is a model that is whole on this machine.
type Copy struct {
	Listing
	// Source is as in Model, or empty for a user's path.
	Dir, Source string
}

// Path is its folder, or its first GGUF file.
func (c Copy) Path() string { return filepath.Join(c.Dir, c.GGUF) }

// Stamp changes when one of its files does. It also returns when the last did.
func (c Copy) Stamp() (stamp string, modified time.Time) {
	var facts []any
	for _, f := range c.Files {
		if info, err := os.Stat(filepath.Join(c.Dir, f.Path)); err == nil {
			facts = append(facts, f.Path, info.Size(), info.ModTime().UnixNano())
			if info.ModTime().After(modified) {
				modified = info.ModTime()
			}
		}
	}
	return digest(facts...), modified
}

// Undeletable says why exoc leaves another program's copy alone.
func (c Copy) Undeletable() error { return notOurs(c.Name, c.model()) }

// withCommit makes one up for a copy that has none.
func (c Copy) withCommit() (_ Copy, err error) {
	if c.Commit == "" {
		c.Commit, err = c.Sample(c.Dir)
	}
	return c, err
}

// Copies returns the models that List calls ready, ours first. After an error it returns the rest.
func (h *Hub) Copies() (all []Copy, err error) {
	for _, name := range h.repositories() {
		repo := h.repository(name)
		m, bad := repo.readManifest()
		if bad != nil {
			err = errors.Join(err, bad)
			continue
		}
		for _, e := range m.Models {
			if e.Weights && repo.intact(e, NeedAll) {
				all = append(all, repo.copyOf(m.Repo, e))
			}
		}
	}
	for _, folder := range h.foreignFolders("") {
		for _, c := range folder.copies() {
			if c, unreadable := c.withCommit(); unreadable == nil {
				all = append(all, c)
			}
		}
	}
	return all, err
}

// Lookup finds the copy of a hub id that Resolve would use.
func (h *Hub) Lookup(name string, need Need) (Copy, bool, error) {
	id, err := parseID(name)
	if err != nil {
		return Copy{}, false, err
	}
	c, found, err := h.lookup(id, need)
	if found {
		c, err = c.withCommit()
	}
	if err != nil {
		return Copy{}, false, fmt.Errorf("get %s: %w", id, err)
	}
	return c, found, nil
}

// PlainName drops any address from before a hub id.
func PlainName(name string) string { return hubAddress.ReplaceAllString(name, "") }

// Matches returns those names that an id with no tag selects: the only GGUF model of its repository, or else the default.
func Matches(id string, names []string) []string {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(strings.ToLower(name), strings.ToLower(id)+":") })
	if slices.ContainsFunc(names, func(name string) bool { return !strings.EqualFold(name, names[0]) }) {
		return slices.DeleteFunc(names, func(name string) bool { return !strings.EqualFold(name, id+":"+defaultTag) })
	}
	return names
}

// IsPath reports whether Resolve takes a name for something on disk, present or not.
func IsPath(name string) bool {
	_, _, ok := localName(name)
	return ok
}

var notInRepoName = regexp.MustCompile(`\W+`)

// AtPath lists the model at such a name, and reads no weights. Its repository is made up from the machine and the path,
// and its commit is its Stamp.
func AtPath(name, machine string) (Copy, error) {
	path, tag, _ := localName(name)
	path, err := resolveLocal(path, tag)
	if err != nil {
		return Copy{}, err
	}
	c, base := Copy{Dir: path}, filepath.Base(path)
	var paths []string
	if _, isFile := fileSize(path); isFile {
		g := parseGGUFName(base)
		c.Dir, c.GGUF, c.Tag, paths = filepath.Dir(path), base, g.tag, g.parts()
	} else {
		paths = folderFiles(path)
	}
	for _, path := range paths {
		if size, ok := fileSize(filepath.Join(c.Dir, path)); ok { // what is wrong with a model is said when it is opened
			c.Files = append(c.Files, File{Path: path, Size: size})
		}
	}
	c.Name, c.Weights = strings.ToValidUTF8(strings.TrimSuffix(base, ".gguf"), "?"), true
	plain := strings.Trim(fmt.Sprintf("%.90s", notInRepoName.ReplaceAllString(c.Name, "-")), "-")
	c.Repo = localOwner + digest(machine, path)[:12] + "/" + cmp.Or(plain, "model")
	c.Commit, _ = c.Stamp()
	return c, nil
}

// folderFiles is more lenient than the hub's selection, as package weights is: it takes all weight files if no index names them.
func folderFiles(dir string) []string {
	has := func(path string) bool {
		_, ok := fileSize(filepath.Join(dir, path))
		return ok
	}
	if modeldir.HoldsImageModel(os.DirFS(dir), ".") {
		paths, _ := imageFiles(imageFolderFiles(dir), readerOf(dir)) // what is wrong with it is said when it is opened
		return paths
	}
	names := namesIn(dir)
	weights, err := safetensorsFiles(names, nil, readerOf(dir))
	if err != nil || slices.ContainsFunc(weights, func(path string) bool { return !has(path) }) {
		weights = append(slices.DeleteFunc(names, func(name string) bool { return !hasExtension(name, ".safetensors") || name[0] == '.' }), indexFile)
	}
	return append(textFilesOf(has), weights...)
}
