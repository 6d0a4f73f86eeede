package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/place"
	"exoc/cluster/store"
	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/native"
)

// NodeModels are those that a node's cluster runs, or holds whole. The node loads and unloads them.
type NodeModels struct {
	node  *cluster.Node
	cards *card.Shelf
	log   *zerolog.Logger
	// started is that of the model that the server was started with, or zero. All others get settings.
	started  cluster.Wish
	settings place.Settings
}

// NewNodeModels loads none. Logs go to the context's logger.
func NewNodeModels(ctx context.Context, n *cluster.Node) *NodeModels {
	settings := place.SettingsOf(n.Settings().Over(native.Options{}).WithoutDrafter())
	m := &NodeModels{node: n, cards: card.NewShelf(n), log: zerolog.Ctx(ctx), settings: settings}
	for _, warning := range m.cards.Warnings() {
		m.log.Warn().Msg(warning.Error())
	}
	return m
}

// Start loads the model that the server is for, before it serves. Only this one may be a path, or be downloaded.
func (m *NodeModels) Start(ctx context.Context, name string) (err error) {
	if m.started, err = m.node.Wish(ctx, name, m.node.Settings(), true); err != nil {
		return err
	}
	e, _ := m.first()
	if e.image {
		return m.node.Preload(ctx, m.started)
	}
	_, release, err := m.use(ctx, e)
	if err == nil {
		release()
	}
	return err
}

// entries has one for each name, the loaded ones first.
func (m *NodeModels) entries() (all []entry) {
	v := m.node.View()
	serving := slices.DeleteFunc(slices.Clone(v.Instances), func(i cluster.Instance) bool { return !i.State.Serves() })
	slices.SortStableFunc(serving, func(a, b cluster.Instance) int { return b.Used.Compare(a.Used) })
	add := func(model store.Ref) {
		hidden := strings.EqualFold(model.Name, m.started.Model.Name) && model != m.started.Model
		if model.ID != "" && !hidden && !slices.ContainsFunc(all, func(e entry) bool { return strings.EqualFold(e.Name, model.Name) }) {
			all = append(all, m.describe(v, serving, model))
		}
	}
	for _, i := range serving {
		add(i.Model)
	}
	add(m.started.Model)
	for _, i := range v.Instances {
		add(i.Model)
	}
	for _, h := range v.Holdings() {
		if !h.Drafter && m.node.Store.Whole(h.Ref) {
			add(h.Ref)
		}
	}
	return all
}

func (m *NodeModels) describe(v cluster.View, serving []cluster.Instance, model store.Ref) entry {
	e := entry{Ref: model}
	for _, node := range v.Nodes {
		for _, h := range node.Holdings {
			if own := node.Machine.ID == v.Self; h.ID == model.ID && (own || e.bytes == 0) {
				e.bytes, e.modified, e.here = h.Bytes, h.Modified, own && h.Have == h.Bytes
				e.image = h.Image
			}
		}
	}
	for _, i := range serving {
		if i.Model.ID == model.ID {
			e.loaded, e.context = true, max(e.context, i.Capacity.Context)
			for _, r := range i.Ranks {
				e.resident += r.Resident
			}
		}
	}
	if !e.loaded {
		e.context = m.settings.Context
	}
	return e
}

func (m *NodeModels) loaded() []entry {
	return slices.DeleteFunc(m.entries(), func(e entry) bool { return !e.loaded })
}

func (m *NodeModels) list(ctx context.Context) ([]entry, error) {
	err := errors.Join(m.node.Settle(ctx), m.node.Store.Rescan())
	return m.entries(), err
}

func (m *NodeModels) first() (entry, bool) {
	for _, e := range m.entries() {
		if e.Ref == m.started.Model {
			return e, true
		}
	}
	return entry{}, false
}

func (m *NodeModels) sampling(name string, thinking *bool) engine.Settings {
	c, _ := m.cards.Find(name)
	return c.Sampling(thinking)
}

