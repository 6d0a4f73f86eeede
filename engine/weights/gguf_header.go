package weights

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// Limits on a GGUF header, far above those of real models.
const (
	maxGGUFHeader  = 256 << 20
	maxGGUFEntries = 1 << 16 // keys, or tensors
	maxGGUFArray   = 1 << 22
)

// ggufTypes names the tensor types by their numbers.
var ggufTypes = map[uint64]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1",
	10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K",
	16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS",
	24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 30: "BF16",
	34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 43: "F8_E4M3",
}

// The types of metadata values.
const (
	ggufU8 = iota
	ggufI8
	ggufU16
	ggufI16
	ggufU32
	ggufI32
	ggufF32
	ggufBool
	ggufString
	ggufArray
	ggufU64
	ggufI64
	ggufF64
)

// headerReader reads a header's fields. After an error it returns zeros.
type headerReader struct {
	r           *bufio.Reader
	read, limit int64
	buffer      []byte
	err         error
}

func (h *headerReader) fail(format string, arguments ...any) {
	if h.err == nil {
		h.err = fmt.Errorf(format, arguments...)
	}
}

// bytes returns the next n bytes, which are valid until the next read.
func (h *headerReader) bytes(n uint64) []byte {
	if n > uint64(h.limit-h.read) {
		h.fail("its header runs past byte %d", h.limit)
	}
	if h.err != nil {
		return nil
	}
	h.buffer, h.read = slices.Grow(h.buffer[:0], int(n))[:n], h.read+int64(n)
	_, h.err = io.ReadFull(h.r, h.buffer)
	return h.buffer
}

func (h *headerReader) unsigned(size uint64) uint64 {
	var all [8]byte
	copy(all[:], h.bytes(size))
	return binary.LittleEndian.Uint64(all[:])
}

func (h *headerReader) count(size, limit uint64, of string) int {
	n := h.unsigned(size)
	if n > min(limit, uint64(h.limit-h.read)) {
		h.fail("its header claims %d %s", n, of)
		return 0
	}
	return int(n)
}

func (h *headerReader) text() string { return string(h.bytes(h.unsigned(8))) }

func (h *headerReader) number(kind uint64) float64 {
	switch kind {
	case ggufU8, ggufU16, ggufU32:
		return float64(h.unsigned(1 << (kind / 2)))
	case ggufI8, ggufI16, ggufI32:
		spare := 64 - 8<<(kind/2)
		return float64(int64(h.unsigned(1<<(kind/2))<<spare) >> spare)
	case ggufU64:
		return float64(h.unsigned(8))
	case ggufI64:
		return float64(int64(h.unsigned(8)))
	case ggufF32:
		return float64(math.Float32frombits(uint32(h.unsigned(4))))
	case ggufF64:
		return math.Float64frombits(h.unsigned(8))
	default:
		h.fail("its header has a value of the unknown type %d", kind)
		return 0
	}
}

func (h *headerReader) flag() bool { return h.unsigned(1) != 0 }

func repeat[T any](h *headerReader, n int, next func() T) []T {
	values := make([]T, 0, n)
	for len(values) < n && h.err == nil {
		values = append(values, next())
	}
	return values
}

func (h *headerReader) value() any {
	switch kind := h.unsigned(4); kind {
	case ggufBool:
		return h.flag()
	case ggufString:
		return h.text()
	case ggufArray:
		element, n := h.unsigned(4), h.count(8, maxGGUFArray, "elements in an array")
		switch element {
		case ggufBool:
			return repeat(h, n, h.flag)
		case ggufString:
			return repeat(h, n, h.text)
		default:
			return repeat(h, n, func() float64 { return h.number(element) })
		}
	default:
		return h.number(kind)
	}
}

func (h *headerReader) tensor() *tensor {
	t := &tensor{name: h.text()}
	t.shape = repeat(h, h.count(4, 4, "dimensions in a tensor"), func() int { return int(h.unsigned(8)) })
	slices.Reverse(t.shape)
	kind := h.unsigned(4)
	if t.kind = ggufTypes[kind]; t.kind == "" {
		t.kind = fmt.Sprint("number ", kind)
	}
	t.offset = int64(h.unsigned(8))
	return t
}

// ggufBytes returns a tensor's size, or 0 if its type is one that will be refused when it is used.
func ggufBytes(t *tensor) (int64, bool) {
	count, sane := elements(t.shape)
	if b := blockTypes[t.kind]; b != nil {
		return count / int64(b.weights) * int64(b.bytes), sane && len(t.shape) > 0 && t.shape[len(t.shape)-1]%b.weights == 0
	}
	return count * elementSizes[t.kind], sane
}

// parseGGUF reads the header of one file. Strings are kept exactly: tokens may be all white space.
func parseGGUF(r io.Reader, size int64) (Metadata, []*tensor, error) {
	h := &headerReader{r: bufio.NewReaderSize(r, int(min(size, 1<<20))), limit: min(size, maxGGUFHeader)}
	if string(h.bytes(4)) != "GGUF" {
		return nil, nil, errors.New("it does not start as a GGUF file does")
	}
	if version := h.unsigned(4); version != 2 && version != 3 {
		h.fail("it is not a little-endian GGUF file of version 2 or 3")
	}
	tensorCount, metadata := h.count(8, maxGGUFEntries, "tensors"), Metadata{}
	for range h.count(8, maxGGUFEntries, "keys") {
		key := h.text()
		metadata[key] = h.value()
	}
	tensors := repeat(h, tensorCount, h.tensor)
	alignment := int64(32)
	if stated, ok := Lookup[float64](metadata, "general.alignment"); ok {
		alignment = int64(stated)
		if !(stated >= 1 && stated <= maxGGUFHeader) {
			h.fail("its alignment is %v", stated)
		}
	}
	if h.err != nil {
		return nil, nil, h.err
	}
	data := (h.read + alignment - 1) / alignment * alignment
	for _, t := range tensors {
		bytes, sane := ggufBytes(t)
		if !sane || t.offset < 0 {
			return nil, nil, fmt.Errorf("the tensor %q cannot have the shape %v at byte %d", t.name, t.shape, t.offset)
		}
		if t.offset > size-data-bytes {
			return nil, nil, fmt.Errorf("its %d bytes end before the tensor %q does", size, t.name)
		}
		t.offset, t.bytes = t.offset+data, bytes
	}
	return metadata, tensors, checkApart(tensors)
}
