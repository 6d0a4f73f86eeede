package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/bench"
	"exoc/engine"
	"exoc/engine/native"
)

func modelBench(name, usage string, tokens int, measure func(context.Context, bench.Settings) (bench.Result, error), own ...cli.Flag) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage + "; with no model, on random weights", ArgsUsage: "[MODEL]",
		Flags: slices.Concat([]cli.Flag{
			&cli.IntFlag{Name: "tokens", Value: tokens, Usage: "time `N` tokens of each sequence"},
			&cli.IntFlag{Name: "depth", Usage: "start with `N` tokens in each sequence's cache"},
			&cli.IntFlag{Name: "batch", Value: 1, Usage: "run `N` sequences together"},
			choice(&cli.StringFlag{Name: "shape", DefaultText: "1B", Usage: "give random weights a `SHAPE`: %s; or that of a MODEL or a config.json"}, "1B", "8B"),
			&cli.IntFlag{Name: "layers", DefaultText: "all", Usage: "keep `N` layers of the shape, or of the model's, with random weights"},
			formatFlag("Q4_0"),
		}, own, workFlags(), samplingFlags(), []cli.Flag{jsonFlag()}),
		Action: func(c *cli.Context) error {
			s := bench.Settings{
				Model: modelName(c), Shape: c.String("shape"), Format: c.String("format"), Layers: c.Int("layers"),
				Tokens: c.Int("tokens"), Depth: c.Int("depth"), Batch: c.Int("batch"),
			}
			var errs [3]error
			s.Options, errs[0] = loadOptions(c)
			s.Sampling, errs[1] = sampling(c, engine.Sampling{})
			s.Rows, errs[2] = numbers(c, "rows", "whole numbers, such as 1,4,8", strconv.Atoi)
			if err := cmp.Or(arguments(c, 0, 1), positive(c, "layers"), noDrafter(c), cmp.Or(errs[:]...)); err != nil {
				return err
			}
			return asRank(c, s.Options, func(o native.Options) error {
				s.Options = o
				r, err := measure(c.Context, s)
				if err != nil {
					return suggestPull(c, err)
				}
				return report(c, r, describeSpeed(name, r))
			})
		},
	}
}

// noDrafter refuses one, since what it gains on random tokens would mean nothing.
func noDrafter(c *cli.Context) error {
	if c.IsSet("draft") && !strings.EqualFold(c.String("draft"), "off") || c.IsSet("draft-depth") {
		return fmt.Errorf("bench %s runs on random tokens, with no drafter; time one with exoc bench speculate MODEL", c.Command.Name)
	}
	return nil
}

func describeSpeed(work string, r bench.Result) string {
	model, machine := "model\t"+r.Model, "machine\t"+describeMachine(r.Machine)
	if r.Rows == nil {
		return table([]string{
			model, fmt.Sprintf("work\t%s %d tokens at depth %d, batch %d, shards %d", work, r.Tokens, r.Depth, r.Batch, r.Shards), machine,
			fmt.Sprintf("speed\t%.1f tok/s: %s of bandwidth, %s of peak", r.Rate, percent(r.BandwidthFraction), percent(r.PeakFraction)),
		})
	}
	rows := []string{"ROWS\tMILLISECONDS\tCOST\tOF BANDWIDTH\tOF PEAK"}
	for _, step := range r.Rows {
		rows = append(rows, fmt.Sprintf("%d\t%.2f\t%.2fx\t%s\t%s", step.Rows, step.Milliseconds, step.Cost, percent(step.BandwidthFraction), percent(step.PeakFraction)))
	}
	return table([]string{model, fmt.Sprintf("work\t%d rounds of steps at depth %d, shards %d", r.Tokens, r.Depth, r.Shards), machine}) + "\n\n" + table(rows)
}
