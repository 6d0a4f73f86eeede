package hub

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// Source is where one model's files come from: the hub, or another node.
type Source struct {
	client    *client
	snapshot  *snapshot           // nil for a node
	slots     *semaphore.Weighted // bounds the connections of all files together
	pieceSize int64
	reached   atomic.Bool // until then, a hub that cannot be reached is not waited for
}

func (h *Hub) sourceOf(s *snapshot) *Source {
	source := &Source{client: h.client, snapshot: s, slots: semaphore.NewWeighted(connections), pieceSize: h.pieceSize}
	source.reached.Store(true)
	return source
}

// Source returns the hub as the source of a listing's files. Close it.
func (h *Hub) Source(ctx context.Context, l Listing) (*Source, error) {
	if err := h.Allows(l.Repo); err != nil {
		return nil, err
	}
	s := &snapshot{client: h.client, repo: l.Repo, commit: l.Commit, files: map[string]File{}}
	for _, f := range l.Files {
		if s.files[f.Path] = f; !f.Hashed() || Sampled(l.Commit) {
			_, source, err := h.Describe(ctx, l.Name, l.Commit, l.Need())
			return source, err
		}
	}
	source := h.sourceOf(s)
	source.reached.Store(false)
	return source, nil
}

// Peer returns a node that has a model at an address. It has each file under "file/", by ranges, and its SHA-256 under "sum/".
// It may send less than was asked for, or 204 for what it will have later.
func (h *Hub) Peer(web *http.Client, address *url.URL) *Source {
	c := &client{endpoint: address, peer: web, stall: min(h.client.stall, 10*time.Second), second: 50 * time.Millisecond}
	return &Source{client: c, slots: semaphore.NewWeighted(connections), pieceSize: h.pieceSize}
}

// Close drops the idle connections to the hub.
func (s *Source) Close() { s.client.transport.CloseIdleConnections() }

var (
	// ErrAbsent is a node's answer about something that it does not have.
	ErrAbsent   = errors.New("it does not have all of it")
	errNotYet   = errors.New("it does not have it yet")
	errNoRanges = errors.New("the server ignores ranges")
)

func peerRefusal(response *http.Response) error {
	switch response.StatusCode {
	case http.StatusNoContent:
		return errNotYet
	case http.StatusNotFound:
		return permanent{ErrAbsent}
	}
	message, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // the status is enough
	return fmt.Errorf("it answered %d %q", response.StatusCode, bytes.TrimSpace(message))
}

// Hopeless reports whether a node that failed so would fail again.
func Hopeless(err error) bool {
	_, final := errors.AsType[permanent](err)
	return errors.Is(err, errHash) || final && !errors.Is(err, ErrAbsent)
}

// Get returns a document from under a node's address.
func (s *Source) Get(ctx context.Context, path string) ([]byte, error) {
	body, _, err := s.client.getDocument(ctx, s.client.address(path))
	return body, err
}

// Hashed returns f with a hash, for which a node may first have to read the file.
func (s *Source) Hashed(ctx context.Context, f File) (File, error) {
	if f.Hashed() {
		return f, nil
	} else if s.snapshot != nil {
		return s.snapshot.file(f.Path)
	}
	sum, err := s.Get(ctx, "sum/"+f.Path)
	if f.SHA256 = string(sum); err == nil && !hashPattern.Match(sum) {
		err = errHash
	}
	return f, err
}

// Verify checks a small file's bytes, and returns it with a hash.
func (s *Source) Verify(ctx context.Context, f File, data []byte) (File, error) {
	f, err := s.Hashed(ctx, f)
	if err == nil {
		err = f.verify(ctx, bytes.NewReader(data))
	}
	return f, err
}

