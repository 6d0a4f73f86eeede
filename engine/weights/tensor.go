package weights

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"exoc/engine/op"
)

// maxElements bounds a tensor, so that no size computed from a header overflows.
const maxElements = 1 << 40

// tensor is a row-major array in a file, or a view of one. It is read, never mapped: a rank then touches only
// its own share, and a file that shrinks gives an error instead of a crash.
type tensor struct {
	file   namedReader
	name   string // as in the file
	kind   string // the element type, as in the file
	shape  []int
	offset int64
	bytes  int64
	// order, if set, says where each row lies among those that start at offset.
	order func(row int) int
	// partial marks a view of less than the file's tensor.
	partial bool
	// logarithms marks a vector whose values are -exp of what is stored.
	logarithms bool
	scaling    *scaling // of codes
	used       bool
}

// entry returns one of the arrays in a stack, which must be in the file's order.
func (t tensor) entry(i int) *tensor {
	t.bytes /= int64(t.shape[0])
	t.offset, t.shape, t.partial = t.offset+int64(i)*t.bytes, t.shape[1:], true
	return &t
}

// reorder makes the tensor a view of some of its rows.
func (t *tensor) reorder(rows int, order func(row int) int) {
	t.partial = t.partial || rows < t.shape[0]
	t.shape = append([]int{rows}, t.shape[1:]...)
	if earlier := t.order; earlier != nil {
		t.order = func(row int) int { return earlier(order(row)) }
	} else {
		t.order = order
	}
}

func (t *tensor) misfit(shape []int) error {
	what := "the tensor"
	if t.partial {
		what = "a part of the tensor"
	}
	return fmt.Errorf("%s: %s %q has the shape %v, but the config asks for %v; they are not of one model", t.file.Name(), what, t.name, t.shape, shape)
}

// elements returns how many elements a shape has, or false if it makes no sense.
func elements(shape []int) (int64, bool) {
	n := int64(1)
	for _, size := range shape {
		if size < 0 || size > 0 && n > maxElements/int64(size) {
			return 0, false
		}
		n *= int64(size)
	}
	return n, true
}

// checkApart returns an error if two of a file's tensors share bytes, as they do when an offset is damaged.
func checkApart(tensors []*tensor) error {
	tensors = slices.SortedFunc(slices.Values(tensors), func(a, b *tensor) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.bytes, b.bytes))
	})
	for i := 1; i < len(tensors); i++ {
		if before := tensors[i-1]; before.offset+before.bytes > tensors[i].offset {
			return fmt.Errorf("the tensors %q and %q overlap", before.name, tensors[i].name)
		}
	}
	return nil
}

// elementSizes are the bytes of the types that have no blocks, by their names in both kinds of file.
var elementSizes = map[string]int64{"I64": 8, "F32": 4, "U32": 4, "I32": 4, "F16": 2, "BF16": 2, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E8M0": 1}

var floatTypes = map[string]op.Float{"F32": op.F32, "F16": op.F16, "BF16": op.BF16}

func (t *tensor) float() (op.Float, error) {
	float, ok := floatTypes[t.kind]
	if !ok {
		return 0, fmt.Errorf("%s: the tensor %q has the type %q, which is not supported; use %s", t.file.Name(), t.name, t.kind, supportedFormats)
	}
	return float, nil
}

func (t *tensor) readAt(dst []byte, offset int64) error {
	_, err := t.file.ReadAt(dst, t.offset+offset)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s ends inside the tensor %q: %w", t.file.Name(), t.name, ErrDamaged)
	}
	return err
}

// maxGap is the most that a read takes in between two rows. The system reads whole pages anyway.
var maxGap int64 = 4096

// spans are for reads that take in gaps, and stay in the processor's cache.
var spans = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// readRows fills dst with equal parts of consecutive rows, each from the given byte of its row. An order may repeat rows.
func (t *tensor) readRows(dst []byte, row, rows, rowBytes, from int) error {
	each := len(dst) / max(rows, 1)
	start := func(r int) int64 {
		r += row
		if t.order != nil {
			r = t.order(r)
		}
		return int64(r)*int64(rowBytes) + int64(from)
	}
	if each == rowBytes && t.order == nil {
		return t.readAt(dst, start(0))
	}
	span := spans.Get().(*[256 << 10]byte)
	defer spans.Put(span)
	for r := 0; r < rows && each > 0; {
		first, next, joined := start(r), r+1, true
		end := first + int64(each)
		for ; next < rows; next++ {
			at := start(next)
			if at < end-int64(each) || at-end > maxGap || at+int64(each)-first > int64(len(span)) {
				break
			}
			end, joined = at+int64(each), joined && at == end
		}
		if joined {
			if err := t.readAt(dst[r*each:next*each], first); err != nil {
				return err
			}
			r = next
			continue
		}
		if err := t.readAt(span[:end-first], first); err != nil {
			return err
		}
		for ; r < next; r++ {
			copy(dst[r*each:][:each], span[start(r)-first:])
		}
	}
	return nil
}

// Shape implements op.Matrix.
func (t *tensor) Shape() (rows, columns int) {
	each, _ := elements(t.shape[1:])
	return t.shape[0], int(each)
}
