package cuda

// #include "stream.h"
import "C"

import (
	"errors"
	"fmt"
	"time"

	"exoc/csrc/gpu/driver"
)

// closeWait is how long Close waits for work that still runs.
var closeWait = 5 * time.Second

// queue is one stream, with an event after each batch that is in flight.
type queue struct {
	*gpu
	native            *C.Stream
	events            []handle // a ring
	submitted, waited int
	buffers           []*buffer
	batches           map[*batch]struct{}
}

func (g *gpu) NewQueue() (driver.Queue, error) {
	q := &queue{gpu: g, batches: map[*batch]struct{}{}, native: &C.Stream{
		calls:             g.step,
		context:           C.uintptr_t(g.context),
		overlap:           g.sm >= overlapSM,
		overlap_in_graphs: g.sm >= overlapSM && g.cuda >= overlapInGraphsCUDA,
	}}
	if err := g.do(q.create); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *queue) create() error {
	var made handle
	if err := q.cu.check("create a stream", q.cu.cuStreamCreate(&made, C.CU_STREAM_NON_BLOCKING)); err != nil {
		return err
	}
	q.native.stream = C.uintptr_t(made)
	for range driver.MaxSubmitted {
		if err := q.cu.check("create an event", q.cu.cuEventCreate(&made, C.CU_EVENT_DISABLE_TIMING)); err != nil {
			return err
		}
		q.events = append(q.events, made)
	}
	return nil
}

func (q *queue) stream() handle { return handle(q.native.stream) }

func (q *queue) Submit(recorded driver.Batch) error {
	b, ours := recorded.(*batch)
	if !ours || b.queue != q || b.launches == nil {
		return errors.New("submit a batch: it was released, or is another queue's")
	}
	if q.submitted-q.waited == len(q.events) {
		return fmt.Errorf("submit a batch: %d have not been waited for, which is the limit", len(q.events))
	}
	if err := q.checkWork("launch kernels", b.start(q.events[q.submitted%len(q.events)])); err != nil {
		return err
	}
	q.submitted++
	return nil
}

func (q *queue) Wait(timeout time.Duration) error {
	if q.waited == q.submitted {
		return errors.New("wait for a batch: none was submitted")
	}
	result := C.exoc_cuda_wait(q.native, C.uintptr_t(q.events[q.waited%len(q.events)]), C.int64_t(timeout))
	if result == C.CUDA_ERROR_NOT_READY {
		return driver.ErrRunning
	}
	q.waited++
	return q.checkWork("run kernels", int32(result))
}

// checkWork is for calls that a kernel's failure may reach, even while its batch is being launched. That spoils the context.
func (q *queue) checkWork(action string, result int32) error {
	if err := q.cu.check(action, result); err != nil {
		return fmt.Errorf("%w; restart exoc to use %s again", err, q.name)
	}
	return nil
}

// Close ignores what the frees return. They fail only once a kernel has, and then all goes with the context.
func (q *queue) Close() error {
	if q.stream() == 0 {
		return nil
	}
	if C.exoc_cuda_wait(q.native, 0, C.int64_t(closeWait)) == C.CUDA_ERROR_NOT_READY {
		q.stuck.Store(true)
	}
	for b := range q.batches {
		b.Release()
	}
	err := q.do(func() error {
		for _, b := range q.buffers {
			b.free()
		}
		for _, event := range q.events {
			q.cu.cuEventDestroy_v2(event)
		}
		q.cu.cuStreamDestroy_v2(q.stream())
		return nil
	})
	q.native.stream, q.waited = 0, q.submitted
	return err
}
