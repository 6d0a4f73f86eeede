package cli

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"exoc/engine/diffusion"
	"exoc/engine/hub"
)

func newDisplay(terminal io.Writer) *mpb.Progress {
	return mpb.New(mpb.WithOutput(terminal), mpb.WithWidth(40))
}

func logProgress(ctx context.Context, model string, files []*hub.Transfer) {
	ticker := time.NewTicker(10 * time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		done, size := transferred(files)
		zerolog.Ctx(ctx).Info().Str("model", model).Str("done", roughSize(done)).Str("size", roughSize(size)).Msg("downloading")
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// drawProgress keeps a bar for each file under way, above one for the whole model.
func drawProgress(ctx context.Context, terminal io.Writer, model string, files []*hub.Transfer) {
	display := newDisplay(terminal)
	defer display.Wait()
	addBar := func(name string, size int64, priority int, more ...decor.Decorator) *mpb.Bar {
		return display.AddBar(size, mpb.BarPriority(priority),
			mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(append([]decor.Decorator{decor.CountersKibiByte("% .1f / % .1f")}, more...)...))
	}
	resumed, size := transferred(files)
	start := time.Now()
	total := addBar(model, size, len(files), decor.Any(func(s decor.Statistics) string {
		return "  " + roughSize(int64(float64(s.Current-resumed)/time.Since(start).Seconds())) + "/s"
	}))
	defer total.Abort(false)

	bars := make([]*mpb.Bar, len(files))
	for running := true; running; {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			running = false
		}
		for i, f := range files {
			underWay := running && f.Done() > 0 && f.Done() < f.Size()
			switch {
			case underWay && bars[i] == nil:
				bars[i] = addBar(f.Name(), f.Size(), i)
			case underWay:
				bars[i].SetCurrent(min(f.Done(), f.Size()-1)) // a bar that completes can no longer be dropped
			case bars[i] != nil:
				bars[i].Abort(true)
				bars[i] = nil
			}
		}
		done, _ := transferred(files)
		total.SetCurrent(done)
	}
}

func transferred(files []*hub.Transfer) (done, size int64) {
	for _, f := range files {
		done += f.Done()
		size += f.Size()
	}
	return done, size
}

// paintingProgress shows a picture's steps as a bar on a terminal, and as log lines elsewhere.
func paintingProgress(c *cli.Context) (tell func(diffusion.Event) error, done func()) {
	if !isTerminal(c.App.ErrWriter) {
		return func(e diffusion.Event) error {
			zerolog.Ctx(c.Context).Info().Int("done", e.Done).Int("steps", e.Steps).Msg(e.Phase)
			return nil
		}, func() {}
	}
	var text atomic.Value
	var began time.Time
	text.Store("waiting")
	display := newDisplay(c.App.ErrWriter)
	bar := display.AddBar(0, mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return text.Load().(string) })))
	tell = func(e diffusion.Event) error {
		line := e.Phase
		if e.Phase == diffusion.Denoising {
			if line += fmt.Sprintf(" %d/%d", e.Done, e.Steps); e.Done == 0 {
				began = time.Now()
			} else {
				line += fmt.Sprintf(", %v left", (time.Since(began) / time.Duration(e.Done) * time.Duration(e.Steps-e.Done)).Round(time.Second))
			}
		}
		text.Store(line)
		bar.SetTotal(int64(e.Steps), false)
		bar.SetCurrent(int64(e.Done))
		return nil
	}
	return tell, func() {
		bar.Abort(true)
		display.Wait()
	}
}

// showCount draws a bar on a terminal that the results do not go to, and otherwise logs now and then.
func showCount(c *cli.Context, total int) (advance, stop func()) {
	if isTerminal(c.App.ErrWriter) && !isTerminal(c.App.Writer) {
		display := newDisplay(c.App.ErrWriter)
		bar := display.AddBar(int64(total), mpb.AppendDecorators(decor.CountersNoUnit("%d / %d prompts  "), decor.AverageETA(decor.ET_STYLE_GO)))
		return bar.Increment, func() {
			bar.Abort(false)
			display.Wait()
		}
	}
	done, told := 0, time.Now()
	return func() {
		if done++; done == total || time.Since(told) > 10*time.Second {
			told = time.Now()
			zerolog.Ctx(c.Context).Info().Int("done", done).Int("prompts", total).Msg("answering")
		}
	}, func() {}
}
