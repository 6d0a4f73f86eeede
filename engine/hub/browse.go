package hub

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"exoc/engine/internal/modeldir"
)

// Browse is Resolve with no download, and writes nothing. For a model that is not on this machine it returns
// a file system in which to open path. That reads over the network, by ranges, for as long as ctx lasts.
func (h *Hub) Browse(ctx context.Context, name string, need Need) (remote fs.FS, path string, err error) {
	path, s, id, err := h.visit(ctx, name, need)
	if s == nil {
		return nil, path, err
	}
	chosen, err := selectFiles(slices.Sorted(maps.Keys(s.files)), id.tag, need, nil, func(path string) ([]byte, error) { return s.read(ctx, path) })
	if err != nil {
		return nil, "", fmt.Errorf("get %s: %w", id, err)
	}
	return remoteFS{ctx, s, h.sourceOf(s), chosen.paths}, filepath.Join(id.repo, chosen.gguf), nil
}

// Config returns a model's config.json, and fetches nothing else. name may also be that file's path.
func (h *Hub) Config(ctx context.Context, name string) ([]byte, error) {
	if path, _, ok := localName(name); ok && hasExtension(path, ".json") {
		return readConfig(path)
	}
	need := NeedTokenizer
	if path, _, _ := h.locate(name, NeedDrafter); path != "" { // which may have no tokenizer
		need = NeedDrafter
	}
	dir, s, id, err := h.visit(ctx, name, need)
	switch {
	case err != nil:
		return nil, err
	case hasExtension(dir, ".gguf") || s != nil && (id.tag != "" || s.files[configFile].Path == ""):
		return nil, fmt.Errorf("%s has no %s; name the model in its safetensors form", name, configFile)
	case s == nil:
		return readConfig(filepath.Join(dir, configFile))
	}
	defer h.client.transport.CloseIdleConnections()
	config, err := s.read(ctx, configFile)
	return modeldir.PlainJSON(config), err
}

func readConfig(path string) ([]byte, error) {
	config, err := os.ReadFile(path)
	return modeldir.PlainJSON(config), err
}

// visit returns a model's path if it is on this machine, and otherwise its repository's listing.
func (h *Hub) visit(ctx context.Context, name string, need Need) (path string, s *snapshot, id modelID, err error) {
	if path, id, err = h.locate(name, need); path != "" || err != nil {
		return path, nil, id, err
	}
	if s, err = h.client.snapshot(ctx, id.repo); err != nil {
		return "", nil, id, fmt.Errorf("get %s: %w", id, err)
	}
	return "", s, id, nil
}

// remoteFS has one model's files, in a folder that is named as their repository.
type remoteFS struct {
	ctx      context.Context
	snapshot *snapshot
	source   *Source
	paths    []string
}

func (r remoteFS) Stat(name string) (fs.FileInfo, error) {
	if name == r.snapshot.repo || slices.ContainsFunc(r.paths, func(inside string) bool { return path.Join(r.snapshot.repo, path.Dir(inside)) == name }) {
		return remoteInfo{name: path.Base(name), mode: fs.ModeDir}, nil
	}
	inside, ok := strings.CutPrefix(name, r.snapshot.repo+"/")
	if !ok || !slices.Contains(r.paths, inside) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	f, err := r.snapshot.file(inside)
	return remoteInfo{name: path.Base(name), size: f.Size}, err
}

func (r remoteFS) ReadDir(name string) (entries []fs.DirEntry, _ error) {
	for _, inside := range slices.Sorted(slices.Values(r.paths)) {
		if full := path.Join(r.snapshot.repo, inside); path.Dir(full) == name {
			entries = append(entries, fs.FileInfoToDirEntry(remoteInfo{name: path.Base(full), size: r.snapshot.files[inside].Size}))
		}
	}
	return entries, nil
}

// ReadFile is for the small files, which it checks against their hashes.
func (r remoteFS) ReadFile(name string) ([]byte, error) {
	if _, err := r.Stat(name); err != nil {
		return nil, err
	}
	data, err := r.snapshot.read(r.ctx, strings.TrimPrefix(name, r.snapshot.repo+"/"))
	return bytes.Clone(data), err
}

func (r remoteFS) Open(name string) (fs.File, error) {
	info, err := r.Stat(name)
	if err != nil {
		return nil, err
	}
	inside := strings.TrimPrefix(name, r.snapshot.repo+"/")
	return remoteFile{r.source.Open(r.ctx, r.snapshot.files[inside]), info, r.snapshot.client}, nil
}

type remoteFile struct {
	*io.SectionReader
	info   fs.FileInfo
	client *client
}

func (f remoteFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f remoteFile) Close() error {
	f.client.transport.CloseIdleConnections()
	return nil
}

type remoteInfo struct {
	name string
	size int64
	mode fs.FileMode
}

func (i remoteInfo) Name() string      { return i.name }
func (i remoteInfo) Size() int64       { return i.size }
func (i remoteInfo) Mode() fs.FileMode { return i.mode }
func (i remoteInfo) IsDir() bool       { return i.mode.IsDir() }
func (remoteInfo) ModTime() time.Time  { return time.Time{} }
func (remoteInfo) Sys() any            { return nil }
