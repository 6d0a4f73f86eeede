package token

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"strings"
)

// none stands for a missing id or position.
const none = -1

// vocabulary maps pieces to ids and back. It is three flat arrays, which load several times faster
// than a map of strings and give the garbage collector nothing to scan.
type vocabulary struct {
	text  strings.Builder // all pieces, end to end
	spans []span          // by id
	slots []uint32        // open addressing on a piece's hash: id+1, or 0 when free
	count int             // of distinct pieces
	seed  maphash.Seed
}

type span struct{ start, end uint32 }

// add records a piece. Lookups by piece work once index has run.
func (v *vocabulary) add(id int, piece []byte) error {
	switch {
	case id < 0 || id >= maxTokens:
		return fmt.Errorf("token %.40q has id %d, outside 0 to %d", piece, id, maxTokens-1)
	case len(piece) > maxPieceBytes:
		return fmt.Errorf("token %d has %d bytes and the limit is %d", id, len(piece), maxPieceBytes)
	case v.piece(int32(id)) != "":
		return fmt.Errorf("tokens %.40q and %.40q both have id %d", v.piece(int32(id)), piece, id)
	}
	for id >= len(v.spans) {
		v.spans = append(v.spans, span{})
	}
	start := v.text.Len()
	v.text.Write(piece)
	v.spans[id] = span{uint32(start), uint32(v.text.Len())}
	return nil
}

func (v *vocabulary) index() {
	v.seed = maphash.MakeSeed()
	v.slots = make([]uint32, tableSize(len(v.spans)))
	for id := range int32(len(v.spans)) {
		if piece := v.piece(id); piece != "" {
			slot := v.slot(piece)
			if *slot == 0 {
				v.count++
			}
			*slot = uint32(id) + 1
		}
	}
}

// tableSize is a power of two that n entries fill to two thirds at most.
func tableSize(n int) int { return 1 << bits.Len(uint(n+n/2+1)) }

// slot returns the slot that holds piece, or the free one where it belongs.
func (v *vocabulary) slot(piece string) *uint32 {
	for at := maphash.String(v.seed, piece); ; at++ {
		slot := &v.slots[at&uint64(len(v.slots)-1)]
		if *slot == 0 || v.piece(int32(*slot-1)) == piece {
			return slot
		}
	}
}

func (v *vocabulary) id(piece string) int32 { return int32(*v.slot(piece)) - 1 }

func (v *vocabulary) piece(id int32) string {
	if id < 0 || int(id) >= len(v.spans) {
		return ""
	}
	return v.text.String()[v.spans[id].start:v.spans[id].end]
}
