package metal

// #include "submit.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"exoc/csrc/gpu/driver"
)

// closeWait is how long Close waits for work that still runs.
var closeWait = 2 * time.Second

type queue struct {
	device    *device
	handle    mtlCommandQueue
	buffers   []*buffer
	residency *residency         // from the first Submit after a change of buffers, where the device has sets
	running   []mtlCommandBuffer // oldest first
}

func (d *device) NewQueue() (driver.Queue, error) {
	return use(d, func() (driver.Queue, error) {
		handle := d.objc.NewQueue(d.handle)
		if handle == 0 {
			return nil, fmt.Errorf("%s makes no more command queues; unload a model or restart exoc", d.info.Name)
		}
		return &queue{device: d, handle: handle, running: make([]mtlCommandBuffer, 0, driver.MaxSubmitted)}, nil
	})
}

func (q *queue) Submit(recorded driver.Batch) error {
	b, ok := recorded.(*batch)
	switch {
	case q.handle == 0:
		return errClosed
	case !ok || b.queue != q:
		return errors.New("the batch was released, or is not this queue's")
	case len(q.running) == driver.MaxSubmitted:
		return fmt.Errorf("%d batches have not been waited for, which is the most", len(q.running))
	}
	if err := q.stayResident(); err != nil {
		return err
	}
	work := C.metal_submit(q.device.hot, C.MTLCommandQueue(q.handle), &b.commands[0], C.int64_t(len(b.commands)),
		(*C.uint8_t)(&b.arguments[0]))
	if work == 0 {
		return fmt.Errorf("%s makes no more command buffers; restart exoc", q.device.info.Name)
	}
	q.running = append(q.running, mtlCommandBuffer(work))
	return nil
}

func (q *queue) Wait(timeout time.Duration) error {
	if len(q.running) == 0 {
		return errors.New("there is no batch to wait for")
	}
	work := q.running[0]
	status := mtlCommandBufferStatus(C.metal_wait(q.device.hot, C.MTLCommandBuffer(work), C.int64_t(timeout)))
	if status != statusCompleted && status != statusError {
		return driver.ErrRunning
	}
	q.running = slices.Delete(q.running, 0, 1)
	if status == statusError {
		return q.device.takeFailure(work)
	}
	return nil
}

func (q *queue) Close() error {
	if q.handle == 0 {
		return nil
	}
	d, handle := q.device, q.handle
	q.handle = 0
	q.residency.stop()
	// A failure is of no interest now: nobody reads what this work writes.
	for deadline := time.Now().Add(closeWait); len(q.running) > 0; {
		if errors.Is(q.Wait(time.Until(deadline)), driver.ErrRunning) {
			// To free memory from a residency set in use can panic the kernel.
			return fmt.Errorf("%w after %v, so %s keeps the model's memory; restart exoc to free it",
				driver.ErrRunning, closeWait, d.info.Name)
		}
	}
	defer d.pool()()
	q.residency.giveBack(handle)
	for _, b := range q.buffers {
		b.release()
	}
	d.Release(nsObject(handle))
	return nil
}
