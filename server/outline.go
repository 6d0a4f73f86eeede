package server

import (
	"cmp"
	"fmt"

	"exoc/cluster/store"
	"exoc/engine"
	"exoc/engine/chat"
	"exoc/engine/dialect"
	"exoc/engine/model"
	"exoc/engine/weights"
)

// outline is what a model's headers tell of it.
type outline struct {
	format, family, template string
	context, hidden, layers  int
	writes, thinks           bool
	embeds                   bool // it was made to, though any model can
}

type outlineKey struct {
	store.Ref
	modified int64
}

// outline loads no weights. Its context is the one that the model has, or will have at most.
func (x *exchange) outline(e entry) (o outline, err error) {
	if err := e.needText(); err != nil {
		return o, err
	}
	key := outlineKey{e.Ref, e.modified.UnixNano()}
	known, ok := x.server.outlines.Load(key)
	if !ok {
		path, err := x.server.Models.headers(x.ctx, e)
		if err == nil {
			o, err = readOutline(path)
		}
		if err != nil {
			return outline{}, fmt.Errorf("read %s: %w", e.Name, err)
		}
		known, _ = x.server.outlines.LoadOrStore(key, o)
	}
	o = known.(outline)
	o.context = cmp.Or(e.context, o.context)
	return o, nil
}

func readOutline(path string) (outline, error) {
	file, err := weights.Open(path)
	if err != nil {
		return outline{}, err
	}
	defer file.Close()
	file.KeepHeaders()
	m, err := model.Open(file)
	if err != nil {
		return outline{}, err
	}
	o := outline{format: "gguf", family: m.Type, context: m.Context, hidden: m.Hidden, layers: m.Layers, writes: !m.Headless}
	if file.Metadata != nil {
		o.template = engine.GGUFTemplate(file.Metadata)
	} else {
		var files chat.Files
		files, err = chat.ReadFolder(path)
		o.format, o.template = "safetensors", files.Template
	}
	pooling, _ := weights.Lookup[float64](file.Metadata, m.Type+".pooling_type")
	o.thinks, o.embeds = dialect.For(o.template).Thinks(), m.Headless || pooling > 0
	return o, err
}
