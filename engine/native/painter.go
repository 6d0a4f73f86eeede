package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine/diffusion"
	"exoc/engine/hub"
	"exoc/engine/op"
)

// ErrPaints marks an image model that was taken for one of text, and ErrWrites the reverse.
var ErrPaints, ErrWrites = errors.New("an image model"), errors.New("not an image model")

// NameKind words one of those for a model, and returns any other error as it is.
func NameKind(name string, err error) error {
	if errors.Is(err, ErrPaints) {
		return fmt.Errorf("%s is %w, and writes no text; use exoc image", name, ErrPaints)
	} else if errors.Is(err, ErrWrites) {
		return fmt.Errorf("%s is %w in the layout of diffusers or mflux; for a model of text use exoc run", name, ErrWrites)
	}
	return err
}

// browsePainter refuses a model of text before any of it is downloaded.
func browsePainter[T any](ctx context.Context, h *hub.Hub, name string, open func(fs.FS, string) (T, error)) (none T, _ error) {
	remote, path, err := h.Browse(ctx, name, hub.NeedAll)
	if err != nil {
		return none, err
	} else if !diffusion.IsModel(remote, path) {
		return none, NameKind(name, ErrWrites)
	}
	return open(remote, path)
}

// DescribePainter returns nil for a model of text. It reads only headers, wherever they are.
func DescribePainter(ctx context.Context, name string, o Options) (_ *diffusion.Description, err error) {
	if o.Hub == nil {
		if o.Hub, err = NewHub(); err != nil {
			return nil, err
		}
	}
	d, err := browsePainter(ctx, o.Hub, name, diffusion.Describe)
	if errors.Is(err, ErrWrites) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &d, nil
}

// WithoutText returns options that are meant for any model as they apply to an image model.
func (o Options) WithoutText() Options {
	o.Context, o.Cache, o.Sequences, o.Draft, o.DraftDepth, o.QuantizeShared, o.Payload = 0, 0, 0, "", 0, "", ""
	if strings.EqualFold(o.KV, "q8") {
		o.KV = ""
	}
	if strings.EqualFold(o.Split, splitContext) {
		o.Split = splitTensor
	}
	return o
}

// CheckForPainter is Complete's check, and refuses what means nothing to an image model.
func (o Options) CheckForPainter() error {
	for _, setting := range []struct {
		name string
		set  bool
	}{
		{"a context", o.Context != 0}, {"a cache", o.Cache != 0}, {"a batch", o.Sequences != 0},
		{"a drafter", o.DraftDepth != 0 || !slices.Contains([]string{"", auto, draftOff}, strings.ToLower(o.Draft))},
		{"a quantization of shared experts", o.QuantizeShared != ""}, {"the payload bf16", strings.EqualFold(o.Payload, "bf16")},
		{"the KV type q8", strings.EqualFold(o.KV, "q8")}, {"the split context", strings.EqualFold(o.Split, splitContext)},
	} {
		if setting.set {
			return fmt.Errorf("%s is only for a model of text; leave it out", setting.name)
		}
	}
	_, err := o.Complete()
	return err
}

func (o Options) forPainter() (Options, error) {
	if err := o.CheckForPainter(); err != nil {
		return o, err
	}
	return o.withHub()
}

// LoadPainter is Load for an image model, whose name is a Hugging Face id or a folder.
func LoadPainter(ctx context.Context, name string, o Options) (diffusion.Painter, error) {
	o, err := o.forPainter()
	if err != nil {
		return nil, err
	}
	path, err := browsePainter(ctx, o.Hub, name, func(fs.FS, string) (string, error) { return o.Hub.Resolve(ctx, name, hub.NeedAll) })
	if err != nil {
		return nil, err
	}
	p, err := loadPainter(ctx, origin{Path: path}, o, func() (*diffusion.Model, error) { return diffusion.Open(path, o.rounding()) })
	if err != nil {
		return nil, err
	}
	return p, nil
}

