package metal

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/dustin/go-humanize"

	"exoc/csrc/gpu/driver"
)

// buffer is shared storage, whatever its place: the host and the GPU have one memory.
type buffer struct {
	queue  *queue
	handle mtlBuffer
	bytes  []byte
}

func (q *queue) Allocate(bytes int64, _ driver.Place) (driver.Buffer, error) {
	if err := q.checkIdle(); err != nil {
		return nil, err
	}
	return use(q.device, func() (driver.Buffer, error) {
		handle, err := q.device.allocate(bytes)
		if err != nil {
			return nil, fmt.Errorf("allocate %s on %s: %w", size(bytes), q.device.info.Name, err)
		}
		b := &buffer{q, handle, unsafe.Slice((*byte)(q.device.Contents(handle)), bytes)}
		q.keep(append(q.buffers, b))
		return b, nil
	})
}

func (b *buffer) Free() error {
	q := b.queue
	if err := q.checkIdle(); err != nil {
		return err
	}
	defer q.device.pool()()
	q.keep(slices.DeleteFunc(q.buffers, func(other *buffer) bool { return other == b }))
	b.release()
	return nil
}

func (b *buffer) release() {
	b.queue.device.Release(nsObject(b.handle))
	b.bytes = nil
}

func (q *queue) checkIdle() error {
	switch {
	case q.handle == 0:
		return errClosed
	case len(q.running) > 0:
		return errors.New("a Metal queue takes or frees no buffer while a batch is under way")
	}
	return nil
}

// keep changes the queue's buffers. The next Submit makes a residency set of them.
func (q *queue) keep(buffers []*buffer) {
	q.residency.stop()
	q.residency.giveBack(q.handle)
	q.buffers, q.residency = buffers, nil
}

func (d *device) allocate(bytes int64) (mtlBuffer, error) {
	const advice = "use a smaller or quantized model, lower --context, or add a machine"
	if bytes < 0 {
		return 0, fmt.Errorf("the size is %d", bytes)
	}
	if bytes > d.info.MaxBuffer {
		return 0, fmt.Errorf("the largest buffer is %s; %s", size(d.info.MaxBuffer), advice)
	}
	// Metal has no empty buffers, and its validation wants a whole vector behind every pointer.
	length := (max(bytes, 1) + driver.Alignment - 1) / driver.Alignment * driver.Alignment
	d.mu.Lock()
	defer d.mu.Unlock()
	if free := d.free(); length > free {
		return 0, fmt.Errorf("%s is left of a working set of %s; %s (sudo sysctl iogpu.wired_limit_mb=N raises the limit)",
			size(free), size(d.info.Memory), advice)
	}
	handle := d.NewBuffer(d.handle, uint64(length), storageModeShared)
	if handle == 0 {
		return 0, fmt.Errorf("macOS has no memory to give; close other programs, %s", advice)
	}
	return handle, nil
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func (b *buffer) Write(offset int64, data []byte) error {
	if err := b.check(offset, int64(len(data))); err != nil {
		return err
	}
	copy(b.bytes[offset:], data)
	return nil
}

func (b *buffer) Read(offset int64, data []byte) error {
	if err := b.check(offset, int64(len(data))); err != nil {
		return err
	}
	copy(data, b.bytes[offset:])
	return nil
}

func (b *buffer) Bytes() []byte { return b.bytes }

func (b *buffer) check(offset, bytes int64) error {
	if offset < 0 || bytes < 0 || bytes > int64(len(b.bytes))-offset {
		return fmt.Errorf("%d bytes at %d are outside a buffer of %d", bytes, offset, len(b.bytes))
	}
	return nil
}
