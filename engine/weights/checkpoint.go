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
	"math"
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

// Vector implements Source.
func (c *Checkpoint) Vector(name string, length int) ([]float32, error) {
	t, err := c.find(name)
	if err != nil {
		return nil, err
	}
	if module := strings.TrimSuffix(name, ".weight"); c.width(module+".scales") > 0 && c.width(name) > 0 && t.shape[0] > 0 && length%t.shape[0] == 0 {
		return c.decoded(module, t.shape[0], length/t.shape[0])
	} else if count, _ := elements(t.shape); count != int64(length) {
		return nil, t.misfit([]int{length})
	}
	float, err := t.float()
	if err != nil {
		return nil, err
	}
	raw, values, rows := make([]byte, length*float.Size()), make([]float32, length), 1
	if t.order != nil {
		rows = t.shape[0]
	}
	if err := t.readRows(raw, 0, rows, len(raw)/rows, 0); err != nil {
		return nil, err
	}
	offset := c.layout.offsetNorms && strings.HasSuffix(name, "norm.weight") && !strings.HasSuffix(name, "linear_attn.norm.weight") &&
		(!allZero(raw) || !c.followsZeros(t))
	for i := range values {
		values[i] = float.At(raw, i)
		if offset {
			values[i]++
		} else if t.logarithms {
			values[i] = -float32(math.Exp(float64(values[i])))
		}
	}
	return values, nil
}

func allZero(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}

// followsZeros reports whether the last matrix before a tensor, or else the last of its file, ends in zeros.
// That tells a download that stopped early from a norm that was never trained. The first must stay zeros, to be refused.
func (c *Checkpoint) followsZeros(t *tensor) bool {
	var nearest *tensor
	for _, m := range c.tensors { // differences wrap around, which puts what comes after behind what comes before
		if m.file == t.file && len(m.shape) == 2 && m.bytes > 0 && (nearest == nil || uint64(t.offset-m.offset) < uint64(t.offset-nearest.offset)) {
			nearest = m
		}
	}
	if nearest == nil {
		return false
	}
	end := make([]byte, min(nearest.bytes, 1024))
	return nearest.readAt(end, nearest.bytes-int64(len(end))) != nil || allZero(end)
}
