package gpu

// #include "host.h"
import "C"

import (
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// exchange is a point where values go through the host, to or from other ranks. Exchange n of a section follows its stretch n-1.
//
// The plain way ends the batch there, waits, exchanges, and submits the rest. A Sum or a Trade in a step of narrow
// rows can instead be fenced: a kernel in the middle of the batch waits for the host. If that gives
// up, the step goes on in the plain way.
//
// Unless a step is halved, the GPU passes two kinds, each with mail of its own. Receives that come before any other
// exchange are made before the step starts. A Send is made at the next stop, which for a section's last is at once.
type exchange struct {
	op.Op
	leave, enter launcher // the plain way's
	fenced       launcher // nil if it cannot be
	passes       bool
}

// addressed returns op i of a program, with values whose buffers are the keys of its mail.
func addressed(i int, o op.Op) op.Op {
	switch o := o.(type) {
	case op.Send:
		o.Value.Buffer = -1 - i
		return o
	case op.Receive:
		o.Value.Buffer = -1 - i
		return o
	default:
		return o
	}
}

func bothWays(o op.Op) bool {
	leaving, entering := op.Carried(o)
	return leaving != nil && entering != nil
}

func (l *lowering) lowerSend(o, mailed op.Send) *exchange {
	mail := l.mail[mailed.Value.Buffer]
	e := &exchange{Op: mailed, leave: l.transferAt(mail, transferKernel, o.Value, true), enter: inTurn(), passes: true}
	if l.fences { // the next stop may be within the batch
		e.fenced = l.transferAt(mail, liveTransferKernel, o.Value, true)
	}
	return e
}

func (l *lowering) lowerReceive(o, mailed op.Receive) *exchange {
	e := &exchange{Op: mailed, leave: inTurn(), enter: l.transferAt(l.mail[mailed.Value.Buffer], transferKernel, o.Value, false)}
	if s := l.current(); s.early == len(s.stretches)-1 {
		e.passes, s.early = true, s.early+1
	}
	return e
}

func (l *lowering) lowerExchange(i int, o op.Op) *exchange {
	switch o := o.(type) {
	case op.Send:
		return l.lowerSend(o, addressed(i, o).(op.Send))
	case op.Receive:
		return l.lowerReceive(o, addressed(i, o).(op.Receive))
	}
	leaving, entering := op.Carried(o)
	for _, v := range entering {
		if trade, ok := o.(op.Trade); ok && !fills(trade, v) {
			leaving = append(leaving, v) // so that its other columns come back as they were
		}
	}
	e := &exchange{Op: o, leave: l.transfer(transferKernel, true, leaving...), enter: l.transfer(transferKernel, false, entering...)}
	if l.fences {
		meet := []launch{{
			kernel: l.use(meetKernel.with()), groups: [3]int{1, 1, 1}, regions: regions(l.step.header, l.signals),
			arguments: arguments(C.MeetArguments{exchange: C.uint(len(l.current().stretches))}),
		}}
		e.fenced = inTurn(l.transfer(liveTransferKernel, true, leaving...), func(shape) []launch { return meet }, l.transfer(liveTransferKernel, false, entering...))
	}
	return e
}

// fills reports whether a trade receives every column of a value.
func fills(t op.Trade, v op.Value) bool {
	pieces, end := slices.Concat(t.Receives...), 0
	slices.SortFunc(pieces, func(a, b op.Piece) int { return a.Columns.Start - b.Columns.Start })
	for _, p := range pieces {
		if p.Value == v && p.Columns.Start <= end {
			end = max(end, p.Columns.End)
		}
	}
	return end == v.Width
}

// transfer copies values to their mail, or from it.
func (l *lowering) transfer(e entry, toHost bool, values ...op.Value) launcher {
	var each []launcher
	for _, v := range values {
		each = append(each, l.transferAt(l.mail[v.Buffer], e, v, toHost))
	}
	return inTurn(each...)
}

func (l *lowering) transferAt(mail *driver.Region, e entry, v op.Value, toHost bool) launcher {
	k := l.use(e.with("TO_HOST", toHost, "FENCED", flag(e == liveTransferKernel)))
	a := C.CopyArguments{width: C.uint(v.Width), stride: C.uint(stride(v)), count: countOf(v, C.COUNT_ROWS)}
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{op.CeilDiv(v.Width, k.threads), s.rowsOf(v), 1}, arguments: arguments(a),
			regions: regions(l.step.header, l.step.rows, l.buffers[v.Buffer], mail),
		}}
	}
}

// exchange makes exchange n of a step, or of half of one, on its mail.
func (r *runner) exchange(n int, s shape, step *op.Step) error {
	o, e, start := s.stretches[n-1].exchange.Op, &r.exchanger, r.tracer.now()
	if s.spare {
		e = &r.spareExchanger
	}
	err := e.Rows(o, op.Range{End: len(step.Tokens)}, len(step.Draws))
	r.tracer.note(op.Name(o), true, len(step.Tokens), start)
	return err
}

// exchanges makes those after one and up to another.
func (r *runner) exchanges(made, last int, s shape, step *op.Step) (err error) {
	for n := made + 1; n <= last && err == nil; n++ {
		err = r.exchange(n, s, step)
	}
	return err
}

// fence decides which steps are fenced. One that expires costs its whole wait, as when two ranks share a
// GPU or another is slow, so each expiry in a row doubles the steps until the next try.
type fence struct {
	signals     *C.Signals
	rest, pause int
}

func (f *fence) try() bool {
	if f.rest > 0 {
		f.rest--
		return false
	}
	*f.signals = C.Signals{}
	return true
}

func load(word *C.uint) int { return int(atomic.LoadUint32((*uint32)(unsafe.Pointer(word)))) }

// serve makes the exchanges within a leg that was submitted, and waits for its end.
// It returns the exchange at which the GPU gave up, which has been made all the same, or 0.
func (r *runner) serve(key legKey, to int, step *op.Step) (expired int, err error) {
	const longestPause = 4096
	made, met := max(key.from, key.early), false
	for n := made + 1; n <= to; n++ {
		if key.stretches[n-1].exchange.passes {
			continue
		}
		if arrived, err := r.arrival(n); err != nil {
			return 0, err
		} else if !arrived {
			break
		}
		if err := r.exchanges(made, n, key.shape, step); err != nil {
			return 0, err
		}
		made, met = n, true
		C.exoc_gpu_signal(&r.fence.signals.released, C.uint(n))
	}
	if err := r.await(r.submitted); err != nil {
		return 0, err
	}
	if expired = load(&r.fence.signals.expired); met && expired != 0 {
		r.fence.pause = min(2*r.fence.pause+1, longestPause)
		r.fence.rest = r.fence.pause
		return expired, nil
	} else if met {
		r.fence.pause = 0
	}
	return 0, r.exchanges(made, to, key.shape, step)
}

// arrival waits until the GPU has come to an exchange, or has ended without.
func (r *runner) arrival(n int) (arrived bool, err error) {
	const polls, spin, nap = 1024, 2 * time.Millisecond, 100 * time.Microsecond
	for start := time.Now(); ; {
		ended := r.ended == r.submitted
		for range polls {
			if load(&r.fence.signals.arrived) == n {
				return true, nil
			}
		}
		waited, patience := time.Since(start), time.Duration(0)
		if waited > spin {
			patience = nap
		}
		if ended {
			return false, nil
		} else if r.poll(patience, waited); r.broken != nil {
			return false, r.broken
		}
	}
}
