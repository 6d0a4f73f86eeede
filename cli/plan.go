package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"exoc/engine/native"
)

func planCommand() *cli.Command {
	return &cli.Command{
		Name: "plan", Usage: "show where a model would run and the memory that it would take, without downloading it", ArgsUsage: "MODEL",
		Flags: slices.Concat(loadFlags(), []cli.Flag{
			&cli.IntFlag{Name: "batch", DefaultText: "as run does", Usage: "plan to serve `N` replies at once"},
			cacheFlag(), pipelinesFlag(),
			&cli.StringFlag{Name: "machines", Usage: "plan for the machines that a TOML `FILE` describes"},
			localFlag(), jsonFlag(),
		}),
		Action: plan,
	}
}

func plan(c *cli.Context) error {
	o, err := batchOptions(c)
	if err := cmp.Or(arguments(c, 1, 1), err); err != nil {
		return err
	} else if c.IsSet("machines") {
		return planForFile(c, o)
	}
	node, err := visitCluster(c)
	if err != nil {
		return err
	} else if node != nil {
		return planForCluster(c, node, o)
	}
	o = withinCores(c, o)
	s, err := native.Plan(c.Context, modelName(c), o)
	if errors.Is(err, native.ErrPaints) {
		return planPainter(c, o)
	} else if err != nil {
		return err
	}
	return report(c, s, describeSurvey(s))
}

func describeLayers(first, count int) string {
	if count == 0 {
		return "none"
	}
	return fmt.Sprintf("%d-%d", first, first+count-1)
}

// describeSplit returns a row of a table, or none for one rank.
func describeSplit(split string, stages, ranks int) []string {
	if stages > 1 && stages < ranks {
		return []string{fmt.Sprintf("split\t%s, in a pipeline of %d stages", split, stages)}
	} else if ranks > 1 {
		return []string{"split\t" + split}
	}
	return nil
}

func describeSurvey(s *native.Survey) string {
	facts := []string{
		fmt.Sprintf("model\t%s, %d layers", s.Family, s.Layers),
		fmt.Sprintf("weights\t%s, of which a token reads %s", byteSize(s.Weights), byteSize(s.Active)),
		fmt.Sprintf("cache\t%s for each token", byteSize(s.Token)),
	}
	if s.Window > 0 {
		facts = append(facts, fmt.Sprintf("window\t%s for each sequence, for its last %d tokens", byteSize(s.WindowBytes), s.Window))
	}
	if s.State > 0 {
		facts = append(facts, fmt.Sprintf("state\t%s for each sequence", byteSize(s.State)))
	}
	facts = append(facts, fmt.Sprintf("context\t%d tokens of the model's %d, in a cache of %d", s.Context, s.ModelContext, s.Cache))
	if s.Places > 0 {
		facts = append(facts, fmt.Sprintf("places\tfor the ends of %d texts, running or cached", s.Places))
	}
	if drafter := "draft\t" + s.Draft; s.DraftWeights > 0 {
		facts = append(facts, fmt.Sprintf("%s, which adds %s of weights to rank 0", drafter, byteSize(s.DraftWeights)))
	} else {
		facts = append(facts, drafter)
	}
	facts = append(facts, describeSplit(s.Split, s.Stages, len(s.Ranks))...)
	ranks := []string{"RANK\tDEVICE\tLAYERS\tWEIGHTS\tKV A TOKEN\tCACHE\tWORK\tTOTAL"}
	for i, r := range s.Ranks {
		ranks = append(ranks, fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s",
			i, r.Device, describeLayers(r.FirstLayer, r.Layers), byteSize(r.Weights), byteSize(r.Token), byteSize(r.Cache), byteSize(r.Work), byteSize(r.Total)))
	}
	verdict := fmt.Sprintf("%s: %s in all, and the machine has %s free.", describeFit(s.Fits), byteSize(s.Total), byteSize(s.Free))
	return table(facts) + "\n\n" + table(ranks) + "\n\n" + verdict + when(!s.Fits, "\n"+s.Problem)
}

func describeFit(fits bool) string {
	if fits {
		return "It fits here"
	}
	return "It does not fit here"
}
