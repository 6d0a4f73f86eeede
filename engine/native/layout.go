package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine/draft"
	"exoc/engine/model"
	"exoc/engine/native/gpus"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Matrices up to these sizes are read by every rank, which is quicker than one more exchange.
const repeatedNear, repeatedFar = 256 << 10, 4 << 20

// layout is how a model lies on its ranks.
type layout struct {
	plan     nn.Plan
	programs []*op.Program
	seats    []Seat
	limits   op.Limits
	// drafter, if set, is beside rank 0. crowdedOut is the default one, if it is left out for lack of room.
	drafter, crowdedOut *draft.Recipe
	trails              int // of the slots
	// exchanges and reads are the times for a token by which the split was chosen, if it was.
	exchanges, reads time.Duration
}

// split names what the ranks of a stage share out, or is "pipeline" if each is alone.
func (l layout) split() string {
	switch {
	case slices.ContainsFunc(l.programs, (*op.Program).SplitsContext):
		return splitContext
	case len(l.plan) > 1 && len(l.plan) == len(l.programs):
		return splitPipeline
	}
	return splitTensor
}

// explain logs what the options do not say.
func (l layout) explain(log *zerolog.Logger, o Options, modelContext int) {
	if l.reads > 0 {
		log.Info().Str("split", l.split()).Int("stages", len(l.plan)).Stringer("exchanges", l.exchanges.Round(time.Microsecond)).
			Stringer("weight_reads", l.reads.Round(time.Microsecond)).Msg("chose the split by what a token would cost a tensor rank")
	}
	if o.Split == splitContext && l.split() != splitContext {
		log.Info().Msg("the context is not split, since this model's cache can be divided among the shards without that")
	}
	if l.crowdedOut != nil {
		log.Info().Msgf("only lookup guesses ahead, since memory has no room for the drafter %s beside the model and its context", l.crowdedOut.Name)
	}
	if o.Context+o.Cache == 0 && l.limits.Context < modelContext {
		log.Info().Int("context", l.limits.Context).Int("model_context", modelContext).Msg("memory limits the context")
	}
}

// seater is Options.Seats, or its like for ranks that a launcher started.
type seater func(ctx context.Context, trials []gpus.Trial, accept func([]Seat) error) ([]Seat, error)

// premises are the ranks' machines.
type premises struct {
	// free has each one's bytes, by its lowest rank.
	free    map[int]int64
	network network
}

// learn fills them in, and returns how to seat the ranks.
func (p *premises) learn(ctx context.Context, m subject, o Options) (_ seater, err error) {
	if p.free = map[int]int64{}; o.Launch != nil {
		return o.Launch.interview(ctx, m, o, p)
	}
	p.free[0], err = o.Room()
	return o.Seats, err
}

// planner finds a model's layout.
type planner struct {
	premises
	o Options
	// source is for rank 0, and others for the rest.
	source, others weights.Source
	m              *model.Model
	drafter        *draft.Recipe // or nil
	recorded       map[string][]*op.Program
}

func newPlanner(source weights.Source, m *model.Model, o Options, drafter *draft.Recipe) *planner {
	return &planner{o: o, source: source, others: source, m: m, drafter: drafter, premises: premises{free: map[int]int64{}}, recorded: map[string][]*op.Program{}}
}

func record(source weights.Source, m *model.Model, r weights.Rounding, plan nn.Plan, rank int) (*op.Program, error) {
	return m.Record(weights.Quantize(source, r), plan, rank)
}

func (p *planner) record(plan nn.Plan) (programs []*op.Program, err error) {
	p.m.Taps = tapsOf(p.drafter)
	key := fmt.Sprint(plan, p.m.Taps)
	if p.recorded[key] == nil {
		programs = make([]*op.Program, plan.Size())
		for rank, source := 0, p.source; rank < len(programs); rank, source = rank+1, p.others {
			if programs[rank], err = record(source, p.m, p.o.rounding(), plan, rank); err != nil {
				return nil, err
			}
		}
		p.recorded[key] = programs
	}
	return p.recorded[key], nil
}

// lay learns what the ranks have, and settles on it.
func (p *planner) lay(ctx context.Context) (layout, error) {
	if p.o.Pipelines > 1 {
		return layout{}, errors.New("two pipelines are for an image model's two prompts; leave them out")
	}
	seat, err := p.learn(ctx, opened{source: p.source, Model: p.m}, p.o)
	if err != nil {
		return layout{}, err
	}
	return p.settle(ctx, seat)
}

// settle finds seats, and a layout that fits them. With ErrNoRoom it returns the last that it tried.
// A card is checked for the programs, which in turn depend on the seats, so the first programs are a guess.
func (p *planner) settle(ctx context.Context, seat seater) (l layout, err error) {
	guess := make([]Seat, p.o.Shards)
	checked, err := p.record(p.plan(guess, p.o.stages(guess), p.o.Split == splitContext))
	for checked = withDrafter(checked, p.drafter); err == nil; {
		trials := gpus.TrialsOf(p.o.kvType(), checked...)
		_, err = seat(ctx, trials, func(seats []Seat) (err error) {
			l, err = p.accommodate(seats)
			return err
		})
		if checked = slices.Concat(checked, l.programs); allOnCPU(l.seats) || len(gpus.TrialsOf(p.o.kvType(), checked...)) == len(trials) {
			break
		}
	}
	return l, err
}

