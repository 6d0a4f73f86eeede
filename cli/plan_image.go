package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"exoc/engine/native"
)

func planPainter(c *cli.Context, o native.Options) error {
	s, err := native.PlanPainter(c.Context, modelName(c), o)
	if err != nil {
		return err
	}
	return report(c, s, describePainterSurvey(s))
}

// describePipelines is describeSplit for an image model.
func describePipelines(split string, stages, pipelines, ranks int) []string {
	if pipelines < 2 {
		return describeSplit(split, stages, ranks)
	}
	return append([]string{"pipelines\t2, one for the prompt and one for the negative prompt"}, describeSplit(split, stages, ranks/2)...)
}

func describePainterSurvey(s *native.PainterSurvey) string {
	facts := []string{fmt.Sprintf("model\t%s, %d blocks", s.Family, s.Blocks), "weights\t" + byteSize(s.Weights), fmt.Sprintf("picture\t%dx%[1]d", s.Side)}
	facts = append(facts, describePipelines(s.Split, s.Stages, s.Pipelines, s.Components[len(s.Components)-1].Rank+1)...)
	rows := []string{"RANK\tDEVICE\tCOMPONENT\tWEIGHTS\tWORK"}
	for _, c := range s.Components {
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s\t%s", c.Rank, c.Device, c.Name, byteSize(c.Weights), byteSize(c.Work)))
	}
	verdict := fmt.Sprintf("%s%s: %s in all or %s in turn, and the machine has %s free.", describeFit(s.Fits),
		when(s.Fits && s.InTurn, ", if its components load in turn"), byteSize(s.Total), byteSize(s.Least), byteSize(s.Free))
	return table(facts) + "\n\n" + table(rows) + "\n\n" + verdict + when(s.Problem != "", "\n"+s.Problem)
}
