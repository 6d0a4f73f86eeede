package server

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// ollamaName has a tag, since some clients add one before they look in the list.
func ollamaName(e entry) string {
	if strings.Contains(e.Name, ":") {
		return e.Name
	}
	return e.Name + ":latest"
}

var quantizationName = regexp.MustCompile(`\b(I?Q\d\w*|B?F16|F32|\dBIT)\b`)

func ollamaDetails(e entry, o outline) object {
	return object{
		"parent_model": "", "format": o.format, "family": o.family, "families": []string{o.family}, "parameter_size": "",
		"quantization_level": quantizationName.FindString(strings.ToUpper(e.Name)), "context_length": o.context, "embedding_length": o.hidden,
	}
}

func ollamaCapabilities(o outline) (all []string) {
	for _, c := range []struct {
		name string
		has  bool
	}{{"completion", o.writes}, {"tools", o.writes && o.template != ""}, {"thinking", o.writes && o.thinks}, {"embedding", o.embeds}} {
		if c.has {
			all = append(all, c.name)
		}
	}
	return all
}

// describeOllamaModel lists even one that cannot be read, as a request for it says why.
// Its digest is not of the weights, but changes when they do.
func describeOllamaModel(x *exchange, e entry) object {
	var o outline
	if e.here || e.loaded { // a list would otherwise fetch the tokenizer of every model in the cluster
		o, _ = x.outline(e)
	}
	return object{
		"name": ollamaName(e), "model": ollamaName(e), "modified_at": e.modified.UTC(), "size": e.bytes,
		"digest":  fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, e.Name, e.bytes, e.modified.UnixNano()))),
		"details": ollamaDetails(e, o), "capabilities": ollamaCapabilities(o),
	}
}

func listOllamaModels(x *exchange) error {
	all, err := x.server.Models.list(x.ctx)
	if err != nil {
		return err
	}
	var models []object
	for _, e := range all {
		if !e.image { // which none of Ollama's routes serves
			models = append(models, describeOllamaModel(x, e))
		}
	}
	return x.reply(object{"models": models})
}

func listOllamaLoaded(x *exchange) error {
	never := time.Now().AddDate(100, 0, 0).UTC()
	var models []object
	for _, e := range x.server.Models.loaded() {
		if e.image {
			continue
		}
		m := describeOllamaModel(x, e)
		m["size"], m["size_vram"], m["expires_at"], m["context_length"] = e.resident, 0, never, e.context
		models = append(models, m)
	}
	return x.reply(object{"models": models})
}

func showOllamaModel(x *exchange) error {
	var r struct {
		Model    string `json:"model"`
		Name     string `json:"name"`
		Verbose  unused `json:"verbose"`
		System   unused `json:"system"`
		Template unused `json:"template"`
		Options  unused `json:"options"`
	}
	if err := x.read(&r); err != nil {
		return err
	}
	e, err := x.findModel(cmp.Or(r.Model, r.Name))
	if err != nil {
		return err
	}
	o, err := x.outline(e)
	if err != nil {
		return err
	}
	return x.reply(object{
		"modelfile": "FROM " + ollamaName(e) + "\n", "parameters": fmt.Sprint("num_ctx ", o.context), "template": o.template,
		"details": ollamaDetails(e, o), "capabilities": ollamaCapabilities(o), "modified_at": e.modified.UTC(),
		"model_info": object{
			"general.architecture": o.family, "general.basename": e.Name,
			o.family + ".context_length": o.context, o.family + ".embedding_length": o.hidden, o.family + ".block_count": o.layers,
		},
	})
}
