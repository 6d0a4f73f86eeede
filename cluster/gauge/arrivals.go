package gauge

import (
	"math"
	"sort"
	"time"
)

// arrivals is how many bytes of a stream had come by when. They lie on or below a line whose slope is the link's rate: a token bucket's
// first burst only lifts that line, and a lost packet or a late reader makes a dent that fills again. So the rate is that of their upper hull.
type arrivals []arrival

type arrival struct{ seconds, bytes float64 }

func (a arrival) rateTo(b arrival) float64 { return (b.bytes - a.bytes) / (b.seconds - a.seconds) }

// add keeps only the last of those that come at nearly one time.
func (all *arrivals) add(at time.Duration, bytes int) {
	const grain = 200e-6
	a := arrival{at.Seconds(), float64(bytes)}
	if n := len(*all); n > 0 && math.Floor((*all)[n-1].seconds/grain) == math.Floor(a.seconds/grain) {
		*all = (*all)[:n-1]
	}
	*all = append(*all, a)
}

// from returns the first that is at or after a time.
func (all arrivals) from(seconds float64) int {
	return sort.Search(len(all), func(i int) bool { return all[i].seconds >= seconds })
}

// before returns the bytes that had come by some time.
func (all arrivals) before(at time.Duration) int {
	if i := all.from(at.Seconds()); i > 0 {
		return int(all[i-1].bytes)
	}
	return 0
}

// The first part of the time is left out, since TCP is still speeding up in it.
const outset, middle = 0.2, 0.6

// rate is in bytes a second. A stream that has not settled may be in a dent at the outset, so its hull starts before any could.
func (all arrivals) rate() float64 {
	const beforeDents = 0.02
	if len(all) == 0 {
		return 0
	}
	start := outset * all[len(all)-1].seconds
	if !all.settled() {
		start = min(start, beforeDents)
	}
	return all.slope(start)
}

// slope returns that of the hull from some time on, in the middle.
func (all arrivals) slope(start float64) float64 {
	last := all[len(all)-1]
	var hull arrivals
	for _, a := range all[all.from(start):] {
		for n := len(hull); n >= 2 && hull[n-2].rateTo(hull[n-1]) <= hull[n-1].rateTo(a); n-- {
			hull = hull[:n-1]
		}
		hull = append(hull, a)
	}
	if len(hull) == 1 {
		return arrival{}.rateTo(last)
	}
	i := max(hull.from(middle*last.seconds), 1)
	return hull[i-1].rateTo(hull[i])
}

// settled reports whether bytes came at the hull's rate both before and after the middle, so that the stream is in no dent.
func (all arrivals) settled() bool {
	last := all[len(all)-1]
	first, mid, rate := all[all.from(outset*last.seconds)], all[all.from(middle*last.seconds)], all.slope(outset*last.seconds)
	return math.Abs(first.rateTo(mid)/rate-1) < 0.05 && math.Abs(mid.rateTo(last)/rate-1) < 0.05
}