func (m *NodeModels) wish(e entry) cluster.Wish {
	if e.Ref == m.started.Model {
		return m.started
	}
	return cluster.Wish{Model: e.Ref, Settings: m.settings}
}

func (m *NodeModels) usePainter(ctx context.Context, e entry) (diffusion.Painter, func(), error) {
	painter, release, err := m.node.UsePainter(ctx, m.wish(e))
	if err != nil {
		return nil, nil, fmt.Errorf("load %s: %w", e.Name, err)
	}
	return painter, release, nil
}

func (m *NodeModels) use(ctx context.Context, e entry) (model *engine.Model, release func(), err error) {
	w := m.wish(e)
	if c, _ := m.cards.Find(e.Name); c.Drafter != "" && w.Settings.Draft == "" {
		drafting := w
		if drafting.Drafter, drafting.Settings.Draft, err = m.drafter(ctx, e, c); err == nil {
			model, release, err = m.node.Use(ctx, drafting)
		}
		if err == nil || ctx.Err() != nil {
			return model, release, err
		} else if !e.loaded {
			m.log.Warn().Str("model", e.Name).Str("drafter", c.Drafter).Err(err).Msg("going on without its card's drafter")
		}
	}
	if model, release, err = m.node.Use(ctx, w); err != nil {
		return nil, nil, fmt.Errorf("load %s: %w", e.Name, err)
	}
	return model, release, nil
}

// drafter finds a card's. A client can add a card, so only one in a file may name a path, and only the first model's is downloaded.
func (m *NodeModels) drafter(ctx context.Context, e entry, c card.Card) (model store.Ref, draft string, err error) {
	if o := (native.Options{Draft: c.Drafter}); !o.NamesDrafter() {
		return model, place.SettingsOf(o).Draft, nil
	}
	for _, h := range m.held() {
		if strings.EqualFold(h.Name, c.Drafter) && m.node.Store.Whole(h.Ref) {
			return h.Ref, h.Name, nil
		}
	}
	path := c.File != "" && filepath.IsAbs(c.Drafter)
	if e.loaded || !path && e.Ref != m.started.Model {
		return model, "", errors.New("no node has it; get it with `exoc pull`")
	}
	model, err = m.node.Store.AddDrafter(ctx, c.Drafter, path, e.Ref)
	return model, model.Name, err
}

func (m *NodeModels) unload(ctx context.Context, e entry, why string) error {
	m.node.Unload(ctx, e.Ref, why)
	for _, i := range m.node.View().Instances {
		if i.Model.ID == e.ID && i.Pinned {
			return &failure{status: http.StatusConflict, message: fmt.Sprintf("%s stays, since a user placed it; end it with DELETE /instance/%s", e.Name, i.ID)}
		}
	}
	return nil
}

func (m *NodeModels) headers(ctx context.Context, e entry) (string, error) {
	return m.node.Store.Outline(ctx, e.Ref)
}

func (m *NodeModels) batches(ctx context.Context) map[string][]engine.Stats {
	all, v := map[string][]engine.Stats{}, m.node.View()
	for id, c := range m.node.Conditions(ctx) {
		if i, there := v.Instance(id); there {
			all[i.Model.Name] = append(all[i.Model.Name], c.Stats)
		}
	}
	return all
}

// held returns what every node has.
func (m *NodeModels) held() (all []store.Holding) {
	for _, node := range m.node.View().Nodes {
		all = append(all, node.Holdings...)
	}
	return all
}

// withoutPaths also drops the folders in which nodes gather a model's files.
func (m *NodeModels) withoutPaths(message string) string {
	return pathsAsNames(storeFolders.ReplaceAllString(message, ""), m.held()...)
}

var storeFolders = regexp.MustCompile(`/[^:"]*/cluster/files/[^/]+/(view|outline)/?`)
