package emulator

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"exoc/csrc/gpu/driver"
)

type buffer struct {
	owner  *queue
	memory []byte
	place  driver.Place
}

func (q *queue) Allocate(bytes int64, place driver.Place) (driver.Buffer, error) {
	g := q.gpu
	switch {
	case q.closed.Load():
		return nil, errClosed
	case q.pending > 0:
		return nil, errors.New("emulator: Allocate while a batch is under way")
	case place > driver.OnHost:
		return nil, fmt.Errorf("emulator: there is no place %d", place)
	case bytes < 1 || bytes > g.options.MaxBuffer:
		return nil, fmt.Errorf("emulator: a buffer of %d bytes: the least is 1 and the most %d", bytes, g.options.MaxBuffer)
	}
	b := &buffer{owner: q, place: place}
	err := g.locked(func() (err error) {
		if free := g.options.Memory - g.allocated; bytes > free {
			return fmt.Errorf("emulator: out of memory: a buffer of %d bytes, with %d free", bytes, free)
		}
		if b.memory, err = unix.Mmap(-1, 0, int(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err == nil {
			g.allocated += bytes
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	poison(b.memory)
	q.buffers = append(q.buffers, b)
	return b, nil
}

// poison sets every bit, which is a NaN in floats of each width.
func poison(memory []byte) {
	memory[0] = 0xff
	for done := 1; done < len(memory); done *= 2 {
		copy(memory[done:], memory[:done])
	}
}

// idle returns some of the memory, for a call that needs every batch to have been waited for.
func (b *buffer) idle(call string, offset int64, size int) ([]byte, error) {
	switch {
	case b.owner.closed.Load():
		return nil, errClosed
	case b.owner.pending > 0:
		return nil, fmt.Errorf("emulator: %s while a batch is under way", call)
	}
	return b.slice(offset, int64(size))
}

func (b *buffer) Write(offset int64, data []byte) error {
	to, err := b.idle("Write", offset, len(data))
	copy(to, data)
	return err
}

func (b *buffer) Read(offset int64, data []byte) error {
	from, err := b.idle("Read", offset, len(data))
	copy(data, from)
	return err
}

func (b *buffer) Free() error {
	if _, err := b.idle("Free", 0, 1); err != nil {
		return err
	}
	err := b.free()
	b.owner.buffers, b.memory = slices.DeleteFunc(b.owner.buffers, func(other *buffer) bool { return other == b }), nil
	return err
}

// Bytes returns nil for a buffer on the device, so that the first use of it fails.
func (b *buffer) Bytes() []byte {
	if b.place != driver.OnHost || b.owner.closed.Load() {
		return nil
	}
	return b.memory
}

func (b *buffer) slice(offset, size int64) ([]byte, error) {
	if offset < 0 || size < 0 || size > int64(len(b.memory))-offset {
		return nil, fmt.Errorf("emulator: %d bytes at offset %d are outside a buffer of %d", size, offset, len(b.memory))
	}
	return b.memory[offset : offset+size], nil
}

func (b *buffer) free() error {
	return b.owner.gpu.locked(func() error {
		b.owner.gpu.allocated -= int64(len(b.memory))
		return unix.Munmap(b.memory)
	})
}
