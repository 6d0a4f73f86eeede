package native

import (
	"context"
	"errors"
	"fmt"
	"image"
	"os"
	"strings"
	"testing"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
)

func loadTinyPainter(t *testing.T, c diffusiontest.Case, o Options) *Painter {
	t.Helper()
	p, err := LoadPainter(t.Context(), c.Path, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p.(*Painter)
}

func checkPicture(t *testing.T, p diffusion.Painter, c diffusiontest.Case) {
	t.Helper()
	result, err := p.Paint(t.Context(), c.Request, nil)
	if err != nil {
		t.Fatal(err)
	}
	c.Check(t, result.Picture)
}

// Each model gets one plan, or with EXOC_SWEEP all.
func TestPicturesOnAnyRanks(t *testing.T) {
	plans := []Options{
		{Shards: 1}, {Shards: 2}, {Shards: 3, Split: splitPipeline}, {Shards: 4, Stages: 2}, {Shards: 4, Split: splitPipeline},
		{Shards: 3, Shares: []float64{3, 1, 2}}, {Shards: 4, Transport: "tcp"}, {Shards: 2, Pipelines: 1},
	}
	for i, c := range diffusiontest.Exact(t) {
		if c.Name == "mflux-edit-2509" { // the CPU rounds the inputs of quantized weights, and guidance magnifies that; package diffusion checks it without
			continue
		}
		for j, o := range plans {
			if j == i%len(plans) && (!testing.Short() || i%4 == 0) || os.Getenv("EXOC_SWEEP") != "" {
				t.Run(fmt.Sprintf("%s/%d on %d", c.Name, j, o.Shards), func(t *testing.T) { checkPicture(t, loadTinyPainter(t, c, o), c) })
			}
		}
	}
}

func TestGuidanceTakesTwoPipelinesOfBands(t *testing.T) {
	c := diffusiontest.Named(t, "qwen-bands")
	p := loadTinyPainter(t, c, Options{Shards: 4, Split: splitPipeline})
	if checkPicture(t, p, c); len(p.Plan) != 2 {
		t.Errorf("the plan is %v", p.Plan)
	}
}

func TestPainterOutlivesACancelledJobButNotARank(t *testing.T) {
	c := diffusiontest.Named(t, "dev")
	p := loadTinyPainter(t, c, Options{Shards: 3, Stages: 2})
	ranks := awaitRanks(t, os.Getpid())
	paintAnd := func(ctx context.Context, act func()) error {
		_, err := p.Paint(ctx, diffusion.Request{Prompt: "a fox", Size: image.Pt(64, 64), Steps: diffusion.MaxSteps}, func(e diffusion.Event) error {
			if e.Done == 1 {
				act()
			}
			return nil
		})
		return err
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := paintAnd(ctx, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled job ends with %v", err)
	}
	checkPicture(t, p, c)
	err := paintAnd(t.Context(), func() { _ = ranks[2].Kill() })
	for _, err := range []error{err, p.Err()} {
		if want := fmt.Sprintf("rank 2 (process %d) died: signal: killed", ranks[2].Pid); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	awaitEnd(t, ranks)
}

func TestComponentsTakeTurnsWhereMemoryIsShort(t *testing.T) {
	c := diffusiontest.Named(t, "qwen")
	s, err := PlanPainter(t.Context(), c.Path, Options{})
	if err != nil || !s.Fits || s.InTurn || s.Least >= s.Total {
		t.Fatalf("got %+v, %v", s, err)
	}
	short := Options{Memory: s.Least + rankOverhead}
	if s, err := PlanPainter(t.Context(), c.Path, short); err != nil || !s.Fits || !s.InTurn || s.Problem != "" {
		t.Errorf("got %+v, %v", s, err)
	}
	checkPicture(t, loadTinyPainter(t, c, short), c)
	if _, err := LoadPainter(t.Context(), c.Path, Options{Memory: rankOverhead + 1<<20}); !errors.Is(err, ErrNoRoom) || !strings.Contains(err.Error(), "iB is free") {
		t.Errorf("got %v", err)
	}
}

func TestLinksChooseAnImageModelsSplit(t *testing.T) {
	s, err := NewPainterSketch(t.Context(), diffusiontest.Folder(t, "FLUX.1-dev"), Options{})
	if err != nil {
		t.Fatal(err)
	}
	site := Site{Threads: 1, Free: 1 << 32, Compute: 1e10}
	for bandwidth, want := range map[float64]string{1e10: splitTensor, 1e6: splitPipeline} {
		f, err := s.Fit([]Site{site, site}, func(int, int) Way { return Way{Bandwidth: bandwidth} }, nil, auto, 0)
		if err != nil || f.Options.Split != want || f.Ranks[0].Files != nil || len(f.Ranks[1].Files) == 0 {
			t.Errorf("at %g bytes a second got %+v, %v, want %s", bandwidth, f, err, want)
		}
	}
}
