package native

import (
	"sync/atomic"

	"exoc/engine/weights"
)

// Progress says how far a load has got. Any goroutine may read it.
type Progress struct {
	file   atomic.Pointer[weights.Checkpoint]
	loaded atomic.Bool
}

// Read returns the bytes of weights that were read so far, or that the share is loaded.
func (p *Progress) Read() (bytes int64, loaded bool) {
	if file := p.file.Load(); file != nil {
		bytes = file.BytesRead()
	}
	return bytes, p.loaded.Load()
}

func (p *Progress) finish() {
	if p != nil {
		p.loaded.Store(true)
		p.file.Store(nil)
	}
}
