package cli

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"exoc/bench"
	"exoc/engine/native"
)

func benchCollectiveCommand() *cli.Command {
	return &cli.Command{
		Name: "collective", Usage: "time sums between shards",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "shards", Value: 2, Usage: "sum over `N` processes"},
			transportFlag(),
			&cli.IntFlag{Name: "bytes", DefaultText: "from 1 KiB to 16 MiB", Usage: "time only sums of `N` bytes"},
			choice(&cli.StringFlag{Name: "algorithm", DefaultText: "each", Usage: "time only one `ALGORITHM`: %s, which is the one that a model would use"}, "one-shot", "relay", "direct", "ring", "auto"),
			jsonFlag(),
		},
		Action: benchCollective,
	}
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
		rows = append(rows, fmt.Sprintf("%s%s\t%d\t%s%s\t%.2f\t%.3f", r.Transport, when(r.Sealed, ", sealed"),
			r.Bytes, r.Algorithm, when(r.Chosen, ", chosen"), r.Microseconds, r.LinkRate/1e9))
	}
	return table(rows)
}
