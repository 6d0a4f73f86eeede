package diffusion

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"exoc/engine/internal/modeldir"
	"exoc/engine/weights"
)

// folder is a model's, and the components that are open.
type folder struct {
	remote      fs.FS
	path        string
	onlyHeaders bool
	parts       map[string]*weights.Checkpoint
}

func (f *folder) sub(name string) fs.FS {
	if f.remote == nil {
		return os.DirFS(filepath.Join(f.path, name))
	}
	sub, _ := fs.Sub(f.remote, filepath.Join(f.path, name)) // a repository's name is a valid path
	return sub
}

// document returns nil for one that is missing.
func (f *folder) document(name string) ([]byte, error) {
	text, err := fs.ReadFile(f.sub("."), name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return modeldir.PlainJSON(text), err
}

func (f *folder) component(name string) (c *weights.Checkpoint, err error) {
	if dir := filepath.Join(f.path, name); f.remote != nil {
		c, err = weights.OpenComponentFS(f.remote, dir)
	} else {
		c, err = weights.OpenComponent(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no folder %s; %s", f.path, name, useWhole)
	} else if err != nil {
		return nil, err
	}
	if f.onlyHeaders {
		c.KeepHeaders()
	}
	if f.parts == nil {
		f.parts = map[string]*weights.Checkpoint{}
	}
	f.parts[name] = c
	return c, nil
}

const useWhole = "use a whole FLUX.1 or Qwen-Image in the layout of diffusers or mflux, not a single file"

func (f *folder) close() (err error) {
	for _, c := range f.parts {
		err = errors.Join(err, c.Close())
	}
	return err
}
