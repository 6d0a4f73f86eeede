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
	"exoc/engine/diffusion"
	"exoc/engine/hub"
)

type oneModel struct {
	entry
	path string
	// One of these is set.
	model   *engine.Model
	painter diffusion.Painter
}

// OneModel offers only a model that was loaded by a name, and never unloads it. The caller closes it.
func OneModel(ctx context.Context, h *hub.Hub, name string, model *engine.Model) (Models, error) {
	return offer(ctx, h, name, &oneModel{entry: entry{context: model.Context()}, model: model})
}

// OnePainter is OneModel for an image model.
func OnePainter(ctx context.Context, h *hub.Hub, name string, painter diffusion.Painter) (Models, error) {
	return offer(ctx, h, name, &oneModel{entry: entry{image: true}, painter: painter})
}

func offer(ctx context.Context, h *hub.Hub, name string, m *oneModel) (Models, error) {
	path, err := h.Resolve(ctx, name, hub.NeedAll)
	if err != nil {
		return nil, err
	}
	file, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	m.path, m.modified, m.here, m.entry.loaded = path, file.ModTime(), true, true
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
	if !m.image {
		bytes, promised := m.model.Memory()
		e.resident = bytes - promised
	}
	return []entry{e}
}

func (m *oneModel) list(context.Context) ([]entry, error) { return m.loaded(), nil }

func (m *oneModel) first() (entry, bool) { return m.entry, true }

func (*oneModel) sampling(string, *bool) engine.Settings { return engine.Settings{} }

func (m *oneModel) use(context.Context, entry) (*engine.Model, func(), error) {
	return m.model, func() {}, nil
}

func (m *oneModel) usePainter(context.Context, entry) (diffusion.Painter, func(), error) {
	return m.painter, func() {}, nil
}

func (m *oneModel) unload(context.Context, entry, string) error {
	return &failure{status: http.StatusConflict, message: m.Name + " cannot be unloaded, since this server could not load it again; stop the server instead"}
}

func (m *oneModel) headers(context.Context, entry) (string, error) { return m.path, nil }

func (m *oneModel) batches(context.Context) map[string][]engine.Stats {
	if m.image {
		return nil
	}
	return map[string][]engine.Stats{m.Name: {m.model.Stats()}}
}

func (m *oneModel) withoutPaths(message string) string {
	return pathsAsNames(message, store.Holding{Ref: m.Ref, Path: m.path})
}
