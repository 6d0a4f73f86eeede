package weights

import (
	"maps"
	"path/filepath"
	"slices"
)

// configTensor is part of a GGUF model's config, though it is no part of its header.
const configTensor = "rope_freqs.weight"

// KeepHeaders stops all reading of the files, so that a model can be recorded and sized from afar.
// Tensors keep their shapes and formats, but their numbers mean nothing. Those of the config stay, if their file is here.
func (c *Checkpoint) KeepHeaders() {
	for name, t := range c.tensors {
		if name != configTensor || t.readAt(make([]byte, 1), t.bytes-1) != nil {
			t.file = blank(t.file.Name())
		}
	}
	for _, t := range c.scales {
		t.file = blank(t.file.Name())
	}
}

// blank stands in for the file of that name.
type blank string

func (b blank) Name() string { return string(b) }

func (blank) ReadAt(p []byte, _ int64) (int, error) {
	for i := range p {
		p[i] = 0x3c // makes a small positive number in every float type
	}
	return len(p), nil
}

// Watch returns a function that lists the files whose tensors were asked for since it was last called, and that of the config.
// Their names are within the model's folder. Unused means nothing after it.
func (c *Checkpoint) Watch() (touched func() []string) {
	tensors, folder := slices.AppendSeq(slices.Clone(c.scales), maps.Values(c.tensors)), c.Path
	if c.gguf {
		folder = filepath.Dir(folder)
	}
	return func() (names []string) {
		files := map[string]bool{}
		if t := c.tensors[configTensor]; t != nil {
			t.used = true
		}
		for _, t := range tensors {
			if t.used {
				files[t.file.Name()], t.used = true, false
			}
		}
		for _, path := range slices.Sorted(maps.Keys(files)) {
			name, _ := filepath.Rel(folder, path) // the path was made of the two
			names = append(names, filepath.ToSlash(name))
		}
		return names
	}
}
