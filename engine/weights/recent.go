package weights

import (
	"slices"
	"sync"

	"exoc/engine/op"
)

// Devices load matrices in order, a few rows at a time. These bounds cover what all their threads are at.
const (
	maxRecent      = 64
	maxRecentBytes = 160 << 20
)

// recentMatrices holds the last matrices that were read whole, since each of their columns spans all their bytes.
type recentMatrices struct {
	mutex   sync.Mutex
	entries []recentMatrix
	bytes   int64
}

type recentMatrix struct {
	matrix op.Matrix
	read   func() (*op.Slab, error)
}

func (r *recentMatrices) read(m op.Matrix) (*op.Slab, error) {
	r.mutex.Lock()
	at := slices.IndexFunc(r.entries, func(e recentMatrix) bool { return e.matrix == m })
	if at < 0 {
		for r.bytes += op.Whole(m).Bytes(); len(r.entries) >= maxRecent || len(r.entries) > 1 && r.bytes > maxRecentBytes; {
			r.bytes -= op.Whole(r.entries[0].matrix).Bytes()
			r.entries = slices.Delete(r.entries, 0, 1)
		}
		at = len(r.entries)
		r.entries = append(r.entries, recentMatrix{m, sync.OnceValues(func() (*op.Slab, error) {
			slab := new(op.Slab)
			rows, _ := m.Shape()
			return slab, op.Whole(m).ReadPanel(slab, 0, rows)
		})})
	}
	read := r.entries[at].read
	r.mutex.Unlock()
	return read()
}
