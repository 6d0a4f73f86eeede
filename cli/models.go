package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"exoc/engine/hub"
)

func pullCommand() *cli.Command {
	return cacheCommand("pull", "download a model, or update and repair a cached one", "MODEL",
		func(c *cli.Context, h *hub.Hub, text io.Writer) (any, error) {
			model, err := h.Pull(c.Context, c.Args().First())
			if err != nil {
				return nil, err
			}
			_, err = fmt.Fprintf(text, "%s (%s) is ready in %s\n", model.Name, modelSize(model), model.Path)
			return model, err
		})
}

func listCommand() *cli.Command {
	return cacheCommand("list", "show the models on this machine", "",
		func(_ *cli.Context, h *hub.Hub, text io.Writer) (any, error) {
			models, err := h.List()
			if err != nil {
				return nil, err
			}
			rows := []string{"MODEL\tSIZE\tSOURCE\tSTATE"}
			for _, m := range models {
				rows = append(rows, strings.Join([]string{m.Name, modelSize(m), m.Source, m.State}, "\t"))
			}
			table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
			_, err = fmt.Fprintln(table, strings.Join(rows, "\n"))
			return map[string]any{"models": models}, errors.Join(err, table.Flush())
		})
}

func rmCommand() *cli.Command {
	return cacheCommand("rm", "delete a model that exoc downloaded", "MODEL",
		func(c *cli.Context, h *hub.Hub, text io.Writer) (any, error) {
			removed, kept, err := h.Remove(c.Context, c.Args().First())
			if err != nil {
				return nil, err
			}
			var lines []string
			for _, m := range removed {
				lines = append(lines, fmt.Sprintf("removed %s (%s)", m.Name, modelSize(m)))
			}
			for _, m := range kept {
				lines = append(lines, fmt.Sprintf("kept %s's copy of %s in %s", m.Source, m.Name, m.Path))
			}
			_, err = fmt.Fprintln(text, strings.Join(lines, "\n"))
			return map[string]any{"removed": removed, "kept": append([]hub.Model{}, kept...)}, err
		})
}

// cacheCommand makes a command of one argument or none. act writes its report
// to text and returns the same facts, which --json prints instead.
func cacheCommand(name, usage, argument string, act func(c *cli.Context, h *hub.Hub, text io.Writer) (any, error)) *cli.Command {
	return &cli.Command{
		Name:      name,
		Usage:     usage,
		ArgsUsage: argument,
		// Without this, a model named "help" or "h" would be taken for a command.
		HideHelpCommand: true,
		Flags:           []cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print the result as JSON"}},
		Action: func(c *cli.Context) error {
			if want := len(strings.Fields(argument)); c.NArg() != want {
				return fmt.Errorf("wrong number of arguments (%d); write: %s", c.NArg(), strings.TrimSpace("exoc "+name+" "+argument))
			}
			h, err := newHub(c)
			if err != nil {
				return err
			}
			if !c.Bool("json") {
				_, err := act(c, h, c.App.Writer)
				return err
			}
			result, err := act(c, h, io.Discard)
			if err != nil {
				return err
			}
			return json.NewEncoder(c.App.Writer).Encode(result)
		},
	}
}

func modelSize(m hub.Model) string { return humanize.IBytes(uint64(m.Bytes)) }
