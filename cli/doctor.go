package cli

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/engine/native"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name: "doctor", Usage: "check this machine's devices, RDMA ports and links to other nodes, ready for a bug report",
		Flags: []cli.Flag{jsonFlag()}, Action: doctor,
	}
}

func doctor(c *cli.Context) error {
	if err := arguments(c, 0, 0); err != nil {
		return err
	}
	m, err := native.Inspect(c.Context)
	if err != nil {
		return err
	}
	rows := []string{
		fmt.Sprintf("exoc\t%s, %s, %s/%s", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		"system\t" + m.System,
		fmt.Sprintf("cpu\t%s; %d threads; %s; %s free", m.Processor, m.Threads, strings.Join(m.InstructionSets, ", "), roughSize(m.Free)),
	}
	var failure error
	for _, g := range m.GPUs {
		if g.Name == "" {
			rows = append(rows, g.Device+"\t"+g.Problem)
		} else {
			rows = append(rows, fmt.Sprintf("%s\t%s; %s", g.Device, g.Name, g.Driver),
				fmt.Sprintf("\t%s free of %s%s; buffers of up to %s", roughSize(g.Free), roughSize(g.Memory), when(g.Unified, ", unified"), roughSize(g.MaxBuffer)))
		}
		for _, check := range g.Checks {
			if check.Failure == "" {
				rows = append(rows, "\tpassed  "+check.Name)
			} else {
				rows = append(rows, "\tFAILED  "+check.Name+": "+check.Failure)
			}
		}
		if g.Usable {
			rows = append(rows, "\tusable, with "+cmp.Or(strings.Join(g.Features, ", "), "only the plain kernels"))
		} else if !g.Absent {
			failure = errors.Join(failure, fmt.Errorf("%s cannot be used", g.Device))
		}
	}
	if m.NoRDMA != "" {
		rows = append(rows, "rdma\t"+m.NoRDMA)
	}
	for _, port := range m.RDMA {
		rows = append(rows, fmt.Sprintf("rdma\t%s port %d: %s, %s; addresses %v", port.Name, port.Port, port.LinkLayer, port.State, port.Addresses))
		if port.Problem != "" {
			rows = append(rows, "\t"+port.Problem)
		}
	}
	for _, i := range m.Interfaces {
		if i.Kind != "" && i.Up {
			rows = append(rows, fmt.Sprintf("network\t%s: %s%s; addresses %v", i.Name, i.Kind, when(i.Speed > 0, ", "+bitsASecond(i.Speed)), i.Addresses))
		}
	}
	node := examineNode(c.Context, m.Interfaces)
	if node != nil {
		rows = append(rows, node.rows()...)
	}
	for i := range rows {
		rows[i] = printable(strings.ReplaceAll(rows[i], "\n", "\n\t        "))
	}
	result := struct {
		Version string `json:"version"`
		native.Machine
		Cluster *diagnosis `json:"cluster,omitempty"`
	}{version(), m, node}
	return cmp.Or(report(c, result, table(rows)), failure)
}
