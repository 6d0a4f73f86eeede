package weights

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

// A head stands in for a weight file that a machine does not need. It has headMark, the file's size, and the file's start.
const headMark = "exoc head 1\n"

// MakeHead returns the head of a file, whose start must cover its header.
func MakeHead(start []byte, size int64) []byte {
	return append(binary.LittleEndian.AppendUint64([]byte(headMark), uint64(size)), start...)
}

// Partial reports whether some files are only heads. To read their tensors is an error, but see KeepHeaders.
func (c *Checkpoint) Partial() bool { return c.partial.Load() }

type head struct {
	start *io.SectionReader
	path  string
}

// openHead returns nil for any other file, and else the size of the one that it stands for.
func openHead(file io.ReaderAt, size int64, path string) (io.ReaderAt, int64) {
	var prefix [len(headMark) + 8]byte
	if _, err := file.ReadAt(prefix[:], 0); err != nil || !bytes.HasPrefix(prefix[:], []byte(headMark)) {
		return nil, 0
	}
	return head{io.NewSectionReader(file, int64(len(prefix)), size-int64(len(prefix))), path}, int64(binary.LittleEndian.Uint64(prefix[len(headMark):]) % (1 << 62))
}

func (h head) ReadAt(p []byte, offset int64) (int, error) {
	n, err := h.start.ReadAt(p, offset)
	if n < len(p) {
		err = fmt.Errorf("this machine has only the header of %s", h.path)
	}
	return n, err
}
