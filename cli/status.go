package cli

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"exoc/cluster"
	"exoc/server/dashboard"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show the cluster's nodes, links, instances and downloads", Action: showStatus,
		Flags: []cli.Flag{switchFlag("join", "print the line that adds a machine; it has the cluster's key"), jsonFlag()},
	}
}

func showStatus(c *cli.Context) error {
	if err := arguments(c, 0, 0); err != nil {
		return err
	}
	node, err := visitNode(c.Context)
	if node == nil {
		return cmp.Or(err, errors.New("no node is running on this machine; start one with: exoc serve"))
	} else if c.Bool("join") {
		line, err := node.JoinLine(c.Context)
		if line == "" {
			return cmp.Or(err, errors.New("no other machine can reach this node; start exoc serve without --cluster-listen or EXOC_CLUSTER_LISTEN"))
		}
		return report(c, map[string]string{"join": line}, line)
	}
	v, err := node.View(c.Context)
	if err != nil {
		return err
	}
	o := dashboard.Summarize(v, strings.TrimSpace)
	text, err := json.Marshal(o, jsontext.AllowInvalidUTF8(true)) // as the server gives it, with no list that is null
	if err != nil {
		return err
	}
	return report(c, jsontext.Value(text), describeCluster(o))
}

func describeCluster(o dashboard.Overview) string {
	var parts []string
	for _, rows := range [][]string{nodeRows(o), linkRows(o)} {
		if len(rows) > 1 {
			parts = append(parts, table(rows))
		}
	}
	for _, i := range o.Instances {
		parts = append(parts, describeInstance(o, i))
	}
	if len(o.Instances) == 0 {
		parts = append(parts, "No model is running.")
	}
	if rows := downloadRows(o); len(rows) > 1 {
		parts = append(parts, table(rows))
	}
	var notes []string
	for _, p := range o.Problems {
		notes = append(notes, statusRow("Problem on "+o.NameOf(p.Node)+": "+p.Text))
	}
	if len(o.Nodes) == 1 {
		notes = append(notes, "This node is alone. For the line that adds a machine, run: exoc status --join")
	}
	return strings.TrimSpace(strings.Join(append(parts, strings.Join(notes, "\n")), "\n\n"))
}

// statusRow joins cells that other machines wrote, none of which may start another cell or line, or turn the text around.
func statusRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
				return unicode.ReplacementChar
			}
			return r
		}, cell)
	}
	return strings.Join(cells, "\t")
}

func bytesOf(part, all int64) string { return byteSize(part) + " of " + byteSize(all) }

// measuredRate has three digits, or is a dash for what is not yet measured.
func measuredRate(rate float64, unit string) string {
	if rate == 0 {
		return "-"
	}
	value, prefix := humanize.ComputeSI(rate)
	return fmt.Sprintf("%.3g %s%s", min(value, 999), prefix, unit)
}

func nodeRows(o dashboard.Overview) []string {
	rows := []string{"NODE\tSTATE\tDEVICE\tFREE MEMORY\tBANDWIDTH\tCOMPUTE"}
	for _, n := range o.Nodes {
		state := "live"
		if n.ID == o.Self {
			state = "this one"
		}
		if n.Live {
			rows = append(rows, statusRow(n.Name, state, n.Device+" "+n.Chip, bytesOf(n.Free, n.Memory), measuredRate(n.Bandwidth, "B/s"), measuredRate(2*n.Compute, "FLOPS")))
		} else {
			rows = append(rows, statusRow(n.Name, "lost", "-", "-", "-", "-"))
		}
	}
	return rows
}

// linkRows has only this node's links where all would fill the screen.
func linkRows(o dashboard.Overview) []string {
	const most = 15
	rows := []string{"LINK\tTRANSPORT\tSPEED\tLATENCY\tINTERFACE"}
	for _, l := range o.Links {
		if l.Problem == "" && (len(o.Links) <= most || l.From == o.Self || l.To == o.Self) {
			latency := measuredRate(time.Duration(l.Latency).Seconds(), "s")
			rows = append(rows, statusRow(o.NameOf(l.From)+" - "+o.NameOf(l.To), l.Transport, measuredRate(8*l.Bandwidth, "b/s"), latency, l.Interface))
		}
	}
	slices.Sort(rows[1:])
	return rows
}

func describeInstance(o dashboard.Overview, i dashboard.Instance) string {
	facts := []string{string(i.State)}
	note := func(known bool, format string, value any) {
		if known {
			facts = append(facts, fmt.Sprintf(format, value))
		}
	}
	note(i.Tasks > 0, "%d under way", i.Tasks)
	note(i.Quantize != "", "quantized to %s", i.Quantize)
	note(i.Split != "" && len(i.Ranks) > 1, "%s split", i.Split)
	note(i.Context > 0, "context %d", i.Context)
	note(i.Decode > 0, "%.1f tok/s predicted", i.Decode)
	note(i.Measured > 0, "%.1f tok/s measured", i.Measured)
	lines := []string{statusRow(i.Model + ": " + strings.Join(facts, ", ")), statusRow("  instance " + i.ID)}
	for at, r := range i.Ranks {
		state := string(r.State)
		if r.State == cluster.Downloading || r.State == cluster.Loading {
			state += fmt.Sprintf(" %.0f%%", 100*r.Progress)
		}
		lines = append(lines, statusRow(fmt.Sprint("  rank ", at), o.NameOf(r.Node), r.Part, byteSize(r.Bytes), state))
	}
	if i.Problem != "" {
		lines = append(lines, statusRow("  last failure: "+i.Problem))
	}
	return table(lines)
}

func downloadRows(o dashboard.Overview) []string {
	rows := []string{"DOWNLOAD\tNODE\tDONE\tSTATE"}
	for _, c := range o.Downloads {
		done, state := bytesOf(c.Have, c.Bytes), "failed: "+c.Problem
		if d := c.Download; d != nil {
			var sources []string
			for _, from := range d.From {
				sources = append(sources, o.NameOf(from))
			}
			if done, state = bytesOf(d.Done, d.Bytes), "waiting"; len(sources) > 0 {
				state = measuredRate(d.Rate, "B/s") + " from " + strings.Join(sources, ", ")
			}
		}
		rows = append(rows, statusRow(c.Model, o.NameOf(c.Node), done, state))
	}
	return rows
}
