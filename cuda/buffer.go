package cuda

// #include "nvidia.h"
import "C"

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/dustin/go-humanize"

	"exoc/csrc/gpu/driver"
)

type buffer struct {
	queue   *queue
	address uint64 // as kernels see it
	size    int64
	host    *byte // nil on the device
}

func (q *queue) Allocate(bytes int64, place driver.Place) (driver.Buffer, error) {
	if bytes < 0 {
		return nil, fmt.Errorf("allocate %d bytes: the size is negative", bytes)
	}
	b := &buffer{queue: q, size: bytes}
	allocate := b.allocateOnDevice
	if place == driver.OnHost {
		allocate = b.allocateOnHost
	}
	if err := q.do(func() error { return allocate(uint64(max(bytes, 1))) }); err != nil { // CUDA refuses 0
		return nil, err
	}
	q.buffers = append(q.buffers, b)
	return b, nil
}

func (b *buffer) allocateOnDevice(size uint64) error {
	cu := b.queue.cu
	result := cu.cuMemAlloc_v2(&b.address, size)
	err := cu.check(fmt.Sprintf("allocate %s on %s", humanize.IBytes(size), b.queue.name), result)
	var free, total uint64
	if result == C.CUDA_ERROR_OUT_OF_MEMORY && cu.cuMemGetInfo_v2(&free, &total) == C.CUDA_SUCCESS {
		return fmt.Errorf("%w: %s of %s is free; stop other programs on the card, or use a smaller model or context",
			err, humanize.IBytes(free), humanize.IBytes(total))
	}
	return err
}

func (b *buffer) allocateOnHost(size uint64) error {
	cu := b.queue.cu
	action := fmt.Sprintf("pin %s of the machine's memory", humanize.IBytes(size))
	if err := cu.check(action, cu.cuMemHostAlloc(&b.host, size, C.CU_MEMHOSTALLOC_DEVICEMAP)); err != nil {
		return err
	}
	err := cu.check(action, cu.cuMemHostGetDevicePointer_v2(&b.address, b.host, 0))
	if err != nil {
		b.free()
	}
	return err
}

func (b *buffer) Free() error {
	q := b.queue
	return q.do(func() error {
		b.free()
		q.buffers = slices.DeleteFunc(q.buffers, func(other *buffer) bool { return other == b })
		return nil
	})
}

func (b *buffer) free() {
	if b.host != nil {
		b.queue.cu.cuMemFreeHost(b.host)
	} else {
		b.queue.cu.cuMemFree_v2(b.address)
	}
}

func (b *buffer) holds(offset, size int64) bool {
	return offset >= 0 && size >= 0 && offset <= b.size-size
}

func (b *buffer) Write(offset int64, data []byte) error {
	return b.transfer("write", offset, data, func() int32 {
		if b.host != nil {
			copy(b.Bytes()[offset:], data)
			return C.CUDA_SUCCESS
		}
		return b.queue.cu.cuMemcpyHtoDAsync_v2(b.address+uint64(offset), data, uint64(len(data)), b.queue.stream())
	})
}

func (b *buffer) Read(offset int64, data []byte) error {
	return b.transfer("read", offset, data, func() int32 {
		if b.host != nil {
			copy(data, b.Bytes()[offset:])
			return C.CUDA_SUCCESS
		}
		return b.queue.cu.cuMemcpyDtoHAsync_v2(data, b.address+uint64(offset), uint64(len(data)), b.queue.stream())
	})
}

// transfer starts a copy and waits for it. The plain cuMemcpyHtoD may return before the data lands, and the queue's stream would not wait for it.
func (b *buffer) transfer(verb string, offset int64, data []byte, start func() int32) error {
	if !b.holds(offset, int64(len(data))) {
		return fmt.Errorf("%s %d bytes at %d: the buffer has %d", verb, len(data), offset, b.size)
	}
	if len(data) == 0 {
		return nil
	}
	q := b.queue
	return q.do(func() error {
		var pinner runtime.Pinner
		pinner.Pin(&data[0])
		defer pinner.Unpin()
		result := start()
		if result == C.CUDA_SUCCESS && b.host == nil {
			result = q.cu.cuStreamSynchronize(q.stream())
		}
		return q.cu.check(verb+" the card's memory", result)
	})
}

func (b *buffer) Bytes() []byte {
	if b.host == nil {
		return nil
	}
	return unsafe.Slice(b.host, b.size)
}
