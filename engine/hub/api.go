package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"
)

const (
	maxDocument = 128 << 20 // an API page, config or index, held in memory
	maxFileSize = 1 << 42
	maxPages    = 1000
)

var nextPage = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next\b`)

// snapshot is a repository at one commit, which every later request names.
type snapshot struct {
	client       *client
	repo, commit string
	files        map[string]File
	documents    sync.Map // path to []byte, for those read so far
}

func (c *client) address(path string) *url.URL {
	u := *c.endpoint
	u.Path, u.RawPath = u.Path+"/"+path, ""
	return &u
}

// snapshot lists the newest commit of the main branch.
func (c *client) snapshot(ctx context.Context, repo string) (*snapshot, error) {
	var info struct{ SHA string }
	if _, err := c.getJSON(ctx, c.address("api/models/"+repo+"/revision/main"), &info); err != nil {
		return nil, err
	}
	if !hashPattern.MatchString(info.SHA) {
		return nil, fmt.Errorf("%s names no commit for the model; check HF_ENDPOINT", c.endpoint.Host)
	}
	return c.snapshotAt(ctx, repo, info.SHA)
}

func (c *client) snapshotAt(ctx context.Context, repo, commit string) (*snapshot, error) {
	s := &snapshot{client: c, repo: repo, commit: commit, files: map[string]File{}}
	address := c.address("api/models/" + repo + "/tree/" + s.commit)
	address.RawQuery = "recursive=true&expand=false"
	for range maxPages {
		var page []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		header, err := c.getJSON(ctx, address, &page)
		if err != nil {
			return nil, err
		}
		for _, item := range page {
			f := File{Path: item.Path, Size: item.Size, GitSHA1: item.OID}
			if item.LFS != nil {
				f.SHA256, f.GitSHA1 = item.LFS.OID, ""
			}
			if item.Type == "file" && safePath(f.Path) {
				s.files[f.Path] = f
			}
		}
		link := nextPage.FindStringSubmatch(strings.Join(header.Values("Link"), ","))
		if link == nil {
			return s, nil
		}
		// Only the query is taken: a mirror's links name the hub behind it.
		_, address.RawQuery, _ = strings.Cut(link[1], "?")
	}
	return nil, fmt.Errorf("the list of files goes on past %d pages; download the model by hand and give its folder", maxPages)
}

// file returns a listed file, once its size and hash are fit to use.
func (s *snapshot) file(path string) (File, error) {
	f := s.files[path]
	switch {
	case strings.HasPrefix(f.hash(), "*"): // masked, for those without access
		return f, errGated
	case !hashPattern.MatchString(f.hash()) || f.Size < 0 || f.Size > maxFileSize:
		return f, fmt.Errorf("the hub gives no valid size and checksum for %s; check HF_ENDPOINT", path)
	}
	return f, nil
}

func (s *snapshot) address(path string) *url.URL {
	return s.client.address(s.repo + "/resolve/" + s.commit + "/" + path)
}

// read fetches a small file into memory, once.
func (s *snapshot) read(ctx context.Context, path string) ([]byte, error) {
	if body, ok := s.documents.Load(path); ok {
		return body.([]byte), nil
	}
	f, err := s.file(path)
	if err != nil {
		return nil, err
	}
	body, _, err := s.client.getDocument(ctx, s.address(path))
	if err == nil {
		err = f.verify(ctx, bytes.NewReader(body))
	}
	if err != nil {
		return nil, downloadError(f, err)
	}
	s.documents.Store(path, body)
	return body, nil
}

func downloadError(f File, err error) error {
	switch {
	case errors.Is(err, errGated):
		return errGated
	case errors.Is(err, errHash):
		return fmt.Errorf("download %s: %w; check any proxy or mirror, then try again", f.Path, err)
	}
	return fmt.Errorf("download %s: %w", f.Path, err)
}

func (c *client) getJSON(ctx context.Context, address *url.URL, value any) (http.Header, error) {
	body, header, err := c.getDocument(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body, value); err != nil {
		return nil, fmt.Errorf("%s does not answer as the hub does: %w; check HF_ENDPOINT and any proxy", address.Host, err)
	}
	return header, nil
}

func (c *client) getDocument(ctx context.Context, address *url.URL) (body []byte, header http.Header, err error) {
	err = c.retry(ctx, func() (bool, error) {
		err := c.get(ctx, address, http.Header{}, func(response *http.Response) (err error) {
			header = response.Header
			body, err = io.ReadAll(io.LimitReader(response.Body, maxDocument+1))
			if len(body) > maxDocument {
				return permanent{fmt.Errorf("the answer is over the limit of %s; check HF_ENDPOINT", humanize.IBytes(maxDocument))}
			}
			return err
		})
		// Documents come first, and someone with no network should hear so at once.
		return false, c.unlessUnreachable(err)
	})
	return body, header, err
}
