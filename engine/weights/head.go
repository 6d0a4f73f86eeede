package weights

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// A head stands in for a weight file that a machine does not need. It has headMark, the file's size, and the file's start.
const headMark = "exoc head 1\n"

// MakeHead returns the head of a file, whose start must cover its header.
func MakeHead(start []byte, size int64) []byte {
	return append(binary.LittleEndian.AppendUint64([]byte(headMark), uint64(size)), start...)
}

// ReadHead returns the head of a GGUF or safetensors file with some name. It reads little past the header, in few reads,
// and keeps all that it read.
func ReadHead(file io.Reader, name string, size int64) ([]byte, error) {
	var err error
	start := &keeper{file: file}
	header := &watchedReader{Reader: start}
	if strings.EqualFold(filepath.Ext(name), ".gguf") {
		_, _, err = parseGGUF(header, size)
	} else {
		start.exact = true
		_, err = parseSafetensors(header, size)
	}
	if err != nil {
		return nil, header.blame(name, err)
	}
	return MakeHead(start.kept, size), nil
}

// HeadStart returns the bytes of its file that a head has.
func HeadStart(head []byte) []byte { return head[min(len(head), len(headMark)+8):] }

// keeper keeps what is read. Unless its reader asks for exactly what it needs, each read at most doubles that.
type keeper struct {
	file  io.Reader
	kept  []byte
	exact bool
}

func (k *keeper) Read(p []byte) (int, error) {
	if !k.exact {
		p = p[:min(len(p), max(len(k.kept), 4<<10))]
	}
	n, err := k.file.Read(p)
	k.kept = append(k.kept, p[:n]...)
	return n, err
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