// Fill brings the rest of a file, and returns that with the hash by which it was verified. start may hold its first bytes.
func (s *Source) Fill(ctx context.Context, t *Transfer, start []byte) (f File, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hashed := sync.OnceValues(func() (File, error) { return s.Hashed(ctx, t.file) })
	if f = t.file; s.snapshot == nil {
		go hashed() //nolint:errcheck // A node hashes while it sends, and the result is kept.
	} else if f, err = hashed(); err != nil {
		return f, err
	}
	if err = (filling{t, f, s.remote(f), start, hashed}).run(ctx); err == nil {
		return hashed()
	} else if s.snapshot != nil {
		err = downloadError(f, err)
	}
	return f, err
}

// Read returns one of the hub's small files, verified.
func (s *Source) Read(ctx context.Context, f File) (File, []byte, error) {
	data, ok := s.Seen(f)
	if !ok {
		data = make([]byte, f.Size)
		if _, err := io.ReadFull(s.Open(ctx, f), data); err != nil {
			return f, nil, downloadError(f, err)
		}
	}
	hashed, err := s.Verify(ctx, f, data)
	if err != nil {
		return f, nil, downloadError(f, err)
	}
	return hashed, data, nil
}

// Seen returns a file that Describe had to read.
func (s *Source) Seen(f File) ([]byte, bool) {
	seen, _ := s.snapshot.documents.Load(f.Path)
	data, ok := seen.([]byte)
	return data, ok
}

// Open returns a file of which each read is a request, for as long as ctx lasts.
func (s *Source) Open(ctx context.Context, f File) *io.SectionReader {
	return io.NewSectionReader(remoteRanges{ctx, s.remote(f)}, 0, f.Size)
}

// remote is one file at a source.
type remote struct {
	*Source
	size     int64
	address  *url.URL
	redirect atomic.Pointer[url.URL] // where the hub last sent us; using it spares the rate limit
}

func (s *Source) remote(f File) *remote {
	if s.snapshot == nil {
		return &remote{Source: s, size: f.Size, address: s.client.address("file/" + f.Path)}
	}
	return &remote{Source: s, size: f.Size, address: s.snapshot.address(f.Path)}
}

// request hands use the file's bytes from start on. If the server ignores ranges, maySkip allows reading past the earlier ones.
func (r *remote) request(ctx context.Context, start, end int64, maySkip bool, use func(io.Reader) error) error {
	header := http.Header{"Accept-Encoding": {"identity"}}
	if start > 0 || end < r.size || r.snapshot == nil {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", start, end-1))
	}
	err := r.client.get(ctx, cmp.Or(r.redirect.Load(), r.address), header, func(response *http.Response) error {
		r.redirect.Store(response.Request.URL)
		r.reached.Store(true)
		switch got := response.Header.Get("Content-Range"); {
		case response.StatusCode == http.StatusPartialContent:
			if !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", start)) {
				return fmt.Errorf("the server sent the range %.60q in place of one from byte %d", got, start)
			}
		case !maySkip:
			return permanent{errNoRanges}
		default:
			if _, err := io.CopyN(io.Discard, response.Body, start); err != nil {
				return broken(err)
			}
		}
		return use(response.Body)
	})
	if err != nil {
		r.redirect.Store(nil)
	}
	if !r.reached.Load() {
		return r.client.unlessUnreachable(err)
	}
	return err
}

// broken does not wrap, or it could pass for a file's end.
func broken(err error) error { return errors.New("the connection broke: " + err.Error()) }

// remoteRanges makes a request for each read, which must lie within the file.
type remoteRanges struct {
	ctx  context.Context
	file *remote
}

func (r remoteRanges) ReadAt(p []byte, offset int64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	err = r.file.client.retry(r.ctx, func() (bool, error) {
		before := n
		err := r.file.request(r.ctx, offset+int64(n), offset+int64(len(p)), true, func(body io.Reader) error {
			more, err := io.ReadFull(body, p[n:])
			if n += more; err != nil {
				return broken(err)
			}
			return nil
		})
		return n > before, err
	})
	return n, err
}
