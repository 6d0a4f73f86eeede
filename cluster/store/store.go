// Package store gets a node the files of a model that it needs: from its own disk, from another node, or else from the hub.
// However many nodes want a file at once, the hub sends it once.
package store

import (
	"context"
	"net/http"
	"time"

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
type Store struct{}

// Open returns at once. Logs go to the context's logger.
func Open(ctx context.Context, c Config) (*Store, error) { panic("unwritten") }

// Holdings returns, without touching the disk, all that is ready in `exoc list`, all that was added, and all that it has a part of.
func (s *Store) Holdings() []Holding { panic("unwritten") }

// Rescan notices what other programs have downloaded or deleted.
func (s *Store) Rescan() error { panic("unwritten") }

// Add finds a model on this machine, or else on another node, or else on the hub, and fetches no weights. Unless paths are
// allowed, name can only be a hub id or a holding's name, and the disk is never searched for it.
func (s *Store) Add(ctx context.Context, name string, paths bool) (Ref, error) { panic("unwritten") }

// Outline returns a path that weights.Open and engine.OpenText take. Any weight file that is not here is a head.
func (s *Store) Outline(ctx context.Context, model Ref) (string, error) { panic("unwritten") }

// Fetch returns such a path once some weight files are here and verified, or all if files is nil. It gives up on sources that
// make no progress, and its error says which file could not be had from where.
func (s *Store) Fetch(ctx context.Context, model Ref, files []string) (string, error) {
	panic("unwritten")
}

// Whole reports whether the live nodes have all of a model between them.
func (s *Store) Whole(model Ref) bool { panic("unwritten") }

// Remove deletes what this node has fetched of a model, and ends its downloads.
func (s *Store) Remove(ctx context.Context, model Ref) error { panic("unwritten") }

// ServeHTTP answers other nodes' stores, under /store/. It gives only files of its holdings.
func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) { panic("unwritten") }

// Close ends all downloads, which a later one resumes.
func (s *Store) Close() error { panic("unwritten") }
