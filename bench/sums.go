package bench

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"exoc/collective"
	"exoc/engine/op"
)

// SumResult is the median time of an all-reduce.
type SumResult struct {
	Shards int `json:"-"`
	// Transport is that of rank 0's links, or several joined by "+".
	Transport collective.Transport `json:"transport"`
	Sealed    bool                 `json:"sealed"`
	Algorithm collective.Algorithm `json:"algorithm"`
	// Chosen says that the group takes this algorithm by itself.
	Chosen       bool    `json:"chosen"`
	Bytes        int     `json:"bytes"`
	Microseconds float64 `json:"us"`
	// LinkRate is in bytes a second. It counts the least that each rank must send, which is 2(N-1)/N of Bytes.
	LinkRate float64 `json:"link_bytes_s"`
}

// plan lists the sums to time.
func (s SumSettings) plan(g *collective.Group, ranks op.Range) (sums []SumResult) {
	const mostTraffic = 256 << 20 // beyond which an algorithm that was not chosen might take minutes
	sizes := []int{1 << 10, 8 << 10, 64 << 10, 512 << 10, 2 << 20, 16 << 20}
	if s.Bytes != 0 {
		sizes = []int{s.Bytes}
	}
	for _, bytes := range sizes {
		g.Force("")
		chosen := g.Chosen(ranks, bytes)
		if s.Algorithm == "" || s.Algorithm == auto || s.Algorithm == string(chosen) {
			sums = append(sums, SumResult{Algorithm: chosen, Chosen: true, Bytes: bytes})
		}
		for _, a := range collective.Algorithms {
			wanted := s.Algorithm == string(a) || s.Algorithm == "" && bytes*ranks.Len()*(ranks.Len()-1) <= mostTraffic
			if g.Force(a); wanted && a != chosen && g.Chosen(ranks, bytes) == a {
				sums = append(sums, SumResult{Algorithm: a, Bytes: bytes})
			}
		}
	}
	return sums
}

// timeSums is one rank's part, on a formed group.
func (s SumSettings) timeSums(g *collective.Group, ranks op.Range) ([]SumResult, error) {
	const forAll, forOne = 750 * time.Millisecond, 250 * time.Millisecond
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := g.Tune(ranks); err != nil {
		return nil, err
	}
	sums := s.plan(g, ranks)
	if len(sums) == 0 {
		return nil, fmt.Errorf("%d shards never use the algorithm %s; time more of them", ranks.Len(), s.Algorithm)
	}
	transport, sealed := describeLinks(g, ranks)
	for i := range sums {
		r := &sums[i]
		g.Force(r.Algorithm)
		seconds, err := timeSum(g, ranks, r.Bytes, min(forOne, forAll/time.Duration(len(sums))))
		if err != nil {
			return nil, err
		}
		r.Shards, r.Transport, r.Sealed, r.Microseconds = ranks.Len(), transport, sealed, seconds*1e6
		r.LinkRate = float64(2*(ranks.Len()-1)*r.Bytes) / float64(ranks.Len()) / seconds
	}
	return sums, nil
}

func describeLinks(g *collective.Group, ranks op.Range) (_ collective.Transport, sealed bool) {
	var names []string
	for peer := range ranks.End {
		if peer != g.Rank() {
			link := g.Describe(peer)
			names, sealed = append(names, string(link.Transport)), sealed || link.Sealed
		}
	}
	slices.Sort(names)
	return collective.Transport(strings.Join(slices.Compact(names), "+")), sealed
}

// timeSum returns the median seconds. A sample is the mean of a run of sums, back to back, since in one alone the rank
// that comes last does not wait. A run starts on fresh data, and ends before that overflows. peers/all_reduce.c does the same.
func timeSum(g *collective.Group, ranks op.Range, bytes int, enough time.Duration) (float64, error) {
	const fewestSamples = 3
	data, run, width := make([]float32, bytes/4), 16, shape1B.Hidden
	if bytes > 64<<10 {
		run = 2
	}
	if len(data)%width != 0 {
		width = len(data)
	}
	var samples []time.Duration
	own, all := []int64{0}, make([]int64, ranks.Len())
	for began := time.Now(); ; {
		for i := range data {
			data[i] = float32(1 + i%251)
		}
		// This lines the ranks up. Each says what it will sum, or 0 if it has had enough.
		if own[0] = int64(bytes); len(samples) >= fewestSamples && time.Since(began) > enough {
			own[0] = 0
		}
		if err := g.Gather(ranks, op.Bytes(own), op.Bytes(all)); err != nil {
			return 0, err
		} else if slices.Contains(all, 0) {
			return median(samples).Seconds() / float64(run), nil
		} else if slices.Min(all) != slices.Max(all) {
			return 0, errors.New("the ranks were asked for different sums; give all the same flags")
		}
		start := time.Now()
		for range run {
			if err := g.Sum(ranks, data, width, op.F32); err != nil {
				return 0, err
			}
		}
		samples = append(samples, time.Since(start))
	}
}
