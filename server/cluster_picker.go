package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"exoc/cluster"
	"exoc/cluster/place"
	"exoc/cluster/store"
	"exoc/server/dashboard"
)

// pick is a model and how a user wants it run. A zero field is left to the node's own settings, and then to the planner.
type pick struct {
	Model    string `json:"model"`
	Nodes    int    `json:"nodes"`
	Split    string `json:"split"`
	Quantize string `json:"quantize"`
	Context  int    `json:"context"`
	// Node is the one that is to download it.
	Node string `json:"node"`
}

func (x *exchange) readPick() (p pick, err error) {
	if err := x.read(&p); err != nil {
		return p, err
	} else if p.Model = strings.TrimSpace(p.Model); p.Model == "" {
		return p, invalid("model", "it is missing; give a hub id, or the name of a model that a node has")
	} else if p.Nodes < 0 || p.Context < 0 {
		return p, invalid("body", "neither nodes nor context can be negative")
	}
	return p, nil
}

func (p pick) wish(x *exchange) (cluster.Wish, error) {
	w, _, err := x.wishFor(p.Model)
	s := &w.Settings
	if p.Nodes > 0 {
		s.Shards, s.Shares, s.Stages = p.Nodes, nil, 0
	}
	s.Split, s.Quantize, s.Context = cmp.Or(p.Split, s.Split), cmp.Or(p.Quantize, s.Quantize), cmp.Or(p.Context, s.Context)
	return w, err
}

// done answers a request that has no result.
func (x *exchange) done(err error) error {
	if err != nil {
		return x.refuse(err)
	}
	return x.reply(object{})
}

func (x *exchange) refuse(err error) error {
	f := *failureOf(err, http.StatusBadRequest)
	f.message = x.server.forClient(f.message)
	return &f
}

func listPickable(x *exchange) error {
	s, problem := x.server, ""
	if err := errors.Join(append(s.shelf().Warnings(), s.Node.Store.Rescan())...); err != nil {
		problem = s.forClient(err.Error())
	}
	return x.reply(object{"models": dashboard.Models(s.Node.View(), s.shelf().All(), s.forClient), "problem": problem})
}

// previewPick answers with a plan, or with why there is none.
func previewPick(x *exchange) error {
	p, err := x.readPick()
	if err != nil {
		return err
	}
	var plan place.Plan
	w, err := p.wish(x)
	if err == nil {
		plan, err = x.server.Node.Preview(x.ctx, w)
	}
	if err != nil {
		return x.reply(object{"refusal": x.server.forClient(err.Error())})
	}
	return x.reply(object{"plan": dashboard.PlanOf(plan, x.server.forClient)})
}

func placePick(x *exchange) error {
	p, err := x.readPick()
	if err != nil {
		return err
	}
	var i cluster.Instance
	w, err := p.wish(x)
	if err == nil {
		i, err = x.server.Node.Place(x.ctx, w)
	}
	if err != nil {
		return x.refuse(err)
	}
	return x.reply(object{"id": i.ID})
}

func downloadPick(x *exchange) error {
	p, err := x.readPick()
	if err != nil {
		return err
	}
	n := x.server.Node
	node := cmp.Or(p.Node, n.ID())
	if _, known := n.View().Node(node); !known {
		return &failure{status: http.StatusNotFound, param: "node", message: fmt.Sprintf("there is no node with the id %.100q", node)}
	}
	w, err := p.wish(x)
	if err == nil {
		err = n.Download(x.ctx, node, w.Model)
	}
	return x.done(err)
}

// onCopy acts on the dashboard.Copy that the path names.
func (x *exchange) onCopy(act func(ctx context.Context, node string, model store.Ref) error) error {
	node, id := x.r.PathValue("node"), x.r.PathValue("id")
	m, _ := x.server.Node.View().Node(node)
	for _, h := range m.Holdings {
		if h.ID == id {
			return x.done(act(x.ctx, node, h.Ref))
		}
	}
	return notFound("no live node %.100q has a model with the id %.100q", node, id)
}
