package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sync/errgroup"

	"exoc/engine/internal/modeldir"
)

const (
	// localOwner starts the made-up repository of a user's own model. No name on the hub can.
	localOwner = "_local-"
	// sampled starts the made-up commit of a copy in exo's folders, which keep none. See Listing.Sample.
	sampled  = "5a3b1ed0"
	maxFiles = 20_000
)

var (
	idPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})-[0-9a-f]{12}$`)
	errLocal  = errors.New("it is from a node's own folder, so the hub does not have it")
)

// Listing names the files of a model at one commit, so that machines can agree on them. It is part of a stored format.
type Listing struct {
	Name string `json:"name"`
	Repo string `json:"repo"`
	entry
}

func newListing(repo string, e entry) Listing { return Listing{modelID{repo, e.Tag}.String(), repo, e} }

// ID is the commit, a hyphen, and what all commits of the model have in common.
func (l Listing) ID() string {
	return l.Commit + "-" + digest(strings.ToLower(l.Repo), l.GGUF, l.Drafter)[:12]
}

// SplitID returns the two parts of a listing's ID, if it is one.
func SplitID(id string) (commit, origin string, ok bool) {
	commit, origin, _ = strings.Cut(id, "-")
	return commit, origin, idPattern.MatchString(id)
}

// IsDrafter reports whether the listing with some name and ID has only what NeedDrafter takes.
func IsDrafter(name, id string) bool {
	commit, _, _ := SplitID(id)
	return Listing{Repo: name, entry: entry{Commit: commit, Drafter: true}}.ID() == id
}

// Sampled reports whether a commit, or an ID, is made up from samples.
func Sampled(commit string) bool { return strings.HasPrefix(commit, sampled) }

// Local reports whether the model is from a user's path, on any node.
func (l Listing) Local() bool { return strings.HasPrefix(l.Repo, localOwner) }

// Need is what its files were chosen for.
func (l Listing) Need() Need {
	if l.Drafter {
		return NeedDrafter
	}
	return NeedAll
}

// Image reports whether it is of an image model.
func (l Listing) Image() bool {
	return l.GGUF == "" && slices.ContainsFunc(l.Files, func(f File) bool { return modeldir.IsImageModel([]string{f.Path}) })
}

// Bytes is the size of all its files.
func (l Listing) Bytes() (total int64) {
	for _, f := range l.Files {
		total += f.Size
	}
	return total
}

// Check holds a listing from elsewhere to the rules for the hub's.
func (l Listing) Check() error {
	named := l.Name == modelID{l.Repo, l.Tag}.String() || l.Local() && len(l.Name) <= 1024 && !strings.ContainsFunc(l.Name, func(r rune) bool { return r == '/' || unicode.IsControl(r) })
	if !named || !validRepo(l.Repo) || !hashPattern.MatchString(l.Commit) || l.Tag != "" && !safePath(l.Tag) || l.Weights == l.Drafter || len(l.Files) == 0 || len(l.Files) > maxFiles {
		return fmt.Errorf("the listing of %.200q is not valid", l.Name)
	}
	seen := map[string]bool{}
	for _, f := range l.Files {
		known := f.IsWeights() && f.Size <= maxFileSize || (f.Path == indexFile || slices.Contains(textFiles, f.Path) || imageDocument.MatchString(f.Path)) && f.Size <= maxDocument
		if !safePath(f.Path) || !known || f.Size < 0 || f.Hashed() && !hashPattern.MatchString(f.hash()) || seen[f.Path] {
			return fmt.Errorf("the listing of %s has a file with a name, size or checksum that is not valid: %.200q", l.Name, f.Path)
		}
		seen[f.Path] = true
	}
	if l.GGUF != "" && !seen[l.GGUF] {
		return fmt.Errorf("the listing of %s lacks its first file, %.200q", l.Name, l.GGUF)
	}
	return nil
}

// Sample returns a made-up commit for the listed files in a folder, from their sizes and a little of each.
func (l Listing) Sample(dir string) (string, error) {
	return l.sample(func(f File, use func(io.ReaderAt) error) error {
		if size, _ := fileSize(filepath.Join(dir, f.Path)); size != f.Size {
			return errHash
		}
		r, err := os.Open(filepath.Join(dir, f.Path))
		if err != nil {
			return err
		}
		defer r.Close()
		return use(r)
	})
}

func (l Listing) sample(open func(File, func(io.ReaderAt) error) error) (string, error) {
	sums := make([]string, len(l.Files))
	var group errgroup.Group
	group.SetLimit(connections)
	for i, f := range l.Files {
		group.Go(func() error {
			return open(f, func(r io.ReaderAt) error {
				count, data := int64(8), make([]byte, min(f.Size, 256))
				if !f.IsWeights() && f.Size < 1<<20 {
					count, data = 1, make([]byte, f.Size)
				}
				sum := sha256.New()
				for n := range count {
					if _, err := io.ReadFull(io.NewSectionReader(r, (f.Size-int64(len(data)))*(n+1)/count, f.Size), data); err != nil {
						return err
					}
					sum.Write(data)
				}
				sums[i] = fmt.Sprintf("%s %d %x", f.Path, f.Size, sum.Sum(nil))
				return nil
			})
		})
	}
	err := group.Wait()
	slices.Sort(sums)
	return sampled + digest(sums)[len(sampled):], err
}

// Describe lists a model on the hub, at a commit or else at the newest, and fetches no weights. Close the source.
func (h *Hub) Describe(ctx context.Context, name, commit string, need Need) (Listing, *Source, error) {
	id, err := parseID(name)
	if err == nil {
		err = h.Allows(id.repo)
	}
	if err != nil {
		return Listing{}, nil, err
	}
	defer h.client.transport.CloseIdleConnections()
	var remote *snapshot
	if commit == "" || Sampled(commit) {
		remote, err = h.client.snapshot(ctx, id.repo)
	} else {
		remote, err = h.client.snapshotAt(ctx, id.repo, commit)
	}
	if err != nil {
		return Listing{}, nil, err
	}
	e, err := h.plan(ctx, remote, id.tag, need)
	if err != nil {
		return Listing{}, nil, err
	}
	l, source := newListing(id.repo, e), h.sourceOf(remote)
	if Sampled(commit) {
		l.Commit, err = l.sample(func(f File, use func(io.ReaderAt) error) error { return use(source.Open(ctx, f)) })
		if err == nil && l.Commit != commit {
			err = errors.New("the hub's files are not those of the copy in exo's folder")
		}
	}
	return l, source, cmp.Or(err, l.Check())
}
