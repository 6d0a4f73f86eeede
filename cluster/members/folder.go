package members

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const (
	stateVersion = 1
	stateFile    = "members.json"
	lockFile     = "members.lock"
	forgetAfter  = 30 * 24 * time.Hour
)

// state is what a node stores.
type state struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Key     key    `json:"key"`
	// Door is where this machine reaches the node, if it runs.
	Door  netip.AddrPort          `json:"door"`
	Nodes map[string]acquaintance `json:"nodes"`
}

// acquaintance is a node with which this one has had a bond.
type acquaintance struct {
	Name      string           `json:"name"`
	Address   netip.AddrPort   `json:"address"`
	Addresses []netip.AddrPort `json:"addresses"`
	Seen      time.Time        `json:"seen"`
}

func newState() state {
	id := newKey()
	return state{Version: stateVersion, ID: hex.EncodeToString(id[:]), Key: newKey(), Nodes: map[string]acquaintance{}}
}

func readState(dir string) (state, error) {
	path, s := filepath.Join(dir, stateFile), state{}
	text, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	err = json.Unmarshal(text, &s)
	var header struct{ Version int }
	if json.Unmarshal(text, &header) == nil && header.Version > stateVersion {
		return s, fmt.Errorf("%s has version %d, and this exoc reads up to %d; upgrade exoc", path, header.Version, stateVersion)
	}
	if id, _ := hex.DecodeString(s.ID); err != nil || len(id) != len(key{}) || s.Key == (key{}) || s.Nodes == nil {
		return s, fmt.Errorf("%s is damaged; delete it, and join the cluster again with --join", path)
	}
	return s, nil
}

// folder is Config.Dir, while this node has it.
type folder struct {
	dir  string
	lock *flock.Flock
}

func lockOf(dir string) *flock.Flock { return flock.New(filepath.Join(dir, lockFile)) }

// claimFolder returns nil if another node has it.
func claimFolder(ctx context.Context, dir string) (*folder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the node's folder: %w; set EXOC_HOME to one that you can write", err)
	}
	const wait = 100 * time.Millisecond // a visitor holds the lock for a moment, to see whether a node does
	brief, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	lock := lockOf(dir)
	had, err := lock.TryLockContext(brief, wait/10)
	if errors.Is(err, context.DeadlineExceeded) {
		had, err = lock.TryLock()
	}
	if !had {
		return nil, err
	}
	return &folder{dir, lock}, nil
}

func (f *folder) load() (state, error) {
	s, err := readState(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return newState(), nil
	}
	return s, err
}

func (r *Roster) save() error {
	r.mutex.Lock()
	for id := range r.bonds {
		r.see(id)
	}
	text, err := json.MarshalIndent(state{stateVersion, r.dialer.self.ID, r.key, r.sockets.door(), r.known}, "", "  ")
	r.mutex.Unlock()
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(r.folder.dir, stateFile), append(text, '\n'), 0o600, renameio.WithTempDir(r.folder.dir))
}

// see notes that a node is there now. The caller holds the mutex.
func (r *Roster) see(id string) {
	a := r.known[id]
	a.Seen = time.Now()
	r.known[id] = a
}

// acquaintancesChanged is for any change of who is known, or live. The caller holds the mutex.
func (r *Roster) acquaintancesChanged() {
	offer(r.unsaved, struct{}{})
	offer(r.news, struct{}{})
}

// forget drops the nodes that were lost long ago. The caller holds the mutex.
func (r *Roster) forget() {
	maps.DeleteFunc(r.known, func(id string, a acquaintance) bool { return r.bonds[id] == nil && time.Since(a.Seen) > forgetAfter })
}

// keepSaving has a goroutine to itself, since a busy disk can take seconds.
func (r *Roster) keepSaving() {
	for {
		select {
		case <-r.unsaved:
			if err := r.save(); err != nil {
				r.log.Warn().Err(err).Msg("the other nodes' addresses could not be stored")
			}
		case <-time.After(time.Hour):
			r.mutex.Lock()
			if len(r.known) > 0 {
				r.forget()
				r.acquaintancesChanged()
			}
			r.mutex.Unlock()
		case <-r.life.Done():
			return
		}
	}
}
