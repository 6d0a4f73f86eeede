package cli

import (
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

func planForCluster(c *cli.Context, node *cluster.Visitor, o native.Options) error {
	if c.IsSet("device") || c.IsSet("threads") {
		return errors.New("each node of the cluster has its own --device and --threads; leave them out, or add --local")
	}
	p, err := node.Plan(c.Context, absolute(modelName(c)), clusterSettings(o))
	if err != nil {
		return err
	}
	view, err := node.View(c.Context) // the nodes may only now have measured themselves
	if err != nil {
		return err
	}
	var machines []place.Machine
	for _, m := range view.Nodes {
		machines = append(machines, m.Machine)
	}
	return reportPlan(c, p, machines)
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
			describeLayers(r.FirstLayer, r.Layers), 100*r.Share, byteSize(r.Bytes), byteSize(m.Free)))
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
