package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/store"
)

// withCard adds exo's fields to a model's entry in a list.
func withCard(description object, c card.Card) object {
	fields := object{
		"hugging_face_id": c.ModelID, "name": c.Name(), "description": "", "context_length": c.Context, "tags": []string{},
		"storage_size_megabytes": int64(math.Round(float64(c.Size.Bytes) / (1 << 20))), "supports_tensor": true, "tasks": tasksOf(c),
		"is_custom": c.Custom, "family": c.Family, "quantization": c.Quantization, "base_model": c.BaseModel,
		"capabilities": c.Capabilities, "reasoning_dialect": "none",
	}
	maps.Copy(fields, description)
	return fields
}

func tasksOf(c card.Card) []string {
	if c.MakesImages() {
		return c.Tasks
	}
	return []string{card.TextGeneration}
}

func describeCard(c card.Card) object {
	return withCard(describeModel(entry{Name: c.ModelID}), c)
}

// describeEntry has exo's fields too, on a node.
func (x *exchange) describeEntry(e entry) object {
	s, description := x.server, describeModel(e)
	if e.image {
		maps.Copy(description, x.describePainter(e))
	}
	if s.Node == nil {
		return description
	}
	c := s.shelf().Of(e.Name)
	if c.Size.Bytes = cmp.Or(e.bytes, c.Size.Bytes); e.image && !c.MakesImages() {
		c.Tasks = []string{card.TextToImage}
	}
	return withCard(description, c)
}

// describePainter marks an image model as exo does, and adds what a request may ask of it. It gives up on headers that are slow to come.
func (x *exchange) describePainter(e entry) object {
	ctx, cancel := context.WithTimeout(x.ctx, 2*time.Second)
	defer cancel()
	painter, release, err := x.server.Models.usePainter(ctx, e)
	if err != nil {
		return nil
	}
	defer release()
	d, task, capability := painter.Describe(), card.TextToImage, "image_gen"
	if d.Inputs > 0 {
		task, capability = card.ImageToImage, "image_edit"
	}
	return object{"tasks": []string{task}, "capabilities": []string{capability}, "image": object{
		"inputs": d.Inputs, "steps": d.Steps, "guidance": d.Guidance, "negative_prompt": d.Negative, "size_unit": d.Unit,
	}}
}

// listCards lists the models that a request can use, and then the other cards.
func listCards(x *exchange) error {
	here, err := x.server.Models.list(x.ctx)
	if err != nil {
		return err
	}
	data, listed := []object{}, map[string]bool{}
	for _, e := range here {
		data, listed[strings.ToLower(e.Name)] = append(data, x.describeEntry(e)), true
	}
	for _, c := range x.server.shelf().All() {
		if (c.MakesText() || c.MakesImages()) && !listed[strings.ToLower(c.ModelID)] && x.r.URL.Query().Get("status") != "downloaded" {
			data = append(data, describeCard(c))
		}
	}
	return x.reply(object{"object": "list", "data": data})
}

// figuresOf reads a model's headers, once. It may ask another node or the hub for them.
func (s *Server) figuresOf(ctx context.Context, model store.Ref) (c card.Card, err error) {
	if known, ok := s.exo.figures.Load(model.ID); ok {
		return known.(card.Card), nil
	}
	path, err := s.Node.Store.Outline(ctx, model)
	if err == nil {
		c, err = card.Measure(path)
	}
	if err == nil {
		s.exo.figures.Store(model.ID, c)
	}
	return c, err
}

// cardOf returns a model's card, with such figures of its files as are known in place of the card's own.
func (s *Server) cardOf(model store.Ref, f card.Card) card.Card {
	c := s.shelf().Of(model.Name)
	c.Layers, c.Hidden, c.KVHeads, c.Context = cmp.Or(f.Layers, c.Layers), cmp.Or(f.Hidden, c.Hidden), cmp.Or(f.KVHeads, c.KVHeads), cmp.Or(f.Context, c.Context)
	if f.MakesImages() {
		c.Tasks, c.UsesCFG = f.Tasks, f.UsesCFG
	}
	for _, m := range s.Node.View().Nodes {
		if h, held := holdingOf(m.Holdings, model); held {
			c.Size.Bytes = h.Bytes
		}
	}
	return c
}

