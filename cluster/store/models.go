package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine/hub"
)

// recordVersion is a stored format: every later release must open it.
const recordVersion = 1

var errLater = errors.New("upgrade exoc")

// record remembers a model that `exoc list` would not show as it is. Each has a folder of its own, so processes need no lock.
type record struct {
	Version int         `json:"version"`
	Listing hub.Listing `json:"listing"`
	Added   time.Time   `json:"added"`
	// Dir is that of a copy which is used in place, for as long as it has this Stamp.
	Dir    string `json:"dir,omitzero"`
	Source string `json:"source,omitzero"`
	Stamp  string `json:"stamp,omitzero"`
	// Fetched is set once the cache has had files of it. When those are deleted, so is the record.
	Fetched bool `json:"fetched,omitzero"`
}

// model is what a scan found. It never changes. Its Dir is empty unless it is whole there.
type model struct {
	hub.Copy
	stamp   string
	added   time.Time
	astray  bool // the copy that was used in place has gone or changed
	holding Holding
}

func (s *Store) path(id string, names ...string) string {
	return filepath.Join(s.config.Dir, id, filepath.Join(names...))
}

func (s *Store) save(r record) error {
	r.Version = recordVersion
	text, err := json.Marshal(r)
	if err == nil {
		err = hub.WriteFile(s.path(r.Listing.ID(), "model.json"), text)
	}
	if err != nil {
		return fmt.Errorf("remember %s: %w; set EXOC_HOME to a folder that you can write", r.Listing.Name, err)
	}
	return nil
}

func inPlace(c hub.Copy, added time.Time) record {
	stamp, _ := c.Stamp()
	if c.Source == "" {
		stamp = c.Commit
	}
	return record{Listing: c.Listing, Added: added, Dir: c.Dir, Source: c.Source, Stamp: stamp}
}

// records leaves out the damaged ones, which the next Add writes again.
func (s *Store) records() (all []record, err error) {
	folders, _ := os.ReadDir(s.config.Dir) // none until the first is saved
	for _, folder := range folders {
		var r record
		path := s.path(folder.Name(), "model.json")
		text, _ := os.ReadFile(path)
		if bad := json.Unmarshal(text, &r); r.Version > recordVersion {
			err = fmt.Errorf("%s has format %d, and this exoc reads up to %d; %w", path, r.Version, recordVersion, errLater)
		} else if bad == nil && r.Listing.ID() == folder.Name() && (r.Dir != "" || r.Listing.Check() == nil) {
			all = append(all, r)
		}
	}
	return all, err
}

// Rescan notices what other programs have downloaded or deleted.
func (s *Store) Rescan() error {
	changed, err := s.scan()
	if changed {
		s.config.Changed()
	}
	return err
}

// refresh is Rescan for a caller whom another model's fault must not stop.
func (s *Store) refresh() {
	if err := s.Rescan(); err != nil {
		zerolog.Ctx(s.life).Debug().Err(err).Msg("some models cannot be listed")
	}
}

