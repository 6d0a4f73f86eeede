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

func benchCommand() *cli.Command {
	return &cli.Command{
		Name:  "bench",
		Usage: "time a model, a kernel or the collective against this machine's limits, or a server",
		Subcommands: []*cli.Command{
			modelBench("decode", "time generating tokens", 64, bench.Decode,
				&cli.StringFlag{Name: "rows", Usage: "time steps that check guesses, with each of these `COUNTS` of rows in turn, such as 1,2,4,8,16; --tokens counts the rounds"}),
			modelBench("prefill", "time reading a prompt", 512, bench.Prefill),
			{
				Name: "kernel", Usage: "time each kernel, or those under a name such as product/q4_0", ArgsUsage: "[NAME]",
				Flags: []cli.Flag{deviceFlag(), threadsFlag(), jsonFlag()}, Action: benchKernel,
			},
			{
				Name: "collective", Usage: "time sums between shards",
				Flags: []cli.Flag{
					shardsFlag(2), transportFlag(),
					&cli.IntFlag{Name: "bytes", DefaultText: "from 1 KiB to 16 MiB", Usage: "time only sums of `N` bytes"},
					&cli.StringFlag{Name: "algorithm", DefaultText: "each", Usage: "time only one `ALGORITHM`: one-shot, relay, direct, ring, or auto for the one chosen"},
					jsonFlag(),
				},
				Action: benchCollective,
			},
			benchImageCommand(),
			benchSpeculateCommand(),
			benchServeCommand(),
		},
	}
}

func modelBench(name, usage string, tokens int, measure func(context.Context, bench.Settings) (bench.Result, error), own ...cli.Flag) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage + "; with no model, on random weights", ArgsUsage: "[MODEL]",
		Flags: slices.Concat([]cli.Flag{
			&cli.IntFlag{Name: "tokens", Value: tokens, Usage: "time `N` tokens of each sequence"},
			&cli.IntFlag{Name: "depth", Usage: "start with `N` tokens in each sequence's cache"},
			&cli.IntFlag{Name: "batch", Value: 1, Usage: "run `N` sequences together"},
			&cli.StringFlag{Name: "shape", DefaultText: "1B", Usage: "give random weights a `SHAPE`: 1B, 8B, or that of a config.json, its folder or a Hugging Face id"},
			&cli.IntFlag{Name: "layers", DefaultText: "all", Usage: "keep `N` layers of the shape, or of the model's, with random weights"},
			&cli.StringFlag{Name: "format", DefaultText: "Q4_0", Usage: "give random weights a `FORMAT`, such as Q4_K, MXFP4, MLX4 or BF16"},
		}, own, workFlags(), samplingFlags(), []cli.Flag{jsonFlag()}),
		Action: func(c *cli.Context) error {
			s := bench.Settings{
				Model: c.Args().First(), Shape: c.String("shape"), Format: c.String("format"), Layers: c.Int("layers"),
				Tokens: c.Int("tokens"), Depth: c.Int("depth"), Batch: c.Int("batch"),
			}
			var errs [3]error
			s.Options, errs[0] = loadOptions(c)
			s.Sampling, errs[1] = sampling(c, engine.Sampling{})
			s.Rows, errs[2] = rowCounts(c)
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

func rowCounts(c *cli.Context) (counts []int, err error) {
	if !c.IsSet("rows") {
		return nil, nil
	}
	for field := range strings.SplitSeq(c.String("rows"), ",") {
		count, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			return nil, fmt.Errorf("--rows %q is not a list of whole numbers, such as 1,4,8", c.String("rows"))
		}
		counts = append(counts, count)
	}
	return counts, nil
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

func describeMachine(m bench.Machine) string {
	if m.Bandwidth == 0 {
		return m.Processor
	} else if m.Threads == 0 {
		return fmt.Sprintf("%s, %s: reads %.1f GB/s, peaks at %.0f G f16 multiply-adds/s", m.Processor, m.InstructionSet, m.Bandwidth/1e9, m.HalfPeak/1e9)
	}
	return fmt.Sprintf("%s, %s, threads %d: reads %.1f GB/s, peaks at %.0f int8 and %.0f f32 G multiply-adds/s",
		cmp.Or(m.Processor, "CPU"), m.InstructionSet, m.Threads, m.Bandwidth/1e9, m.Int8Peak/1e9, m.FloatPeak/1e9)
}

func percent(fraction float64) string {
	if fraction == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", 100*fraction)
}

func benchKernel(c *cli.Context) error {
	if err := cmp.Or(arguments(c, 0, 1), positive(c, "threads")); err != nil {
		return err
	}
	results, machine, err := bench.Kernels(c.Context, c.Args().First(), native.Options{Device: c.String("device"), Threads: c.Int("threads")})
	if err != nil {
		return err
	}
	rows := []string{"KERNEL/ROWS\tMICROSECONDS\tOF BANDWIDTH\tOF PEAK"}
	for _, r := range results {
		rows = append(rows, fmt.Sprintf("%s\t%.1f\t%s\t%s", r.Name, r.Microseconds, percent(r.BandwidthFraction), percent(r.PeakFraction)))
	}
	return report(c, map[string]any{"results": results, "machine": machine}, describeMachine(machine)+"\n"+table(rows))
}

func benchCollective(c *cli.Context) error {
	if err := cmp.Or(arguments(c, 0, 0), positive(c, "bytes")); err != nil {
		return err
	}
	o := native.Options{Transport: c.String("transport")}
	if c.IsSet("shards") {
		o.Shards = c.Int("shards")
	}
	return asRank(c, o, func(o native.Options) error {
		results, err := bench.Collective(c.Context, bench.SumSettings{
			Shards: c.Int("shards"), Launch: o.Launch, Transport: o.Transport, Bytes: c.Int("bytes"), Algorithm: c.String("algorithm"),
		})
		if err != nil {
			return err
		}
		return report(c, map[string]any{"shards": results[0].Shards, "results": results}, describeSums(results))
	})
}

func describeSums(results []bench.SumResult) string {
	rows := []string{"TRANSPORT\tBYTES\tALGORITHM\tMICROSECONDS\tLINK, GB/S"}
	for _, r := range results {
		rows = append(rows, fmt.Sprintf("%s%s\t%d\t%s%s\t%.2f\t%.3f", r.Transport, map[bool]string{true: ", sealed"}[r.Sealed],
			r.Bytes, r.Algorithm, map[bool]string{true: ", chosen"}[r.Chosen], r.Microseconds, r.LinkRate/1e9))
	}
	return table(rows)
}
