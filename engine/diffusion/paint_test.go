package diffusion_test

import (
	"context"
	"errors"
	"fmt"
	"image"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
	"exoc/engine/op/reference"
	"exoc/engine/weights"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shape has the ranks of each stage, for each pipeline.
type shape [][]int

func (s shape) plan(blocks int) (plan diffusion.Plan) {
	for _, stages := range s {
		pipeline := nn.PipelinePlan(blocks, slices.Repeat([]float64{1}, len(stages)))
		for i, ranks := range stages {
			pipeline[i].Shares = slices.Repeat([]float64{1}, ranks)
		}
		plan = append(plan, pipeline)
	}
	return plan
}

var alone = shape{{1}}

// crew runs a model's ranks as goroutines on the reference device.
type crew struct {
	path     string
	shape    shape
	rounding weights.Rounding
	// adjust, if set, changes a rank's studio.
	adjust func(rank int, s *studio.Studio)
	// follows, if set, is the folder of a rank other than 0.
	follows func(rank int) string
}

func (c crew) start(t *testing.T) diffusion.Painter {
	t.Helper()
	m, err := diffusion.Open(c.path, c.rounding)
	must(t, err)
	newStudio := func(rank int) *studio.Studio {
		s := &studio.Studio{Device: reference.Device{}, KV: op.F32, Chunk: 32}
		if c.adjust != nil {
			c.adjust(rank, s)
		}
		return s
	}
	var cancelled atomic.Int32
	var followers sync.WaitGroup
	all := diffusion.Crew{Plan: c.shape.plan(m.Transformer.Blocks()), Cancel: cancelled.Store, Cancelled: cancelled.Load}
	groups := conformance.NewGroups(all.Plan.Flat().Size())
	for rank := 1; rank < len(groups); rank++ {
		own, path := all, c.path
		if own.Group = groups[rank]; c.follows != nil {
			path = c.follows(rank)
		}
		transformer, err := diffusion.OpenTransformer(path, c.rounding)
		must(t, err)
		followers.Go(func() {
			defer transformer.Close()
			defer groups[rank].Close()
			if err := diffusion.Follow(context.Background(), transformer, newStudio(rank), own); !errors.Is(err, conformance.ErrClosed) {
				t.Errorf("rank %d: %v", rank, err)
			}
		})
	}
	if len(groups) > 1 {
		all.Group = groups[0]
	}
	p := diffusion.Lead(m, newStudio(0), all)
	t.Cleanup(func() {
		groups[0].Close()
		followers.Wait()
		must(t, p.Close())
	})
	return p
}

func check(t *testing.T, p diffusion.Painter, c diffusiontest.Case) {
	t.Helper()
	result, err := p.Paint(t.Context(), c.Request, nil)
	must(t, err)
	c.Check(t, result.Picture)
}

func sweep() bool { return os.Getenv("EXOC_SWEEP") != "" }

// slow leaves a test out of the runs that are many times slower.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("the reference device is slow")
	}
	t.Parallel()
}

func TestPicturesAreThoseOfDiffusers(t *testing.T) {
	slow(t)
	plans := map[string][]shape{
		"kontext": {{{4}}}, "edit-2509": {{{1}, {1}}}, "mflux-kontext": {{{1, 1}}}, "mflux-edit-2509": {{{2}}}, "qwen-bands": {{{1, 1}}},
	}
	if sweep() {
		for _, c := range diffusiontest.Exact(t) {
			plans[c.Name] = append(plans[c.Name], alone, shape{{2}, {2}})
			if !strings.Contains(c.Name, "mflux") { // which have few blocks
				plans[c.Name] = append(plans[c.Name], []shape{
					{{2}}, {{3}}, {{4}}, {{1, 1}}, {{1, 1, 1}}, {{1, 1, 1, 1}}, {{2, 2}}, {{1, 3}}, {{3, 1}}, {{1}, {1}}, {{1, 1}, {1, 1}},
				}...)
			}
		}
		plans["kontext-bands"], plans["qwen-bands"] = []shape{{{1, 1, 1}}, {{2, 1, 1}}}, []shape{{{1, 1}}, {{2, 2}}, {{1, 1}, {1, 1}}}
	}
	for name, shapes := range plans {
		c := diffusiontest.Named(t, name)
		for _, s := range shapes {
			t.Run(fmt.Sprint(name, s), func(t *testing.T) {
				t.Parallel()
				check(t, crew{path: c.Path, shape: s}.start(t), c)
			})
		}
	}
}

