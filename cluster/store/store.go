// Package store gets a node the files of a model that it needs: from its own disk, from another node, or else from the hub.
// However many nodes want a file at once, the hub sends it once.
package store

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/singleflight"

	"exoc/engine/hub"
)

// Ref names a model's files. It is part of a stored format.
type Ref struct {
	// Name is what clients ask for: a hub id, or the last part of a path, less ".gguf". ID tells contents apart.
	Name string `json:"name"`
	ID   string `json:"id"`
}

// Holding is what a node has of a model. All nodes learn it, so it is small.
type Holding struct {
	Ref
	// Bytes is the size of all the model's files, of which the node has Have.
	Bytes int64 `json:"bytes"`
	Have  int64 `json:"have_bytes"`
	// Path is where it lies. Foreign files are another program's or the user's, and are never deleted.
	Path     string    `json:"path"`
	Foreign  bool      `json:"foreign"`
	Modified time.Time `json:"modified"`
	// Parts has a 1 or a 0 for each weight file, in the order of their names, if the node has only some.
	Parts string `json:"parts,omitzero"`
	// A Drafter has only the files with which it drafts for another model.
	Drafter bool `json:"drafter,omitzero"`
	// Image marks an image model.
	Image bool `json:"image,omitzero"`
	// Download is set while files come, and Problem after that failed.
	Download *Download `json:"download,omitzero"`
	Problem  string    `json:"problem,omitzero"`
}

// Download is the progress of the files that were asked for.
type Download struct {
	Bytes     int64   `json:"bytes"`
	Done      int64   `json:"done_bytes"`
	Files     int     `json:"files"`
	DoneFiles int     `json:"done_files"`
	Rate      float64 `json:"bytes_s"`
	// From has the IDs of the nodes that are sending, and "hub".
	From []string `json:"from"`
}

// Peer is another live node, whose store answers at "https://ID/store/".
type Peer struct {
	ID       string
	Holdings []Holding
}

// Config describes a store.
type Config struct {
	// Dir is its own. Self is its node's ID.
	Dir, Self string
	Hub       *hub.Hub
	Client    *http.Client
	Peers     func() []Peer
	// Changed is called when Holdings would differ, and for progress twice a second at most. It must not wait.
	Changed func()
}

// Store is a node's files. Any goroutine may use it.
type Store struct {
	config  Config
	handler http.Handler
	life    context.Context
	end     context.CancelCauseFunc
	hashing singleflight.Group
	// scanning is held from reading the disk until models shows what was read, and while a share moves.
	scanning sync.Mutex

	mutex    sync.Mutex
	models   map[string]*model    // by ID
	activity map[string]*activity // by ID
	calls    map[*call]bool
	stances  map[string]stance // by the key of an errand that is under way
	aliases  map[string]string // the ID that the hub gave for the key of a name
}

// activity is a model's download, or else why its last one failed.
type activity struct {
	download *Download
	problem  string
}

// call is work on a model that Remove and Close end and wait for.
type call struct {
	id     string
	cancel context.CancelCauseFunc
	done   chan struct{}
}

var (
	errClosed  = errors.New("the node is stopping")
	errRemoved = errors.New("the model's files were deleted")
)

// Open returns at once. Logs go to the context's logger.
func Open(ctx context.Context, c Config) (_ *Store, err error) {
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return nil, err
	}
	s := &Store{config: c, activity: map[string]*activity{}, calls: map[*call]bool{}, stances: map[string]stance{}, aliases: map[string]string{}}
	s.handler = s.routes()
	if _, err := s.scan(); errors.Is(err, errLater) {
		return nil, err
	} else if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("some models cannot be listed")
	}
	s.life, s.end = context.WithCancelCause(ctx)
	return s, nil
}

// Holdings returns, without touching the disk, all that is ready in `exoc list`, all that was added, and all that it has a part of.
func (s *Store) Holdings() []Holding {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var all []Holding
	for id, m := range s.models {
		h, a := m.holding, s.activity[id]
		if a != nil {
			h.Download, h.Problem = a.download, a.problem
		}
		if !m.astray || h.Have > 0 || h.Download != nil {
			all = append(all, h)
		}
	}
	// Of those with one name, the last that was added comes first.
	slices.SortFunc(all, func(a, b Holding) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)), s.models[b.ID].added.Compare(s.models[a.ID].added), cmp.Compare(a.ID, b.ID))
	})
	return all
}

// Whole reports whether the live nodes have all of a model between them.
func (s *Store) Whole(model Ref) bool {
	var parts []byte
	for _, h := range append(s.Holdings(), s.peerHoldings()...) {
		if h.ID != model.ID {
			continue
		} else if h.Have == h.Bytes {
			return true
		} else if parts == nil && h.Parts != "" {
			parts = []byte(h.Parts)
		}
		for i := range min(len(parts), len(h.Parts)) {
			parts[i] = max(parts[i], h.Parts[i])
		}
	}
	return parts != nil && !slices.Contains(parts, '0')
}

func (s *Store) peerHoldings() (all []Holding) {
	for _, p := range s.config.Peers() {
		all = append(all, p.Holdings...)
	}
	return all
}

// Remove deletes what this node has fetched of a model, and ends its downloads. It forgets a path that was added.
func (s *Store) Remove(ctx context.Context, model Ref) (err error) {
	s.endCalls(errRemoved, func(c *call) bool { return c.id == model.ID })
	m := s.current(model.ID)
	if m == nil {
		return nil
	} else if m.holding.Foreign && !m.Local() {
		return m.Undeletable()
	} else if !m.holding.Foreign {
		err = s.config.Hub.Share(m.Listing).Remove(ctx)
	}
	if err == nil {
		err = os.RemoveAll(s.path(model.ID))
	}
	s.mutex.Lock()
	delete(s.activity, model.ID)
	s.mutex.Unlock()
	s.refresh()
	return err
}

// Close ends all downloads, which a later one resumes.
func (s *Store) Close() error {
	s.end(errClosed)
	s.endCalls(errClosed, func(*call) bool { return true })
	return nil
}

// during runs work on a model as a call. If that is ended, its error says why.
func (s *Store) during(ctx context.Context, id string, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.life, func() { cancel(context.Cause(s.life)) })()
	c := &call{id, cancel, make(chan struct{})}
	s.mutex.Lock()
	s.calls[c] = true
	s.mutex.Unlock()
	defer func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.calls, c)
		close(c.done)
	}()
	if s.life.Err() != nil {
		return context.Cause(s.life)
	} else if err := work(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (s *Store) endCalls(why error, chosen func(*call) bool) {
	var ending []*call
	s.mutex.Lock()
	for c := range s.calls {
		if chosen(c) {
			c.cancel(why)
			ending = append(ending, c)
		}
	}
	s.mutex.Unlock()
	for _, c := range ending {
		<-c.done
	}
}
