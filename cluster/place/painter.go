package place

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"exoc/engine/native"
)

// An image model is bound by arithmetic. Its search only chooses nodes and shares: native's Fit splits it over those, and predicts a step.
const (
	// painterMessage is the bytes of a chunk of rows.
	painterMessage = 4 << 20
	// Twice the nodes must gain a tenth, since they take that much more from other models.
	painterRankWeight = 0.15
	// loadRate is the bytes a second at which components load, if they take turns.
	loadRate = 1e9
)

func studyPainter(ctx context.Context, path string, s Settings) (*Model, error) {
	o := s.Over(native.Options{}).WithoutText()
	sketch, err := native.NewPainterSketch(ctx, path, o)
	if err != nil {
		return nil, err
	}
	return &Model{painter: sketch, settings: SettingsOf(o)}, nil
}

// easel is an image model on a ring.
type easel struct {
	ring
	native.Fitting
	// cost is what plans compete by.
	cost float64
}

func (e easel) compare(other easel) int {
	if e.Small == other.Small {
		return cmp.Compare(e.cost, other.cost)
	} else if e.Small {
		return 1
	}
	return -1
}

// placePainter tries more and more nodes until that stops gaining. It takes fewer than were asked for only if it must.
func (s *search) placePainter(machines []Machine) (Plan, error) {
	var all []easel
	var refusal error // for want of room on the most nodes, or else any
	widest := 0
	try := func(count int) {
		for _, r := range s.painterRings(count) {
			if e, err := s.easelOn(r); err == nil {
				all = append(all, e)
			} else if !errors.Is(refusal, native.ErrNoRoom) || errors.Is(err, native.ErrNoRoom) && count > widest {
				refusal, widest = err, count
			}
		}
	}
	most := min(s.most, len(s.nodes))
	least := min(s.least, most)
	for count := least; count <= most; count++ {
		if count > least && count < most && count > 4 && count%2 == 1 {
			continue
		} else if try(count); all == nil {
			continue
		}
		if best := slices.MinFunc(all, easel.compare); !best.Small && count >= 2*len(best.nodes) {
			break
		}
	}
	for count := least - 1; count >= max(len(s.required), 1) && all == nil; count-- {
		try(count)
	}
	if all == nil && refusal == nil {
		return Plan{}, s.noRing()
	} else if all == nil {
		return Plan{}, refusal
	}
	best := slices.MinFunc(all, easel.compare)
	p := s.planOf(best.ring, best.Fitting)
	p.Layers, p.Step, p.Pipelines, p.Why = s.painter.Blocks, best.Step.Seconds(), best.Options.Pipelines, s.explainEasel(machines, all, best)
	return p, nil
}

// painterRings has every node alone, and otherwise the fastest and the roomiest.
func (s *search) painterRings(count int) (all []ring) {
	orders := s.orders()
	for node := 0; node < len(s.nodes) && count == 1; node++ {
		orders = append(orders, []int{node})
	}
	var sets [][]int
	for _, order := range orders {
		others := slices.DeleteFunc(order, func(node int) bool { return slices.Contains(s.required, node) })
		set := slices.Sorted(slices.Values(slices.Concat(s.required, others)[:count]))
		if !slices.ContainsFunc(sets, func(other []int) bool { return slices.Equal(set, other) }) {
			rings := s.rings(set)
			sets, all = append(sets, set), append(all, rings[:min(len(rings), 1)]...)
		}
	}
	return all
}

// easelOn shares the model out by speed, or by memory if that does better.
func (s *search) easelOn(r ring) (e easel, err error) {
	d := s.dealerOf(r, 1)
	var rooms []float64
	for _, site := range d.sites {
		rooms = append(rooms, float64(max(site.Free, 1)))
	}
	e, err = s.fitEasel(r, d.sites, d.given, d.paces)
	if len(r.nodes) > 1 && d.given == nil && (err != nil || e.Small || e.InTurn) {
		if other, failure := s.fitEasel(r, d.sites, nil, rooms); failure == nil && (err != nil || other.compare(e) < 0) {
			return other, nil
		}
	}
	if errors.Is(err, native.ErrNoRoom) {
		err = fmt.Errorf("%w (its weights take %s in all, and there is %s free on %s)", err, size(s.painter.Weights), size(s.free(r.nodes)), s.names(r.nodes))
	}
	return e, err
}

// fitEasel takes the user's shares, or else has them follow some worths.
func (s *search) fitEasel(r ring, sites []native.Site, shares, worths []float64) (easel, error) {
	const digits = 1e3
	for i := len(shares); i < len(worths); i++ {
		shares = append(shares, max(math.Round(worths[i]/slices.Max(worths)*digits), 1)/digits)
	}
	f, err := s.painter.Fit(sites, r.way, shares, s.settings.Split, min(s.settings.Stages, len(sites)))
	seconds := f.Step.Seconds()
	if f.InTurn {
		seconds += float64(s.painter.Weights) / loadRate / float64(s.painter.Steps[1])
	}
	return easel{r, f, seconds * math.Pow(float64(len(sites)), painterRankWeight) / s.favour(r.nodes)}, err
}

func (e easel) step() time.Duration {
	const digits = 3
	return e.Step.Round(time.Duration(math.Pow10(max(int(math.Log10(float64(e.Step+1)))+1-digits, 0))))
}

func (s *search) explainEasel(machines []Machine, all []easel, e easel) (why []string) {
	say := func(format string, arguments ...any) { why = append(why, fmt.Sprintf(format, arguments...)) }
	say("It runs on %s, at about %v a step for a picture of the usual size.", s.names(e.nodes), e.step())
	if len(e.nodes) < s.least {
		say("%d nodes were asked for, but only %d can take part.", s.least, len(e.nodes))
	}
	if e.Options.Pipelines == 2 {
		say("Each half of the nodes has a copy of its transformer, for one of the two branches of guidance.")
	}
	if e.Small {
		say("There is room only for smaller pictures.")
	}
	if e.InTurn {
		say("Memory is short, so its components load in turn for each picture.")
	}
	return append(why, s.leftOut(machines, e.nodes, func(node int) string {
		with := slices.DeleteFunc(slices.Clone(all), func(other easel) bool { return !slices.Contains(other.nodes, node) })
		if len(e.nodes) == s.most {
			return fmt.Sprintf("the plan may have no more nodes than %d", s.most)
		} else if len(with) == 0 {
			return "it would gain too little, or lacks the room or the links"
		}
		return fmt.Sprintf("the best plan with it would take %v a step", slices.MinFunc(with, easel.compare).step())
	})...)
}
