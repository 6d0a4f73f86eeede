package hub

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Transfer is one file on its way to this machine.
type Transfer struct {
	file   File
	staged string // where it is written
	done   atomic.Int64
}

// File is the one that it brings.
func (t *Transfer) File() File { return t.file }

// Name is the file's path in its repository.
func (t *Transfer) Name() string { return t.file.Path }

// Size is the file's length in bytes.
func (t *Transfer) Size() int64 { return t.file.Size }

// Done is how many bytes are on disk, those of earlier runs included.
func (t *Transfer) Done() int64 { return t.done.Load() }

// piece is a range of the file that one connection fills from its start.
//
// While a file is unfinished, its bytes are followed by one 64-bit count for
// each piece, so that even a killed process resumes. The counts are never
// synced: if they outlive the data, the checksum fails and the file starts again.
type piece struct {
	start, next, end int64
	countAt          int64
}

// pieces reads how far an earlier run came. It also sets Done.
func (t *Transfer) pieces(pieceSize int64) []piece {
	size := t.file.Size
	counts := make([]byte, 8*((size+pieceSize-1)/pieceSize))
	onDisk, _ := fileSize(t.staged)
	if f, err := os.Open(t.staged); err == nil {
		if onDisk == size+int64(len(counts)) {
			_, _ = f.ReadAt(counts, size) // counts that cannot be read stay zero
		}
		_ = f.Close()
	}
	var pieces []piece
	var done int64
	for i := int64(0); i*pieceSize < size; i++ {
		p := piece{start: i * pieceSize, end: min(size, (i+1)*pieceSize), countAt: size + 8*i}
		p.next = p.start + int64(min(binary.LittleEndian.Uint64(counts[8*i:]), uint64(p.end-p.start)))
		if onDisk == size {
			p.next = p.end
		}
		done += p.next - p.start
		pieces = append(pieces, p)
	}
	t.done.Store(done)
	return pieces
}

// filling is one source's attempt at a transfer.
type filling struct {
	*Transfer
	wanted File // it has a hash of the kind that this source gives, or none
	from   *remote
	start  []byte               // the file's first bytes, which came earlier
	hashed func() (File, error) // waits for the hash that it must have
}

// run leaves the verified file at staged.
func (t filling) run(ctx context.Context) error {
	for restarted, pieceSize := false, t.from.pieceSize; ; {
		resumed := t.Done() > 0 || len(t.start) > 0
		err := t.fill(ctx, t.pieces(pieceSize))
		switch {
		case errors.Is(err, errNoRanges) && pieceSize != t.file.Size:
			pieceSize = t.file.Size
			continue
		case !errors.Is(err, errHash):
			return err
		}
		if err := os.Remove(t.staged); err != nil {
			return err
		}
		t.done.Store(0)
		// Bytes from an earlier run may be at fault; fresh ones would only be wrong again.
		if restarted || !resumed {
			return errHash
		}
		restarted, t.start = true, nil
	}
}

func (t filling) fill(ctx context.Context, pieces []piece) error {
	out, err := os.OpenFile(t.staged, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer out.Close()
	if t.Done() == 0 {
		if err := out.Truncate(0); err != nil {
			return err
		}
	}
	if t.Done() < t.file.Size {
		if err := out.Truncate(t.file.Size + 8*int64(len(pieces))); err != nil {
			return err
		}
	}

	// Each piece is hashed once it is there, while the later ones come.
	parts, ends := make([]io.Reader, len(pieces)), make([]func(error), len(pieces))
	for i, p := range pieces {
		ended := make(chan error, 1)
		parts[i], ends[i] = awaited{sync.OnceValue(func() error { return <-ended }), io.NewSectionReader(out, p.start, p.end-p.start)}, func(err error) { ended <- err }
	}
	var sum string
	var hashing errgroup.Group
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hashing.Go(func() (err error) {
		sum, err = t.wanted.Sum(ctx, io.MultiReader(parts...))
		return err
	})
	if err = t.fetchPieces(ctx, out, pieces, ends); err == nil {
		err = cmp.Or(out.Truncate(t.file.Size), out.Sync())
	} else {
		cancel()
	}
	if err := cmp.Or(err, hashing.Wait()); err != nil {
		return err
	}
	if want, err := t.hashed(); err != nil || sum != want.hash() {
		return cmp.Or(err, errHash)
	}
	return nil
}

// awaited is a reader that must first be waited for.
type awaited struct {
	wait func() error
	r    io.Reader
}

func (a awaited) Read(p []byte) (int, error) {
	if err := a.wait(); err != nil {
		return 0, err
	}
	return a.r.Read(p)
}

// fetchPieces tells each of ends how its piece fared. It takes all that a node has, even if that lacks some.
func (t filling) fetchPieces(ctx context.Context, out io.WriterAt, pieces []piece, ends []func(error)) error {
	group, groupCtx := errgroup.WithContext(ctx)
	for i, p := range pieces {
		if known := int64(len(t.start)); p.next < known {
			_ = t.copyPiece(out, bytes.NewReader(t.start[p.next:]), &p) // the source gives whatever this does not
		}
		if p.next == p.end {
			ends[i](nil)
			continue
		} else if err := t.from.slots.Acquire(groupCtx, 1); err != nil {
			ends[i](err)
			continue
		}
		group.Go(func() error {
			defer t.from.slots.Release(1)
			err := t.from.client.retry(groupCtx, func() (bool, error) {
				before := p.next
				err := t.from.request(groupCtx, p.next, p.end, p.end-p.start == t.file.Size, func(body io.Reader) error { return t.copyPiece(out, body, &p) })
				return p.next > before, err
			})
			if ends[i](err); errors.Is(err, ErrAbsent) {
				return nil
			}
			return err
		})
	}
	err := cmp.Or(group.Wait(), ctx.Err())
	if err == nil && t.Done() < t.file.Size {
		return ErrAbsent
	}
	return err
}

func (t *Transfer) copyPiece(out io.WriterAt, body io.Reader, p *piece) error {
	buffer := make([]byte, min(256<<10, p.end-p.next))
	for p.next < p.end {
		// Writes grow with the piece. So few are needed, and yet little is ever in memory alone, where no other node or later run can have it.
		room := buffer[:min(int64(len(buffer)), p.end-p.next)]
		n, readErr := io.ReadAtLeast(body, room, min(len(room), 1+int((p.next-p.start)/64)))
		if _, err := out.WriteAt(buffer[:n], p.next); err != nil {
			return permanent{err}
		}
		p.next += int64(n)
		t.done.Add(int64(n))
		if _, err := out.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(p.next-p.start)), p.countAt); err != nil {
			return permanent{err}
		}
		if readErr != nil {
			return broken(readErr)
		}
	}
	return nil
}
