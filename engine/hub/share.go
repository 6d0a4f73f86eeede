package hub

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

// Share is what our cache has of a listing's files, which may be only some. Until it is finished it lies among the
// unfinished downloads. Only the holder of its lock may change it.
type Share struct {
	h    *Hub
	l    Listing
	repo repository
}

// Share touches nothing.
func (h *Hub) Share(l Listing) Share { return Share{h, l, h.repository(l.Repo)} }

// Dir has the verified files of an unfinished share.
func (s Share) Dir() string { return filepath.Join(s.repo.staging(s.l.Tag), s.l.Commit) }

// Where returns the path of a file that is here and verified, or "".
func (s Share) Where(f File) string {
	for _, path := range []string{filepath.Join(s.Dir(), f.Path), s.repo.path(s.l.Commit, f.Path)} {
		if size, ok := fileSize(path); ok && size == f.Size {
			return path
		}
	}
	return ""
}

// Transfer returns a file's, with what earlier ones have done.
func (s Share) Transfer(f File) *Transfer {
	t := &Transfer{file: f, staged: s.repo.staged(s.l.entry, f)}
	t.pieces(s.h.pieceSize)
	return t
}

// Growing returns the path of an unfinished file, and how many bytes it has in a row from an offset on.
func (s Share) Growing(f File, offset int64) (path string, bytes int64) {
	t := &Transfer{file: f, staged: s.repo.staged(s.l.entry, f)}
	if pieces, i := t.pieces(s.h.pieceSize), offset/s.h.pieceSize; i < int64(len(pieces)) {
		bytes = max(pieces[i].next-offset, 0)
	}
	return t.staged, bytes
}

// TryLock returns nil if another download of the repository is under way, in any process.
func (s Share) TryLock() (unlock func(), err error) {
	lock, err := s.repo.lockFile()
	locked := false
	if err == nil {
		locked, err = lock.TryLock()
	}
	if err != nil {
		return nil, lockError(err)
	} else if !locked {
		return nil, nil
	}
	return func() {
		s.tidy()
		_ = lock.Unlock()
	}, nil
}

// tidy removes the folders that are empty, since List takes any for a download.
func (s Share) tidy() {
	for _, dir := range []string{s.Dir(), s.repo.staging(s.l.Tag), s.repo.path("partial"), string(s.repo)} {
		_ = os.Remove(dir)
	}
}

// Resembles reports whether the file may be on this machine already, as part of another commit or copy.
func (s Share) Resembles(f File) bool {
	return slices.ContainsFunc(s.h.folders(s.l.Repo, s.l.entry), func(dir string) bool {
		size, ok := fileSize(filepath.Join(dir, f.Path))
		return ok && size == f.Size
	})
}

// Reuse links those of some files whose hashes match such a copy's.
func (s Share) Reuse(ctx context.Context, files ...File) {
	e := s.l.entry
	e.Files = slices.DeleteFunc(slices.Clone(files), func(f File) bool { return !f.Hashed() })
	for i, found := range s.h.findCopies(ctx, s.l.Repo, e) {
		if to := filepath.Join(s.Dir(), e.Files[i].Path); found != "" && found != to {
			_ = link(found, to) // then it is fetched
		}
	}
}

func link(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	return hardLink(from, to)
}

// Put keeps a small file that has been verified.
func (s Share) Put(f File, data []byte) error {
	return s.h.explainFullDisk(WriteFile(filepath.Join(s.Dir(), f.Path), data))
}

// WriteFile makes a file's folder, and then the file in one step.
func WriteFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o666)
}

// Download checks that there is room, shows progress, and calls get for each transfer, several at a time.
func (s Share) Download(ctx context.Context, transfers []*Transfer, get func(context.Context, *Transfer) error) error {
	err := os.MkdirAll(s.Dir(), 0o777)
	if err == nil {
		err = s.h.download(ctx, s.l.Name, transfers, get)
	}
	return s.h.explainFullDisk(err)
}

// Keep takes a file that a source has filled.
func (s Share) Keep(t *Transfer) error { return move(t.staged, filepath.Join(s.Dir(), t.file.Path)) }

// Finish makes a share that has all its files an ordinary model of the cache. files are the listing's, with hashes.
// moved is called while the files have both their old paths and their new ones, with the new folder.
// A hub model changes only when it is pulled, so beside a whole one of another commit the share stays as it is.
func (s Share) Finish(files []File, moved func(dir string) error) error {
	m, err := s.repo.readManifest()
	if err != nil {
		return err
	}
	e := s.l.entry
	e.Files = files
	if !s.l.Local() && slices.ContainsFunc(m.Models, func(old entry) bool { return e.succeeds(old) && old.Weights && s.repo.intact(old, NeedAll) }) {
		return nil
	}
	for _, f := range files {
		if from, to := s.Where(f), s.repo.path(e.Commit, f.Path); from != to {
			if err := link(from, to); err != nil && move(from, to) != nil { // some file systems have no links
				return err
			}
		}
	}
	if err := s.repo.replace(s.l.Repo, append(slices.DeleteFunc(m.Models, e.succeeds), e)); err != nil {
		return err
	}
	return errors.Join(moved(s.repo.path(e.Commit)), s.discard())
}

func (s Share) discard() error {
	if s.l.Local() { // its earlier contents too
		return os.RemoveAll(s.repo.path("partial"))
	}
	err := os.RemoveAll(s.Dir())
	for _, f := range s.l.Files {
		err = errors.Join(err, os.RemoveAll(s.repo.staged(s.l.entry, f)))
	}
	return err
}

// Remove takes the lock, and deletes the share, finished or not.
func (s Share) Remove(ctx context.Context) error {
	unlock, err := s.repo.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	defer s.tidy()
	m, err := s.repo.readManifest()
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(m.Models), func(e entry) bool { return newListing(m.Repo, e).ID() == s.l.ID() })
	if len(others) < len(m.Models) {
		if err = s.repo.replace(m.Repo, others); err == nil && len(others) == 0 {
			err = os.Remove(s.repo.path("manifest.json"))
		}
	}
	return errors.Join(err, s.discard())
}