func TestEventsAndPartialPictures(t *testing.T) {
	slow(t)
	c, partial := diffusiontest.Named(t, "dev"), diffusiontest.Named(t, "dev-partial")
	c.Request.Partials = 1
	var events []string
	result, err := crew{path: c.Path, shape: shape{{1, 1}}}.start(t).Paint(t.Context(), c.Request, func(e diffusion.Event) error {
		if events = append(events, fmt.Sprintf("%s %d/%d", e.Phase, e.Done, e.Steps)); e.Partial != nil {
			events = append(events, "partial")
			partial.Check(t, e.Partial)
		}
		return nil
	})
	must(t, err)
	c.Check(t, result.Picture)
	if want := []string{"encoding 0/3", "denoising 0/3", "denoising 1/3", "denoising 2/3", "partial", "denoising 3/3", "decoding 3/3"}; !slices.Equal(events, want) {
		t.Errorf("the events are %q, want %q", events, want)
	}
}

// watched tells of every step and every load.
type watched struct {
	op.Device
	step, load func()
}

func (w watched) Load(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	if w.load != nil {
		w.load()
	}
	host, err := w.Device.Load(ctx, p, l, g)
	if err != nil || w.step == nil {
		return host, err
	}
	return watchedHost{host.(op.Host), w.step}, nil
}

type watchedHost struct {
	op.Host
	step func()
}

func (w watchedHost) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	guest, err := w.Host.Beside(ctx, p, l, g)
	if err != nil {
		return nil, err
	}
	return watchedGuest{guest.(op.Shelved), w.step}, nil
}

type watchedGuest struct {
	op.Shelved
	step func()
}

func (w watchedGuest) Run(s *op.Step) ([]op.Choice, error) {
	w.step()
	return w.Shelved.Run(s)
}

func TestAJobAfterACancelledOne(t *testing.T) {
	t.Parallel()
	for i, tc := range []struct {
		name  string
		shape shape
	}{{"kontext-bands", shape{{1, 2, 1}}}, {"qwen", shape{{2}, {2}}}, {"schnell", alone}, {"schnell", shape{{3}}}, {"qwen", shape{{1, 1, 1, 1}}}, {"qwen-bands", shape{{1, 1}, {1, 1}}}} {
		if i > 0 && !sweep() {
			continue
		}
		t.Run(fmt.Sprint(tc.name, tc.shape), func(t *testing.T) {
			t.Parallel()
			c := diffusiontest.Named(t, tc.name)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			// The last rank cancels in the middle of the second step.
			var left atomic.Int32
			last := tc.shape.plan(4).Flat().Size() - 1
			p := crew{path: c.Path, shape: tc.shape, adjust: func(rank int, s *studio.Studio) {
				s.Device = watched{Device: s.Device, step: func() {
					if rank == last && left.Add(-1) == 0 {
						cancel()
					}
				}}
			}}.start(t)
			long := c.Request
			long.Steps = diffusion.MaxSteps
			_, err := p.Paint(ctx, long, func(e diffusion.Event) error {
				if e.Done == 1 {
					left.Store(2)
				} else if e.Done > 3 {
					t.Errorf("step %d was taken", e.Done)
				}
				return nil
			})
			if !errors.Is(err, context.Canceled) {
				t.Fatalf("a cancelled job ends with %v", err)
			}
			gone := errors.New("the client is gone")
			if _, err = p.Paint(t.Context(), long, func(e diffusion.Event) error { return map[string]error{diffusion.Denoising: gone}[e.Phase] }); !errors.Is(err, gone) {
				t.Fatalf("a job whose listener fails ends with %v", err)
			}
			check(t, p, c)
		})
	}
}

func weightsOnly(p *op.Program, _ op.Limits) (int64, error) { return p.WeightBytes(), nil }

