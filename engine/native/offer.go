package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"exoc/collective"
	"exoc/csrc/cpu"
	"exoc/engine/native/gpus"
)

// offer is what a launched rank tells rank 0 of itself, which a parent knows of its children without asking.
type offer struct {
	Version, Model string
	// Settings are the options that rank 0 applies to all.
	Settings map[string]string
	Traces   bool
	Free     int64
	// Ranks of one machine share cores, and GPUs, if they see the same ones.
	Cores, Cards string
	Links        []collective.LinkInfo
}

func (l *Launch) offer(m subject, o Options) (f offer, err error) {
	f = offer{Version: version(), Traces: o.Trace != "", Cores: allowedCores(), Cards: os.Getenv("CUDA_VISIBLE_DEVICES"), Settings: map[string]string{}}
	draft := o.Draft
	if !slices.Contains(draftModes, draft) {
		draft = "a model" // which only rank 0 opens
	}
	for name, value := range map[string]any{
		"shares": o.Shares, "split": o.Split, "stages": o.Stages, "pipelines": o.Pipelines, "payload": o.Payload, "KV type": o.KV,
		"quantization": o.Quantize, "quantization of shared experts": cmp.Or(o.QuantizeShared, "left out"), "unquantized modules": fmt.Sprint(o.QuantizeIgnore),
		"context": o.Context, "chunk": o.Chunk, "batch": o.Sequences, "cache": o.Cache, "draft": draft, "draft depth": o.DraftDepth,
	} {
		if f.Settings[name] = fmt.Sprint(value); value == 0 {
			f.Settings[name] = "left out"
		}
	}
	f.Links = make([]collective.LinkInfo, l.size)
	for peer := range f.Links {
		if peer != l.rank {
			f.Links[peer] = l.party.Group().Describe(peer)
		}
	}
	if !l.vouched {
		f.Model, err = m.fingerprint()
	}
	if err == nil {
		f.Free, err = o.Room()
	}
	return f, err
}

// agrees returns an error unless a rank can work with rank 0.
func (f offer) agrees(rank int, first offer) error {
	differs := func(what, value, want, advice string) error {
		if value == want {
			return nil
		}
		return fmt.Errorf("rank %d differs in its %s: %s, where rank 0 has %s; %s", rank, what, value, want, advice)
	}
	err := cmp.Or(differs("version", f.Version, first.Version, "install the same exoc on every machine"),
		differs("model", f.Model, first.Model, "give every rank the same model, in the same format and revision"))
	for _, name := range slices.Sorted(maps.Keys(first.Settings)) {
		err = cmp.Or(err, differs(name, f.Settings[name], first.Settings[name], "give every rank the same command"))
	}
	if err == nil && f.Traces && !first.Traces {
		err = fmt.Errorf("rank %d asks for a trace, which only rank 0 can write; ask there", rank)
	}
	return err
}

// interview hears every rank's offer, and returns how to seat them.
func (l *Launch) interview(ctx context.Context, m subject, o Options, p *premises) (seater, error) {
	offers := make([]offer, l.size)
	var err error
	if offers[0], err = l.offer(m, o); err != nil {
		return nil, err
	}
	for rank := range offers {
		f := &offers[rank]
		if rank > 0 {
			err = l.party.Hear(ctx, rank, f)
		}
		if err = cmp.Or(err, f.agrees(rank, offers[0])); err != nil {
			return nil, err
		}
		machine := l.party.Machine(rank)
		if free, known := p.free[machine]; l.vouched { // each has been given its own part
			p.free[machine] += f.Free
		} else if !known || f.Free < free {
			p.free[machine] = f.Free
		}
		p.network = append(p.network, f.Links)
	}
	for rank, link := range offers[0].Links[1:] {
		zerolog.Ctx(ctx).Debug().Int("rank", rank+1).Str("transport", string(link.Transport)).Bool("sealed", link.Sealed).
			Stringer("latency", link.Latency).Str("bandwidth", fmt.Sprintf("%.2f Gb/s", link.Bandwidth*8/1e9)).Msg("linked")
	}
	return func(ctx context.Context, trials []gpus.Trial, accept func([]Seat) error) ([]Seat, error) {
		seats, err := l.seats(ctx, o, offers, trials)
		if err != nil {
			return nil, err
		} else if err = accept(seats); errors.Is(err, ErrNoRoom) && o.Device == auto && !allOnCPU(seats) {
			err = fmt.Errorf("%w, or the device cpu", err)
		}
		return seats, err
	}, nil
}

// seating asks a rank to find its own seat. It lists the ranks that share its machine, its cores and its GPUs.
type seating struct {
	Trials                []gpus.Trial
	Machine, Cores, Cards []int
}

func (l *Launch) seats(ctx context.Context, o Options, offers []offer, trials []gpus.Trial) (seats []Seat, err error) {
	var s seating
	for rank, f := range slices.Backward(offers) {
		s = seating{Trials: trials}
		for peer, other := range offers {
			if l.party.Machine(peer) != l.party.Machine(rank) {
				continue
			}
			if s.Machine = append(s.Machine, peer); other.Cores == f.Cores {
				s.Cores = append(s.Cores, peer)
			}
			if other.Cards == f.Cards {
				s.Cards = append(s.Cards, peer)
			}
		}
		if rank > 0 && err == nil {
			err = l.party.Tell(rank, order{Seating: &s})
		}
	}
	if seats = make([]Seat, l.size); err == nil {
		seats[0], err = s.seat(ctx, o, 0)
	}
	for rank := 1; rank < l.size && err == nil; rank++ {
		err = l.party.Hear(ctx, rank, &seats[rank])
	}
	return seats, err
}

// seat deals a rank its part of the threads, and its turn among the cards.
func (s seating) seat(ctx context.Context, o Options, rank int) (Seat, error) {
	threads := threadsOf(DefaultThreads(), len(s.Cores), slices.Index(s.Cores, rank))
	if o.Threads > 0 {
		threads = threadsOf(o.Threads, len(s.Machine), slices.Index(s.Machine, rank))
		if cores := runtime.NumCPU(); threads > cores {
			zerolog.Ctx(ctx).Warn().Msgf("rank %d uses %d threads, not %d: more than it has cores would only be slower", rank, cores, threads)
			threads = cores
		}
	}
	local := Options{Shards: len(s.Cards), Device: o.Device, InstructionSet: cmp.Or(o.InstructionSet, cpu.InstructionSets()[0])}
	if kinds := strings.Split(o.Device, ","); len(kinds) > 1 {
		var own []string
		for _, peer := range s.Cards {
			own = append(own, kinds[peer])
		}
		local.Device = strings.Join(own, ",")
	}
	seats, err := local.Seats(ctx, s.Trials, nil)
	if err != nil {
		return Seat{}, err
	}
	seat := seats[slices.Index(s.Cards, rank)]
	seat.Threads, seat.Machine, seat.Cores, seat.Cards = threads, s.Machine[0], s.Cores[0], s.Cards[0]
	if share := physicalCores() / len(s.Machine); seat.onCPU() && o.Threads == 0 && 2*threads <= share {
		zerolog.Ctx(ctx).Info().Msgf("rank %d may use only %d of its machine's %d cores; mpirun --bind-to none, or srun -c, gives it more", rank, threads, physicalCores())
	}
	return seat, nil
}
