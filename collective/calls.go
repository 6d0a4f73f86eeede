package collective

// #include "collective.h"
import "C"

import (
	"fmt"
	"unsafe"

	"exoc/engine/op"
)

// pieceBytes is about how much is summed at a time, so that it stays in the cache.
const pieceBytes = 512 << 10

func (g *Group) checkPeer(peer int) error {
	if err := g.Err(); err != nil || peer >= 0 && peer < len(g.ends) && peer != g.Rank() {
		return err
	}
	return fmt.Errorf("rank %d of %d has no link to rank %d", g.Rank(), len(g.ends), peer)
}

func (g *Group) checkRanks(ranks op.Range) error {
	if err := g.Err(); err != nil || ranks.Within(len(g.ends)) && ranks.Contains(g.Rank()) {
		return err
	}
	return fmt.Errorf("rank %d of %d is not among ranks %v", g.Rank(), len(g.ends), ranks)
}

// Idle implements op.Idler.
func (g *Group) Idle(p op.Pastime) {
	g.native.sleepy, g.native.chore, g.native.chore_state = C.bool(p.Sleep), (*[0]byte)(p.Chore), p.State
}

// Send implements op.Group.
func (g *Group) Send(to int, data []byte) error {
	if err := g.checkPeer(to); err != nil || len(data) == 0 {
		return err
	}
	return g.call(func() C.Outcome {
		return C.exoc_send(g.native, C.int32_t(to), unsafe.Pointer(&data[0]), C.size_t(len(data)))
	})
}

// Receive implements op.Group.
func (g *Group) Receive(from int, data []byte) error {
	if err := g.checkPeer(from); err != nil || len(data) == 0 {
		return err
	}
	return g.call(func() C.Outcome {
		return C.exoc_receive(g.native, C.int32_t(from), unsafe.Pointer(&data[0]), C.size_t(len(data)))
	})
}

// Await implements op.Group.
func (g *Group) Await(from int) error {
	if err := g.checkPeer(from); err != nil {
		return err
	}
	return g.call(func() C.Outcome { return C.exoc_await(g.native, C.int32_t(from)) })
}

// Gather implements op.Group.
func (g *Group) Gather(ranks op.Range, part, all []byte) error {
	if len(all) != len(part)*ranks.Len() {
		return fmt.Errorf("cannot gather %d parts of %d bytes into %d", ranks.Len(), len(part), len(all))
	}
	if err := g.checkRanks(ranks); err != nil || len(part) == 0 {
		return err
	}
	return g.call(func() C.Outcome {
		return C.exoc_gather(g.native, g.team(ranks, len(part)), unsafe.Pointer(&part[0]), unsafe.Pointer(&all[0]), C.size_t(len(part)))
	})
}

// Trade implements op.Group.
func (g *Group) Trade(ranks op.Range, out, in [][]byte) error {
	if err := g.checkRanks(ranks); err != nil {
		return err
	}
	me := g.Rank() - ranks.Start
	if len(out) != ranks.Len() || len(in) != ranks.Len() || len(out[me]) != len(in[me]) {
		return fmt.Errorf("cannot trade %d parts for %d among ranks %v, or this rank's own two differ", len(out), len(in), ranks)
	}
	copy(in[me], out[me])
	defer g.pinner.Unpin()
	g.transfers = g.transfers[:0]
	for duty, parts := range [...][][]byte{C.SEND: out, C.RECEIVE: in} {
		for i := 1; i < len(parts); i++ {
			if peer := (me + i) % len(parts); len(parts[peer]) > 0 {
				data := &parts[peer][0]
				g.pinner.Pin(data)
				g.transfers = append(g.transfers, C.Transfer{
					peer: C.int32_t(ranks.Start + peer), duty: C.Duty(duty), data: (*C.uint8_t)(data), bytes: C.size_t(len(parts[peer])),
				})
			}
		}
	}
	defer clear(g.transfers)
	return g.call(func() C.Outcome {
		return C.exoc_transfer(g.native, unsafe.SliceData(g.transfers), C.int(len(g.transfers)))
	})
}

// Sum implements op.Group.
func (g *Group) Sum(ranks op.Range, data []float32, width int, payload op.Float) error {
	if width < 1 || len(data)%width != 0 || payload != op.F32 && payload != op.BF16 {
		return fmt.Errorf("cannot sum %d floats as rows of %d in %v", len(data), width, payload)
	}
	err := g.checkRanks(ranks)
	for len(data) > 0 && err == nil {
		rows := min(len(data)/width, op.CeilDiv(pieceBytes/4, width))
		g.scratch = op.Sized(g.scratch, (ranks.Len()+1)*rows*width)
		err = g.call(func() C.Outcome {
			return C.exoc_sum(g.native, g.team(ranks, rows*width*payload.Size()), (*C.float)(&data[0]), C.size_t(rows), C.size_t(width),
				payload == op.BF16, (*C.float)(&g.scratch[0]))
		})
		data = data[rows*width:]
	}
	return err
}
