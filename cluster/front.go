package cluster

import (
	"context"
	"runtime/debug"
	"sync"

	"exoc/cluster/store"
	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/model"
	"exoc/engine/weights"
)

// front is what a node keeps of a model for which it takes requests: a text model's tokenizer, and the seeker that all share.
type front struct {
	users  int // under the node's mutex
	mutex  sync.Mutex
	model  *engine.Model
	seeker *seeker
	// painter is set in place of the last two.
	painter diffusion.Painter
}

// frontOf keeps a model's front, and its instances, until release.
func (n *Node) frontOf(model store.Ref) (f *front, release func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if f = n.fronts[model.ID]; f == nil {
		f = new(front)
		n.fronts[model.ID] = f
	}
	f.users++
	return f, func() {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		f.users--
	}
}

// Use returns a text model once an instance of it serves, and places one with the node's settings if there is none.
// Its replies outlast the loss of any other node. The caller releases it, and does not close it.
func (n *Node) Use(ctx context.Context, w Wish) (_ *engine.Model, release func(), err error) {
	f, release := n.frontOf(w.Model)
	s := n.seek(w, false)
	if err = n.refusePainter(ctx, w.Model); err == nil {
		_, err = s.choose(ctx, s.wish, nil)
	}
	if err == nil {
		err = f.open(ctx, n.Store, s)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return f.model, release, nil
}

// UsePainter is Use for an image model, but an instance is placed only by the first job, if that is sound.
func (n *Node) UsePainter(ctx context.Context, w Wish) (_ diffusion.Painter, release func(), err error) {
	f, release := n.frontOf(w.Model)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.painter == nil {
		d, err := n.describe(ctx, w.Model)
		if err != nil {
			release()
			return nil, nil, err
		}
		f.painter = farPainter{d, n.seek(w, false).paint}
	}
	return f.painter, release, nil
}

// Preload returns once an instance of a model of either kind serves.
func (n *Node) Preload(ctx context.Context, w Wish) error {
	s := n.seek(w, false)
	_, err := s.choose(ctx, s.wish, nil)
	return err
}

func (f *front) open(ctx context.Context, files *store.Store, s *seeker) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.model != nil {
		f.seeker.expect(s.Capacity()) // the model may have been placed again since its last task
		return nil
	}
	f.seeker = s
	path, err := files.Outline(ctx, s.wish.Model)
	if err == nil {
		f.model, err = openFront(path, s)
	}
	return err
}

func openFront(path string, worker engine.Worker) (*engine.Model, error) {
	file, err := weights.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	file.KeepHeaders()
	m, err := model.Open(file)
	if err != nil {
		return nil, err
	}
	text, err := engine.TextOf(file)
	if err != nil {
		return nil, err
	}
	text.EmbedsOnly = m.Headless
	return engine.NewFront(text, worker), nil
}

func (f *front) close() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.model == nil {
		return nil
	}
	return f.model.Close()
}

// dropFronts frees the tokenizers of models that no longer run.
func (n *Node) dropFronts(v View) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for id, f := range n.fronts {
		if _, runs := find(v.Instances, func(i Instance) bool { return i.Model.ID == id }); f.users == 0 && !runs {
			delete(n.fronts, id)
			_ = n.spawn(func() { // a template's process ends with this one anyway
				_ = f.close()
				debug.FreeOSMemory()
			})
		}
	}
}
