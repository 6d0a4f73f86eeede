package cli

import (
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/engine/hub"
	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/weights"
)

func pullCommand() *cli.Command {
	return cacheCommand("pull", "download a model, or update and repair a cached one", "MODEL", func(c *cli.Context, h *hub.Hub) error {
		model, err := h.Pull(c.Context, modelName(c))
		if err != nil {
			return err
		}
		return report(c, model, fmt.Sprintf("%s (%s) is ready in %s", model.Name, roughSize(model.Bytes), model.Path))
	})
}

func listCommand() *cli.Command {
	return cacheCommand("list", "show the models on this machine", "", func(c *cli.Context, h *hub.Hub) error {
		models, err := h.List()
		if err != nil {
			return err
		}
		rows := []string{"MODEL\tSIZE\tSOURCE\tSTATE"}
		for _, m := range models {
			rows = append(rows, strings.Join([]string{m.Name, roughSize(m.Bytes), m.Source, m.State}, "\t"))
		}
		return report(c, map[string]any{"models": models}, table(rows))
	})
}

func rmCommand() *cli.Command {
	return cacheCommand("rm", "delete a model that exoc downloaded", "MODEL", func(c *cli.Context, h *hub.Hub) error {
		removed, kept, err := h.Remove(c.Context, modelName(c))
		if err != nil {
			return err
		}
		var lines []string
		for _, m := range removed {
			lines = append(lines, fmt.Sprintf("removed %s (%s)", m.Name, roughSize(m.Bytes)))
		}
		for _, m := range kept {
			lines = append(lines, fmt.Sprintf("kept %s's copy of %s in %s", m.Source, m.Name, m.Path))
		}
		return report(c, map[string]any{"removed": removed, "kept": append([]hub.Model{}, kept...)}, strings.Join(lines, "\n"))
	})
}

// cacheCommand makes a command of one argument or none, which works on the hub.
func cacheCommand(name, usage, argument string, act func(*cli.Context, *hub.Hub) error) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, ArgsUsage: argument, Flags: []cli.Flag{jsonFlag()},
		Action: func(c *cli.Context) error {
			want := len(strings.Fields(argument))
			if err := arguments(c, want, want); err != nil {
				return err
			}
			h, err := newHub(c)
			if err != nil {
				return err
			}
			return act(c, h)
		},
	}
}

// suggestPull adds the cure to an error about a damaged file, if a command's model is from the hub.
func suggestPull(c *cli.Context, err error) error {
	damaged := errors.Is(err, weights.ErrDamaged) || errors.Is(err, op.ErrNotFinite) ||
		errors.As(err, new(*json.SyntaxError)) || errors.As(err, new(*jsontext.SyntacticError))
	name := c.Args().First()
	path, _, _ := strings.Cut(name, ":")
	if _, absent := os.Stat(path); !damaged || absent == nil || strings.IndexAny(name, "./~") == 0 {
		return err
	}
	return fmt.Errorf("%w; to repair it, run: exoc pull %s", err, name)
}

// newHub builds the hub from the environment. It shows downloads as bars on a
// terminal, and as log lines elsewhere.
func newHub(c *cli.Context) (*hub.Hub, error) {
	h, err := native.NewHub()
	if err != nil {
		return nil, err
	}
	h.Progress = logProgress
	if isTerminal(c.App.ErrWriter) {
		h.Progress = func(ctx context.Context, model string, files []*hub.Transfer) {
			drawProgress(ctx, c.App.ErrWriter, model, files)
		}
	}
	return h, nil
}
