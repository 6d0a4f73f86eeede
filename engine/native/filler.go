package native

import (
	"context"
	"errors"
	"slices"

	"exoc/engine/op"
)

// filler returns a guest that only writes what it receives to a program's caches.
func filler(host *op.Program) *op.Program {
	in := func(width int) op.Value { return op.Value{Width: width} }
	var writes []op.Op
	for i, h := range host.Caches {
		writes = append(writes, op.Rotate{QKV: in(2 * h.KV() * h.Size), Angles: op.Value{Buffer: 1}, Cache: i, NoQueries: true})
	}
	for i, l := range host.Latents {
		if l.Rope == 0 {
			writes = append(writes, op.KeepLatent{In: in(l.Size), Cache: i})
			continue
		}
		writes = append(writes, op.RotateLatent{
			In: in(l.Width()), Angles: op.Value{Buffer: 1, Width: l.Rope}, Queries: op.Value{Buffer: 2, Width: l.Heads * l.Rope},
			Norm: op.Norm{Weight: slices.Repeat([]float32{1}, l.Size)}, Cache: i,
		})
	}
	for i, index := range host.Indexes {
		writes = append(writes, op.KeepIndex{In: in(index.Size), Cache: i})
	}
	widest := 1
	for _, o := range writes {
		widest = max(widest, o.Values()[0].Width)
	}
	return &op.Program{
		Ops: append([]op.Op{op.Receive{Value: in(widest)}}, writes...), Caches: host.Caches, Latents: host.Latents, Indexes: host.Indexes, Borrows: true,
	}
}

// freshNoise gives other numbers each time.
type freshNoise struct{ op.Group }

func (freshNoise) Receive(from int, data []byte) error { return Noise().Receive(from, data) }

// fillCaches gives every position of a loaded program's caches noise of its own, at a tiny part of what computing it would cost.
// So each page has its own memory, and picks fall all over the context.
func fillCaches(ctx context.Context, host op.Runner, p *op.Program, l op.Limits) (err error) {
	guest, err := host.(op.Host).Beside(ctx, filler(p), l, freshNoise{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, guest.Close()) }()
	run := max(l.PageRun, 1)
	for first := 0; first < l.Pages && err == nil; first += run { // each run as a sequence of its own
		var pages, windows []int32
		for page := first; page < first+run; page++ {
			if pages = append(pages, int32(page)); l.WindowPages > 0 {
				windows = append(windows, int32(page%l.WindowPages))
			}
		}
		for position, end := 0, min(run*op.PageSize, l.Context); position < end && err == nil; position += l.Rows {
			span := op.Span{Position: int32(position), Rows: int32(min(l.Rows, end-position))}
			_, err = guest.Run(&op.Step{
				Tokens: make([]int32, span.Rows), Spans: []op.Span{span}, Pages: pages[:span.Pages()], WindowPages: windows[:min(len(windows), span.Pages())],
			})
		}
		err = errors.Join(err, context.Cause(ctx))
	}
	return err
}
