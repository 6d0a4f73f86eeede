// Package native loads models onto this machine's devices. It is where a Go program starts:
//
//	model, err := native.Load(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", native.Options{Shards: 2})
//	...
//	defer model.Close()
//	reply, err := model.Generate(ctx, engine.Request{Messages: []engine.Message{{Role: "user", Content: "Hello"}}})
//
// Each shard but the first is a copy of the running program, which this package's init takes over.
package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine"
	"exoc/engine/hub"
	"exoc/engine/internal/modeldir"
	"exoc/engine/model"
	"exoc/engine/native/gpus"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// NewHub returns the environment's hub, which refuses a model that cannot run before it fetches the weights.
func NewHub() (*hub.Hub, error) {
	h, err := hub.FromEnvironment()
	if err != nil {
		return nil, err
	}
	h.Check = func(config []byte) error {
		config = modeldir.TrimMark(config)
		_, err := model.FromJSON(config)
		return cmp.Or(err, weights.CheckFormat(config))
	}
	return h, nil
}

// Load finds or downloads a model, and loads it. name is a Hugging Face id, a folder or a GGUF file.
// ctx bounds the loading only. Logs go to its zerolog logger, if it has one.
func Load(ctx context.Context, name string, o Options) (*engine.Model, error) {
	file, m, o, err := open(ctx, name, o)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := engine.TextOf(file)
	if err != nil {
		return nil, err
	}
	var loaded *Loaded
	if size := text.Tokenizer.Size(); file.Metadata == nil && !sameVocabulary(size, m.Vocabulary) {
		err = fmt.Errorf("%s: the tokenizer has %d tokens and the weights %d; they are not of one model", file.Path, size, m.Vocabulary)
	} else {
		m.Tokens = min(size, m.Vocabulary)
		loaded, err = start(ctx, origin{Path: file.Path}, file, m, o)
	}
	if err != nil {
		return nil, errors.Join(err, text.Close())
	}
	text.EmbedsOnly = m.Headless
	return engine.NewModel(text, loaded.Engine), nil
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

// LoadEngine is Load without the tokenizer and the template.
func LoadEngine(ctx context.Context, name string, o Options) (*Loaded, error) {
	file, m, o, err := open(ctx, name, o)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return start(ctx, origin{Path: file.Path}, file, m, o)
}

// withHub is Complete, for options that are to find a model.
func (o Options) withHub() (Options, error) {
	o, err := o.Complete()
	if err == nil && o.Hub == nil {
		o.Hub, err = NewHub()
	}
	return o, err
}

func open(ctx context.Context, name string, o Options) (*weights.Checkpoint, *model.Model, Options, error) {
	o, err := o.withHub()
	if err != nil {
		return nil, nil, o, err
	}
	path, err := o.Hub.Resolve(ctx, name, hub.NeedAll)
	if err != nil {
		return nil, nil, o, err
	}
	file, m, err := openModel(path)
	return file, m, o, err
}

func openModel(path string) (*weights.Checkpoint, *model.Model, error) {
	file, err := weights.Open(path)
	if err != nil {
		return nil, nil, err
	}
	m, err := model.Open(file)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, m, nil
}

func record(source weights.Source, m *model.Model, quantizeBits int, plan nn.Plan, rank int) (*op.Program, error) {
	if quantizeBits != 0 {
		source = weights.Quantize(source, quantizeBits)
	}
	return m.Record(source, plan, rank)
}

func recordAll(source weights.Source, m *model.Model, o Options, plan nn.Plan) (programs []*op.Program, err error) {
	programs = make([]*op.Program, plan.Size())
	for rank := range programs {
		if programs[rank], err = record(source, m, o.quantizeBits(), plan, rank); err != nil {
			return nil, err
		}
	}
	return programs, nil
}

// settle finds seats for the programs, and the limits under which they fit there. With ErrNoRoom it returns the last seats tried.
func (o Options) settle(ctx context.Context, programs []*op.Program, modelContext int, free int64) (seats []Seat, limits op.Limits, err error) {
	seats, err = o.Seats(ctx, gpus.TrialsOf(o.kvType(), programs...), func(seats []Seat) (err error) {
		limits, err = fit(programs, seats, modelContext, o, free-o.Promised)
		return err
	})
	return seats, limits, err
}

// start plans a model, starts the other ranks, and loads rank 0 here while they load theirs.
func start(ctx context.Context, from origin, source weights.Source, m *model.Model, o Options) (*Loaded, error) {
	began, plan := time.Now(), o.plan(m.Layers)
	programs, err := recordAll(source, m, o, plan)
	if err != nil {
		return nil, err
	}
	if file, ok := source.(*weights.Checkpoint); ok {
		file.Metadata = nil // its copy of the vocabulary is tens of megabytes
	}
	debug.FreeOSMemory() // so that what reading the tokenizer took does not add to the weights
	free, err := freeMemory()
	if err != nil {
		return nil, err
	}
	seats, limits, err := o.settle(ctx, programs, m.Context, free)
	if err != nil {
		return nil, err
	}
	log := zerolog.Ctx(ctx)
	if o.Context+o.Cache == 0 && limits.Context < m.Context {
		log.Info().Int("context", limits.Context).Int("model_context", m.Context).Msg("memory limits the context")
	}

	jobs := make([]job, o.Shards)
	for rank := range jobs {
		jobs[rank] = job{
			Origin: from, Tokens: m.Tokens, QuantizeBits: o.quantizeBits(), Plan: plan, Limits: limits,
			Rank: rank, Seat: seats[rank], Transport: o.Transport,
		}
	}
	runner, err := launch(ctx, jobs, programs[0])
	if err != nil {
		return nil, err
	}
	log.Debug().Str("devices", fmt.Sprint(seats)).Str("split", o.Split).Str("transport", o.Transport).Int("threads", o.Threads).
		Int("context", limits.Context).Stringer("took", time.Since(began)).Msg("loaded")
	e := engine.NewEngine(runner, limits, m.Tokens)
	if e.LeastChunk = leastGPUChunk; slices.ContainsFunc(seats, Seat.onCPU) {
		e.LeastChunk = leastCPUChunk
	}
	e.Batch = cmp.Or(o.Sequences, e.Batch)
	e.SetWindow(window(programs))
	e.Bytes, e.Lazy = footprint(programs, seats, limits)
	return &Loaded{e, o, seats, programs}, nil
}
