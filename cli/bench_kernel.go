package cli

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"exoc/bench"
	"exoc/engine/native"
)

func benchKernelCommand() *cli.Command {
	return &cli.Command{
		Name: "kernel", Usage: "time each kernel, or those under a name such as product/q4_0", ArgsUsage: "[NAME]",
		Flags: []cli.Flag{deviceFlag(), threadsFlag(), jsonFlag()}, Action: benchKernel,
	}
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
