package cluster

import (
	"bytes"
	"context"
	"errors"
	"image"
	"io"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"exoc/cluster/place"
	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/native"
)

// paintedAlone is what a model paints with no cluster.
func paintedAlone(t *testing.T, name string, r diffusion.Request) *image.RGBA {
	p := must(native.LoadPainter(t.Context(), diffusiontest.Folder(t, name), native.Options{Threads: 1, KV: "f32"}))
	defer p.Close()
	return must(p.Paint(t.Context(), r, nil)).Picture
}

func paint(ctx context.Context, n *Node, w Wish, r diffusion.Request, tell func(diffusion.Event) error) (diffusion.Result, error) {
	p, release, err := n.UsePainter(ctx, w)
	if err != nil {
		return diffusion.Result{}, err
	}
	defer release()
	return p.Paint(ctx, r, tell)
}

func (s *site) checkPicture(want *image.RGBA, got diffusion.Result, err error) {
	s.Helper()
	if err != nil || got.Denoising <= 0 {
		s.Fatalf("denoising took %v, with the error %v", got.Denoising, err)
	}
	diffusiontest.Case{Name: "the picture", Want: want}.Check(s, got.Picture)
}

func stripes(width, height int) *image.RGBA {
	p := image.NewRGBA(image.Rect(0, 0, width, height))
	for i := range p.Pix {
		if p.Pix[i] = uint8(i * 7); i%4 == 3 {
			p.Pix[i] = 255
		}
	}
	return p
}

// One site goes through all of this, since its nodes take a second each to measure themselves.
func TestLifeOfAPainter(t *testing.T) {
	s, ctx := newSite(t, 2), t.Context()
	wish := func(name string, settings place.Settings) Wish {
		settings.KV, settings.Context = "f32", 512 // a node's settings for text do not hinder it
		return must(s.nodes[0].Wish(ctx, diffusiontest.Folder(t, name), settings, true))
	}
	dev, guided := diffusiontest.Named(t, "dev"), diffusiontest.Named(t, "qwen")

	t.Log("the second stage of a pipeline fetches only its files")
	w := wish("FLUX.1-dev", place.Settings{Shards: 2, Split: "pipeline"})
	s.everywhere("the model", func(v View) bool { return len(v.Holdings()) == 1 && v.Holdings()[0].Image })
	if _, err := paint(ctx, s.nodes[1], w, diffusion.Request{}, nil); !errors.As(err, new(diffusion.BadRequest)) || len(s.nodes[1].View().Instances) > 0 {
		t.Fatalf("an empty request gives %v, or has placed it", err)
	}
	s.stop(1)
	s.start(1, 1<<29) // so that the other is the roomier, and leads
	s.formed()
	got, err := paint(ctx, s.nodes[1], w, dev.Request, nil)
	s.checkPicture(dev.Want, got, err)
	flux := s.serving(2)
	if h := s.nodes[1].Store.Holdings(); len(h) != 1 || !strings.HasPrefix(h[0].Parts, "00") || !strings.Contains(h[0].Parts, "1") {
		t.Errorf("its node has %+v", h)
	}
	must(0, s.nodes[0].Remove(ctx, flux.ID))
	if must(0, s.nodes[1].Store.Remove(ctx, w.Model)); len(must(s.nodes[1].Hub().List())) > 0 {
		t.Errorf("deleting them leaves %+v", must(s.nodes[1].Hub().List()))
	}

	t.Log("each of two nodes takes a branch of guidance, and either takes requests")
	w, job, want := wish("Qwen-Image", place.Settings{Shards: 2}), guided.Request, guided.Want
	for _, n := range s.nodes {
		got, err := paint(ctx, n, w, job, nil)
		s.checkPicture(want, got, err)
	}
	qwen := s.serving(2)
	if qwen.Plan.Pipelines != 2 || qwen.Plan.Step <= 0 {
		t.Errorf("its plan is %+v", qwen.Plan)
	}
	if _, err := paint(ctx, s.nodes[1], w, diffusion.Request{Prompt: "a", Noise: []float32{1}}, nil); !errors.As(err, new(diffusion.BadRequest)) {
		t.Errorf("a request that only a rank can judge gives %v", err)
	} else if _, _, err := s.nodes[1].Use(ctx, w); !errors.Is(err, native.ErrPaints) {
		t.Errorf("asking it for text gives %v", err)
	}

	t.Log("a text model answers during a job that would take very long, and cancelling that frees its ranks")
	text := s.wish(s.nodes[0], place.Settings{})
	if _, _, err := s.nodes[0].UsePainter(ctx, text); !errors.Is(err, native.ErrWrites) {
		t.Errorf("asking it for a picture gives %v", err)
	}
	long, cancel := context.WithCancel(ctx)
	var endless errgroup.Group
	begun := make(chan struct{})
	endless.Go(func() error {
		_, err := paint(long, s.nodes[1], w, diffusion.Request{Prompt: "a", Size: image.Pt(2048, 2048), Steps: diffusion.MaxSteps}, func(e diffusion.Event) error {
			if e.Phase == diffusion.Denoising && e.Done == 0 {
				close(begun)
			}
			return nil
		})
		cancel()
		return err
	})
	select {
	case <-begun:
	case <-long.Done():
	}
	s.checkReply(expected(t), s.nodes[0], text, nil)
	if cancel(); !errors.Is(endless.Wait(), context.Canceled) {
		t.Fatalf("the job ends with %v", endless.Wait())
	}
	soon, stop := context.WithTimeout(ctx, patient)
	defer stop()
	got, err = paint(soon, s.nodes[0], w, job, nil)
	if s.checkPicture(want, got, err); s.placementOf(qwen.ID).Token != qwen.Token {
		t.Errorf("it has become %+v", s.placementOf(qwen.ID))
	}

	t.Log("a job starts again when a node is lost, and shows no partial picture twice")
	job.Noise, job.Seed, job.Steps, job.Partials = nil, 7, 40, 3
	want = paintedAlone(t, "Qwen-Image", job)
	starts, partials := 0, 0
	got, err = paint(ctx, s.nodes[0], w, job, func(e diffusion.Event) error {
		if e.Phase == diffusion.Denoising && e.Done == 0 {
			starts++
		} else if e.Partial != nil {
			if partials++; partials == 1 {
				must(0, syscall.Kill(qwen.Ranks[1].Process, syscall.SIGSTOP)) // so that the job cannot end first
				s.stop(1)
			}
		}
		return nil
	})
	if s.checkPicture(want, got, err); starts != 2 || partials != job.Partials || len(s.placementOf(qwen.ID).Ranks) != 1 {
		t.Errorf("it started %d times and showed %d partial pictures, and is now %+v", starts, partials, s.placementOf(qwen.ID))
	}
}