func TestComponentsLoadInTurn(t *testing.T) {
	slow(t)
	c := diffusiontest.Named(t, "schnell")
	m, err := diffusion.Survey(nil, c.Path, weights.Rounding{})
	must(t, err)
	defer m.Close()
	works, err := m.Works(alone.plan(m.Transformer.Blocks()), 0, c.Request.Size)
	must(t, err)
	var largest, all int64
	for _, w := range works {
		largest, all = max(largest, w.Program.WeightBytes()), all+w.Program.WeightBytes()
	}
	var own *studio.Studio
	loads := 0
	p := crew{path: c.Path, shape: alone, adjust: func(_ int, s *studio.Studio) {
		own, s.Bytes, s.Device = s, weightsOnly, watched{Device: s.Device, load: func() { loads++ }}
	}}.start(t)
	own.Memory = largest - 1
	if _, err := p.Paint(t.Context(), c.Request, nil); !errors.Is(err, studio.ErrNoRoom) || !errors.As(err, new(diffusion.BadRequest)) {
		t.Errorf("with no room for the largest component, the error is %v", err)
	}
	for _, tc := range []struct {
		memory int64
		loads  bool
	}{{largest, true}, {all, true}, {all, false}} {
		own.Memory, loads = tc.memory, 0
		if check(t, p, c); loads > 0 != tc.loads {
			t.Errorf("with %d bytes for weights of %d, %d components were loaded", tc.memory, all, loads)
		}
	}
}

func TestAFollowerWithNoRoomRefusesAJob(t *testing.T) {
	slow(t)
	c := diffusiontest.Named(t, "schnell")
	var full atomic.Bool
	full.Store(true)
	p := crew{path: c.Path, shape: shape{{2}}, adjust: func(rank int, s *studio.Studio) {
		s.Memory, s.Bytes = 1<<30, func(*op.Program, op.Limits) (int64, error) {
			return map[bool]int64{true: 1 << 31}[rank == 1 && full.Load()], nil
		}
	}}.start(t)
	if _, err := p.Paint(t.Context(), c.Request, nil); !errors.As(err, new(diffusion.BadRequest)) || !strings.Contains(err.Error(), "rank 1: not enough memory") {
		t.Errorf("the error is %v", err)
	}
	full.Store(false)
	check(t, p, c)
}

func TestRoundedModel(t *testing.T) {
	slow(t)
	c := diffusiontest.Named(t, "schnell")
	result, err := crew{path: c.Path, shape: shape{{2}}, rounding: weights.Rounding{Format: "q8"}}.start(t).Paint(t.Context(), c.Request, nil)
	must(t, err)
	if psnr := diffusiontest.PSNR(result.Picture, c.Want); psnr < 30 || psnr > 60 {
		t.Errorf("in 8 bits the picture is at %.1f dB; want it near diffusers', and not the same", psnr)
	}
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	painters := map[string]diffusion.Painter{}
	blank := func(width, height int) []*image.RGBA {
		return []*image.RGBA{image.NewRGBA(image.Rect(0, 0, width, height))}
	}
	type request = diffusion.Request
	for _, tc := range []struct {
		model, want string
		request
	}{
		{"FLUX.1-schnell", "prompt is empty", request{Prompt: " \n"}},
		{"FLUX.1-schnell", "shorten it", request{Prompt: strings.Repeat("fox ", 50)}},
		{"FLUX.1-schnell", "takes no guidance", request{Prompt: "a", Guidance: 2}},
		{"FLUX.1-schnell", "no negative prompt", request{Prompt: "a", Negative: "b"}},
		{"FLUX.1-schnell", "does not edit", request{Prompt: "a", Inputs: blank(8, 8)}},
		{"FLUX.1-schnell", "multiples of 8", request{Prompt: "a", Size: image.Pt(20, 16)}},
		{"FLUX.1-schnell", "not known", request{Prompt: "a", Quality: "best"}},
		{"FLUX.1-schnell", "from 0 to 100", request{Prompt: "a", Steps: 101}},
		{"FLUX.1-schnell", "the noise has 3", request{Prompt: "a", Size: image.Pt(8, 8), Noise: make([]float32, 3)}},
		{"Qwen-Image-Edit", "give it one", request{Prompt: "a"}},
		{"Qwen-Image-Edit", "up to 1", request{Prompt: "a", Inputs: slices.Repeat(blank(8, 8), 2)}},
		{"Qwen-Image-Edit", "crop it", request{Prompt: "a", Inputs: blank(90, 10)}},
		{"Qwen-Image-Edit", "does nothing", request{Prompt: "a", Negative: "b", Guidance: 1}},
	} {
		if painters[tc.model] == nil {
			painters[tc.model] = crew{path: diffusiontest.Folder(t, tc.model), shape: alone}.start(t)
		}
		if _, err := painters[tc.model].Paint(t.Context(), tc.request, nil); !errors.As(err, new(diffusion.BadRequest)) || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("the error is %v, want a bad request with %q", err, tc.want)
		}
	}
}