func (s *Store) scan() (changed bool, _ error) {
	s.scanning.Lock()
	defer s.scanning.Unlock()
	models := map[string]*model{}
	records, later := s.records()
	copies, unlisted := s.config.Hub.Copies()
	for _, c := range slices.Backward(copies) {
		models[c.ID()] = whole(c)
	}
	for _, r := range records {
		r = s.follow(r)
		id := r.Listing.ID()
		if m := models[id]; m != nil {
			if m.added = r.Added; m.Local() {
				m.Name, m.holding.Name = r.Listing.Name, r.Listing.Name
			}
		} else if m := s.recall(r); m.holding.Have > 0 || !r.Fetched {
			models[id] = m
		} else {
			_ = os.RemoveAll(s.path(id)) // or the next scan does
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	changed = !maps.EqualFunc(s.models, models, func(a, b *model) bool { return a.holding == b.holding && a.added.Equal(b.added) })
	s.models = models
	return changed, cmp.Or(later, unlisted)
}

// follow returns the record of a user's path as that is now.
func (s *Store) follow(r record) record {
	if r.Dir == "" || r.Source != "" {
		return r
	}
	c, err := hub.AtPath(filepath.Join(r.Dir, r.Listing.GGUF), s.config.Self)
	if err != nil || c.ID() == r.Listing.ID() { // its disk may come back
		return r
	}
	now := inPlace(c, r.Added)
	if s.save(now) == nil {
		_ = os.RemoveAll(s.path(r.Listing.ID())) // or the next scan does
	}
	return now
}

func whole(c hub.Copy) *model {
	m := &model{Copy: c, holding: Holding{
		Ref: Ref{c.Name, c.ID()}, Bytes: c.Bytes(), Have: c.Bytes(), Path: c.Path(), Foreign: c.Source != hub.SourceExoc, Drafter: c.Drafter, Image: c.Image(),
	}}
	m.stamp, m.holding.Modified = c.Stamp()
	return m
}

func (s *Store) recall(r record) *model {
	if r.Dir != "" {
		if m := whole(hub.Copy{Listing: r.Listing, Dir: r.Dir, Source: r.Source}); m.stamp == r.Stamp {
			m.added = r.Added
			return m
		}
	}
	return &model{Copy: hub.Copy{Listing: r.Listing}, added: r.Added, astray: r.Dir != "", holding: s.measure(r.Listing, r.Added)}
}

// measure returns what the cache has of a listing.
func (s *Store) measure(l hub.Listing, added time.Time) Holding {
	share := s.config.Hub.Share(l)
	h := Holding{Ref: Ref{l.Name, l.ID()}, Bytes: l.Bytes(), Path: share.Dir(), Modified: added, Drafter: l.Drafter, Image: l.Image()}
	var parts []byte
	lacking := false
	for _, f := range slices.SortedFunc(slices.Values(l.Files), func(a, b hub.File) int { return cmp.Compare(a.Path, b.Path) }) {
		mark, have := byte('1'), f.Size
		if share.Where(f) == "" {
			mark, have, lacking = '0', share.Transfer(f).Done(), true
		}
		if h.Have += have; f.IsWeights() {
			parts = append(parts, mark)
		}
	}
	if lacking {
		h.Have, h.Parts = min(h.Have, h.Bytes-1), string(parts)
	}
	return h
}

func (s *Store) model(id string) *model {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.models[id]
}

// stale reports whether a copy that was whole has changed since the scan.
func (m *model) stale() bool {
	if m.Dir == "" {
		return false
	}
	stamp, _ := m.Stamp()
	return stamp != m.stamp
}

// current returns a model as it is on the disk now, or nil.
func (s *Store) current(id string) *model {
	if m := s.model(id); m != nil && m.Dir != "" && !m.stale() {
		return m
	}
	s.refresh()
	return s.model(id)
}

// where returns the path of a file that is here, or "".
func (s *Store) where(m *model, f hub.File) string {
	if m.Dir != "" {
		return filepath.Join(m.Dir, f.Path)
	}
	return s.config.Hub.Share(m.Listing).Where(f)
}

func (m *model) file(path string) (hub.File, bool) {
	if i := slices.IndexFunc(m.Files, func(f hub.File) bool { return f.Path == path }); i >= 0 {
		return m.Files[i], true
	}
	return hub.File{}, false
}

// The hashes that a listing lacks are kept beside its record: those that this node computed, and those that its copies were checked by.

func (s *Store) sumPath(m *model, f hub.File) string { return s.path(m.ID(), "sums", m.stamp, f.Path) }

// saveSum keeps the hash with which a listed file was verified.
func (s *Store) saveSum(m *model, hashed hub.File) error {
	if listed, _ := m.file(hashed.Path); listed == hashed {
		return nil
	}
	text, _ := json.Marshal(hashed) // it has only strings and a number
	return hub.WriteFile(s.sumPath(m, hashed), text)
}

// withSum returns a listed file with its hash, if that is known.
func (s *Store) withSum(m *model, f hub.File) hub.File {
	var hashed hub.File
	if text, err := os.ReadFile(s.sumPath(m, f)); err == nil && json.Unmarshal(text, &hashed) == nil {
		return hashed
	}
	return f
}
