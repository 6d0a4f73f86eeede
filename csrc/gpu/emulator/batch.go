package emulator

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"exoc/csrc/gpu/driver"
)

type batch struct {
	owner    *queue
	launches []launch
	running  atomic.Int32 // its submissions that have not ended
	released bool
}

type launch struct {
	kernel    *Kernel
	groups    [3]int
	threads   int
	arguments []byte
	regions   [][]byte
}

func (q *queue) Record(launches []driver.Launch) (driver.Batch, error) {
	switch {
	case q.closed.Load():
		return nil, errClosed
	case len(launches) == 0:
		return nil, errors.New("emulator: a batch needs a launch")
	}
	b := &batch{owner: q}
	for i, l := range launches {
		kernel, ok := l.Kernel.(*handle)
		if !ok || kernel.owner != q.gpu {
			return nil, fmt.Errorf("emulator: launch %d: its kernel is not this driver's", i)
		}
		regions, err := q.resolve(l, kernel.threads)
		if err != nil {
			return nil, fmt.Errorf("launch %d: %w", i, kernel.wrap(err))
		}
		b.launches = append(b.launches, launch{kernel.Kernel, l.Groups, l.Threads, slices.Clone(l.Arguments), regions})
	}
	return b, nil
}

// resolve checks a launch, and returns the memory of its regions.
func (q *queue) resolve(l driver.Launch, mostThreads int) ([][]byte, error) {
	if err := checkLimits(l.Groups, l.Threads, len(l.Arguments), len(l.Regions)); err != nil {
		return nil, err
	}
	if l.Threads > mostThreads {
		return nil, fmt.Errorf("launched with %d threads, but compiled for at most %d", l.Threads, mostThreads)
	}
	regions := make([][]byte, len(l.Regions))
	for i, region := range l.Regions {
		b, ok := region.Buffer.(*buffer)
		if !ok || b.owner != q {
			return nil, fmt.Errorf("region %d: its buffer is not this queue's", i)
		}
		if region.Offset%driver.Alignment != 0 {
			return nil, fmt.Errorf("region %d: its offset %d is no multiple of %d", i, region.Offset, driver.Alignment)
		}
		var err error
		if regions[i], err = b.slice(region.Offset, region.Size); err != nil {
			return nil, fmt.Errorf("region %d: %w", i, err)
		}
	}
	return regions, nil
}

func (b *batch) run() error {
	defer b.running.Add(-1)
	for i, l := range b.launches {
		if b.owner.closed.Load() {
			return errClosed
		}
		if err := l.kernel.Run(l.groups, l.threads, l.arguments, l.regions, b.owner.gpu.options.Reverse); err != nil {
			return fmt.Errorf("launch %d: %w", i, err)
		}
	}
	return nil
}

// Release has no error to return, so the queue's next Submit or Close reports its misuse.
func (b *batch) Release() {
	switch {
	case b.released:
		b.owner.misuse = errors.New("emulator: a batch was released twice")
	case b.running.Load() > 0:
		b.owner.misuse = errors.New("emulator: a batch was released while it ran")
	}
	b.released = true
}
