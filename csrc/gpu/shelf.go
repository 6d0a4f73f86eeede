package gpu

// #include "host.h"
import "C"

import (
	"cmp"
	"fmt"
	"math"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// runBehind is Run for a program with shelves. Its steps are many and short, and give the host nothing. So it waits only
// for the step before, and the GPU has the next when it ends one. A failure may thus show a call later.
func (r *runner) runBehind(step *op.Step) error {
	err := r.start(step, false)
	if err == nil && r.started-r.collected == slots {
		_, err = r.collect()
	}
	return err
}

// Write implements op.Shelved.
func (r *runner) Write(shelf, offset int, numbers []float32) error {
	return r.access(driver.Buffer.Write, shelf, offset, numbers)
}

// Read implements op.Shelved.
func (r *runner) Read(shelf, offset int, numbers []float32) error {
	return r.access(driver.Buffer.Read, shelf, offset, numbers)
}

func (r *runner) access(move func(driver.Buffer, int64, []byte) error, shelf, offset int, numbers []float32) error {
	if v := (op.Vector{Shelf: shelf, Offset: offset, Len: len(numbers)}); !r.outline.Holds(v) {
		return fmt.Errorf("no shelf holds %+v", v)
	}
	if err := cmp.Or(r.failure, r.await(r.submitted)); err != nil {
		return err
	}
	return move(r.shelves[shelf].Buffer, r.shelves[shelf].Offset+4*int64(offset), op.Bytes(numbers))
}

// shelve copies a value's rows to a shelf, or from it.
func (l *lowering) shelve(v op.Value, shelf int, stashes bool) (launcher, error) {
	if l.limits.Rows*v.Width > math.MaxInt32 {
		return nil, fmt.Errorf("%d rows of %d numbers are beyond a GPU's limit for a step; use smaller chunks", l.limits.Rows, v.Width)
	}
	each := quadIfWhole(v.Width)
	k, a := l.use(shelveKernel.with("STASHES", stashes, "EACH", each)), arguments(C.CopyArguments{width: C.uint(v.Width), stride: C.uint(stride(v))})
	return byThreads(k, v.Width/each, a, l.step.header, l.step.rows, l.buffers[v.Buffer], l.shelves[shelf]), nil
}

// quadIfWhole returns how many numbers a thread can take at once, from runs of some size with no gaps between.
func quadIfWhole(size int) int {
	if size%4 == 0 {
		return 4
	}
	return 1
}

// byThreads launches so many threads for each row, in a grid of one side.
func byThreads(k *kernel, threads int, a []byte, pointers ...*driver.Region) launcher {
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{op.CeilDiv(s.rows()*threads, k.threads), 1, 1}, arguments: a, regions: pointers}}
	}
}

func (l *lowering) lowerModulate(o op.Modulate) launcher {
	k, a := l.use(modulateKernel.with()), arguments(C.ModulateArguments{
		width: C.uint(o.In.Width), scale: C.uint(o.Scale.Offset), shift: C.uint(o.Shift.Offset), shifted: flag(o.Shift.Len > 0),
		finish: C.uint(o.Finish), epsilon: C.float(o.Epsilon),
	})
	return byThreads(k, k.threads, a, l.step.header, l.buffers[o.In.Buffer], l.shelves[o.Scale.Shelf], l.shelves[o.Shift.Shelf], l.buffers[o.Out.Buffer])
}

func mapArguments(m op.Map, across int, single bool) C.MapArguments {
	return C.MapArguments{width: C.uint(m.Width), height: C.uint(m.Height), channels: C.uint(m.Channels), across: C.uint(across), single: flag(single)}
}

func (l *lowering) lowerUnfold(o op.Unfold) launcher {
	across, _ := o.Tiles()
	k, a := l.use(unfoldKernel.with("ACTIVATED", o.Factors.Len > 0, "NORMED", o.Normed)), mapArguments(o.From, across, o.Doubled)
	a.factors = C.uint(o.Factors.Offset)
	return byThreads(k, roundUp(o.From.Channels/4, C.LANES), arguments(a),
		l.step.header, l.step.rows, l.shelves[o.From.Shelf], l.shelves[o.Factors.Shelf], l.buffers[o.Out.Buffer])
}

func (l *lowering) lowerFold(o op.Fold) launcher {
	across, _ := o.Tiles()
	a := mapArguments(o.To, across, o.Halved)
	a.finish = C.uint(o.Finish)
	return byThreads(l.use(foldKernel.with()), o.To.Channels/4, arguments(a),
		l.step.header, l.step.rows, l.buffers[o.In.Buffer], l.floats(o.Bias), l.shelves[o.To.Shelf])
}

func (l *lowering) lowerMoments(o op.Moments) launcher {
	return byThreads(l.use(momentsKernel.with()), o.From.Channels, arguments(mapArguments(o.From, 0, false)),
		l.step.header, l.step.rows, l.shelves[o.From.Shelf], l.buffers[o.Out.Buffer])
}
