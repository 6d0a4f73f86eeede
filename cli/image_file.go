package cli

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"exoc/engine/diffusion/picture"
)

// pictureFile is where a picture is to go. path is name, or what that links to.
type pictureFile struct {
	name, path string
	format     picture.Format
}

// newPictureFile finds out, before the work, whether its result can be written. It leaves nothing behind.
func newPictureFile(name string) (f pictureFile, err error) {
	if name == "" {
		return f, errors.New("there is nowhere to write the picture; add -o FILE, such as -o picture.png")
	}
	path, _ := filepath.EvalSymlinks(name) // a new file links to nothing
	f.name, f.path = name, cmp.Or(path, name)
	if old, absent := os.Stat(f.path); absent == nil && !old.Mode().IsRegular() {
		return f, fmt.Errorf("cannot write %s, which is not a plain file; name one, such as picture.png", name)
	} else if absent == nil {
		err = unix.Access(f.path, unix.W_OK)
	} else if !errors.Is(absent, os.ErrNotExist) {
		err = errors.Unwrap(absent)
	}
	if err == nil && filepath.Ext(name) == "" {
		err = errors.New("its name must end in .png, .jpg or .webp")
	} else if err == nil {
		f.format, err = picture.ParseFormat(filepath.Ext(name))
	}
	if err == nil {
		err = f.withDraft(func(*os.File) error { return nil })
	}
	return f, f.blame(err)
}

// withDraft lends out a new file in the same folder.
func (f pictureFile) withDraft(use func(*os.File) error) error {
	draft, err := os.OpenFile(filepath.Join(filepath.Dir(f.path), fmt.Sprintf(".exoc-%016x", rand.Uint64())), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	return use(draft)
}

// write replaces any old file in one step, and keeps its permissions.
func (f pictureFile) write(p *image.RGBA) error {
	return f.blame(f.withDraft(func(draft *os.File) error {
		if old, absent := os.Stat(f.path); absent == nil {
			_ = draft.Chmod(old.Mode().Perm()) // some file systems have none
		}
		if err := cmp.Or(picture.Encode(draft, p, f.format, 0), draft.Sync()); err != nil {
			return err
		}
		return os.Rename(draft.Name(), f.path)
	}))
}

func (f pictureFile) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write %s: %w", f.name, err)
}