// accommodate is arrange, but a drafter that nobody asked for must not cost the model its place, or a useful context.
func (p *planner) accommodate(seats []Seat) (layout, error) {
	l, err := p.arrange(seats)
	if p.drafter == nil || p.o.Draft != auto || err == nil && l.limits.Context >= min(p.m.Context, roomyTokens) {
		return l, err
	}
	alone := *p
	alone.drafter = nil
	other, otherErr := alone.arrange(seats)
	if err == nil && (otherErr != nil || other.limits.Context <= l.limits.Context) {
		return l, nil
	}
	other.crowdedOut = p.drafter
	return other, otherErr
}

// arrange chooses a split for some seats, and fits it in their memory.
func (p *planner) arrange(seats []Seat) (l layout, err error) {
	stages, chooses := p.o.stages(seats), p.o.Split == auto
	var exchanges, reads time.Duration
	if chooses && p.o.Stages == 0 && apart(seats) {
		programs, err := p.record(p.plan(seats, stages, false))
		if err != nil {
			return l, err
		}
		// On two ranks the splits would break even at equal times, but prompts fare worse than tokens.
		if exchanges, reads = p.network.tokenTimes(programs, seats); 2*exchanges > reads {
			stages = machineRuns(seats)
		}
	}
	// Dealt pools make every window span a pool for each rank, which costs more memory than dealing saves.
	byContext := p.o.Split == splitContext || chooses && allOnCPU(seats) && !apart(seats) && !p.m.Pools()
	l, err = p.try(seats, stages, byContext)
	if cramped := err == nil && p.o.Context+p.o.Cache == 0 && l.limits.Context < p.m.Context; chooses && !byContext && (cramped || errors.Is(err, ErrNoRoom)) {
		if other, otherErr := p.try(seats, stages, true); otherErr == nil && other.limits.Context > l.limits.Context {
			l, err = other, nil
		}
	}
	l.exchanges, l.reads = exchanges, reads
	return l, err
}

func (p *planner) try(seats []Seat, stages []op.Range, byContext bool) (l layout, err error) {
	l = layout{plan: p.plan(seats, stages, byContext), seats: seats, drafter: p.drafter}
	if p.o.Payload == "bf16" && !slices.ContainsFunc(l.plan, func(s nn.Stage) bool { return s.Payload == op.BF16 }) {
		if !apart(seats) {
			return l, errPayloadHere
		}
		return l, fmt.Errorf("%w, and the slowest here measures %.1f Gb/s; use f32", errPayload, p.network.slowest(seats, op.Range{End: len(seats)})*8/1e9)
	}
	if l.programs, err = p.record(l.plan); err == nil {
		overlap := slices.ContainsFunc(stages, func(r op.Range) bool { return apart(seats[r.Start:r.End]) })
		err = l.fit(p.m.Context, p.o, p.free, overlap)
	}
	return l, err
}

// plan makes a stage of each run of ranks, with layers by the sum of their shares.
func (p *planner) plan(seats []Seat, stages []op.Range, byContext bool) nn.Plan {
	plan := nn.PipelinePlan(p.m.Layers, stageShares(p.o.Shares, stages))
	for i, r := range stages {
		s, own := &plan[i], seats[r.Start:r.End]
		reach := op.Range{Start: r.Start, End: stages[min(i+1, len(stages)-1)].End} // it sends to the next stage
		if s.Payload = op.F32; p.o.Payload == "bf16" && p.network.slowest(seats, reach) <= slowLink {
			s.Payload = op.BF16
		}
		if r.Len() == 1 {
			continue
		}
		s.Shares, s.Context, s.Repeat = p.o.Shares[r.Start:r.End], byContext, repeatedFar
		s.Unlike = slices.ContainsFunc(own, func(s Seat) bool { return s.arithmetic() != own[0].arithmetic() })
		if allOnCPU(own) && !apart(own) {
			s.Repeat = repeatedNear
		}
	}
	return plan
}

func stageShares(shares []float64, stages []op.Range) []float64 {
	sums := make([]float64, len(stages))
	for i, r := range stages {
		for _, share := range shares[r.Start:r.End] {
			sums[i] += share
		}
	}
	return sums
}

// stages returns the ranks of each stage that the options ask for. Cuts fall between machines if there are just that many.
func (o Options) stages(seats []Seat) (stages []op.Range) {
	count := max(o.Stages, 1)
	if o.Split == splitPipeline {
		count = len(seats)
	}
	if runs := machineRuns(seats); len(runs) == count {
		return runs
	}
	for i := range count {
		stages = append(stages, op.Range{Start: op.CeilDiv(i*len(seats), count), End: op.CeilDiv((i+1)*len(seats), count)})
	}
	return stages
}

// machineRuns cuts the ranks wherever the machine changes.
func machineRuns(seats []Seat) (runs []op.Range) {
	for rank, s := range seats {
		if rank == 0 || s.Machine != seats[rank-1].Machine {
			runs = append(runs, op.Range{Start: rank})
		}
		runs[len(runs)-1].End = rank + 1
	}
	return runs
}

func apart(seats []Seat) bool { return len(machineRuns(seats)) > 1 }

func allOnCPU(seats []Seat) bool {
	return !slices.ContainsFunc(seats, func(s Seat) bool { return !s.onCPU() })
}