// LoadRandomPainter loads a diffusion.Bare model. The shape's Config is that of a family's transformer.
func LoadRandomPainter(ctx context.Context, family string, shape Shape, textRows int, o Options) (*Painter, error) {
	o, err := o.forPainter()
	if err != nil {
		return nil, err
	}
	from := origin{Shape: &shape, Family: family}
	return loadPainter(ctx, from, o, func() (*diffusion.Model, error) {
		t, err := from.openTransformer(o.rounding())
		if err != nil {
			return nil, err
		}
		return diffusion.Bare(t.Transformer, textRows)
	})
}

// Painter is a diffusion.Painter whose rank 0 is this process, with what a benchmark needs to know of it.
type Painter struct {
	diffusion.Painter
	Options Options
	Seats   []Seat
	Plan    diffusion.Plan
	Model   *diffusion.Model
	team    team
	close   func() error
}

// loadPainter opens the whole model only on rank 0.
func loadPainter(ctx context.Context, from origin, o Options, open func() (*diffusion.Model, error)) (*Painter, error) {
	if !o.Launch.Leads() {
		t, err := from.openTransformer(o.rounding())
		if err != nil {
			return nil, err
		}
		defer t.Close()
		t.progress = o.Progress
		return nil, o.Launch.enter(ctx, t, o)
	}
	m, err := open()
	if err != nil {
		return nil, err
	}
	p := &Painter{Options: o, Model: m}
	p.close = sync.OnceValue(func() error { return p.team.dismiss(cmp.Or[io.Closer](p.Painter, m)) })
	if err := p.start(ctx, from); err != nil {
		_ = p.close() // the first error says more
		return nil, err
	}
	return p, nil
}

func (p *Painter) start(ctx context.Context, from origin) error {
	began, o, m := time.Now(), &p.Options, p.Model
	o.Progress.follow(m.BytesRead)
	debug.FreeOSMemory() // so that what reading the tokenizers took does not add to the weights
	if err := o.Launch.enter(ctx, nil, *o); err != nil {
		return err
	}
	l, err := (&painterPlanner{o: *o, m: m}).lay(ctx)
	if err != nil {
		return err
	}
	p.Seats, p.Plan = l.seats, l.plan
	jobs := o.deal(job{Origin: from, Plan: l.plan.Flat(), Pipelines: len(l.plan), Limits: op.Limits{Rows: o.chunk(l.seats), KV: o.kvType()}}, l.seats)
	for rank := range jobs {
		jobs[rank].Memory = l.memory[rank]
	}
	if err := p.team.start(ctx, *o, jobs, func(ctx context.Context) (*eventLog, error) {
		s, crew, events, err := jobs[0].openStudio(p.team.party)
		if err != nil {
			return nil, err
		}
		crew.Cancel = func(job int32) {
			for _, j := range jobs[1:] {
				_ = p.team.party.Tell(j.Rank, note{Cancel: job}) // a failure ends the job too
			}
		}
		p.Painter = diffusion.Lead(m, s, crew)
		return events, l.loads[0].preload(ctx, s)
	}); err != nil {
		return err
	}
	log := zerolog.Ctx(ctx)
	if l.inTurn() {
		log.Info().Msg("memory is short, so the model's components load in turn for each picture")
	}
	log.Debug().Str("devices", fmt.Sprint(l.seats)).Int("pipelines", len(l.plan)).Int("stages", len(l.plan[0])).Str("transport", o.Transport).
		Int("threads", o.Threads).Stringer("took", time.Since(began)).Msg("loaded")
	o.Progress.finish()
	return nil
}

// Paint also ends if a rank dies while rank 0 works alone.
func (p *Painter) Paint(ctx context.Context, r diffusion.Request, tell func(diffusion.Event) error) (diffusion.Result, error) {
	if err := p.Err(); err != nil {
		return diffusion.Result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if party := p.team.party; party != nil {
		defer context.AfterFunc(party.Alive(), cancel)()
	}
	result, err := p.Painter.Paint(ctx, r, tell)
	if err != nil {
		err = cmp.Or(p.Err(), err)
	}
	return result, err
}

// Err names the rank at fault.
func (p *Painter) Err() error {
	err := p.Painter.Err()
	if errors.Is(err, diffusion.ErrClosed) {
		return err
	}
	return cmp.Or(p.team.blame(err), p.team.Err())
}

// Close ends any job, and the ranks that this process started.
func (p *Painter) Close() error { return p.close() }
