package weights

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
)

// maxSafetensorsHeader is the format's own limit.
const maxSafetensorsHeader = 100_000_000

func (c *Checkpoint) openFolder(fsys fs.FS) (err error) {
	c.Config, err = readJSON(fsys, filepath.Join(c.Path, "config.json"), new(struct{}))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s has no config.json; name a model's folder or a GGUF file", c.Path)
	} else if err != nil {
		return err
	}
	if err := c.readFormat(); err != nil {
		return err
	}
	tensors, err := c.readShards(fsys, modeldir.WeightsFile)
	if err != nil {
		return err
	}
	return c.arrange(hubLayout(c.Config, tensors), tensors)
}

func (c *Checkpoint) readFormat() (err error) {
	if c.mlx, err = parseQuantization(c.Config); err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	return nil
}

// readShards takes the names that the weights may have as one file.
func (c *Checkpoint) readShards(fsys fs.FS, wholes ...string) ([]*tensor, error) {
	paths, err := c.shardNames(fsys, wholes)
	if err != nil {
		return nil, err
	}
	for i, name := range paths {
		paths[i] = filepath.Join(c.Path, name)
	}
	tensors, err := c.readHeaders(fsys, paths, func(_ int, file io.Reader, size int64) ([]*tensor, error) { return parseSafetensors(file, size) })
	if err != nil {
		return nil, err
	}
	return c.bindScales(tensors), nil
}

// shardNames chooses a folder's weight files as transformers does, or else takes all that it has.
func (c *Checkpoint) shardNames(fsys fs.FS, wholes []string) ([]string, error) {
	dir := c.Path
	entries, err := fs.ReadDir(fsys, dir)
	if err != nil {
		return nil, err
	}
	var present []string
	for _, e := range entries {
		if strings.EqualFold(filepath.Ext(e.Name()), ".safetensors") && !strings.HasPrefix(e.Name(), ".") {
			present = append(present, e.Name())
		}
	}
	names, err := modeldir.Choose(wholes, present, func(name string) (index modeldir.Index, err error) {
		path := filepath.Join(dir, name)
		if _, err = readJSON(fsys, path, &index); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return index, err
		}
		if c.onlyMTP {
			needed := MTPTensors(c.Config)
			maps.DeleteFunc(index.Files, func(tensor, _ string) bool { return !needed(tensor) })
		}
		names := index.Names()
		if i := slices.IndexFunc(names, func(name string) bool { return !filepath.IsLocal(name) }); i >= 0 {
			return index, fmt.Errorf("%s names %q, which is outside the model's folder: %w", path, names[i], ErrDamaged)
		}
		return index, nil
	})
	if err == nil && names == nil {
		return nil, fmt.Errorf("%s has no .safetensors file; use %s", dir, supportedFormats)
	}
	return names, err
}

// parseSafetensors reads a header: its length, then JSON that places each tensor in the bytes after it.
func parseSafetensors(r io.Reader, size int64) ([]*tensor, error) {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return nil, fmt.Errorf("read the header: %w", err)
	}
	if length > uint64(size-8) {
		return nil, fmt.Errorf("it does not start with a safetensors header that fits its %d bytes", size)
	} else if length > maxSafetensorsHeader {
		return nil, fmt.Errorf("its header has %d bytes, and the format allows %d MB", length, int(maxSafetensorsHeader/1e6))
	}
	var header map[string]json.RawMessage
	text := make([]byte, length)
	_, err := io.ReadFull(r, text)
	if err := cmp.Or(err, json.NewDecoder(bytes.NewReader(text)).Decode(&header)); err != nil {
		return nil, fmt.Errorf("read the header: %w", err)
	}
	delete(header, "__metadata__")
	var tensors []*tensor
	for _, name := range slices.Sorted(maps.Keys(header)) {
		var entry struct {
			Type  string   `json:"dtype"`
			Shape []int    `json:"shape"`
			Bytes [2]int64 `json:"data_offsets"`
		}
		if err := json.Unmarshal(header[name], &entry); err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", name, err)
		}
		if last := len(entry.Shape) - 1; entry.Type == "F4" && last >= 0 && entry.Shape[last]%2 == 0 {
			entry.Type, entry.Shape[last] = "U8", entry.Shape[last]/2
		}
		start, end, data := entry.Bytes[0], entry.Bytes[1], 8+int64(length)
		count, sane := elements(entry.Shape)
		each, known := elementSizes[entry.Type]
		if !sane || start < 0 || end < start || known && end-start != count*each {
			return nil, fmt.Errorf("the tensor %q has the shape %v but the bytes %d to %d", name, entry.Shape, start, end)
		}
		if end > size-data {
			return nil, fmt.Errorf("its %d bytes end before the tensor %q does", size, name)
		}
		tensors = append(tensors, &tensor{name: name, kind: entry.Type, shape: entry.Shape, offset: data + start, bytes: end - start})
	}
	return tensors, checkApart(tensors)
}
