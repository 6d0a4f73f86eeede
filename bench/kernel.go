package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"exoc/engine/native"
	"exoc/engine/native/gpus"
	"exoc/engine/op"
)

// KernelResult is the speed of one kernel. The fractions are 0 for kernels that neither limit describes.
type KernelResult struct {
	Name              string  `json:"name"`
	Microseconds      float64 `json:"us"`
	BandwidthFraction float64 `json:"bandwidth_fraction"`
	PeakFraction      float64 `json:"peak_fraction"`
}

// Kernels times the kernels under a name such as "product" or "product/q4_0/8", or all for an empty one.
func Kernels(ctx context.Context, name string, o native.Options) (results []KernelResult, m Machine, err error) {
	if o, err = o.Complete(); err != nil {
		return nil, m, err
	} else if o.Shards > 1 {
		return nil, m, errors.New("a kernel is timed on one device; name only one")
	}
	seats, err := o.Seats(ctx, gpus.CommonTrials(), nil)
	if err != nil {
		return nil, m, err
	}
	var kinds []string
	chosen := slices.DeleteFunc(harnesses(seats[0].BeyondCache()), func(h harness) bool {
		kinds = append(kinds, strings.Split(h.name, "/")[0])
		return name != "" && !strings.HasPrefix(h.name+"/", strings.ToLower(name)+"/")
	})
	if len(chosen) == 0 {
		slices.Sort(kinds)
		return nil, m, fmt.Errorf("there is no kernel %q; name one of %s, or a line that they print", name, strings.Join(slices.Compact(kinds), ", "))
	}
	device, err := seats[0].Open()
	if err == nil {
		err = m.measure(seats[0])
	}
	times, works := make([]time.Duration, len(chosen)), make([]work, len(chosen))
	for i := 0; i < len(chosen) && err == nil; i++ {
		times[i], works[i], err = chosen[i].time(ctx, device)
	}
	if err == nil {
		err = m.measure(seats[0])
	}
	if err != nil {
		return nil, m, err
	}
	for i, h := range chosen {
		each := times[i].Seconds() * 1e6 / float64(h.copies)
		results = append(results, KernelResult{h.name, each, works[i].bandwidthShare(m, times[i]), works[i].peakShare(m, times[i])})
	}
	return results, m, nil
}

func (h harness) time(ctx context.Context, device op.Device) (each time.Duration, w work, err error) {
	program, inputs := h.build(), newFeed(h.picks)
	run := program.PageRun()
	pages, piece := run*op.CeilDiv(h.depth+h.rows, run*op.PageSize), run*op.PageSize
	limits := op.Limits{Rows: max(h.rows, piece), Draws: 1, Context: pages * op.PageSize, Pages: pages, Slots: 1, KV: op.F16, PageRun: run}
	if h.q8 {
		limits.KV = op.Q8
	}
	runner, err := device.Load(ctx, program, limits, inputs)
	if err != nil {
		return 0, w, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()

	for shelf, floats := range program.Shelves {
		if err := runner.(op.Shelved).Write(shelf, 0, normals(floats)); err != nil {
			return 0, w, err
		}
	}
	step := op.Step{Spans: []op.Span{{Position: int32(h.depth), Rows: int32(h.rows)}}, Masks: h.Mask, Biases: h.Biases}
	if h.rows == prefillRows {
		step.Spans[0].Prompt = int32(limits.Context)
	}
	for page := range int32(pages) {
		step.Pages = append(step.Pages, page)
	}
	inputs.filling = true
	for first := 0; first < pages && h.depth > 0; first += run {
		// As the first pages of a sequence, each run is filled with next to no attention.
		fill := op.Step{Tokens: make([]int32, piece), Spans: []op.Span{{Rows: int32(piece)}}, Pages: step.Pages[first:][:run]}
		if _, err := runner.Run(&fill); err != nil || ctx.Err() != nil {
			return 0, w, errors.Join(err, context.Cause(ctx))
		}
	}
	inputs.filling, step.Pages = false, step.Pages[:step.Spans[0].Pages()]
	for range h.rows {
		step.Tokens = append(step.Tokens, rand.Int32N(4096))
	}
	var times []time.Duration
	for began := time.Now(); len(times) < 5 || time.Since(began) < 200*time.Millisecond; {
		if h.draw != nil {
			h.draw.Seed++
			step.Draws = append(step.Draws[:0], op.Draw{Sampling: *h.draw, Given: -1, Report: -1, Masked: h.Mask != nil, Biases: int32(len(h.Biases))})
		}
		start := time.Now()
		if _, err := runner.Run(&step); err != nil || ctx.Err() != nil {
			return 0, w, errors.Join(err, context.Cause(ctx))
		}
		times = append(times, time.Since(start))
	}
	w.add(program, limits.KV, step.Spans, len(step.Draws))
	return median(times), w, nil
}
