package collective

// #include "collective.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"exoc/collective/rdma"
	"exoc/engine/op"
)

// Form moves links onto RDMA, and times those between machines. All ranks call it first.
func (g *Group) Form() error {
	if err := g.moveAllToRDMA(); err != nil {
		return err
	}
	return g.eachPeer(func(l Link) bool { return l.Secret != nil }, g.timeLink)
}

func (g *Group) moveAllToRDMA() error {
	return g.eachPeer(func(l Link) bool { return l.RDMA != "" }, g.moveToRDMA)
}

// eachPeer meets some peers in the order of their ranks, so that none waits in a circle.
func (g *Group) eachPeer(wanted func(Link) bool, meet func(peer int) error) (err error) {
	for peer := 0; peer < len(g.ends) && err == nil; peer++ {
		if peer != g.Rank() && wanted(g.ends[peer].Link) {
			err = meet(peer)
		}
	}
	return err
}

// swap leaves nothing in the backlog.
func (g *Group) swap(peer int, mine, theirs []byte) error {
	ranks := op.Range{End: len(g.ends)}
	out, in := make([][]byte, ranks.Len()), make([][]byte, ranks.Len())
	out[peer], in[peer] = mine, theirs
	return g.Trade(ranks, out, in)
}

func (g *Group) moveToRDMA(peer int) error {
	e := &g.ends[peer]
	config := rdma.Config{Socket: e.descriptor, Talk: func(mine, theirs []byte) error { return g.swap(peer, mine, theirs) }}
	if e.RDMA != AnyDevice {
		config.Device = e.RDMA
	}
	queue, err := rdma.Connect(config)
	if err != nil {
		unasked := e.RDMA == AnyDevice && errors.Is(err, rdma.ErrAbsent)
		if err = fmt.Errorf("no RDMA between ranks %d and %d: %w", g.Rank(), peer, err); g.options.NeedRDMA || g.Err() != nil {
			return cmp.Or(g.Err(), err)
		} else if g.options.Warn != nil && !unasked {
			g.options.Warn(fmt.Errorf("%w; going on over TCP", err))
		}
		return nil
	}
	e.queue, e.native.stream, e.info.Transport = queue, (*C.Stream)(queue.Stream()), RDMA
	if queue.Direct() {
		e.unseal()
	}
	return nil
}

// timeLink gives both ends the figures of the lower rank. Messages grow until they outlast any burst that a slow link allows.
func (g *Group) timeLink(peer int) error {
	const pings, firstBytes, mostBytes, enough = 8, 64 << 10, 8 << 20, 8 * time.Millisecond
	round, took, bytes := time.Duration(math.MaxInt64), time.Duration(0), firstBytes/2
	for range pings {
		next, err := g.timeTrip(peer, 1)
		if err != nil {
			return err
		}
		round = min(round, next)
	}
	for took < enough+round && bytes < mostBytes {
		bytes *= 2
		var err error
		if took, err = g.timeTrip(peer, bytes); err != nil {
			return err
		}
	}
	again, err := g.timeTrip(peer, bytes) // the last may only have met a busy moment
	info := &g.ends[peer].info
	info.Latency, info.Bandwidth = round/2, float64(bytes)/max(min(took, again)-round, time.Microsecond).Seconds()
	return err
}

// timeTrip sends some bytes from the lower rank and one back, and tells both how long that took.
func (g *Group) timeTrip(peer, bytes int) (time.Duration, error) {
	data, took, start := make([]byte, bytes), make([]time.Duration, 1), time.Now()
	if g.Rank() > peer {
		err := cmp.Or(g.swap(peer, nil, data), g.swap(peer, []byte{0}, op.Bytes(took)))
		return took[0], err
	}
	err := g.swap(peer, data, []byte{0})
	took[0] = time.Since(start)
	return took[0], cmp.Or(err, g.swap(peer, op.Bytes(took), nil))
}
