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
	if c.mlx == nil {
		c.mlx = mfluxSettings()
	}
	naming := namingOf(tensors)
	rename := strings.NewReplacer(naming.pairs...)
	c.layout = layout{inside: func(int) []rule { return nil }, layers: canonicalLayers, needless: naming.needless, convolutions: true}
	c.tensors, c.biases = map[string]*tensor{}, map[string]bool{}
	for _, t := range tensors {
		t.used = naming.needless(t.name)
		if naming.channelsLast {
			t.putChannelsFirst()
		}
		if err := c.add(rename.Replace("^" + t.name)[1:], t); err != nil {
			return err
		}
	}
	return nil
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
