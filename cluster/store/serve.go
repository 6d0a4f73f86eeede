package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"exoc/engine/hub"
	"exoc/engine/weights"
	"exoc/internal/wait"
)

// holdLimit is how long a request waits for something that is coming, before it is told to ask again.
const holdLimit = time.Second

// ServeHTTP answers other nodes' stores, under /store/. It gives only files of its holdings.
func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.handler.ServeHTTP(w, r) }

func (s *Store) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /store/offer", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(s.offer(r.URL.Query().Get("key"))) // the asker sees a failure
	})
	mux.HandleFunc("GET /store/models/{id}/listing", s.serveListing)
	for route, serve := range map[string]func(http.ResponseWriter, *http.Request, *model, hub.File) error{
		"outline": s.serveOutline, "sum": s.serveSum, "file": s.serveFile,
	} {
		mux.HandleFunc("GET /store/models/{id}/"+route+"/{path...}", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/octet-stream")
			if m := s.held(r.PathValue("id")); m == nil {
				http.NotFound(w, r)
			} else if f, ok := m.file(r.PathValue("path")); !ok {
				http.NotFound(w, r)
			} else if err := serve(w, r, m, f); os.IsNotExist(err) {
				http.NotFound(w, r)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	return mux
}

// held returns a model that may be given to others, or nil.
func (s *Store) held(id string) *model {
	m := s.model(id)
	if m != nil && m.stale() {
		m = s.current(id)
	}
	if m == nil || m.Check() != nil {
		return nil
	}
	return m
}

func (s *Store) offer(key string) offer {
	// The stance is read first, since a node drops it only once it has the thing.
	o := offer{Stance: s.stance(key)}
	kind, id, _ := strings.Cut(key, "/")
	id, path, _ := strings.Cut(id, "/")
	if m := s.alias(key); m != nil {
		o.Has, o.ID = true, m.ID()
	} else if m = s.held(id); m == nil {
		return o
	} else if f, ok := m.file(path); ok {
		if o.Bytes = s.config.Hub.Share(m.Listing).Transfer(f).Done(); s.where(m, f) != "" {
			o.Has = true
		}
	} else if kind == "outline" {
		missing := len(s.unoutlined(m))
		o.Has, o.Bytes = missing == 0, int64(len(m.Files)-missing)
	} else {
		o.Has = kind == "listing"
	}
	return o
}

func (s *Store) serveListing(w http.ResponseWriter, r *http.Request) {
	m := s.held(r.PathValue("id"))
	if m == nil {
		http.NotFound(w, r)
		return
	}
	d := description{Listing: m.Listing}
	if m.Dir != "" && !m.Local() {
		if sample, err := m.Sample(m.Dir); err == nil {
			d.Sample = sample
		}
	}
	_ = json.NewEncoder(w).Encode(d) // the asker sees a failure
}

// small returns the path of a file that is here, or else that of what the outline has of it.
func (s *Store) small(m *model, f hub.File) string {
	return cmp.Or(s.where(m, f), s.outlinePath(m.Listing, f))
}

func (s *Store) serveOutline(w http.ResponseWriter, r *http.Request, m *model, f hub.File) error {
	path := s.small(m, f)
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if !f.IsWeights() || path == s.outlinePath(m.Listing, f) {
		http.ServeContent(w, r, "", time.Time{}, file)
		return nil
	}
	head, err := weights.ReadHead(file, f.Path, f.Size)
	if err == nil {
		_, _ = w.Write(head) // the asker sees a failure
	}
	return err
}

// serveSum gives a file's SHA-256, which is computed when it is first asked for, and goes on even if the asker leaves.
func (s *Store) serveSum(w http.ResponseWriter, r *http.Request, m *model, f hub.File) error {
	select {
	case result := <-s.hashing.DoChan(s.sumPath(m, f), func() (any, error) { return s.sum(m, f) }):
		if result.Err == nil {
			_, _ = io.WriteString(w, result.Val.(string)) // the asker sees a failure
		}
		return result.Err
	case <-time.After(holdLimit):
	case <-r.Context().Done():
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Store) sum(m *model, f hub.File) (string, error) {
	if known := s.withSum(m, f).SHA256; known != "" {
		return known, nil
	}
	path := s.where(m, f)
	if !f.IsWeights() {
		path = s.small(m, f)
	}
	hashed := hub.File{Path: f.Path, Size: f.Size}
	err := s.during(s.life, m.ID(), func(ctx context.Context) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if hashed.SHA256, err = hashed.Sum(ctx, file); err != nil {
			return err
		} else if m.stale() {
			return fmt.Errorf("%s is being changed", m.Name)
		}
		return s.saveSum(m, hashed)
	})
	return hashed.SHA256, err
}

// serveFile gives as much of a range as is here. If none is, but the hub is sending the file, it waits a little.
func (s *Store) serveFile(w http.ResponseWriter, r *http.Request, m *model, f hub.File) error {
	var first, last int64
	if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); err != nil || first < 0 || last < first || last >= f.Size {
		http.Error(w, "ask for one range within the file", http.StatusRequestedRangeNotSatisfiable)
		return nil
	}
	for began := time.Now(); time.Since(began) < holdLimit && r.Context().Err() == nil; wait.For(r.Context(), poll+time.Since(began)/4) {
		// A file that is finished meanwhile moves, so its last place is looked at last.
		coming := s.stance(fileKey(m, f)) == fetching
		path, bytes := s.config.Hub.Share(m.Listing).Growing(f, first)
		if whole := s.where(m, f); whole != "" {
			path, bytes = whole, f.Size-first
		}
		if bytes == 0 && !coming {
			return os.ErrNotExist
		} else if bytes == 0 {
			continue
		}
		file, err := os.Open(path)
		if os.IsNotExist(err) && m.Dir == "" {
			continue
		} else if err != nil {
			return err
		}
		defer file.Close()
		bytes = min(bytes, last+1-first)
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, first+bytes-1, f.Size))
		w.Header().Set("Content-Length", fmt.Sprint(bytes))
		w.WriteHeader(http.StatusPartialContent)
		// Hiding the writer's ReadFrom keeps this buffer in use. The asker sees a failure.
		_, _ = io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(file, first, bytes), make([]byte, min(bytes, 256<<10)))
		return nil
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