func (s *site) placementOf(id string) Instance {
	i, _ := s.nodes[0].View().Instance(id)
	return i
}

func TestReplicasOfAnEditor(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes another site")
	}
	const name = "FLUX.1-Kontext-dev-4bit" // only its name says that it edits
	s, ctx := newSite(t, 2), t.Context()
	w := must(s.nodes[0].Wish(ctx, diffusiontest.Folder(t, name), place.Settings{Shards: 1, KV: "f32"}, true))
	if p, release, err := s.nodes[1].UsePainter(ctx, w); err != nil || p.Describe().Inputs != 1 {
		t.Fatalf("by its outline it does not edit, with the error %v", err)
	} else {
		release()
	}
	for _, w.ID = range []string{"one", "two"} {
		must(s.nodes[0].Place(ctx, w))
	}
	before := s.everywhere("two replicas", func(v View) bool {
		return len(v.Instances) == 2 && v.Instances[0].State == Ready && v.Instances[1].State == Ready
	})
	job := diffusion.Request{Prompt: "a hat", Size: image.Pt(32, 32), Steps: 2, Inputs: []*image.RGBA{stripes(70, 50).SubImage(image.Rect(3, 5, 60, 44)).(*image.RGBA)}}
	want := paintedAlone(t, name, job)
	var inner diffusion.Result
	outer, err := paint(ctx, s.nodes[0], w, job, func(diffusion.Event) (err error) {
		if inner.Picture == nil {
			inner, err = paint(ctx, s.nodes[0], w, job, nil)
		}
		return err
	})
	s.checkPicture(want, outer, err)
	s.checkPicture(want, inner, err)
	s.everywhere("a job on each", func(v View) bool {
		return v.Instances[0].Used.After(before.Instances[0].Used) && v.Instances[1].Used.After(before.Instances[1].Used)
	})

	visitor := must(Visit(ctx, s.nodes[1].config.Dir))
	got, err := must(visitor.LoadPainter(ctx, name, place.Settings{})).Paint(ctx, job, nil)
	s.checkPicture(want, got, err)
}

