package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"exoc/collective"
	"exoc/collective/rdma"
	"exoc/engine/native"
	"exoc/engine/op"
)

// SumSettings say which all-reduces to time.
type SumSettings struct {
	// Shards are threads of this process, on the links that processes use, unless a Launch has ranks that stand for them.
	Shards int
	Launch *native.Launch
	// Transport is "auto" for each.
	Transport string
	// Bytes, if not 0, is the only size.
	Bytes int
	// Algorithm, if set, is the only one: one of collective.Algorithms, or "auto" for the one that the group chooses.
	Algorithm string
}

func (s *SumSettings) complete() error {
	const mostBytes = 256 << 20
	if s.Launch == nil && (s.Shards < 2 || s.Shards > native.MaxShards) {
		return fmt.Errorf("cannot time a collective of %d shards; choose from 2 to %d", s.Shards, native.MaxShards)
	} else if s.Bytes < 0 || s.Bytes > mostBytes || s.Bytes%4 != 0 {
		return fmt.Errorf("cannot sum %d bytes of f32; give a multiple of 4, up to %d", s.Bytes, mostBytes)
	}
	if s.Algorithm = strings.ToLower(s.Algorithm); s.Algorithm != "" && s.Algorithm != auto && !slices.Contains(collective.Algorithms, collective.Algorithm(s.Algorithm)) {
		return fmt.Errorf("there is no algorithm %q; use auto or one of %v", s.Algorithm, collective.Algorithms)
	}
	s.Transport = cmp.Or(strings.ToLower(s.Transport), auto)
	return nil
}

const auto = "auto"

// Collective times sums from a fraction of a decode row up to a long prompt's.
// For each link and size, the algorithm that the group chooses comes first.
func Collective(ctx context.Context, s SumSettings) (results []SumResult, err error) {
	if err := s.complete(); err != nil {
		return nil, err
	} else if s.Launch != nil {
		err = s.Launch.Lend(func(g *collective.Group, ranks int) (err error) {
			results, err = s.timeSums(g, op.Range{End: ranks})
			return err
		})
		return results, err
	}
	transports := []collective.Transport{collective.Transport(s.Transport)}
	if s.Transport == auto {
		transports = []collective.Transport{collective.SharedMemory, collective.TCP}
		if _, err := rdma.Devices(); !errors.Is(err, rdma.ErrAbsent) {
			transports = append(transports, collective.RDMA)
		}
	}
	for _, t := range transports {
		for _, sealed := range []bool{false, true} {
			if sealed && t != collective.TCP {
				continue
			}
			more, err := s.timeThreads(ctx, t, sealed)
			if err != nil && t == collective.RDMA && len(transports) > 1 && ctx.Err() == nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("leaving out RDMA")
			} else if err != nil {
				return nil, err
			}
			results = append(results, more...)
		}
	}
	return results, nil
}

func (s SumSettings) timeThreads(ctx context.Context, t collective.Transport, sealed bool) (_ []SumResult, err error) {
	ranks := s.Shards
	links, err := collective.Wire(ranks, t)
	if err != nil {
		return nil, err
	}
	for a := 0; sealed && a < ranks; a++ {
		for b := range a {
			secret := make([]byte, collective.SecretBytes)
			_, _ = rand.Read(secret) // it never fails
			links[a][b].Secret, links[b][a].Secret = secret, secret
		}
	}
	results := make([][]SumResult, ranks)
	groups := make([]*collective.Group, ranks)
	all, ctx := errgroup.WithContext(ctx)
	for rank := range ranks {
		all.Go(func() (err error) {
			g, err := collective.Open(rank, links[rank], collective.Options{Timeout: time.Minute, Crowded: ranks > runtime.NumCPU(), NeedRDMA: true})
			if err != nil {
				return err
			}
			groups[rank] = g
			defer context.AfterFunc(ctx, func() { g.Abort(context.Cause(ctx)) })()
			if err = g.Form(); err == nil {
				results[rank], err = s.timeSums(g, op.Range{End: ranks})
			}
			return err
		})
	}
	err = all.Wait() // before any closes, so that the first error is the cause
	for _, g := range groups {
		if g != nil {
			err = cmp.Or(err, g.Close())
		}
	}
	return results[0], err
}
