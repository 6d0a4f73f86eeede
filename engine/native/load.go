// Package native loads models onto this machine's devices. It is where a Go program starts:
//
//	model, err := native.Load(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", native.Options{Shards: 2})
//	...
//	defer model.Close()
//	reply, err := model.Generate(ctx, engine.Request{Messages: []engine.Message{{Role: "user", Content: "Hello"}}})
//
// LoadPainter does the same for an image model. Each shard but the first is a copy of the running program, which this package's init takes over.
// For ranks on several machines, see Join.
package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/draft"
	"exoc/engine/hub"
	"exoc/engine/internal/modeldir"
	"exoc/engine/model"
	"exoc/engine/op"
	"exoc/engine/token"
	"exoc/engine/weights"
)

// NewHub returns the environment's hub, which refuses a model that cannot run before it fetches the weights.
func NewHub() (*hub.Hub, error) {
	h, err := hub.FromEnvironment()
	if err != nil {
		return nil, err
	}
	h.Check = func(config []byte) error {
		config = modeldir.PlainJSON(config)
		_, err := model.FromJSON(config)
		return cmp.Or(err, weights.CheckFormat(config))
	}
	h.CheckImage = func(remote fs.FS, path string) error {
		_, err := diffusion.Describe(remote, path)
		return err
	}
	h.DraftTensors = weights.MTPTensors
	return h, nil
}

// Load finds or downloads a model, and loads it. name is a Hugging Face id, a folder or a GGUF file.
// ctx bounds the loading only. Logs go to its zerolog logger, if it has one.
func Load(ctx context.Context, name string, o Options) (*engine.Model, error) {
	m, o, err := open(ctx, name, o)
	if err != nil {
		return nil, err
	}
	defer m.close()
	if !o.Launch.Leads() { // it needs no tokenizer
		_, err := start(ctx, m, o, nil)
		return nil, err
	}
	file := m.source.(*weights.Checkpoint)
	text, err := engine.TextOf(file)
	if err != nil {
		return nil, err
	}
	var loaded *Loaded
	if size := text.Tokenizer.Size(); file.Metadata == nil && !sameVocabulary(size, m.Vocabulary) {
		err = fmt.Errorf("%s: the tokenizer has %d tokens and the weights %d; they are not of one model", file.Path, size, m.Vocabulary)
	} else {
		m.Tokens = min(size, m.Vocabulary)
		loaded, err = startDrafting(ctx, m, o, text.Tokenizer)
	}
	if err != nil {
		return nil, errors.Join(err, text.Close())
	}
	text.EmbedsOnly = m.Headless
	return engine.NewModel(text, loaded.Engine), nil
}

func startDrafting(ctx context.Context, m opened, o Options, tokenizer *token.Tokenizer) (*Loaded, error) {
	d := drafting{o: o, m: m, tokenizer: tokenizer}
	defer d.close()
	recipe, err := d.recipe(ctx)
	if err != nil {
		return nil, err
	}
	return start(ctx, m, d.o, recipe)
}

// sameVocabulary allows for a few added tokens that never got rows, and for rows that are only padding.
func sameVocabulary(tokens, rows int) bool {
	return tokens <= rows+64 && rows-tokens <= max(rows/10, 1024)
}

// Loaded is a model that works on tokens alone, with what a benchmark needs to know of it.
type Loaded struct {
	*engine.Engine
	Options Options
	Seats   []Seat
	// Programs has each rank's. Their matrices can no longer be read.
	Programs []*op.Program
}

// LoadEngine is Load without the tokenizer and the template, and so without speculation.
func LoadEngine(ctx context.Context, name string, o Options) (*Loaded, error) {
	o, err := o.WithoutDrafts()
	if err != nil {
		return nil, err
	}
	m, o, err := open(ctx, name, o)
	if err != nil {
		return nil, err
	}
	defer m.close()
	return start(ctx, m, o, nil)
}

// withHub is Complete, for options that are to find a model.
func (o Options) withHub() (Options, error) {
	o, err := o.Complete()
	if err == nil && o.Hub == nil {
		o.Hub, err = NewHub()
	}
	return o, err
}

func open(ctx context.Context, name string, o Options) (m opened, _ Options, err error) {
	if o, err = o.withHub(); err != nil {
		return m, o, err
	}
	path, err := o.Hub.Resolve(ctx, name, hub.NeedAll)
	if err == nil && diffusion.IsModel(nil, path) {
		err = NameKind(name, ErrPaints)
	} else if err == nil {
		m, err = origin{Path: path}.open()
	}
	if err == nil {
		if err = m.source.(*weights.Checkpoint).CheckRounding(o.rounding()); err != nil {
			m.close()
		}
	}
	if m.progress = o.Progress; err == nil {
		m.progress.follow(m.source.(*weights.Checkpoint).BytesRead)
	}
	return m, o, err
}

// deal returns each rank's job. For the report, it leaves as the Threads those of the ranks on this one's cores.
func (o *Options) deal(j job, seats []Seat) (jobs []job) {
	if j.Rounding, j.Traced, o.Threads = o.rounding(), o.Trace != "", 0; o.Launch != nil {
		j.Origin = origin{}
	}
	for j.Rank, j.Seat = range seats {
		if jobs = append(jobs, j); j.Seat.Cores == 0 {
			o.Threads += j.Seat.Threads
		}
	}
	return jobs
}

// start plans a model, and loads rank 0 here while the others load theirs. On one of those it serves.
func start(ctx context.Context, m opened, o Options, drafter *draft.Recipe) (*Loaded, error) {
	began := time.Now()
	if file, ok := m.source.(*weights.Checkpoint); ok {
		file.Metadata = nil // its copy of the vocabulary is tens of megabytes
	}
	debug.FreeOSMemory() // so that what reading the tokenizer took does not add to the weights
	if err := o.Launch.enter(ctx, m, o); err != nil {
		return nil, err
	}
	planner := newPlanner(m.source, m.Model, o, drafter)
	planner.others = m.sketch
	l, err := planner.lay(ctx)
	if err != nil {
		return nil, err
	}
	l.explain(zerolog.Ctx(ctx), o, m.Context)

	jobs := o.deal(job{Origin: m.origin, Tokens: m.Tokens, Taps: tapsOf(l.drafter), Plan: l.plan, Limits: l.limits, Filled: m.Shape != nil && m.Shape.Filled}, l.seats)
	runner, own, err := startTeam(ctx, o, jobs, l)
	if err != nil {
		return nil, err
	}
	speculation, err := l.loadDrafter(ctx, o, own, m.Residual())
	if err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	zerolog.Ctx(ctx).Debug().Str("devices", fmt.Sprint(l.seats)).Str("split", l.split()).Int("stages", len(l.plan)).Str("transport", o.Transport).
		Int("threads", o.Threads).Int("context", l.limits.Context).Str("draft", l.drafterName(o)).Stringer("took", time.Since(began)).Msg("loaded")
	e := engine.NewEngine(runner, l.limits, m.Tokens)
	if e.LeastChunk = leastGPUChunk; slices.ContainsFunc(l.seats, Seat.onCPU) {
		e.LeastChunk = leastCPUChunk
	}
	e.Batch, e.Speculation = cmp.Or(o.Sequences, e.Batch), speculation
	e.SetWindow(window(l.programs))
	e.Bytes, e.Lazy = l.footprint(op.Range{End: o.Shards})
	m.progress.finish()
	return &Loaded{e, o, l.seats, l.programs}, nil
}
