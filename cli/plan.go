package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"exoc/engine/native"
)

func planCommand() *cli.Command {
	return &cli.Command{
		Name: "plan", Usage: "show the memory that a model would take, without downloading it", ArgsUsage: "MODEL",
		Flags: slices.Concat(loadFlags(), []cli.Flag{
			&cli.IntFlag{Name: "batch", DefaultText: "as run does", Usage: "plan to serve `N` replies at once"},
			cacheFlag(), jsonFlag(),
		}),
		Action: func(c *cli.Context) error {
			o, err := batchOptions(c)
			if err := cmp.Or(arguments(c, 1, 1), err); err != nil {
				return err
			}
			s, err := native.Plan(c.Context, c.Args().First(), withinCores(c, o))
			if err != nil {
				return err
			}
			return report(c, s, describeSurvey(s))
		},
	}
}

func describeSurvey(s *native.Survey) string {
	size := func(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), 3) }
	facts := []string{
		fmt.Sprintf("model\t%s, %d layers", s.Family, s.Layers),
		fmt.Sprintf("weights\t%s, of which a token reads %s", size(s.Weights), size(s.Active)),
		fmt.Sprintf("cache\t%s for each token", size(s.Token)),
	}
	if s.Window > 0 {
		facts = append(facts, fmt.Sprintf("window\t%s for each sequence, for its last %d tokens", size(s.WindowBytes), s.Window))
	}
	if s.State > 0 {
		facts = append(facts, fmt.Sprintf("state\t%s for each sequence", size(s.State)))
	}
	facts = append(facts, fmt.Sprintf("context\t%d tokens of the model's %d, in a cache of %d", s.Context, s.ModelContext, s.Cache))
	if s.Places > 0 {
		facts = append(facts, fmt.Sprintf("places\tfor the ends of %d texts, running or cached", s.Places))
	}
	if drafter := "draft\t" + s.Draft; s.DraftWeights > 0 {
		facts = append(facts, fmt.Sprintf("%s, which adds %s of weights to rank 0", drafter, size(s.DraftWeights)))
	} else {
		facts = append(facts, drafter)
	}
	if split := "split\t" + s.Split; s.Stages > 1 && s.Stages < len(s.Ranks) {
		facts = append(facts, fmt.Sprintf("%s, in a pipeline of %d stages", split, s.Stages))
	} else if len(s.Ranks) > 1 {
		facts = append(facts, split)
	}
	ranks := []string{"RANK\tDEVICE\tLAYERS\tWEIGHTS\tKV A TOKEN\tCACHE\tWORK\tTOTAL"}
	for i, r := range s.Ranks {
		layers := "none"
		if r.Layers > 0 {
			layers = fmt.Sprintf("%d-%d", r.FirstLayer, r.FirstLayer+r.Layers-1)
		}
		ranks = append(ranks, fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s",
			i, r.Device, layers, size(r.Weights), size(r.Token), size(r.Cache), size(r.Work), size(r.Total)))
	}
	verdict := "It fits here"
	if !s.Fits {
		verdict = "It does not fit here"
	}
	verdict += fmt.Sprintf(": %s in all, and the machine has %s free.", size(s.Total), size(s.Free))
	if !s.Fits {
		verdict += "\n" + s.Problem
	}
	return table(facts) + "\n\n" + table(ranks) + "\n\n" + verdict
}
