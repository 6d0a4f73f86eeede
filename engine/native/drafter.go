package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"exoc/engine"
	"exoc/engine/draft"
	"exoc/engine/hub"
	"exoc/engine/op"
	"exoc/engine/token"
	"exoc/engine/weights"
)

// The values of Options.Draft that name no model, beside "auto".
const draftOff, draftLookup, draftSelf = "off", "lookup", "self"

var draftModes = []string{auto, draftOff, draftLookup, draftSelf}

// WithoutDrafts is for work that makes no replies. It turns the default off, and refuses to ignore anything else.
func (o Options) WithoutDrafts() (Options, error) {
	if err := o.checkDraft(); err != nil {
		return o, err
	} else if o.Draft != auto && o.Draft != draftOff || o.DraftDepth != 0 {
		return o, errors.New("speculation is for replies, and here there are none; leave out the draft and its depth")
	}
	o.Draft = draftOff
	return o, nil
}

// NamesDrafter reports whether Draft is a model, and not a mode.
func (o Options) NamesDrafter() bool {
	return o.Draft != "" && !slices.Contains(draftModes, strings.ToLower(o.Draft))
}

// WithoutDrafter is for another model than the one for which the options name a drafter.
func (o Options) WithoutDrafter() Options {
	if o.checkDraft() == nil && o.Draft != draftOff && o.Draft != draftLookup {
		o.Draft = auto
	}
	return o
}

// drafting finds the drafter that some options ask for.
type drafting struct {
	o Options
	m opened
	// tokenizer is the model's. Without one only headers are read, for a plan.
	tokenizer *token.Tokenizer
	file      *weights.Checkpoint // the drafter's own, if it has one
}

// recipe returns nil if there is only lookup, or nothing. For a model that only embeds it turns the options' draft off.
func (d *drafting) recipe(ctx context.Context) (r *draft.Recipe, err error) {
	if d.m.Headless {
		d.o, err = d.o.WithoutDrafts()
		return nil, err
	}
	switch d.o.Draft {
	case auto:
		return d.ownMTP(ctx), nil
	case draftOff, draftLookup:
		return nil, nil
	case draftSelf:
		r, err = d.self()
	default:
		r, err = d.named(ctx)
	}
	if err != nil && d.file == nil && d.o.NamesDrafter() && !strings.Contains(d.o.Draft, "/") {
		return nil, fmt.Errorf("draft with %s, which is none of %s: %w", d.o.Draft, strings.Join(draftModes, ", "), err)
	} else if err != nil {
		return nil, fmt.Errorf("draft with %s: %w", d.o.Draft, err)
	}
	return r, nil
}

// source is what the model's programs are recorded from, so that a drafter's have the same weights.
func (d *drafting) source() weights.Source { return weights.Quantize(d.m.source, d.o.rounding()) }

// ownMTP is no reason to refuse a model.
func (d *drafting) ownMTP(ctx context.Context) *draft.Recipe {
	r, err := draft.MTP(d.m.Model, d.source(), d.source())
	if err == nil {
		return r
	} else if !errors.Is(err, draft.ErrNoMTP) {
		zerolog.Ctx(ctx).Info().Err(err).Msg("only lookup guesses ahead, since the model's MTP layer cannot be used")
	}
	return nil
}

// named goes by a drafter's config, so that it fetches no more than it needs.
func (d *drafting) named(ctx context.Context) (*draft.Recipe, error) {
	config, _ := d.o.Hub.Config(ctx, d.o.Draft) // a GGUF file has none, and any other error comes again
	if draft.IsBlock(config) {
		return d.part(ctx, weights.Open, func(own weights.Source) (*draft.Recipe, error) {
			return draft.Block(d.m.Model, d.source(), d.file, own)
		})
	}
	if d.m.Alike(config) {
		r, err := d.part(ctx, weights.OpenMTP, func(own weights.Source) (*draft.Recipe, error) { return draft.MTP(d.m.Model, d.source(), own) })
		if !errors.Is(err, draft.ErrNoMTP) {
			return r, err
		}
	}
	return d.small(ctx)
}

// part is for a drafter that is no whole model. Its weights are rounded, unless they are already.
func (d *drafting) part(ctx context.Context, open opener, record func(weights.Source) (*draft.Recipe, error)) (*draft.Recipe, error) {
	if err := d.open(ctx, hub.NeedDrafter, open); err != nil {
		return nil, err
	}
	return record(weights.Quantize(d.file, fourBits))
}

func (d *drafting) open(ctx context.Context, need hub.Need, open opener) (err error) {
	if d.close(); d.tokenizer == nil {
		d.file, err = browse(ctx, d.o.Hub, d.o.Draft, need, open)
		return err
	}
	path, err := d.o.Hub.Resolve(ctx, d.o.Draft, need)
	if err == nil {
		d.file, err = open(path)
	}
	return err
}

func (d *drafting) close() {
	if d.file != nil {
		_ = d.file.Close() // nothing was written
	}
}

// loadDrafter sets up speculation beside rank 0's runner.
func (l layout) loadDrafter(ctx context.Context, o Options, own rank, width int) (*engine.Speculation, error) {
	if o.Draft == draftOff {
		return nil, nil
	}
	log := zerolog.Ctx(ctx)
	s := &engine.Speculation{Depth: o.DraftDepth, Group: own.group, Width: width, Failed: func(err error) {
		log.Warn().Err(err).Msg("the drafter failed, so only lookup guesses from now on")
	}}
	if l.drafter == nil {
		return s, nil
	}
	for _, layer := range l.drafter.Taps {
		s.Taps = append(s.Taps, l.plan.Tapper(layer))
	}
	host, ok := own.Runner.(op.Host)
	err := errors.New("the device " + l.seats[0].String() + " takes no drafter")
	if ok {
		s.Drafter, err = l.drafter.Load(ctx, tracedHost{host, own.events}, l.drafter.Limits(l.limits))
	}
	if err != nil && o.Draft == auto && ctx.Err() == nil {
		s.Drafter = nil
		s.Failed(err)
	} else if err != nil {
		return nil, fmt.Errorf("draft with %s: %w", o.Draft, err)
	}
	return s, nil
}

// drafterName is for the log and for a plan.
func (l layout) drafterName(o Options) string {
	if l.drafter != nil {
		return l.drafter.Name
	} else if o.Draft == draftOff {
		return draftOff
	}
	return draftLookup
}

// tapsOf takes nil.
func tapsOf(r *draft.Recipe) []int {
	if r == nil {
		return nil
	}
	return r.Taps
}

// withDrafter adds the programs of a drafter, which may be nil.
func withDrafter(programs []*op.Program, r *draft.Recipe) []*op.Program {
	if r == nil {
		return programs
	}
	return slices.Concat(programs, r.Programs)
}
