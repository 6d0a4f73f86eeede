package gauge

import (
	"math"
	"testing"
	"time"
)

func TestRateOfArrivals(t *testing.T) {
	const rate = 1.25e6
	for name, bytesBy := range map[string]func(seconds float64) float64{
		"even":             func(s float64) float64 { return rate * s },
		"a bucket's burst": func(s float64) float64 { return 1<<20 + rate*s },
		"a slow start":     func(s float64) float64 { return rate * max(s-0.03, s/10) },
		"lumps":            func(s float64) float64 { return math.Floor(rate*s/32768) * 32768 },
		"lost packets": func(s float64) float64 {
			if s > 0.03 && s < 0.13 {
				s = 0.03
			}
			return rate * min(s, 0.17)
		},
	} {
		var seen arrivals
		for at, last := time.Duration(0), 0; at < leastStream; at += 50 * time.Microsecond {
			if total := int(bytesBy(at.Seconds())); total > last {
				seen.add(at, total)
				last = total
			}
		}
		if got := seen.rate(); math.Abs(got/rate-1) > 0.01 {
			t.Errorf("%s: the rate is %.0f, want %.0f", name, got, rate)
		}
	}
	if got := (arrivals{}).rate(); got != 0 {
		t.Errorf("nothing came, at %v", got)
	}
}
