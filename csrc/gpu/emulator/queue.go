package emulator

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"exoc/csrc/gpu/driver"
)

// closeWait is how long Close waits for the launch that is running.
const closeWait = 10 * time.Second

type queue struct {
	gpu     *gpu
	buffers []*buffer

	work    chan *batch
	results chan error // closed when the worker has gone
	timer   *time.Timer
	pending int // batches not waited for

	closed atomic.Bool
	misuse error
}

func newQueue(g *gpu) *queue {
	q := &queue{
		gpu: g, timer: time.NewTimer(0),
		work: make(chan *batch, driver.MaxSubmitted), results: make(chan error, driver.MaxSubmitted),
	}
	go func() {
		for b := range q.work {
			q.results <- b.run()
		}
		close(q.results)
	}()
	return q
}

func (q *queue) Submit(submitted driver.Batch) error {
	b, ok := submitted.(*batch)
	switch {
	case q.closed.Load():
		return errClosed
	case q.misuse != nil:
		return q.misuse
	case !ok || b.owner != q:
		return errors.New("emulator: the batch is not this queue's")
	case b.released:
		return errors.New("emulator: the batch was released")
	case q.pending == driver.MaxSubmitted:
		return fmt.Errorf("emulator: %d batches are submitted and not waited for, which is the most", q.pending)
	}
	q.pending++
	b.running.Add(1)
	q.work <- b
	return nil
}

func (q *queue) Wait(timeout time.Duration) error {
	switch {
	case q.closed.Load():
		return errClosed
	case q.pending == 0:
		return errors.New("emulator: Wait with no batch submitted")
	}
	if len(q.results) > 0 {
		q.pending--
		return <-q.results
	}
	q.timer.Reset(timeout)
	defer q.timer.Stop()
	select {
	case err := <-q.results:
		q.pending--
		return err
	case <-q.timer.C:
		return driver.ErrRunning
	}
}

func (q *queue) Close() error {
	if q.closed.Swap(true) {
		return errClosed
	}
	close(q.work)
	err := errors.Join(q.misuse, q.gpu.locked(func() error { q.gpu.queues--; return nil }))
	q.timer.Reset(closeWait)
	for working := true; working; {
		select {
		case _, working = <-q.results:
		case <-q.timer.C:
			return errors.Join(err, fmt.Errorf("emulator: the queue's memory stays mapped: %w", driver.ErrRunning))
		}
	}
	for _, b := range q.buffers {
		err = errors.Join(err, b.free())
	}
	return err
}
