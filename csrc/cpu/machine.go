package cpu

// #include "cpu.h"
import "C"

import (
	"errors"
	"time"
)

// Probe measures the limits of a device, with its threads and instruction set.
type Probe struct {
	device *Device
	memory arena
	pool   *C.Pool
	data   []byte
}

// NewProbe returns a probe that reads the given number of bytes, which should be ten times the cache.
func (d *Device) NewProbe(bytes int) (*Probe, error) {
	p := &Probe{device: d}
	if p.data = p.memory.bytes(bytes); p.memory.err != nil {
		return nil, p.memory.err
	}
	for i := 0; i < len(p.data); i += 512 {
		p.data[i] = byte(i >> 9) // untouched pages would all be one page of zeros
	}
	var err error
	if p.pool, err = d.newPool(); err != nil {
		return nil, errors.Join(err, p.memory.release())
	}
	return p, nil
}

func (p *Probe) seconds(kernel C.KernelName, arguments C.ReadOp) float64 {
	c := call(p.device.isa, &p.memory, kernel, arguments)
	start := time.Now()
	C.exoc_pool_run(p.pool, &c, 1, nil)
	return time.Since(start).Seconds()
}

// Bandwidth returns the best read rate, in bytes a second, with 1 to 8 streams a thread.
func (p *Probe) Bandwidth() (best float64) {
	for streams := 1; streams <= 8; streams *= 2 {
		for _, ahead := range []C.size_t{512, 4096} {
			read := C.ReadOp{data: (*C.uint8_t)(&p.data[0]), bytes: C.size_t(len(p.data)), ahead: ahead, streams: C.int32_t(streams)}
			best = max(best, float64(len(p.data))/p.seconds(C.KERNEL_READ, read))
		}
	}
	return best
}

// Peak returns the multiply-adds a second of the int8 or the f32 instruction alone.
func (p *Probe) Peak(quantized bool) float64 {
	kernel, each := C.KernelName(C.KERNEL_SPIN_FLOAT), float64(p.device.isa.kernels.lanes)
	if quantized {
		kernel, each = C.KERNEL_SPIN_INT8, 4*each
	}
	return each * C.SPIN_ROUNDS * C.SPIN_CHAINS * float64(p.device.threads) / p.seconds(kernel, C.ReadOp{})
}

// Close frees the probe's threads and memory.
func (p *Probe) Close() error {
	C.exoc_pool_free(p.pool)
	return p.memory.release()
}
