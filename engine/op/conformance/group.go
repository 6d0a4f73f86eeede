package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"

	"exoc/engine/op"
)

// ErrClosed is what a Group's calls return after any rank has closed it.
var ErrClosed = errors.New("the group is closed")

// Group is an op.Group whose ranks are goroutines. Sending never blocks, so one goroutine can
// also play several ranks in turn. Once its queues have grown it allocates nothing.
type Group struct {
	*network
	rank  int
	parts []float32
}

type network struct {
	changed sync.Cond
	queues  [][]bytes.Buffer // [from][to]: each message's size, then its bytes
	closed  bool
}

// NewGroups returns the ends of a group of n ranks.
func NewGroups(n int) []*Group {
	net := &network{
		changed: sync.Cond{L: new(sync.Mutex)},
		queues:  fill(n, func(int) []bytes.Buffer { return make([]bytes.Buffer, n) }),
	}
	return fill(n, func(rank int) *Group { return &Group{network: net, rank: rank} })
}

// Close ends every wait of every rank. Waits have no other deadline. Any goroutine may call it.
func (g *Group) Close() {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	g.closed = true
	g.changed.Broadcast()
}

// Rank implements op.Group.
func (g *Group) Rank() int { return g.rank }

// Send implements op.Group.
func (g *Group) Send(to int, data []byte) error {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	if g.closed {
		return ErrClosed
	}
	queue := &g.queues[g.rank][to]
	if queue.Len() == 0 {
		queue.Reset() // or it would grow again
	}
	var size [8]byte
	binary.LittleEndian.PutUint64(size[:], uint64(len(data)))
	queue.Write(size[:])
	queue.Write(data)
	g.changed.Broadcast()
	return nil
}

// Await implements op.Group.
func (g *Group) Await(from int) error {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	for g.queues[from][g.rank].Len() == 0 {
		if g.closed {
			return ErrClosed
		}
		g.changed.Wait()
	}
	return nil
}

// Receive implements op.Group.
func (g *Group) Receive(from int, data []byte) error {
	if err := g.Await(from); err != nil {
		return err
	}
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	queue := &g.queues[from][g.rank]
	message := queue.Next(int(binary.LittleEndian.Uint64(queue.Next(8))))
	if len(message) != len(data) {
		return fmt.Errorf("rank %d sent %d bytes, but rank %d expects %d", from, len(message), g.rank, len(data))
	}
	copy(data, message)
	return nil
}

// Gather implements op.Group.
func (g *Group) Gather(ranks op.Range, part, all []byte) error {
	if len(all) != ranks.Len()*len(part) {
		return fmt.Errorf("rank %d cannot gather %d bytes from each of %v into %d", g.rank, len(part), ranks, len(all))
	}
	return g.swap(ranks, func(int) []byte { return part }, func(i int) []byte { return rowOf(all, i, len(part)) })
}

// Trade implements op.Group.
func (g *Group) Trade(ranks op.Range, out, in [][]byte) error {
	return g.swap(ranks, func(i int) []byte { return out[i] }, func(i int) []byte { return in[i] })
}

func (g *Group) swap(ranks op.Range, out, in func(int) []byte) (err error) {
	if !ranks.Contains(g.rank) {
		return fmt.Errorf("rank %d is not among %v", g.rank, ranks)
	}
	for i := 0; i < ranks.Len() && err == nil; i++ {
		err = g.Send(ranks.Start+i, out(i))
	}
	for i := 0; i < ranks.Len() && err == nil; i++ {
		err = g.Receive(ranks.Start+i, in(i))
	}
	return err
}

// Sum implements op.Group. It adds in the order of the ranks.
func (g *Group) Sum(ranks op.Range, data []float32, _ int, payload op.Float) error {
	g.parts = op.Sized(g.parts, ranks.Len()*len(data))
	if err := g.Gather(ranks, op.Bytes(data), op.Bytes(g.parts)); err != nil {
		return err
	}
	round := func(x float32) float32 {
		if payload == op.BF16 {
			return math.Float32frombits(uint32(op.ToBF16(x)) << 16)
		}
		return x
	}
	for i, x := range g.parts {
		if x = round(x); i >= len(data) {
			x = round(x + data[i%len(data)])
		}
		data[i%len(data)] = x
	}
	return nil
}
