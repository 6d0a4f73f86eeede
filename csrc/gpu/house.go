package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// house is what a runner shares with its guests. They have one queue, so a guest's step follows those under way.
type house struct {
	queue            driver.Queue
	timeout          time.Duration
	submitted, ended int   // batches
	broken           error // whichever runner's wait found it
	tracer           tracer
	samplers         []op.Runner // on the host's device, where the first has the threads
}

// Beside implements op.Host.
func (r *runner) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	if err := errors.Join(r.failure, r.await(r.submitted)); err != nil {
		return nil, err
	}
	if err := p.CheckHost(l, &r.outline, r.limits); err != nil {
		return nil, err
	}
	return r.admit(ctx, &runner{house: r.house, group: g, guest: true}, p, l, loan{r.matrices, r.caches})
}

// loadSampler loads a program on the host's device.
func (h *house) loadSampler(ctx context.Context, d op.Device, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	load := d.Load
	if len(h.samplers) > 0 {
		if first, ok := h.samplers[0].(op.Host); ok {
			load = first.Beside
		}
	}
	loaded, err := load(ctx, p, l, g)
	if err == nil {
		h.samplers = append(h.samplers, loaded)
	}
	return loaded, err
}

// await waits until so many batches have ended.
func (h *house) await(batches int) error {
	for h.ended < batches && h.broken == nil {
		h.poll(h.timeout, h.timeout)
	}
	return h.broken
}

// poll waits a while for the oldest batch. The house breaks if that fails, or goes on after the caller has waited the whole timeout.
func (h *house) poll(patience, waited time.Duration) {
	if err := h.queue.Wait(patience); !errors.Is(err, driver.ErrRunning) {
		h.ended, h.broken = h.ended+1, err
		h.tracer.ended(h.ended)
	} else if waited >= h.timeout {
		h.broken = fmt.Errorf("%w after %v; if no other program is holding it, restart the machine, or use --device cpu", err, h.timeout)
	}
}

var errClosed = errors.New("the program is closed")

func (h *house) close() (err error) {
	for _, s := range slices.Backward(h.samplers) {
		err = errors.Join(err, s.Close())
	}
	if h.queue != nil {
		err = errors.Join(err, h.queue.Close())
	}
	h.queue, h.samplers, h.broken = nil, nil, errClosed
	return err
}
