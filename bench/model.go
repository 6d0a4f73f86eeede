package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"exoc/engine/draft"
	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// Settings describe a benchmark of a whole model.
type Settings struct {
	// Model is as for native.Load. Without one the weights are random, in a Shape, which is "1B", "8B" or what
	// hub.Config takes, and in a Format such as "BF16". The defaults are 1B, and Q4_0 or what Options.Quantize says.
	// A Model only gives its shape if it has no weights, or with a Format or Layers.
	Model, Shape, Format string
	// Layers, if not 0, keeps only so many of a shape's.
	Layers  int
	Options native.Options
	// Each of Batch sequences holds Depth tokens before the timing starts, and then takes Tokens more.
	Tokens, Depth, Batch int
	Sampling             op.Sampling
	// Rows, for Decode, has it time Tokens steps of one sequence with each of these counts of rows, as if it checked guesses.
	Rows []int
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
	// Rows is set if the settings have them. The figures above are then those of the first, with each row as a token.
	Rows []RowCost `json:"rows,omitempty"`
}

// Decode times the generation of tokens, one for each sequence in a step, sampling included.
func Decode(ctx context.Context, s Settings) (Result, error) {
	result, err := timeModel(ctx, s, false, func(r *run) error {
		if len(s.Rows) > 0 {
			return r.timeRows(ctx, s)
		}
		return r.decode(ctx, s)
	})
	result.LimitFraction = result.BandwidthFraction
	return result, err
}

// Prefill times the reading of prompts, up to their first sampled token.
func Prefill(ctx context.Context, s Settings) (Result, error) {
	result, err := timeModel(ctx, s, true, func(r *run) error {
		for _, q := range r.sequences {
			q.Prompt += s.Tokens
		}
		r.give(s.Tokens)
		return r.finish(ctx)
	})
	result.LimitFraction = result.PeakFraction
	return result, err
}

func (s *Settings) complete() (err error) {
	const mostTokens = 1 << 23
	if s.Tokens < 1 || s.Batch < 1 || s.Depth < 0 || max(s.Tokens, s.Depth) > mostTokens {
		return fmt.Errorf("cannot time %d tokens at depth %d in a batch of %d; tokens and batch start at 1, depth at 0, and none passes %d",
			s.Tokens, s.Depth, s.Batch, mostTokens)
	}
	beyond, sequences := s.Tokens, s.Batch
	if len(s.Rows) > 0 {
		if beyond = slices.Max(s.Rows); slices.Min(s.Rows) < 1 || beyond > 1+draft.MaxDepth || s.Batch > 1 {
			return fmt.Errorf("cannot time steps of %v rows in a batch of %d; they are of one sequence, with 1 to %d rows", s.Rows, s.Batch, 1+draft.MaxDepth)
		}
		sequences = beyond // a recurrent state is kept for each row
	}
	s.Options.Sequences, s.Options.Context = sequences, cmp.Or(s.Options.Context, s.Depth+beyond)
	s.Options.Cache = s.Batch * op.PageSize * op.CeilDiv(s.Options.Context, op.PageSize)
	if s.Options, err = s.Options.Complete(); err == nil && s.Depth > s.Options.Context-beyond {
		err = fmt.Errorf("%d tokens at depth %d do not fit a context of %d; raise it or leave it out", beyond, s.Depth, s.Options.Context)
	}
	return cmp.Or(err, s.Sampling.Check())
}

func timeModel(ctx context.Context, s Settings, reads bool, timed func(*run) error) (result Result, err error) {
	if err := s.complete(); err != nil {
		return Result{}, err
	}
	result = Result{Shards: s.Options.Shards, Tokens: s.Tokens, Depth: s.Depth, Batch: s.Batch}
	r := &run{random: rand.New(rand.NewPCG(1, 2))}
	if r.model, result.Model, err = s.load(ctx); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, r.model.Close()) }()
	measure := func() error { return result.Machine.measureShared(r.model.Seats, r.model.Options.Threads) }
	for _, phase := range []func() error{measure, func() error { return r.prepare(ctx, s, reads) }, func() error { return timed(r) }, measure} {
		if err := phase(); err != nil {
			return Result{}, err
		}
	}
	if result.Rows = r.rowCosts(s, result.Machine); result.Rows != nil {
		first := result.Rows[0]
		result.Rate, result.BandwidthFraction, result.PeakFraction = 1e3*float64(first.Rows)/first.Milliseconds, first.BandwidthFraction, first.PeakFraction
		return result, nil
	}
	done := r.work(r.steps...)
	result.Rate = float64(s.Tokens*s.Batch) / r.elapsed.Seconds()
	result.BandwidthFraction, result.PeakFraction = done.bandwidthShare(result.Machine, r.elapsed), done.peakShare(result.Machine, r.elapsed)
	return result, nil
}

