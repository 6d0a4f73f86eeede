package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"exoc/engine/hub"
	"exoc/engine/weights"
)

// parallelFiles hides the time that a distant file takes to answer.
const parallelFiles = 8

// Outline returns a path that weights.Open and engine.OpenText take, or else diffusion.Survey. Any weight file that is not here is a head.
func (s *Store) Outline(ctx context.Context, model Ref) (string, error) {
	return s.Fetch(ctx, model, []string{})
}

// outlinePath has a small file, or a weight file's head.
func (s *Store) outlinePath(l hub.Listing, f hub.File) string {
	return s.path(l.ID(), "outline", f.Path)
}

// unoutlined returns the files of which nothing is here.
func (s *Store) unoutlined(m *model) []hub.File {
	return slices.DeleteFunc(slices.Clone(m.Files), func(f hub.File) bool {
		_, err := os.Stat(s.outlinePath(m.Listing, f))
		return err == nil || s.where(m, f) != ""
	})
}

func (s *Store) outline(ctx context.Context, m *model) error {
	// each takes all that it can, even if some are absent.
	each := func(ctx context.Context, read func(context.Context, hub.File) (hub.File, []byte, error)) error {
		files := s.unoutlined(m)
		absent := make([]error, len(files))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelFiles)
		for i, f := range files {
			group.Go(func() error {
				hashed, data, err := read(ctx, f)
				if errors.Is(err, hub.ErrAbsent) {
					absent[i] = err
					return nil
				} else if err == nil {
					err = s.saveSum(m, hashed)
				}
				if err != nil {
					return err
				}
				return hub.WriteFile(s.outlinePath(m.Listing, f), data)
			})
		}
		return cmp.Or(group.Wait(), cmp.Or(absent...))
	}
	err := s.obtain(ctx, errand{
		key: "outline/" + m.ID(), noHub: s.config.Hub.Allows(m.Repo),
		here: func() bool { return len(s.unoutlined(m)) == 0 },
		fromPeer: func(peer string, _ offer) error {
			source := s.peer(peer, m.ID())
			return each(ctx, func(ctx context.Context, f hub.File) (hub.File, []byte, error) {
				data, err := source.Get(ctx, "outline/"+f.Path)
				if err == nil && f.IsWeights() { // it has no hash, but it must parse
					data, err = weights.ReadHead(bytes.NewReader(weights.HeadStart(data)), f.Path, f.Size)
				} else if err == nil {
					f, err = source.Verify(ctx, f, data)
				}
				return f, data, err
			})
		},
		fromHub: func(ctx context.Context) error {
			source, err := s.config.Hub.Source(ctx, m.Listing)
			if err != nil {
				return err
			}
			defer source.Close()
			return each(ctx, func(ctx context.Context, f hub.File) (hub.File, []byte, error) {
				if !f.IsWeights() {
					return source.Read(ctx, f)
				}
				head, err := weights.ReadHead(source.Open(ctx, f), f.Path, f.Size)
				return f, head, err
			})
		},
	})
	if missing := s.unoutlined(m); err != nil && len(missing) > 0 {
		return s.unobtainable(missing[0], err)
	}
	return nil
}

// unobtainable names a file for which the nodes were asked too, if there are any.
func (s *Store) unobtainable(f hub.File, err error) error {
	if ownFault(err) || len(s.config.Peers()) == 0 && strings.Contains(err.Error(), f.Path) {
		return err
	}
	return fmt.Errorf("no node could give %s: %w", f.Path, err)
}

// view brings a folder of links up to date, and returns the model's path in it. Processes may be reading it, or doing the same,
// so only a link that leads nowhere gives way to an outline's file.
func (s *Store) view(m *model) (string, error) {
	dir := s.path(m.ID(), "view")
	if m.Image() { // one that has no configs is known by its name
		dir = filepath.Join(dir, filepath.Base(m.Repo))
	}
	for _, f := range m.Files {
		link, file := filepath.Join(dir, f.Path), s.where(m, f)
		if target, _ := os.Readlink(link); file != "" && target == file {
			continue
		}
		err := os.MkdirAll(filepath.Dir(link), 0o777)
		if _, dangles := os.Stat(link); err == nil && file != "" {
			err = renameio.Symlink(file, link)
		} else if err == nil && dangles != nil {
			if _, err := os.Lstat(link); err == nil {
				_ = os.Remove(link) // the next step fails if this did
			}
			err = os.Symlink(s.outlinePath(m.Listing, f), link)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	return filepath.Join(dir, m.GGUF), nil
}
