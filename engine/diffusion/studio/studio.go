// Package studio runs the programs of an image model on one device. A program is recorded for each picture, at its size. Its weights
// stay loaded for the next as long as memory allows.
package studio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"exoc/engine/op"
)

// ErrNoRoom marks a work that does not fit even alone.
var ErrNoRoom = errors.New("not enough memory")

// Studio is a device and its memory. One goroutine uses it at a time.
type Studio struct {
	Device op.Device
	KV     op.Float // F16 or F32
	Chunk  int      // the most rows in a step
	// Memory is the most bytes that it may take, by what Bytes says of each program with its weights. With no Bytes there is no limit.
	Memory int64
	Bytes  func(*op.Program, op.Limits) (int64, error)
	Trace  func(op.Event) // or nil

	residents map[string]*resident
}

// resident is the weights of one component, and what its open task takes beside them.
type resident struct {
	op.Host
	name           string
	weights, tasks int64
	open           int
}

// Work is a component's program for one job.
type Work struct {
	// Name is the component's. Works of one name have equal weights.
	Name    string
	Program *op.Program
	// Positions is the most in a sequence, and Pages the size of the caches, if it has any.
	Positions, Pages int
	Group            op.Group
	// Halted, if set, takes the place of a task's context. It is asked before each step.
	Halted func() error
}

// Limits returns those under which a work runs.
func (s *Studio) Limits(w Work) op.Limits {
	return op.Limits{Rows: s.Chunk, Draws: 1, Context: max(w.Positions, s.Chunk), Pages: max(w.Pages, op.CeilDiv(w.Positions, op.PageSize), 1), KV: s.KV}
}

// Size returns the bytes of a work's weights, and of the rest.
func (s *Studio) Size(w Work) (weights, rest int64, err error) {
	if s.Bytes == nil {
		return 0, 0, nil
	}
	all, err := s.Bytes(w.Program, s.Limits(w))
	return w.Program.WeightBytes(), max(all-w.Program.WeightBytes(), 0), err
}

func (s *Studio) free() int64 {
	free := s.Memory
	for _, r := range s.residents {
		free -= r.weights + r.tasks
	}
	return free
}

// Hold loads a work's weights. For that and for running it, it unloads as few idle bytes of others as it can.
func (s *Studio) Hold(ctx context.Context, w Work) error {
	weights, need, err := s.Size(w)
	if err != nil {
		return err
	} else if s.residents[w.Name] == nil {
		need += weights
	}
	idle := slices.DeleteFunc(slices.Collect(maps.Values(s.residents)), func(r *resident) bool { return r.open > 0 || r.name == w.Name })
	slices.SortFunc(idle, func(a, b *resident) int {
		return cmp.Or(cmp.Compare(a.weights, b.weights), cmp.Compare(a.name, b.name))
	})
	room := s.free()
	for _, r := range idle {
		room += r.weights
	}
	if room < need {
		return fmt.Errorf("%w: the %s needs %s, but %s is free; ask for a smaller picture or no partial ones, or use a quantized model",
			ErrNoRoom, w.Name, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(max(room, 0))))
	}
	for _, r := range slices.Backward(idle) {
		if room-r.weights >= need { // it can stay, at the cost of smaller ones
			room -= r.weights
			continue
		}
		delete(s.residents, r.name)
		if err == nil {
			err = r.Close()
		}
	}
	if err != nil || s.residents[w.Name] != nil {
		return err
	}
	host, err := s.Device.Load(ctx, &op.Program{Held: w.Program.Weights()}, op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: 1, KV: s.KV}, nil)
	if err != nil {
		return fmt.Errorf("load the %s: %w", w.Name, err)
	} else if s.residents == nil {
		s.residents = map[string]*resident{}
	}
	s.residents[w.Name] = &resident{Host: host.(op.Host), name: w.Name, weights: weights}
	return nil
}

// Start makes a work ready to run.
func (s *Studio) Start(ctx context.Context, w Work) (*Task, error) {
	if err := s.Hold(ctx, w); err != nil {
		return nil, err
	}
	host := s.residents[w.Name]
	runner, err := host.Beside(ctx, w.Program, s.Limits(w), w.Group)
	if err != nil {
		return nil, fmt.Errorf("load the %s: %w", w.Name, err)
	}
	if traced, ok := runner.(op.Traced); ok && s.Trace != nil {
		traced.Trace(s.Trace)
	}
	t := &Task{runner: runner.(op.Shelved), host: host, chunk: s.Chunk, halted: w.Halted}
	_, t.bytes, _ = s.Size(w) // Hold has seen the error
	if t.halted == nil {
		t.halted = func() error { return context.Cause(ctx) }
	}
	host.tasks, host.open = host.tasks+t.bytes, host.open+1
	return t, nil
}

// Close unloads all weights. Tasks are closed first.
func (s *Studio) Close() (err error) {
	for _, r := range s.residents {
		err = errors.Join(err, r.Close())
	}
	clear(s.residents)
	return err
}
