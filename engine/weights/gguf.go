package weights

import (
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strconv"
)

// partName matches the "-00001-of-00003.gguf" that ends each part of a split model.
var partName = regexp.MustCompile(`(?i)^(.*-)\d{5}(-of-(\d{5})\.gguf)$`)

// openGGUF opens all parts of a model, from the name of any.
func (c *Checkpoint) openGGUF(fsys fs.FS) error {
	paths := []string{c.Path}
	if name := partName.FindStringSubmatch(c.Path); name != nil {
		parts, _ := strconv.Atoi(name[3]) // the pattern admits only digits
		paths = make([]string, max(parts, 1))
		for i := range paths {
			paths[i] = fmt.Sprintf("%s%05d%s", name[1], i+1, name[2])
		}
	}
	metadata := make([]Metadata, len(paths))
	tensors, err := c.readHeaders(fsys, paths, func(i int, file io.Reader, size int64) (tensors []*tensor, err error) {
		metadata[i], tensors, err = parseGGUF(file, size)
		return tensors, err
	})
	if err != nil {
		return err
	}
	for i, path := range paths {
		number, _ := Lookup[float64](metadata[i], "split.no")
		count, _ := Lookup[float64](metadata[i], "split.count") // a merged file says 0
		if count = max(count, 1); number != float64(i) || count != float64(len(paths)) {
			return fmt.Errorf("%s is part %v of %v; give all parts their own names, which end like -00001-of-%05.0f.gguf", path, number+1, count, count)
		}
	}
	c.Metadata, c.gguf = metadata[0], true
	tensors = c.bindScales(tensors)
	return c.arrange(ggufLayout(c.Metadata, tensors), tensors)
}
