package weights

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
)

// OpenComponent opens one folder of an image model, such as its "vae". Tensors go by their names in the files that diffusers and
// transformers released. A convolution is also a matrix, with a row for each output and its other dimensions in PyTorch's order.
// Config is nil if there is none.
func OpenComponent(dir string) (*Checkpoint, error) { return OpenComponentFS(disk{}, dir) }

// OpenComponentFS is to OpenComponent what OpenFS is to Open.
func OpenComponentFS(fsys fs.FS, dir string) (*Checkpoint, error) {
	c := &Checkpoint{Path: dir}
	if err := c.openComponent(fsys); err != nil {
		_ = c.Close() // nothing was written
		return nil, err
	}
	return c, nil
}

func (c *Checkpoint) openComponent(fsys fs.FS) (err error) {
	if c.Config, err = readJSON(fsys, filepath.Join(c.Path, "config.json"), new(struct{})); err == nil {
		err = c.readFormat()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tensors, err := c.readShards(fsys, modeldir.ComponentFiles...)
	if err != nil {
		return err
	}
	l := componentLayout(tensors)
	l.inside, l.convolutions = func(int) []rule { return nil }, true
	l.needless = func(name string) bool {
		return name == "lm_head.weight" || strings.HasSuffix(name, ".position_ids") || strings.HasSuffix(name, ".inv_freq")
	}
	return c.arrange(l, tensors)
}

// componentLayout undoes what later releases of transformers have renamed.
func componentLayout(tensors []*tensor) layout {
	has := func(prefix string) bool {
		return slices.ContainsFunc(tensors, func(t *tensor) bool { return strings.HasPrefix(t.name, prefix) })
	}
	switch {
	case has("embeddings.token_embedding."):
		return layout{layers: canonicalLayers, outside: []rule{
			{"embeddings.", "text_model.embeddings.", nil}, {"encoder.", "text_model.encoder.", nil}, {"final_layer_norm.", "text_model.final_layer_norm.", nil},
		}}
	case has("model.language_model."):
		return layout{layers: "model.language_model.layers.", outside: []rule{{"model.language_model.", "model.", nil}, {"model.visual.", "visual.", nil}}}
	case has("shared."):
		return layout{layers: canonicalLayers, outside: spare("encoder.embed_tokens.", "decoder.")}
	case has("encoder.embed_tokens."):
		return layout{layers: canonicalLayers, outside: []rule{{"encoder.embed_tokens.", "shared.", nil}}}
	}
	return layout{layers: canonicalLayers}
}

// Shape returns that of a tensor as it is stored, or nil. Only the first dimension of a quantized one is its matrix's.
func (c *Checkpoint) Shape(name string) []int {
	if t := c.tensors[name]; t != nil {
		return slices.Clone(t.shape)
	}
	return nil
}

// convolution returns a module's weights as a matrix, if they have more dimensions than one has.
func (c *Checkpoint) convolution(module string, rows, columns int) (m floatMatrix, ok bool, err error) {
	t := c.tensors[module+".weight"]
	if ok = c.layout.convolutions && t != nil && len(t.shape) > 2; !ok {
		return m, false, nil
	}
	if each, _ := elements(t.shape[1:]); t.shape[0] != rows || each != int64(columns) {
		return m, true, t.misfit([]int{rows, columns})
	}
	m.tensor, t.used = t, true
	m.element, err = t.float()
	return m, true, err
}
