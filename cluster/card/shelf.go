package card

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

	"exoc/engine/hub"
)

// Notes keeps values on every node of a cluster. A nil value deletes one.
type Notes interface {
	Note(key string, value any) error
	Notes(prefix string) map[string]jsontext.Value
}

// noteVersion is a stored format: every later release must open it.
const noteKey, noteVersion = "card/", 1

type note struct {
	Version int  `json:"version"`
	Card    Card `json:"card"`
}

// ErrNotAdded is Remove's error for a card that Add did not add.
var ErrNotAdded = errors.New("no such card was added")

// Shelf has all cards. Of two for one model, a file in exoc's folder stands, then one in exo's, then one that was added,
// and then a built-in one. Letter case does not matter in an id. Any goroutine may use it.
type Shelf struct {
	notes    Notes
	fixed    map[string]Card // by id in lower case, as the notes are
	warnings []error
}

// NewShelf reads the user's files, once. Without notes nothing can be added.
func NewShelf(notes Notes) *Shelf {
	s := &Shelf{notes: notes, fixed: map[string]Card{}}
	for _, c := range catalogue() {
		s.fixed[strings.ToLower(c.ModelID)] = c
	}
	s.readFolder(filepath.Join(hub.ExoData(), "custom_model_cards"))
	if home, err := hub.Home(); err == nil { // whatever needs the home says what is wrong with it
		s.readFolder(filepath.Join(home, "cards"))
	}
	return s
}

func (s *Shelf) readFolder(dir string) {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error { // each error is kept
		path := filepath.Join(dir, name)
		if err == nil && strings.EqualFold(filepath.Ext(name), ".toml") && !strings.HasPrefix(filepath.Base(name), ".") {
			var c Card
			if c, err = readFile(path); err == nil {
				if id := strings.ToLower(c.ModelID); files[id] == "" {
					s.fixed[id], files[id] = c, name
				} else {
					err = fmt.Errorf("%q is for the same model; delete one of them", files[id])
				}
			}
		}
		if err != nil && (name != "." || !errors.Is(err, fs.ErrNotExist)) {
			s.warnings = append(s.warnings, fmt.Errorf("the card %q is left out: %w", path, err))
		}
		return nil
	})
}

func readFile(path string) (Card, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // opening a pipe would wait
		return Card{}, errors.New("it is not a plain file")
	}
	file, err := os.Open(path)
	if err != nil {
		return Card{}, err
	}
	defer file.Close()
	c, err := Read(file)
	c.Custom, c.File = true, path
	return c, err
}

func (s *Shelf) added() map[string]jsontext.Value {
	if s.notes == nil {
		return nil
	}
	return s.notes.Notes(noteKey)
}

func readNote(value jsontext.Value) (Card, error) {
	var n note
	err := json.Unmarshal(value, &n)
	if n.Version > noteVersion {
		return Card{}, fmt.Errorf("it has format %d, and this exoc reads up to %d; upgrade exoc", n.Version, noteVersion)
	}
	n.Card.Custom = true
	return n.Card, cmp.Or(err, n.Card.check())
}

// Warnings names each card that is left out, with the cause.
func (s *Shelf) Warnings() []error {
	warnings := slices.Clone(s.warnings)
	for id, value := range s.added() {
		if _, err := readNote(value); err != nil {
			warnings = append(warnings, fmt.Errorf("the added card %q is left out: %w", id, err))
		}
	}
	return warnings
}

func (s *Shelf) get(id string, added map[string]jsontext.Value) (Card, bool) {
	c, found := s.fixed[id]
	if value := added[id]; value != nil && !c.Custom {
		if noted, err := readNote(value); err == nil {
			return noted, true
		}
	}
	return c, found
}

func (s *Shelf) ids(added map[string]jsontext.Value) []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(s.fixed)), maps.Keys(added))
	slices.Sort(ids)
	return slices.Compact(ids)
}

// All returns the cards from the smallest model up.
func (s *Shelf) All() (cards []Card) {
	added := s.added()
	for _, id := range s.ids(added) {
		if c, found := s.get(id, added); found {
			cards = append(cards, c)
		}
	}
	slices.SortStableFunc(cards, func(a, b Card) int { return cmp.Compare(a.Size.Bytes, b.Size.Bytes) })
	return cards
}

// Of returns the card that has an id, or else an empty one with that id.
func (s *Shelf) Of(id string) Card {
	c, _ := s.get(strings.ToLower(id), s.added())
	c.ModelID = id
	return c
}

// Find takes an id, or what follows its slash if only one card has that.
func (s *Shelf) Find(name string) (Card, bool) {
	name, added := strings.ToLower(name), s.added()
	if c, found := s.get(name, added); found {
		return c, true
	}
	if ids := slices.DeleteFunc(s.ids(added), func(id string) bool { return shortName(id) != name }); len(ids) == 1 {
		return s.get(ids[0], added)
	}
	return Card{}, false
}

// Add gives every node a card, in place of any that was added for its model.
func (s *Shelf) Add(c Card) error {
	if s.notes == nil {
		return errors.New("only a node can keep a card; write it to a file instead")
	} else if err := c.check(); err != nil {
		return err
	}
	return s.notes.Note(noteKey+strings.ToLower(c.ModelID), note{noteVersion, c})
}

// Remove undoes Add. It deletes no file.
func (s *Shelf) Remove(id string) error {
	key := strings.ToLower(id)
	if s.added()[key] != nil {
		return s.notes.Note(noteKey+key, nil)
	} else if file := s.fixed[key].File; file != "" {
		return fmt.Errorf("%w: that of %.100q is the file %q; delete that, and start the node again", ErrNotAdded, id, filepath.Base(file))
	}
	return fmt.Errorf("%w for %.100q", ErrNotAdded, id)
}
