package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"exoc/csrc/cpu"
	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/engine/native/gpus"
	"exoc/engine/op"
)

const cpuDevice = "cpu"

// Seat is where a rank computes.
type Seat struct {
	// GPU is its card, as far as that passed its checks, or nil on the CPU.
	GPU            *gpus.Verdict
	Threads        int
	InstructionSet string
	// Machine is the lowest rank on its machine. Cores and Cards are the lowest that have the very same of those.
	Machine, Cores, Cards int
}

func (s Seat) onCPU() bool { return s.GPU == nil }

// String names the device, and whose it is if rank 0 has not got it.
func (s Seat) String() string {
	name, owner := cpuDevice, s.Cores
	if s.GPU != nil {
		name, owner = s.GPU.String(), s.Cards
	}
	if owner != 0 {
		name += fmt.Sprint("@", owner)
	}
	return name
}

// arithmetic is the same for seats that round alike.
func (s Seat) arithmetic() string {
	if s.GPU == nil {
		return s.InstructionSet
	}
	features := s.GPU.Features
	features.Fence = false
	return fmt.Sprint(s.GPU.Info.Name, s.GPU.Info.Version, features)
}

// Open returns a *cpu.Device or a *gpu.Device.
func (s Seat) Open() (op.Device, error) {
	host, err := cpu.New(s.Threads, s.InstructionSet)
	if err != nil {
		return nil, err
	} else if s.GPU == nil {
		return host, nil
	}
	device, err := s.GPU.Open(gpu.Options{Features: s.GPU.Features, Host: host, Threads: s.Threads})
	if err != nil {
		return nil, err
	}
	return device, nil
}

// checkDevices puts Options.Device in its plain form.
func checkDevices(list *string, shards int) error {
	kinds := strings.Split(strings.ToLower(*list), ",")
	if len(kinds) == 1 {
		return choose("device", list, slices.Concat([]string{auto, cpuDevice}, gpus.Kinds)...)
	} else if len(kinds) != shards {
		return fmt.Errorf("there are %d devices for %d shards; give one for each, or one for all", len(kinds), shards)
	}
	for i := range kinds {
		if kinds[i] = strings.TrimSpace(kinds[i]); kinds[i] != cpuDevice && !slices.Contains(gpus.Kinds, kinds[i]) {
			return fmt.Errorf("the device %q is not supported in a list; use cpu or %s", kinds[i], strings.Join(gpus.Kinds, " or "))
		}
	}
	*list = strings.Join(kinds, ",")
	return nil
}

// Seats gives each shard of completed options a device that has passed some trials. accept, if set, may refuse
// the seats. With the device "auto" the next kind is then tried, and the log says why.
func (o Options) Seats(ctx context.Context, trials []gpus.Trial, accept func([]Seat) error) (seats []Seat, err error) {
	lists := []string{o.Device}
	if o.Device == auto {
		lists = append(slices.Clone(gpus.Kinds), cpuDevice)
	}
	for i, list := range lists {
		if seats, err = o.seat(ctx, strings.Split(list, ","), trials); err == nil && accept != nil {
			err = accept(seats)
		}
		if err == nil || ctx.Err() != nil || i == len(lists)-1 {
			break
		} else if !errors.Is(err, driver.ErrAbsent) {
			zerolog.Ctx(ctx).Warn().Msgf("not using %s: %v", list, err)
		}
	}
	return seats, err
}

// seat deals the ranks of each kind to its cards in turn.
func (o Options) seat(ctx context.Context, kinds []string, trials []gpus.Trial) ([]Seat, error) {
	seats, taken := make([]Seat, o.Shards), map[string][]*gpus.Verdict{}
	for rank := range seats {
		seats[rank] = Seat{Threads: threadsOf(o.Threads, o.Shards, rank), InstructionSet: o.InstructionSet}
		kind := kinds[rank%len(kinds)]
		if kind == cpuDevice {
			continue
		}
		cards, err := gpus.Cards(kind)
		if err != nil {
			return nil, fmt.Errorf("cannot use the device %s: %w", kind, err)
		}
		if earlier := len(taken[kind]) - len(cards); earlier >= 0 {
			seats[rank].GPU = taken[kind][earlier]
			seats[rank].GPU.Features.Fence = false // a kernel that waits would keep the card from the rank that it waits for
		} else if seats[rank].GPU, err = examine(ctx, cards[len(taken[kind])], trials); err != nil {
			return nil, err
		}
		if taken[kind] = append(taken[kind], seats[rank].GPU); len(taken[kind]) == len(cards)+1 {
			zerolog.Ctx(ctx).Warn().Msgf("there are more shards than %s GPUs (%d), which is slower than one shard for each", kind, len(cards))
		}
	}
	return seats, nil
}

func examine(ctx context.Context, card gpus.Card, trials []gpus.Trial) (*gpus.Verdict, error) {
	const advice = "`exoc doctor` checks again, and its output makes a bug report"
	v, err := card.Examine(ctx, trials, false)
	if errors.Is(err, driver.ErrAbsent) || ctx.Err() != nil {
		return nil, errors.Join(err, context.Cause(ctx))
	} else if err != nil {
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	for _, r := range v.Results {
		if r.Failure != "" {
			zerolog.Ctx(ctx).Warn().Msgf("%s goes a slower way, since it failed the check %q: %s; %s", v.Info.Name, r.Name, r.Failure, advice)
		}
	}
	v.Results = nil
	return &v, nil
}
