package native

import "sync/atomic"

// Progress says how far a load has got. Any goroutine may read it.
type Progress struct {
	read   atomic.Pointer[func() int64]
	loaded atomic.Bool
}

// Read returns the bytes of weights that were read so far, or that the share is loaded.
func (p *Progress) Read() (bytes int64, loaded bool) {
	if read := p.read.Load(); read != nil {
		bytes = (*read)()
	}
	return bytes, p.loaded.Load()
}

func (p *Progress) follow(read func() int64) {
	if p != nil {
		p.read.Store(&read)
	}
}

func (p *Progress) finish() {
	if p != nil {
		p.loaded.Store(true)
		p.read.Store(nil)
	}
}