func holdingOf(all []store.Holding, model store.Ref) (h store.Holding, held bool) {
	if i := slices.IndexFunc(all, func(h store.Holding) bool { return h.ID == model.ID }); i >= 0 {
		return all[i], true
	}
	return h, false
}

// describeInstance fetches nothing for a model of which this node has no files, and makes do if the headers are slow to come.
func (s *Server) describeInstance(ctx context.Context, i cluster.Instance) object {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var figures card.Card
	_, known := s.exo.figures.Load(i.Model.ID)
	if h, _ := holdingOf(s.Node.Store.Holdings(), i.Model); known || h.Have > 0 {
		figures, _ = s.figuresOf(ctx, i.Model)
	}
	figures.Layers = cmp.Or(figures.Layers, i.Plan.Layers)
	return exoInstance(i, s.cardOf(i.Model, figures))
}

// wishFor takes the name of a model that a node has, of a card, or of a repository on the hub. It fetches no weights.
func (x *exchange) wishFor(name string) (w cluster.Wish, c card.Card, err error) {
	s, m := x.server, x.server.nodeModels()
	if err = cmp.Or(checkID("model_id", name), x.queue(1)); err != nil {
		return w, c, err
	}
	held := slices.ContainsFunc(s.Node.View().Holdings(), func(h store.Holding) bool { return strings.EqualFold(h.Name, name) })
	if c, _ = m.cards.Find(name); c.ModelID != "" && !held {
		name = c.ModelID
	}
	if w = m.started; !strings.EqualFold(name, w.Model.Name) {
		if w, err = s.Node.Wish(x.ctx, name, m.settings, false); err != nil {
			return w, c, refusal(err)
		}
	}
	if c.Drafter != "" && w.Settings.Draft == "" {
		if w.Drafter, w.Settings.Draft, err = m.drafter(x.ctx, entry{Ref: w.Model}, c); err != nil {
			s.Log.Warn().Str("model", name).Str("drafter", c.Drafter).Err(err).Msg("going on without its card's drafter")
		}
	}
	figures, err := s.figuresOf(x.ctx, w.Model)
	return w, s.cardOf(w.Model, figures), refusal(err)
}

func addCard(x *exchange) error {
	var r struct {
		Model string `json:"model_id"`
	}
	if err := x.read(&r); err != nil {
		return err
	}
	_, c, err := x.wishFor(r.Model)
	if err != nil {
		return err
	} else if err := x.server.shelf().Add(c); err != nil {
		return blameRequest(err)
	}
	c.Custom = true
	return x.reply(describeCard(c))
}

func deleteCard(x *exchange) error {
	id := x.r.PathValue("model")
	if err := x.server.shelf().Remove(id); errors.Is(err, card.ErrNotAdded) {
		return notFound("%v", err)
	} else if err != nil {
		return err
	}
	return x.reply(object{"message": "Model card deleted", "model_id": id})
}

// numberIn reads a parameter of the URL.
func (x *exchange) numberIn(param string, usual, most float64) (float64, error) {
	text := x.r.URL.Query().Get(param)
	if text == "" {
		return usual, nil
	} else if number, err := strconv.ParseFloat(text, 64); err == nil && number >= 0 && number <= most {
		return number, nil
	}
	return 0, invalid(param, "it must be a number from 0 to %v", most)
}

// searchHub looks beyond mlx-community only if that has nothing, as exo does.
func searchHub(x *exchange) error {
	const usualHits, mostHits = 20, 1000
	text := x.r.URL.Query().Get("query")
	limit, err := x.numberIn("limit", usualHits, mostHits)
	if err = cmp.Or(err, checkID("query", cmp.Or(text, "any")), x.queue(1)); err != nil {
		return err
	}
	hits, err := x.server.Node.Hub().Search(x.ctx, text, "mlx-community", int(limit))
	if err == nil && len(hits) == 0 {
		hits, err = x.server.Node.Hub().Search(x.ctx, text, "", int(limit))
	}
	if err != nil {
		return failureOf(err, http.StatusBadGateway)
	}
	var found []object
	for _, h := range hits {
		found = append(found, object{"id": h.ID, "author": h.Author, "downloads": h.Downloads, "likes": h.Likes, "last_modified": h.LastModified, "tags": h.Tags})
	}
	return x.reply(found)
}