// run is a batch of sequences, with the steps and the time that their last tokens took.
type run struct {
	model     *native.Loaded
	sequences []*schedule.Sequence
	random    *rand.Rand
	steps     []stepRecord
	elapsed   time.Duration
	rounds    [][]time.Duration // for each of Settings.Rows
}

type stepRecord struct {
	spans []op.Span
	draws int
}

func (r *run) work(steps ...stepRecord) (done work) {
	for _, step := range steps {
		for _, p := range r.model.Programs {
			done.add(p, r.model.Limits().KV, step.spans, step.draws)
		}
	}
	return done
}

func routes(p *op.Program) bool {
	return slices.ContainsFunc(p.Ops, func(o op.Op) bool { _, ok := o.(op.ExpertsIn); return ok })
}

func (r *run) prepare(ctx context.Context, s Settings, reads bool) error {
	// Greedy decoding of nonsense soon repeats a token, whose experts would then stay in the processor's cache.
	if slices.ContainsFunc(r.model.Programs, routes) {
		s.Sampling.PresencePenalty = cmp.Or(s.Sampling.PresencePenalty, 100)
	}
	for range s.Batch {
		r.sequences = append(r.sequences, &schedule.Sequence{Sampling: s.Sampling, Report: -1, Prompt: s.Depth})
	}
	if r.give(s.Depth); s.skips() {
		if err := r.model.Skip(r.sequences...); err != nil {
			return err
		}
	}
	if err := r.finish(ctx); err != nil { // so that a recurrent state can come back to this very depth
		return err
	}
	warmUpRows := 1
	if reads && s.Depth == 0 { // a deeper sequence could not always come back from so far
		warmUpRows = min(s.Tokens, op.CeilDiv(r.model.Limits().Rows, s.Batch))
	}
	for _, rows := range []int{warmUpRows, 1} { // they wake the threads and touch the buffers
		r.give(rows)
		if err := r.finish(ctx); err != nil {
			return err
		}
		for _, q := range r.sequences {
			r.model.Keep(q, s.Depth)
		}
	}
	return nil
}

func (r *run) decode(ctx context.Context, s Settings) error {
	for _, q := range r.sequences {
		q.Limit = s.Depth + s.Tokens + 1
	}
	r.give(1)
	return r.finish(ctx)
}

// give appends random tokens to each sequence.
func (r *run) give(tokens int) {
	for _, q := range r.sequences {
		for range tokens {
			q.Tokens = append(q.Tokens, r.random.Int32N(int32(r.model.Vocabulary())))
		}
		q.DrawFrom = len(q.Tokens) - 1
	}
}

// finish steps until nothing is pending. Each sequence takes its sampled tokens up to its Limit.
// The clock never stops between steps, since a GPU does not.
func (r *run) finish(ctx context.Context) error {
	r.steps = nil
	start := time.Now()
	for slices.ContainsFunc(r.sequences, func(q *schedule.Sequence) bool { return q.Pending() > 0 }) {
		spans := make([]op.Span, len(r.sequences))
		for i, q := range r.sequences {
			spans[i].Position = int32(q.Computed())
		}
		answers, err := r.model.Step(ctx, r.sequences...)
		if err != nil {
			return err
		}
		for i, q := range r.sequences {
			spans[i].Rows = int32(q.Computed()) - spans[i].Position
		}
		for _, a := range answers {
			if q := a.Sequence; len(q.Tokens)+1 < q.Limit {
				q.Tokens = append(q.Tokens, a.Token)
			}
		}
		r.steps = append(r.steps, stepRecord{spans, len(answers)})
	}
	r.elapsed = time.Since(start)
	return nil
}
