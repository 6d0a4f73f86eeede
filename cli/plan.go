package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"exoc/cluster"
	"exoc/cluster/place"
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
		Action: func(c *cli.Context) error {
			o, err := batchOptions(c)
			if err := cmp.Or(arguments(c, 1, 1), err); err != nil {
				return err
			}
			if c.IsSet("machines") {
				return planForFile(c, o)
			} else if planned, err := planForCluster(c, o); planned || err != nil {
				return err
			}
			s, err := native.Plan(c.Context, modelName(c), withinCores(c, o))
			if errors.Is(err, native.ErrPaints) {
				return planPainter(c, withinCores(c, o))
			} else if err != nil {
				return err
			}
			return report(c, s, describeSurvey(s))
		},
	}
}

func planForFile(c *cli.Context, o native.Options) error {
	path := c.String("machines")
	if c.Bool("local") || c.IsSet("device") || c.IsSet("threads") || path == "" {
		return errors.New("--machines names a file that describes every machine; give one, and leave out --local, --device and --threads")
	}
	text, err := readFile(c, path)
	if err != nil {
		return err
	}
	machines, err := place.ParseMachines(text)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	model, err := place.Study(c.Context, modelName(c), place.SettingsOf(o))
	if err != nil {
		return err
	}
	p, err := model.Place(machines, place.Terms{})
	if err != nil {
		return err
	}
	return reportPlan(c, p, machines)
}

// planForCluster does nothing unless a node runs here, and has live peers.
func planForCluster(c *cli.Context, o native.Options) (planned bool, _ error) {
	dir, err := clusterDir()
	if c.Bool("local") || err != nil {
		return false, nil //nolint:nilerr // With no home there is no node.
	}
	node, err := cluster.Visit(c.Context, dir)
	if node == nil {
		return false, err
	}
	view, err := node.View(c.Context)
	if len(view.Live()) < 2 {
		return false, err
	} else if c.IsSet("device") || c.IsSet("threads") {
		return true, errors.New("each node of the cluster has its own --device and --threads; leave them out, or add --local")
	}
	p, err := node.Plan(c.Context, absolute(modelName(c)), clusterSettings(o))
	if err == nil {
		view, err = node.View(c.Context) // the nodes may only now have measured themselves
	}
	if err != nil {
		return true, err
	}
	var machines []place.Machine
	for _, m := range view.Nodes {
		machines = append(machines, m.Machine)
	}
	return true, reportPlan(c, p, machines)
}

func reportPlan(c *cli.Context, p place.Plan, machines []place.Machine) error {
	used := make([]place.Machine, len(p.Ranks))
	for _, m := range machines {
		if rank := slices.IndexFunc(p.Ranks, func(r place.Rank) bool { return r.Node == m.ID }); rank >= 0 {
			used[rank], used[rank].Links = m, nil
		}
	}
	return report(c, struct {
		place.Plan
		Machines []place.Machine `json:"machines"`
	}{p, used}, printable(describePlan(p, used)))
}

// describePlan takes each rank's machine.
func describePlan(p place.Plan, machines []place.Machine) string {
	facts := []string{
		fmt.Sprintf("decode\tabout %.1f tokens a second", p.Decode), fmt.Sprintf("prefill\tabout %.0f tokens a second", p.Prefill),
		fmt.Sprintf("context\t%d tokens", p.Context),
	}
	if p.Step > 0 {
		facts = []string{fmt.Sprintf("step\tabout %.3g seconds, for a picture of the usual size", p.Step)}
	}
	facts = append(facts, describePipelines(p.Settings.Split, p.Settings.Stages, p.Pipelines, len(p.Ranks))...)
	ranks, links := []string{"RANK\tNODE\tDEVICE\tREADS\tLAYERS\tSHARE\tMEMORY\tFREE"}, []string{"FROM\tTO\tBY\tSPEED"}
	for i, r := range p.Ranks {
		m := machines[i]
		ranks = append(ranks, fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%.0f%%\t%s\t%s", i, m.Name, m.Device, humanize.SIWithDigits(m.Bandwidth, 1, "B/s"),
			describeLayers(r.FirstLayer, r.Layers), 100*r.Share, planSize(r.Bytes), planSize(m.Free)))
		for peer, l := range r.Links {
			const everyPair = 5 // beyond so many ranks only the ring is shown
			if n := len(p.Ranks); n <= everyPair && peer > i || n > everyPair && peer == (i+1)%n {
				links = append(links, fmt.Sprintf("%s\t%s\t%s\t%s", m.Name, machines[peer].Name, describeWay(l), l.Figures()))
			}
		}
	}
	parts := []string{table(facts), table(ranks)}
	if len(p.Ranks) > 1 {
		parts = append(parts, table(links))
	}
	return strings.Join(append(parts, strings.Join(p.Why, "\n")), "\n\n")
}

func describeWay(l place.Link) string {
	switch {
	case l.Problem != "":
		return "tcp, forwarded"
	case l.RDMA != "":
		return "rdma, " + l.Interface
	}
	return "tcp, " + l.Interface
}

func planSize(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), 3) }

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
	size := planSize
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
	facts = append(facts, describeSplit(s.Split, s.Stages, len(s.Ranks))...)
	ranks := []string{"RANK\tDEVICE\tLAYERS\tWEIGHTS\tKV A TOKEN\tCACHE\tWORK\tTOTAL"}
	for i, r := range s.Ranks {
		ranks = append(ranks, fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s",
			i, r.Device, describeLayers(r.FirstLayer, r.Layers), size(r.Weights), size(r.Token), size(r.Cache), size(r.Work), size(r.Total)))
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
