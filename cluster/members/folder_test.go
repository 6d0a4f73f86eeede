package members

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestJoinReplacesTheCluster(t *testing.T) {
	t.Parallel()
	a, b := pair(t)
	check(t, b.Close())
	path := filepath.Join(b.Dir(), stateFile)
	before, err := os.ReadFile(path)
	check(t, err)
	_, err = Start(t.Context(), Config{Dir: b.Dir(), Listen: "off", Join: newKey().String()[1:]})
	expectError(t, err, "mistyped")
	after, err := os.ReadFile(path)
	check(t, err)
	expect(t, "the file", string(after), string(before))

	moved := launch(t, Config{Dir: b.Dir(), Join: newKey().String()})
	expect(t, "its id", moved.Self().ID, b.Self().ID)
	expect(t, "the nodes that it knows", len(moved.Lost())+len(moved.Live()), 0)
	expect(t, "whether it has the old key", moved.Secret("") == a.Secret(""), false)
	info, err := os.Stat(path)
	check(t, err)
	expect(t, "the file's mode", info.Mode(), 0o600)
}

// The key is the bytes 0 to 15 and their CRC, as Python's zlib and base64 give them.
const storedKey = "aaaqeayeaudaocajbifqydiob6eoftwo"

func TestStoredState(t *testing.T) {
	t.Parallel()
	stored := func(text string) string {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, stateFile), []byte(text), 0o600))
		return dir
	}
	daysAgo := func(days int) string { return time.Now().AddDate(0, 0, -days).Format(time.RFC3339) }
	const id = "0123456789abcdef0123456789abcdef"
	n := launch(t, Config{Dir: stored(fmt.Sprintf(`{"version": 1, "id": %q, "key": %q, "door": "", "nodes": {
		"aa": {"name": "recent", "address": "", "addresses": [], "seen": %q},
		"bb": {"name": "ancient", "address": "", "addresses": [], "seen": %q}}}`, id, storedKey, daysAgo(29), daysAgo(31)))})
	expect(t, "its id", n.Self().ID, id)
	expect(t, "its key", n.key, key{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
	if lost := n.Lost(); len(lost) != 1 || lost[0].Name != "recent" || lost[0].Life.Err() == nil {
		t.Errorf("the lost nodes are %v", lost)
	}
	for text, words := range map[string]string{`{"key": 7, "version": 2}`: "upgrade exoc", `{"version": 1}`: "damaged", "": "damaged"} {
		_, err := Start(t.Context(), Config{Dir: stored(text), Listen: "off"})
		expectError(t, err, words)
	}
}
