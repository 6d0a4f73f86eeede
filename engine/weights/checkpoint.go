// Package weights reads safetensors and GGUF files. Whatever the file, tensors go by one vocabulary,
// near to that of transformers, and matrices come in the one form of op.Format.
//
// In that vocabulary every expert, and every head's halves of a latent attention's kv_b_proj, is a
// module of its own; no module is fused with another; and a norm's weight is what it multiplies by.
package weights

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"exoc/engine/op"
)

// Source supplies a model's tensors, and checks their shapes.
type Source interface {
	Has(name string) bool
	// Matrix returns the weights of a module, such as "model.layers.0.mlp.up_proj".
	// Two calls for one module return equal values.
	Matrix(module string, rows, columns int) (op.Matrix, error)
	// Vector returns the numbers of a tensor in their order, whatever its dimensions.
	Vector(name string, length int) ([]float32, error)
}

// ErrDamaged marks a file that is not what its format says.
var ErrDamaged = errors.New("the file is damaged or incomplete; download or convert it again")

// Checkpoint is a model's open files. Only their headers are in memory.
type Checkpoint struct {
	Path string
	// Config is a folder's config.json. It is nil for GGUF, and for a component that has none.
	Config []byte
	// Metadata is a GGUF file's. It is nil for a folder.
	Metadata Metadata

	tensors    map[string]*tensor
	scales     []*tensor // which are bound to those
	transposed map[string]transposition
	biases     map[string]bool // by their unnumbered names
	recent     recentMatrices
	layout     layout
	mlx        *mlxSettings
	files      []fs.File
	partial    atomic.Bool
	read       atomic.Int64
	gguf       bool // which stays when a caller drops the Metadata
	onlyMTP    bool // of a folder's shards, only those of the MTP layer are open
}

// Open opens a folder of safetensors, or a GGUF file and its other parts.
func Open(path string) (*Checkpoint, error) { return OpenFS(disk{}, path) }

// OpenFS is Open in any file system whose weight files are io.ReaderAt. It reads only their headers, side by side.
func OpenFS(fsys fs.FS, name string) (*Checkpoint, error) {
	return (&Checkpoint{Path: name}).open(fsys)
}

func (c *Checkpoint) open(fsys fs.FS) (*Checkpoint, error) {
	info, err := fs.Stat(fsys, c.Path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		err = c.openFolder(fsys)
	} else {
		err = c.openGGUF(fsys)
	}
	if err != nil {
		_ = c.Close() // nothing was written
		return nil, err
	}
	return c, nil
}

// Close closes the files. Matrices cannot be read after it.
func (c *Checkpoint) Close() (err error) {
	for _, f := range c.files {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	c.files, c.recent = nil, recentMatrices{}
	return err
}

// BytesRead counts those of the tensors so far. Any goroutine may call it.
func (c *Checkpoint) BytesRead() int64 { return c.read.Load() }

// Bare reports whether the files hold a model's body under no prefix, as those of an embedding model do.
func (c *Checkpoint) Bare() bool { return c.layout.layers == "layers." }

// Has implements Source. A bias that one layer or expert has is claimed for all, so that a lost one is an error.
func (c *Checkpoint) Has(name string) bool {
	module, weight := strings.CutSuffix(name, ".weight")
	return c.tensors[name] != nil || weight && (c.transposed[module].source != "" || c.tensors[name+"_packed"] != nil) ||
		strings.HasSuffix(name, ".bias") && c.biases[unnumbered(name)]
}

// Unused lists, by their names in the files, the tensors of the text model of which some part was never asked for.
func (c *Checkpoint) Unused() []string {
	names := map[string]bool{}
	for _, t := range c.tensors {
		if !t.used {
			names[t.name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (c *Checkpoint) find(name string) (*tensor, error) {
	t := c.tensors[name]
	if t == nil {
		return nil, fmt.Errorf("%s has no tensor %q; its weights and its config are not of one model", c.Path, c.fileName(name))
	}
	t.used = true
	return t, nil
}

func (c *Checkpoint) tensor(name string, shape ...int) (*tensor, error) {
	t, err := c.find(name)
	if err == nil && !slices.Equal(t.shape, shape) {
		return nil, t.misfit(shape)
	}
	return t, err
}
