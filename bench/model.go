package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"exoc/csrc/cpu"
	"exoc/engine/model"
	"exoc/engine/native"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// shape1B is Llama 3.2 1B's.
var shape1B = model.Config{
	Type: "llama", Layers: 16, Hidden: 2048, Inner: 8192, Heads: 32, KVHeads: 8, Vocabulary: 128256,
	Context: 131072, Epsilon: 1e-5, Rope: nn.RopeConfig{Theta: 500000},
}

// Settings describe a benchmark of a whole model.
type Settings struct {
	// Model is as for native.Load. If empty, it is the 1B shape with random weights: 4 bits, or as Options.Quantize says.
	Model   string
	Options native.Options
	// Each of Batch sequences holds Depth tokens before the timing starts, and then takes Tokens more.
	Tokens, Depth, Batch int
	Sampling             op.Sampling
}

// Result is the speed of a whole model.
type Result struct {
	Model  string `json:"model"`
	Shards int    `json:"shards"`
	Tokens int    `json:"tokens"`
	Depth  int    `json:"depth"`
	Batch  int    `json:"batch"`
	// Rate is tokens a second, for all sequences together.
	Rate float64 `json:"tok_s"`
	// LimitFraction is BandwidthFraction for decode, and PeakFraction for prefill.
	LimitFraction     float64 `json:"limit_fraction"`
	BandwidthFraction float64 `json:"bandwidth_fraction"`
	PeakFraction      float64 `json:"peak_fraction"`
	Machine           Machine `json:"machine"`
}

// Decode times the generation of tokens, one for each sequence in a step, sampling included.
func Decode(ctx context.Context, s Settings) (Result, error) {
	result, err := timeModel(ctx, s, func(r *run) error {
		for range s.Tokens {
			if err := r.extend(ctx, 1); err != nil {
				return err
			}
		}
		return nil
	})
	result.LimitFraction = result.BandwidthFraction
	return result, err
}

// Prefill times the reading of prompts, up to their first sampled token.
func Prefill(ctx context.Context, s Settings) (Result, error) {
	result, err := timeModel(ctx, s, func(r *run) error {
		for _, q := range r.sequences {
			q.Prompt += s.Tokens
		}
		return r.extend(ctx, s.Tokens)
	})
	result.LimitFraction = result.PeakFraction
	return result, err
}

// warmUpSteps wake the threads and touch the buffers.
const warmUpSteps = 2

func (s *Settings) complete() (err error) {
	const mostTokens = 1 << 23
	if s.Tokens < 1 || s.Batch < 1 || s.Depth < 0 || max(s.Tokens, s.Depth) > mostTokens {
		return fmt.Errorf("cannot time %d tokens at depth %d in a batch of %d; tokens and batch start at 1, depth at 0, and none passes %d",
			s.Tokens, s.Depth, s.Batch, mostTokens)
	}
	s.Options.Sequences, s.Options.Context = s.Batch, cmp.Or(s.Options.Context, s.Depth+s.Tokens)
	if s.Options, err = s.Options.Complete(); err == nil && s.Depth > s.Options.Context-s.Tokens {
		err = fmt.Errorf("%d tokens at depth %d do not fit a context of %d; raise it or leave it out", s.Tokens, s.Depth, s.Options.Context)
	}
	return cmp.Or(err, s.Sampling.Check())
}

func (s *Settings) load(ctx context.Context) (*native.Loaded, string, error) {
	if s.Model != "" {
		loaded, err := native.LoadEngine(ctx, s.Model, s.Options)
		return loaded, s.Model, err
	}
	options, name := s.Options, "Q4_0"
	if options.Quantize == "q8" {
		name = "Q8_0"
	}
	options.Quantize = ""
	loaded, err := native.LoadRandom(ctx, shape1B, formatNamed(name), options)
	return loaded, "Llama 3.2 1B's shape, random " + name, err
}

func timeModel(ctx context.Context, s Settings, timed func(*run) error) (Result, error) {
	if err := s.complete(); err != nil {
		return Result{}, err
	}
	result := Result{Shards: s.Options.Shards, Tokens: s.Tokens, Depth: s.Depth, Batch: s.Batch}
	device, err := cpu.New(s.Options.Threads, s.Options.InstructionSet)
	if err != nil {
		return Result{}, err
	}
	if err := result.Machine.measure(device); err != nil {
		return Result{}, err
	}
	r := &run{random: rand.New(rand.NewPCG(1, 2))}
	if r.model, result.Model, err = s.load(ctx); err != nil {
		return Result{}, err
	}
	if err = r.prepare(ctx, s); err == nil {
		err = timed(r)
	}
	if err := errors.Join(err, r.model.Close()); err != nil {
		return Result{}, err
	}
	if err := result.Machine.measure(device); err != nil {
		return Result{}, err
	}
	result.Rate = float64(s.Tokens*s.Batch) / r.elapsed.Seconds()
	result.BandwidthFraction, result.PeakFraction = r.work.bandwidthShare(result.Machine, r.elapsed), r.work.peakShare(result.Machine, r.elapsed)
	return result, nil
}

// run is a batch of sequences of random tokens, with the time and the work that they have taken.
type run struct {
	model     *native.Loaded
	sequences []*schedule.Sequence
	random    *rand.Rand
	elapsed   time.Duration
	work      work
}

func (r *run) prepare(ctx context.Context, s Settings) error {
	for range s.Batch {
		r.sequences = append(r.sequences, &schedule.Sequence{Sampling: s.Sampling, Report: -1, Prompt: s.Depth})
	}
	if err := r.extend(ctx, s.Depth); err != nil {
		return err
	}
	for range warmUpSteps {
		if err := r.extend(ctx, 1); err != nil {
			return err
		}
		for _, q := range r.sequences {
			r.model.Keep(q, s.Depth)
		}
	}
	r.elapsed, r.work = 0, work{}
	return nil
}

// extend gives each sequence more tokens, and runs until each has sampled the next.
func (r *run) extend(ctx context.Context, tokens int) error {
	for _, q := range r.sequences {
		for range tokens {
			q.Tokens = append(q.Tokens, r.random.Int32N(int32(r.model.Vocabulary())))
		}
		q.DrawFrom = len(q.Tokens) - 1
	}
	for left := tokens * len(r.sequences); left > 0; {
		spans := make([]op.Span, len(r.sequences))
		for i, q := range r.sequences {
			spans[i].Position = int32(q.Computed())
		}
		start := time.Now()
		answers, err := r.model.Step(ctx, r.sequences...)
		if err != nil {
			return err
		}
		r.elapsed += time.Since(start)
		for i, q := range r.sequences {
			spans[i].Rows = int32(q.Computed()) - spans[i].Position
			left -= int(spans[i].Rows)
		}
		for _, p := range r.model.Programs {
			r.work.add(p, r.model.Limits().KV, spans, len(answers))
		}
	}
	return nil
}
