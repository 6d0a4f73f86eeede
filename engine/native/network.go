package native

import (
	"errors"
	"fmt"
	"math"
	"time"

	"exoc/collective"
	"exoc/engine/op"
)

// slowLink, in bytes a second, is the fastest link on which halving what is sent is worth its rounding.
const slowLink = 2.5e9 / 8

var (
	errPayload     = errors.New("the payload bf16 costs accuracy, so it is only for a link between machines of 2.5 Gb/s or less")
	errPayloadHere = fmt.Errorf("%w, and all shards are on this one; use f32", errPayload)
)

// Typical figures, which need only be right to within a factor of two or so.
const (
	coreRate, cpuRate     = 12e9, 100e9 // bytes a second that a core reads, and that all do together
	unifiedRate, cardRate = 400e9, 800e9
	gpuHandOff            = 50 * time.Microsecond // to the host and back, at each exchange
)

// network has what each rank measured of its link to each other. It is nil for ranks that this process starts.
type network [][]collective.LinkInfo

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

// tokenTimes estimates how long one token of a tensor plan waits for exchanges, and for weights, each on the rank that is slowest at it.
func (n network) tokenTimes(programs []*op.Program, seats []Seat) (exchanges, reads time.Duration) {
	seconds := func(s float64) time.Duration { return time.Duration(min(s, 1e3) * float64(time.Second)) }
	for rank, p := range programs {
		var latency, waits time.Duration
		var perByte float64 // a small sum goes whole to every peer, often through one port
		for peer, link := range n[rank] {
			if seats[peer].Machine != seats[rank].Machine {
				latency, perByte = max(latency, link.Latency), perByte+1/max(link.Bandwidth, 1)
			}
		}
		rate := min(coreRate*float64(seats[rank].Threads), cpuRate)
		if v := seats[rank].GPU; v != nil {
			if latency, rate = latency+gpuHandOff, cardRate; v.Info.Unified {
				rate = unifiedRate
			}
		}
		for _, o := range p.Ops {
			if sum, ok := o.(op.Sum); ok {
				waits += latency + seconds(4*float64(sum.Value.Width)*perByte)
			} else if op.Exchanges(o) {
				waits += latency
			}
		}
		exchanges, reads = max(exchanges, waits), max(reads, seconds(float64(p.ActiveBytes())/rate))
	}
	return exchanges, reads
}
