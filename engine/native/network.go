package native

import (
	"errors"
	"fmt"
	"math"
	"time"

	"exoc/collective"
	"exoc/engine/op"
)

// SlowLink, in bytes a second, is the fastest link on which halving what is sent is worth its rounding.
const SlowLink = slowLink

const slowLink = 2.5e9 / 8

var (
	errPayload     = errors.New("the payload bf16 costs accuracy, so it is only for a link between machines of 2.5 Gb/s or less")
	errPayloadHere = fmt.Errorf("%w, and all shards are on this one; use f32", errPayload)
)

// Way is a link as one of its ends sees it.
type Way struct {
	// Latency is in seconds, one way, and Bandwidth in bytes a second.
	Latency, Bandwidth float64
	// Port numbers the interface by which it leaves. Ways with the same share it.
	Port         uint8
	RDMA, Sealed bool
}

// Ways returns the way from one rank to another.
type Ways func(from, to int) Way

// Then returns the way through a rank that forwards, and so has it on its own links twice.
func (w Way) Then(next Way) Way {
	return Way{Latency: w.Latency + wakeUp + next.Latency, Bandwidth: min(w.Bandwidth, next.Bandwidth/2), Port: w.Port, Sealed: true}
}

// Seconds returns how long a message takes.
func (w Way) Seconds(bytes float64) float64 {
	var f fan
	f.add(w)
	return f.seconds(bytes)
}

// round is a step of the collective, in which each rank sends some peers a message of one size, and hears from them.
type round struct{ fixed, perByte float64 }

func (r round) seconds(bytes float64) float64 { return r.fixed + bytes*r.perByte }

// fan adds up one rank's part of a round. Its core takes the messages in turn, and its ports work side by side.
type fan struct {
	round
	latency, busiest float64
	ports            [8]float64
}

func (f *fan) add(w Way) {
	message, perByte := socketMessage, plainByte
	if w.RDMA {
		message = rdmaMessage
	}
	if w.Sealed {
		perByte = sealedByte
	}
	port := &f.ports[int(w.Port)%len(f.ports)]
	*port += 1 / max(w.Bandwidth, 1)
	latency, busiest := max(f.latency, w.Latency), max(f.busiest, *port)
	f.fixed, f.perByte = f.fixed+message+latency-f.latency, f.perByte+perByte+busiest-f.busiest
	f.latency, f.busiest = latency, busiest
}

// fabric times the exchanges of a stage, each by the rank that is slowest at it.
type fabric struct {
	ranks      float64
	mesh, ring round
}

func fabricOf(ranks op.Range, ways Ways) fabric {
	f, n := fabric{ranks: float64(ranks.Len())}, ranks.Len()
	slower := func(a, b round) round { return round{max(a.fixed, b.fixed), max(a.perByte, b.perByte)} }
	for rank := range n {
		var all, neighbours fan
		for hops := 1; hops < n; hops++ {
			w := ways(ranks.Start+rank, ranks.Start+(rank+hops)%n)
			if all.add(w); hops == 1 || hops == n-1 {
				neighbours.add(w)
			}
		}
		f.mesh, f.ring = slower(f.mesh, all.round), slower(f.ring, neighbours.round)
	}
	return f
}

// gather is by one shot or by relay.
func (f fabric) gather(bytes float64) float64 {
	return min(f.mesh.seconds(bytes), max(math.Floor(f.ranks/2), 1)*f.ring.seconds(bytes))
}

// sum is by the fastest of the collective's algorithms, as its tuning will find.
func (f fabric) sum(bytes float64) float64 {
	if f.ranks <= 2 {
		return f.gather(bytes)
	}
	return min(f.gather(bytes), 2*f.mesh.seconds(bytes/f.ranks), 2*(f.ranks-1)*f.ring.seconds(bytes/f.ranks/2))
}

// exchange is what an op has the ranks of a stage do, with the bytes of one row.
type exchange struct {
	summed, traded float64
	samples        bool
}

func exchangeOf(o op.Op) (e exchange) {
	switch o := o.(type) {
	case op.Sum:
		e.summed = float64(o.Value.Width * o.Payload.Size())
	case op.Trade:
		for _, pieces := range o.Receives {
			for _, p := range pieces {
				e.traded += float64(p.Columns.Len() * op.F32.Size())
			}
		}
	case op.Sample:
		e.samples = true
	}
	return e
}

func (f fabric) seconds(e exchange, rows, handOff float64) float64 {
	switch {
	case f.ranks == 1 || e == exchange{}:
		return 0
	case e.samples:
		return handOff + sampleGathers*f.gather(0)
	case e.summed > 0:
		return handOff + f.sum(rows*e.summed)
	}
	return handOff + f.mesh.seconds(rows*e.traded/f.ranks)
}

// network has what each rank measured of its link to each other. It is nil for ranks that this process starts.
type network [][]collective.LinkInfo

func networkOf(ranks int, ways Ways) network {
	n := make(network, ranks)
	for a := range n {
		n[a] = make([]collective.LinkInfo, ranks)
		for b := range n {
			if a != b {
				n[a][b].Bandwidth = ways(a, b).Bandwidth
			}
		}
	}
	return n
}

// slowest returns the least bandwidth between some ranks' machines, which is infinite if they have only one.
func (n network) slowest(seats []Seat, ranks op.Range) float64 {
	least := math.Inf(1)
	for a := ranks.Start; a < ranks.End; a++ {
		for b := ranks.Start; b < ranks.End; b++ {
			if seats[a].Machine != seats[b].Machine {
				least = min(least, n[a][b].Bandwidth)
			}
		}
	}
	return least
}

func (n network) ways(seats []Seat) Ways {
	return func(a, b int) Way {
		if seats[a].Machine == seats[b].Machine {
			return Way{Bandwidth: math.Inf(1), RDMA: true} // shared memory is as cheap
		}
		link := n[a][b]
		return Way{Latency: link.Latency.Seconds(), Bandwidth: link.Bandwidth, RDMA: link.Transport == collective.RDMA, Sealed: link.Sealed}
	}
}

// tokenTimes estimates how long one token of a tensor plan waits for exchanges, and for weights, each on the rank that is slowest at it.
func (n network) tokenTimes(programs []*op.Program, seats []Seat) (exchanges, reads time.Duration) {
	f := fabricOf(op.Range{End: len(seats)}, n.ways(seats))
	duration := func(s float64) time.Duration { return time.Duration(min(s, 1e3) * float64(time.Second)) }
	for rank, p := range programs {
		waits := 0.0
		for _, o := range p.Ops {
			waits += f.seconds(exchangeOf(o), 1, seats[rank].habits().handOff)
		}
		exchanges, reads = max(exchanges, duration(waits)), max(reads, duration(float64(p.ActiveBytes())/seats[rank].typicalRate()))
	}
	return exchanges, reads
}
