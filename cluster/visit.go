package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"github.com/rs/zerolog"

	"exoc/cluster/members"
	"exoc/cluster/place"
	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/native"
)

// Wish returns what it would be to ask for a model by name. It may look on the hub, and if paths are allowed on this machine's disk.
func (n *Node) Wish(ctx context.Context, name string, s place.Settings, paths bool) (w Wish, err error) {
	if err := n.Settle(ctx); err != nil {
		return w, err
	}
	w.Settings = s
	if w.Model, err = n.Store.Add(ctx, name, paths); err != nil || !(native.Options{Draft: s.Draft}).NamesDrafter() {
		return w, err
	} else if paints, err := n.Paints(ctx, w.Model); paints || err != nil {
		return w, err
	}
	w.Drafter, err = n.Store.AddDrafter(ctx, s.Draft, paths, w.Model)
	w.Settings.Draft = w.Drafter.Name
	return w, err
}

// request is a command's. Paths in it are absolute.
type request struct {
	Name     string
	Settings place.Settings
	// Paints says that it needs an image model.
	Paints bool
}

// visitorModel is a model as a command holds it.
type visitorModel struct {
	Wish        Wish
	Exact       bool
	Path        string
	Capacity    engine.Capacity
	Description diffusion.Description
	// OnlyOn is how many nodes it has, if more were asked for.
	OnlyOn int
}

type visitorWork[Task any] struct {
	Model visitorModel
	Task  Task
}

// serveVisitors answers the commands of this machine's user. Other nodes could ask the same, and have the same key.
func (n *Node) serveVisitors(mux *http.ServeMux) {
	mux.Handle("POST /visit/view", serveCall(func(context.Context, any) (View, error) { return n.View(), nil }))
	mux.Handle("POST /visit/join", serveCall(func(context.Context, any) (string, error) { return n.JoinLine(), nil }))
	mux.Handle("POST /visit/plan", serveCall(func(ctx context.Context, r request) (place.Plan, error) {
		w, err := n.Wish(ctx, r.Name, r.Settings, true)
		if err != nil {
			return place.Plan{}, err
		}
		return n.Preview(ctx, w)
	}))
	mux.Handle("POST /visit/load", serveCall(n.loadForVisitor))
	mux.Handle("POST /visit/work", serveWork(func(ctx context.Context, w visitorWork[engine.Task], tell func(engine.Event) error) (engine.Outcome, error) {
		return n.seek(w.Model.Wish, w.Model.Exact).Work(ctx, w.Task, tell)
	}))
	mux.Handle("POST /visit/paint", serveWork(func(ctx context.Context, w visitorWork[diffusion.Request], tell func(diffusion.Event) error) (diffusion.Result, error) {
		return n.seek(w.Model.Wish, w.Model.Exact).paint(ctx, w.Task, tell)
	}))
}

func (n *Node) loadForVisitor(ctx context.Context, r request) (m visitorModel, err error) {
	if m.Exact = !reflect.DeepEqual(r.Settings, place.Settings{}); !m.Exact {
		r.Settings = place.SettingsOf(n.config.Options.WithoutDrafter())
	}
	if m.Wish, err = n.Wish(ctx, r.Name, r.Settings, true); err == nil && r.Paints {
		m.Description, err = n.describe(ctx, m.Wish.Model)
	} else if err == nil {
		err = n.refusePainter(ctx, m.Wish.Model)
	}
	if err != nil {
		return m, err
	}
	m.Wish.Brief = true
	s := n.seek(m.Wish, m.Exact)
	s.ensure = n.ensureForCommand
	v := n.View()
	if i, _ := v.Instance(s.wish.ID); v.outgrows(i) {
		_ = n.regrow(ctx, i) // one that is in use will do as it is
	}
	i, err := s.choose(ctx, s.wish, nil)
	if err == nil {
		m.Path, err = n.Store.Outline(ctx, m.Wish.Model)
	}
	if m.Capacity = s.Capacity(); m.Exact && i.Plan.Short {
		m.OnlyOn = len(i.Ranks)
	}
	return m, err
}

// Visitor is a command's way to the node that runs on its machine.
type Visitor struct{ client *http.Client }

// Visit returns nil if no node is running with a Config.Dir.
func Visit(ctx context.Context, dir string) (*Visitor, error) {
	client, err := members.Visit(ctx, dir)
	if client == nil {
		return nil, err
	}
	return &Visitor{client}, nil
}

func visit[Out, Event any](ctx context.Context, v *Visitor, route string, in any, tell func(Event) error) (Out, error) {
	out, err := exchange[Out](ctx, v.client, urlOf("node", "visit/"+route), in, tell)
	if errors.As(err, new(brokenError)) {
		err = fmt.Errorf("this machine's node has stopped (%w); start exoc serve again", err)
	}
	return out, err
}

// View returns the node's.
func (v *Visitor) View(ctx context.Context) (View, error) {
	return visit[View](ctx, v, "view", nil, noEvents)
}

// JoinLine returns the node's.
func (v *Visitor) JoinLine(ctx context.Context) (string, error) {
	return visit[string](ctx, v, "join", nil, noEvents)
}

// Plan returns what a model would get now. It and any drafter are names, or absolute paths.
func (v *Visitor) Plan(ctx context.Context, name string, s place.Settings) (place.Plan, error) {
	return visit[place.Plan](ctx, v, "plan", request{Name: name, Settings: s}, noEvents)
}

// Load returns a model that runs on the cluster. With no settings any instance of it will do. The caller closes it.
func (v *Visitor) Load(ctx context.Context, name string, s place.Settings) (*engine.Model, error) {
	m, err := v.load(ctx, request{Name: name, Settings: s})
	if err != nil {
		return nil, err
	}
	return openFront(m.Path, visitorWorker{v, m})
}

// LoadPainter is Load for an image model.
func (v *Visitor) LoadPainter(ctx context.Context, name string, s place.Settings) (diffusion.Painter, error) {
	m, err := v.load(ctx, request{Name: name, Settings: s, Paints: true})
	if err != nil {
		return nil, err
	}
	return farPainter{m.Description, func(ctx context.Context, r diffusion.Request, tell func(diffusion.Event) error) (diffusion.Result, error) {
		return visit[diffusion.Result](ctx, v, "paint", visitorWork[diffusion.Request]{m, r}, tell)
	}}, nil
}

func (v *Visitor) load(ctx context.Context, r request) (visitorModel, error) {
	m, err := visit[visitorModel](ctx, v, "load", r, noEvents)
	if err == nil && m.OnlyOn > 0 {
		zerolog.Ctx(ctx).Warn().Int("nodes", m.OnlyOn).Msg(shortWarning)
	}
	return m, err
}

// visitorWorker is an engine.Worker, for which the node does all.
type visitorWorker struct {
	visitor *Visitor
	model   visitorModel
}

func (w visitorWorker) Work(ctx context.Context, t engine.Task, tell func(engine.Event) error) (engine.Outcome, error) {
	return visit[engine.Outcome](ctx, w.visitor, "work", visitorWork[engine.Task]{w.model, t}, tell)
}

func (w visitorWorker) Capacity() engine.Capacity { return w.model.Capacity }
func (visitorWorker) Condition() engine.Condition { return engine.Condition{} }
func (visitorWorker) Err() error                  { return nil }
func (visitorWorker) Close() error                { return nil }
