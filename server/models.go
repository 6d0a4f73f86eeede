package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine"
	"exoc/engine/native"
)

// Models loads those on this machine when requests name them, and unloads idle ones when it needs their memory.
type Models struct {
	catalog
	// Load is native.Load, unless a test sets another.
	Load func(ctx context.Context, path string, o native.Options) (*engine.Model, error)

	options native.Options
	life    context.Context
	end     context.CancelCauseFunc
	loads   sync.WaitGroup
	loading sync.Mutex // one at a time, so that each sees the memory that the last took

	mutex   sync.Mutex
	entries map[string]*entry // by name

	outlines sync.Map // by listing
}

// entry is a model that is loaded, or on its way.
type entry struct {
	listing
	ready chan struct{} // closed when model or err is set
	model *engine.Model
	err   error
	users int
	used  time.Time
}

// NewModels returns those of the options' Hub, with none loaded. Logs go to the context's logger.
func NewModels(ctx context.Context, o native.Options) *Models {
	m := &Models{catalog: catalog{hub: o.Hub}, Load: native.Load, options: o, entries: map[string]*entry{}}
	m.life, m.end = context.WithCancelCause(context.WithoutCancel(ctx))
	return m
}

// Start loads the model that the server is for, before it serves. Only this one may be a path, or be downloaded.
func (m *Models) Start(ctx context.Context, name string) (id string, err error) {
	if err := m.setFirst(ctx, name); err != nil {
		return "", err
	}
	e, err := m.acquire(ctx, m.first.name)
	if err == nil {
		m.release(e)
	}
	return m.first.name, err
}

// acquire returns a model that stays loaded until release.
func (m *Models) acquire(ctx context.Context, name string) (*entry, error) {
	l, err := m.find(name, m.loaded())
	if err != nil {
		return nil, err
	}
	m.mutex.Lock()
	e := m.entries[l.name]
	if err := context.Cause(m.life); err != nil {
		m.mutex.Unlock()
		return nil, err
	} else if e == nil || e.model != nil && e.model.Err() != nil {
		failed := e
		e = &entry{listing: l, ready: make(chan struct{})}
		m.entries[l.name] = e
		m.loads.Go(func() { m.load(e, failed) })
	}
	e.users++
	m.mutex.Unlock()

	select {
	case <-e.ready:
		err = e.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		m.release(e)
		return nil, err
	}
	return e, nil
}

func (m *Models) release(e *entry) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	e.users, e.used = e.users-1, time.Now()
}

// load fills an entry, in place of one whose model failed or of none.
func (m *Models) load(e, failed *entry) {
	defer close(e.ready)
	m.loading.Lock()
	defer m.loading.Unlock()
	if failed != nil {
		m.unload(failed, "it failed")
	}
	log, began := zerolog.Ctx(m.life), time.Now()
	log.Info().Str("model", e.name).Msg("loading")
	model, err := m.loadInRoom(e)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if e.model, e.used = model, time.Now(); err != nil {
		e.err = e.failed(err)
		delete(m.entries, e.name)
		return
	}
	log.Info().Str("model", e.name).Int("context", model.Context()).Stringer("took", time.Since(began).Round(time.Millisecond)).Msg("loaded")
}

// loadInRoom unloads idle models sooner than give this one a short context.
func (m *Models) loadInRoom(e *entry) (*engine.Model, error) {
	o := m.options
	if m.first == nil || e.name != m.first.name {
		o = o.WithoutDrafter()
	}
	for {
		others := m.loaded()
		o.Promised, o.Roomy = 0, false
		for _, other := range others {
			_, promised := other.model.Memory()
			o.Promised, o.Roomy = o.Promised+promised, o.Roomy || other.users == 0
		}
		model, err := m.Load(m.life, e.path, o)
		if !errors.Is(err, native.ErrNoRoom) {
			return model, err
		} else if len(others) > 0 && !o.Roomy {
			return nil, fmt.Errorf("%w; other models are in use, so it may fit later", err)
		} else if !o.Roomy {
			return nil, err
		}
		m.unloadIdle(func(*entry) bool { return true }, "another needs its memory")
	}
}

// unloadIdle unloads the longest idle of some models, and reports whether there was one.
func (m *Models) unloadIdle(among func(*entry) bool, why string) bool {
	m.mutex.Lock()
	idle := slices.DeleteFunc(slices.Collect(maps.Values(m.entries)), func(e *entry) bool { return e.model == nil || e.users > 0 || !among(e) })
	if len(idle) == 0 {
		m.mutex.Unlock()
		return false
	}
	oldest := slices.MinFunc(idle, func(x, y *entry) int { return x.used.Compare(y.used) })
	delete(m.entries, oldest.name)
	m.mutex.Unlock()
	m.unload(oldest, why)
	return true
}

func (m *Models) unload(e *entry, why string) {
	zerolog.Ctx(m.life).Info().Str("model", e.name).Str("why", why).Err(e.model.Close()).Msg("unloaded")
}

// loaded returns copies of the entries that have a model, the last used first.
func (m *Models) loaded() (all []entry) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, e := range m.entries {
		if e.model != nil {
			all = append(all, *e)
		}
	}
	slices.SortFunc(all, func(x, y entry) int { return cmp.Or(y.used.Compare(x.used), strings.Compare(x.name, y.name)) })
	return all
}

// list returns every model that a request may name: the loaded ones, and then the rest by name. Only the former have a model.
func (m *Models) list() ([]entry, error) {
	all := m.loaded()
	stored, err := m.stored()
	for _, l := range stored {
		if !slices.ContainsFunc(all, func(e entry) bool { return e.name == l.name }) {
			all = append(all, entry{listing: l})
		}
	}
	return all, err
}

// look finds one of them, and does not load it.
func (m *Models) look(name string) (entry, error) {
	loaded := m.loaded()
	l, err := m.find(name, loaded)
	if i := slices.IndexFunc(loaded, func(e entry) bool { return e.name == l.name }); err == nil && i >= 0 {
		return loaded[i], nil
	}
	return entry{listing: l}, err
}

// Close unloads them all, and ends any request that still uses one.
func (m *Models) Close() (err error) {
	m.mutex.Lock()
	m.end(errStopping)
	m.mutex.Unlock()
	m.loads.Wait()
	for _, e := range m.loaded() {
		err = errors.Join(err, e.model.Close())
	}
	return err
}