func TestOnlyTextOnItsNodeHoldsAPictureUp(t *testing.T) {
	on := func(node, token string, state State, context int) (i Instance) {
		i.Token, i.State, i.Capacity.Context, i.Plan.Ranks = token, state, context, []place.Rank{{Node: "far"}, {Node: node}}
		return i
	}
	for _, tc := range []struct {
		name  string
		own   State
		other Instance
		want  bool
	}{
		{"a reply here", Running, on("here", "text", Running, 512), true},
		{"no job", Ready, on("here", "text", Running, 512), false},
		{"no reply", Running, on("here", "text", Ready, 512), false},
		{"a reply elsewhere", Running, on("there", "text", Running, 512), false},
		{"another picture", Running, on("here", "other", Running, 0), false},
	} {
		if v := (View{Self: "here", placements: []Instance{on("here", "own", tc.own, 0), tc.other}}); v.hindersText("own") != tc.want {
			t.Errorf("with %s, want %v", tc.name, tc.want)
		}
	}
}

func TestPicturesFollowTheirLines(t *testing.T) {
	var stream bytes.Buffer
	whole, send := stripes(300, 200), lineSender(&stream)
	part := whole.SubImage(image.Rect(10, 20, 13, 22)).(*image.RGBA)
	must(0, errors.Join(send([]*image.RGBA{whole, nil, part}), send([]*image.RGBA{part})))
	if over := stream.Len() - len(whole.Pix); over > 200 {
		t.Errorf("it takes %d bytes more than the large picture", over)
	}
	var got []*image.RGBA
	keep := func(some []*image.RGBA) error {
		got = append(got, some...)
		return nil
	}
	if err := readLines(bytes.NewReader(stream.Bytes()), keep); !errors.Is(err, io.EOF) || len(got) != 4 ||
		!bytes.Equal(got[0].Pix, whole.Pix) || got[1] != nil || got[3].Rect.Size() != image.Pt(3, 2) || got[3].At(2, 1) != whole.At(12, 21) {
		t.Errorf("%d pictures came, or not as they went, with the error %v", len(got), err)
	}
	for _, bad := range []string{stream.String()[:1000], `[{"X":9000,"Y":9000}]` + "\n", `[{"X":-1,"Y":-1}]` + "\n", `[{"X":4294967296,"Y":4294967296}]` + "\n"} {
		if got = nil; errors.Is(readLines(strings.NewReader(bad), keep), io.EOF) || got != nil {
			t.Errorf("%.40q passes", bad)
		}
	}
}

func TestDamagedLinesGiveAnErrorOrWholePictures(t *testing.T) {
	var sent bytes.Buffer
	must(0, sendLine(&sent, []*image.RGBA{stripes(3, 2), nil, stripes(1, 1)}))
	rapid.Check(t, func(t *rapid.T) {
		damaged := bytes.Repeat(sent.Bytes(), 2)
		for at, b := range rapid.MapOfN(rapid.IntRange(0, len(damaged)-1), rapid.SampledFrom([]byte("019-.,e{}[]\"\n\xff")), 1, 3).Draw(t, "damage") {
			damaged[at] = b
		}
		_ = readLines(bytes.NewReader(damaged), func(pictures []*image.RGBA) error {
			for _, p := range pictures {
				if p != nil && (p.Rect.Empty() || len(p.Pix) != pixelBytes*p.Rect.Dx()*p.Rect.Dy()) {
					t.Fatalf("a picture of %v has %d bytes", p.Rect, len(p.Pix))
				}
			}
			return nil
		})
	})
}

func TestAHugeInputShrinks(t *testing.T) {
	if p := stripes(90, 60); within(p, 5400) != p || within(p, 600).Rect.Size() != image.Pt(30, 20) {
		t.Errorf("within 600 pixels it has %v", within(p, 600).Rect)
	}
}
