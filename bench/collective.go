package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"exoc/collective"
	"exoc/engine/native"
	"exoc/engine/op"
)

// SumResult is the median time of an all-reduce.
type SumResult struct {
	Transport    collective.Transport `json:"transport"`
	Bytes        int                  `json:"bytes"`
	Microseconds float64              `json:"us"`
}

// Collective times sums from a fraction of a decode row up to a prefill chunk. The ranks are threads
// of this process, on the links that processes use. The transport "auto" times each.
func Collective(ctx context.Context, ranks int, transport string) (results []SumResult, err error) {
	if ranks < 2 || ranks > native.MaxShards {
		return nil, fmt.Errorf("cannot time a collective of %d shards; choose from 2 to %d", ranks, native.MaxShards)
	}
	transports := []collective.Transport{collective.Transport(transport)}
	if transport == "auto" {
		transports = []collective.Transport{collective.SharedMemory, collective.TCP}
	}
	for _, t := range transports {
		for _, bytes := range []int{1 << 10, 8 << 10, 64 << 10, 2 << 20} {
			each, err := timeSum(ctx, ranks, t, bytes)
			if err != nil {
				return nil, err
			}
			results = append(results, SumResult{t, bytes, each.Seconds() * 1e6})
		}
	}
	return results, nil
}

func timeSum(ctx context.Context, ranks int, transport collective.Transport, bytes int) (time.Duration, error) {
	links, err := collective.Wire(ranks, transport)
	if err != nil {
		return 0, err
	}
	rounds := min(max(256<<20/bytes/ranks/ranks, 16), 4096)
	times := make([][]time.Duration, ranks)
	all, ctx := errgroup.WithContext(ctx)
	for rank := range ranks {
		all.Go(func() (err error) {
			group, err := collective.Open(rank, links[rank], collective.Options{Timeout: time.Minute})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, group.Close()) }()
			defer context.AfterFunc(ctx, func() { group.Abort(context.Cause(ctx)) })()
			data := make([]float32, bytes/4)
			for i := 0; i < rounds && err == nil; i++ {
				start := time.Now()
				err = group.Sum(op.Range{End: ranks}, data, min(len(data), shape1B.Hidden), op.F32)
				times[rank] = append(times[rank], time.Since(start))
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return 0, err
	}
	return median(slices.Concat(times...)), nil
}
