package gpu

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/dustin/go-humanize"

	"exoc/csrc/gpu/driver"
)

// chunkBytes is the size at which an arena starts another buffer. Few buffers keep a driver's books short.
const chunkBytes = 1 << 30

// arena lays regions out first and allocates later, so a program's memory is known before any is taken.
type arena struct {
	place     driver.Place
	maxBuffer int64
	chunks    []chunk
	buffers   []driver.Buffer
}

type chunk struct {
	bytes   int64
	regions []*driver.Region
}

// reserve returns a region, which gets its buffer from allocate.
func (a *arena) reserve(bytes int) *driver.Region { return a.adopt(&driver.Region{Size: int64(bytes)}) }

// reserveEach returns a region for each of some sizes, under its key.
func (a *arena) reserveEach(sizes map[int]int) map[int]*driver.Region {
	each := map[int]*driver.Region{}
	for _, key := range slices.Sorted(maps.Keys(sizes)) {
		each[key] = a.reserve(sizes[key])
	}
	return each
}

// adopt finds a place for a region that has only its size.
func (a *arena) adopt(r *driver.Region) *driver.Region {
	padded := int64(roundUp(max(int(r.Size), 1), driver.Alignment))
	if len(a.chunks) == 0 || a.chunks[len(a.chunks)-1].bytes+padded > min(chunkBytes, a.maxBuffer) {
		a.chunks = append(a.chunks, chunk{})
	}
	c := &a.chunks[len(a.chunks)-1]
	r.Offset = c.bytes
	c.bytes, c.regions = c.bytes+padded, append(c.regions, r)
	return r
}

// reserveParts returns a region, and the aligned parts of it.
func (a *arena) reserveParts(sizes ...int) (whole *driver.Region, parts []*driver.Region) {
	total := 0
	for _, size := range sizes {
		parts, total = append(parts, &driver.Region{Offset: int64(total), Size: int64(size)}), total+roundUp(size, driver.Alignment)
	}
	whole = a.reserve(total)
	for _, part := range parts {
		part.Offset += whole.Offset
	}
	c := &a.chunks[len(a.chunks)-1]
	c.regions = append(c.regions, parts...)
	return whole, parts
}

func (a *arena) bytes() (n int64) {
	for _, c := range a.chunks {
		n += c.bytes
	}
	return n
}

func (a *arena) allocate(q driver.Queue) error {
	for _, c := range a.chunks {
		if c.bytes > a.maxBuffer {
			return fmt.Errorf("one matrix, cache or picture takes %s, but the GPU's largest buffer holds %s; use a smaller context or picture, or more shards",
				humanize.IBytes(uint64(c.bytes)), humanize.IBytes(uint64(a.maxBuffer)))
		}
		buffer, err := q.Allocate(c.bytes, a.place)
		if err != nil {
			return err
		}
		a.buffers = append(a.buffers, buffer)
		for _, r := range c.regions {
			r.Buffer = buffer
		}
	}
	return nil
}

func (a *arena) free() (err error) {
	for _, buffer := range a.buffers {
		err = errors.Join(err, buffer.Free())
	}
	a.buffers = nil
	return err
}

// hostSlice returns the memory of a region on the host.
func hostSlice[T any](r *driver.Region) []T {
	return sliceOf[T](r.Buffer.Bytes()[r.Offset:][:r.Size])
}

func sliceOf[T any](data []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(element)))
}
