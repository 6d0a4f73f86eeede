package gauge

import (
	"math"
	"slices"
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

// slope returns the hull's, at some share of the time. It leaves out the first fifth, in which TCP is still speeding up.
func (all arrivals) slope(share float64) float64 {
	if len(all) == 0 {
		return 0
	}
	last := all[len(all)-1]
	var hull arrivals
	for _, a := range all[slices.IndexFunc(all, func(a arrival) bool { return a.seconds >= last.seconds/5 }):] {
		for n := len(hull); n >= 2 && hull[n-2].rateTo(hull[n-1]) <= hull[n-1].rateTo(a); n-- {
			hull = hull[:n-1]
		}
		hull = append(hull, a)
	}
	if len(hull) == 1 {
		return arrival{}.rateTo(last)
	}
	i := max(slices.IndexFunc(hull, func(a arrival) bool { return a.seconds >= share*last.seconds }), 1)
	return hull[i-1].rateTo(hull[i])
}

func (all arrivals) rate() float64 { return all.slope(0.6) }

// settled reports whether the rate is the same early and late.
func (all arrivals) settled() bool { return all.slope(0.4) <= 1.04*all.slope(0.8) }
