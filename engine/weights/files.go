package weights

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"exoc/engine/internal/modeldir"
)

// parallelFiles hides the time that a distant file takes to answer.
const parallelFiles = 16

// disk is this machine's files under their usual paths, which messages then repeat.
type disk struct{}

func (disk) Open(path string) (fs.File, error) { return os.Open(path) }

type namedReader interface {
	io.ReaderAt
	Name() string
}

type weightFile struct {
	io.ReaderAt
	path  string
	count *atomic.Int64
}

func (f *weightFile) ReadAt(p []byte, offset int64) (int, error) {
	f.count.Add(int64(len(p)))
	return f.ReaderAt.ReadAt(p, offset)
}

func (f *weightFile) Name() string { return f.path }

// headerParser reads the header of one of a model's files.
type headerParser func(index int, file io.Reader, size int64) ([]*tensor, error)

// readHeaders opens files, which stay open, and returns the tensors of all. Its error is that of the first that fails.
func (c *Checkpoint) readHeaders(fsys fs.FS, paths []string, parse headerParser) ([]*tensor, error) {
	c.files = make([]fs.File, len(paths))
	tensors, errs := make([][]*tensor, len(paths)), make([]error, len(paths))
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(parallelFiles)
	for i := 0; i < len(paths) && !failed.Load(); i++ {
		group.Go(func() error {
			if tensors[i], errs[i] = c.readHeader(fsys, i, paths[i], parse); errs[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return slices.Concat(tensors...), cmp.Or(errs...)
}

func (c *Checkpoint) readHeader(fsys fs.FS, index int, path string, parse headerParser) ([]*tensor, error) {
	f, err := fsys.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing; download the whole model again", path)
	} else if err != nil {
		return nil, err
	}
	c.files[index] = f
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	reader, ok := f.(io.ReaderAt)
	if !ok {
		return nil, fmt.Errorf("%s cannot be read in parts", path)
	}
	size := info.Size()
	if _, here := f.(*os.File); here {
		if head, whole := openHead(reader, size, path); head != nil {
			reader, size = head, whole
			c.partial.Store(true)
		}
	}
	const pointer = "version https://git-lfs"
	if start := make([]byte, len(pointer)); size < 1024 {
		if n, _ := reader.ReadAt(start, 0); string(start[:n]) == pointer { // a failure shows again in the header
			return nil, fmt.Errorf("%s is only a Git LFS pointer to the weights; run git lfs pull in its folder", path)
		}
	}
	header := &watchedReader{Reader: io.NewSectionReader(reader, 0, size)}
	tensors, err := parse(index, header, size)
	if err != nil {
		return nil, header.blame(path, err)
	}
	file := &weightFile{reader, path, &c.read}
	for _, t := range tensors {
		t.file = file
	}
	return tensors, nil
}

// watchedReader tells a failure of the disk or the network from a fault in the file.
type watchedReader struct {
	io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}

// blame explains the error of a parser that read a file through it.
func (w *watchedReader) blame(path string, err error) error {
	if w.failure != nil {
		return fmt.Errorf("read %s: %w", path, w.failure)
	}
	return fmt.Errorf("%s: %w: %w", path, err, ErrDamaged)
}

// ReadJSON decodes a JSON file into v, and returns its text without any byte-order mark.
func ReadJSON(path string, v any) ([]byte, error) { return readJSON(disk{}, path, v) }

func readJSON(fsys fs.FS, path string, v any) ([]byte, error) {
	data, err := fs.ReadFile(fsys, path)
	if err != nil {
		return nil, err
	}
	data = modeldir.PlainJSON(data)
	if err := json.Unmarshal(data, v); err != nil {
		return nil, fmt.Errorf("%s: %w: %w", path, err, ErrDamaged)
	}
	return data, nil
}
