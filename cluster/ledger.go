package cluster

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// The ledger has what users asked of the whole cluster. Every node keeps all of it, and of two entries under a key the later stands.
const (
	// ledgerVersion is a stored format: every later release must open it.
	ledgerVersion = 1
	// keepDeletions is how long a node may be away without bringing back what was deleted meanwhile.
	keepDeletions = 90 * 24 * time.Hour
	// MaxEntries bounds the instances and the notes together, and MaxEntryBytes each.
	MaxEntries, MaxEntryBytes = 4096, 64 << 10

	instanceKey, noteKey = "instance/", "note/"
)

type entry struct {
	// Time is in milliseconds, and after that of any entry that its Writer had seen under the key.
	Time   int64  `json:"time"`
	Writer string `json:"writer"`
	// Value is absent from a deletion.
	Value jsontext.Value `json:"value,omitzero"`
}

// entries are never changed, only replaced, so that reports can share them.
type entries map[string]entry

type ledger struct {
	path    string // "" keeps it in memory
	entries entries
}

type ledgerFile struct {
	Version int     `json:"version"`
	Entries entries `json:"entries"`
}

func openLedger(dir string) (ledger, error) {
	if dir == "" {
		return ledger{}, nil
	}
	l := ledger{path: filepath.Join(dir, "ledger.json")}
	text, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return l, err
	}
	var file ledgerFile
	if err = json.Unmarshal(text, &file); file.Version > ledgerVersion {
		return l, fmt.Errorf("%s has format %d, and this exoc reads up to %d; upgrade exoc", l.path, file.Version, ledgerVersion)
	} else if err != nil {
		return l, fmt.Errorf("%s is damaged: %w; delete it, and any other node will restore it", l.path, err)
	}
	l.entries = file.Entries
	return l, nil
}

func (e entry) stale() bool {
	return e.Value == nil && time.Since(time.UnixMilli(e.Time)) > keepDeletions
}

// merge reports whether any of some entries was news.
func (l *ledger) merge(others entries) (changed bool) {
	for key, e := range others {
		if own := l.entries[key]; !e.stale() && cmp.Or(cmp.Compare(e.Time, own.Time), cmp.Compare(e.Writer, own.Writer)) > 0 {
			if !changed {
				l.entries, changed = maps.Collect(maps.All(l.entries)), true
				maps.DeleteFunc(l.entries, func(_ string, e entry) bool { return e.stale() })
			}
			l.entries[key] = e
		}
	}
	return changed
}

func (l *ledger) save() error {
	text, err := json.Marshal(ledgerFile{ledgerVersion, l.entries}, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil || l.path == "" {
		return err
	}
	return renameio.WriteFile(l.path, append(text, '\n'), 0o600)
}

// under returns the values whose keys have a prefix, by the rest of those.
func (l *ledger) under(prefix string) map[string]jsontext.Value {
	values := map[string]jsontext.Value{}
	for key, e := range l.entries {
		if rest, ok := strings.CutPrefix(key, prefix); ok && e.Value != nil {
			values[rest] = e.Value
		}
	}
	return values
}

func (l *ledger) wishes() (all []Wish) {
	values := l.under(instanceKey)
	for _, id := range slices.Sorted(maps.Keys(values)) {
		if w := (Wish{}); json.Unmarshal(values[id], &w) == nil && w.ID == id {
			all = append(all, w)
		}
	}
	return all
}

// deleted reports whether a user has removed a pinned instance.
func (l *ledger) deleted(w Wish) bool {
	e := l.entries[instanceKey+w.ID]
	return w.Pinned && e.Value == nil && e.Time > w.Made
}

func (l *ledger) nextTime(key string) int64 {
	return max(time.Now().UnixMilli(), l.entries[key].Time+1)
}

// record is for a caller that holds the mutex.
func (n *Node) record(news entries) error {
	if !n.ledger.merge(news) {
		return nil
	}
	n.announce()
	return n.ledger.save()
}

// write deletes a key if the value is nil.
func (n *Node) write(key string, value any) (err error) {
	e := entry{Writer: n.ID()}
	if value != nil {
		if e.Value, err = json.Marshal(value); err != nil {
			return err
		}
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if len(key)+len(e.Value) > MaxEntryBytes || value != nil && len(n.ledger.under("")) >= MaxEntries {
		return fmt.Errorf("a cluster keeps at most %d instances and cards, of %d bytes each; delete some", MaxEntries, MaxEntryBytes)
	}
	e.Time = n.ledger.nextTime(key)
	return n.record(entries{key: e})
}

// Note keeps a value as JSON on every node, across restarts. With nil it deletes one.
func (n *Node) Note(key string, value any) error { return n.write(noteKey+key, value) }

// Notes returns those whose keys have a prefix, by the rest of their keys.
func (n *Node) Notes(prefix string) map[string]jsontext.Value {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.ledger.under(noteKey + prefix)
}
