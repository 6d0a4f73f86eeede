package gpus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
)

// Verdict is what may be used of a card.
type Verdict struct {
	Card
	Info     driver.Info
	Features gpu.Features
	// Results has every check, with those that cost the card a feature.
	Results []Result
}

// Result is that of one trial, with some features.
type Result struct {
	Name    string `json:"name"`
	Failure string `json:"failure,omitempty"`
}

// Examine finds the most features with which a card passes some trials. The error says why it cannot be
// used at all. Results are remembered for this binary and driver; fresh runs every trial again.
func (c Card) Examine(ctx context.Context, trials []Trial, fresh bool) (Verdict, error) {
	e := &examiner{Variable: examinerVariable, Name: "examine"}
	defer e.Stop()
	a, err := question{Card: c}.ask(ctx, e)
	v := Verdict{Card: c, Info: a.Info, Features: a.Features}
	if err != nil {
		return v, err
	}
	known := recall(v, fresh)
	defer known.keep(ctx)
	told := false
	for i := 0; i < len(trials); {
		features := trials[i].uses(v.Features)
		r := Result{Name: trials[i].String() + describe(features)}
		var remembered bool
		if r.Failure, remembered = known.Results[r.Name]; !remembered {
			if !told && !fresh {
				zerolog.Ctx(ctx).Info().Msgf("checking the kernels of %s against the CPU's; those that pass are remembered", v.Info.Name)
			}
			_, err := question{c, &trials[i], features}.ask(ctx, e)
			if told = true; ctx.Err() != nil {
				return v, context.Cause(ctx)
			} else if err != nil {
				r.Failure = err.Error()
			}
			if err == nil || errors.Is(err, errWrong) || errors.Is(err, errCrashed) { // others, such as no memory, may pass
				known.note(r)
			}
		}
		if !slices.Contains(v.Results, r) {
			v.Results = append(v.Results, r)
		}
		switch {
		case r.Failure == "":
			i++
		case features.Fence:
			v.Features.Fence = false
		case features.TensorOps: // earlier trials must pass without, too
			v.Features.TensorOps, i = false, 0
		case features.Tiles:
			v.Features.Tiles, v.Features.TensorOps, i = false, false, 0
		default:
			return v, fmt.Errorf("%s failed the check %q: %s", v.Info.Name, r.Name, r.Failure)
		}
	}
	return v, nil
}

// FeatureNames lists the features that are on.
func FeatureNames(f gpu.Features) []string {
	names := []string{}
	for i, on := range []bool{f.Tiles, f.TensorOps, f.Fence} {
		if on {
			names = append(names, [...]string{"tiles", "tensor ops", "fence"}[i])
		}
	}
	return names
}

func describe(f gpu.Features) string {
	if f == (gpu.Features{}) {
		return ""
	}
	return ", with " + strings.Join(FeatureNames(f), " and ")
}
