package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"exoc/bench"
	"exoc/engine/weights"
)

func benchCommand() *cli.Command {
	return &cli.Command{
		Name:  "bench",
		Usage: "time a model, its kernels, the sums between shards, or a server",
		Subcommands: []*cli.Command{
			modelBench("decode", "time generating tokens", 64, bench.Decode,
				&cli.StringFlag{Name: "rows", Usage: "time steps that check guesses, with each of these `COUNTS` of rows in turn, such as 1,2,4,8,16; --tokens counts the rounds"}),
			modelBench("prefill", "time reading a prompt", 512, bench.Prefill),
			benchKernelCommand(),
			benchCollectiveCommand(),
			benchImageCommand(),
			benchSpeculateCommand(),
			benchServeCommand(),
		},
	}
}

func formatFlag(usual string) cli.Flag {
	return choice(&cli.StringFlag{Name: "format", DefaultText: usual, Usage: "give random weights a `FORMAT`: %s"}, slices.Sorted(maps.Keys(weights.Formats()))...)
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
