package server

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"exoc/cluster/store"
	"exoc/engine"
	"exoc/engine/hub"
)

type oneModel struct {
	entry
	path  string
	model *engine.Model
}

// OneModel offers only a model that was loaded by a name, and never unloads it. The caller closes it.
func OneModel(ctx context.Context, h *hub.Hub, name string, model *engine.Model) (Models, error) {
	path, err := h.Resolve(ctx, name, hub.NeedAll)
	if err != nil {
		return nil, err
	}
	file, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	m := &oneModel{entry{modified: file.ModTime(), here: true, loaded: true, context: model.Context()}, path, model}
	if !file.IsDir() {
		m.bytes = file.Size()
	}
	stored, err := h.List()
	if i := slices.IndexFunc(stored, func(s hub.Model) bool { return s.Path == path && s.State == hub.StateReady }); i >= 0 {
		name, m.bytes = stored[i].Name, stored[i].Bytes
	} else if _, absent := os.Stat(name); absent == nil || filepath.IsAbs(name) || strings.HasPrefix(name, "~") {
		name = strings.TrimSuffix(filepath.Base(path), ".gguf")
	}
	m.Name = strings.ToValidUTF8(name, "?")
	return m, err
}

func (m *oneModel) loaded() []entry {
	e := m.entry
	bytes, promised := m.model.Memory()
	e.resident = bytes - promised
	return []entry{e}
}

func (m *oneModel) list(context.Context) ([]entry, error) { return m.loaded(), nil }

func (m *oneModel) first() (entry, bool) { return m.entry, true }

func (*oneModel) sampling(string, *bool) engine.Settings { return engine.Settings{} }

func (m *oneModel) use(context.Context, entry) (*engine.Model, func(), error) {
	return m.model, func() {}, nil
}

func (m *oneModel) unload(context.Context, entry, string) error {
	return &failure{status: http.StatusConflict, message: m.Name + " cannot be unloaded, since this server could not load it again; stop the server instead"}
}

func (m *oneModel) headers(context.Context, entry) (string, error) { return m.path, nil }

func (m *oneModel) batches(context.Context) map[string][]engine.Stats {
	return map[string][]engine.Stats{m.Name: {m.model.Stats()}}
}

func (m *oneModel) withoutPaths(message string) string {
	return pathsAsNames(message, store.Holding{Ref: m.Ref, Path: m.path})
}
