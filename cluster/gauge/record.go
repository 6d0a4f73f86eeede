package gauge

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"exoc/engine/native"
)

// record is the stored form of the speeds. It is only a cache.
type record struct {
	Version int `json:"version"`
	// Subject says what was measured.
	Subject   string  `json:"subject"`
	Bandwidth float64 `json:"bandwidth"`
	Compute   float64 `json:"compute"`
}

const recordVersion, recordName = 1, "speeds.json"

func subjectOf(r native.Rating) string {
	return fmt.Sprintf("%s %s, %d threads %s", r.Device, r.Chip, r.Threads, r.InstructionSet)
}

var errLaterRecord = errors.New("it is from a later release of exoc, so this one leaves it alone")

func (g *Gauge) readRecord() (r record, err error) {
	if g.config.Dir == "" {
		return r, fs.ErrNotExist
	}
	text, err := os.ReadFile(filepath.Join(g.config.Dir, recordName))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if r.Version > recordVersion {
		return record{}, errLaterRecord
	}
	return r, err
}

// recall reports whether it took the speeds of an earlier run.
func (g *Gauge) recall() (took bool) {
	r, err := g.readRecord()
	g.change(func(d *device) {
		if took = err == nil && r.Subject == subjectOf(d.Rating) && r.Bandwidth > 0 && r.Compute > 0; took {
			d.Bandwidth, d.Compute, d.err = r.Bandwidth, r.Compute, nil
		}
	})
	return took
}

func (g *Gauge) keep(r native.Rating) {
	if g.config.Dir == "" {
		return
	}
	path := filepath.Join(g.config.Dir, recordName)
	_, err := g.readRecord()
	if !errors.Is(err, errLaterRecord) {
		text, _ := json.Marshal(record{recordVersion, subjectOf(r), r.Bandwidth, r.Compute}) // the speeds came as JSON
		err = renameio.WriteFile(path, append(text, '\n'), 0o600)
	}
	if err != nil {
		g.log.Warn().Err(err).Str("file", path).Msg("the device's speeds are not kept for the next start")
	}
}
