package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/cluster"
	"exoc/cluster/place"
	"exoc/engine"
	"exoc/engine/hub"
	"exoc/engine/native"
)

// clusterDir returns where this user's node keeps its state.
func clusterDir() (string, error) {
	home, err := hub.Home()
	return filepath.Join(home, "cluster"), err
}

// visitNode returns nil if this user runs no node here. With no home there can be none.
func visitNode(ctx context.Context) (*cluster.Visitor, error) {
	if dir, homeless := clusterDir(); homeless == nil {
		return cluster.Visit(ctx, dir)
	}
	return nil, nil
}

func localFlag() cli.Flag {
	return switchFlag("local", "use only this machine, even if its node is part of a cluster")
}

// visitCluster returns nil unless a node with live peers runs here, and --local is not given.
func visitCluster(c *cli.Context) (*cluster.Visitor, error) {
	if c.Bool("local") {
		return nil, nil
	}
	var view cluster.View
	node, err := visitNode(c.Context)
	if node != nil {
		view, err = node.View(c.Context)
	}
	if err != nil {
		return nil, fmt.Errorf("ask this machine's node: %w; --local goes without it", err)
	} else if len(view.Live()) < 2 {
		return nil, nil
	}
	return node, nil
}

// clusterFor is visitCluster for a command that runs a model. It returns nil too if a flag is about this process.
func clusterFor(c *cli.Context, o native.Options) (*cluster.Visitor, error) {
	if o.Launch != nil || slices.ContainsFunc([]string{"device", "threads", "trace"}, c.IsSet) || strings.EqualFold(o.Transport, "shm") {
		return nil, nil
	}
	return visitCluster(c)
}

// absolute spells a path so that the node finds it, and leaves other names as they are.
func absolute(name string) string {
	path, _, _ := strings.Cut(name, ":")
	if _, absent := os.Stat(path); absent == nil || strings.HasPrefix(name, ".") {
		if full, err := filepath.Abs(name); err == nil {
			return full
		}
	}
	return name
}

func clusterSettings(o native.Options) place.Settings {
	if o.NamesDrafter() {
		o.Draft = absolute(o.Draft)
	}
	return place.SettingsOf(o)
}

func loadOnCluster(c *cli.Context, node *cluster.Visitor, name string, o native.Options) (*engine.Model, error) {
	if !c.IsSet("batch") {
		o.Sequences = 0
	}
	if err := o.CheckSettings(); err != nil {
		return nil, err
	}
	return loadThrough(c, node, node.Load, name, o)
}

// loadThrough calls one of a node's loaders.
func loadThrough[Model any](c *cli.Context, node *cluster.Visitor,
	load func(context.Context, string, place.Settings) (Model, error), name string, o native.Options,
) (Model, error) {
	ctx, loaded := context.WithCancel(c.Context)
	defer loaded()
	go logLoading(ctx, node)
	model, err := load(ctx, absolute(name), clusterSettings(o))
	return model, native.NameKind(name, err)
}

// logLoading tells of a slow load now and then.
func logLoading(ctx context.Context, node *cluster.Visitor) {
	for {
		select {
		case <-time.After(5 * time.Second):
		case <-ctx.Done():
			return
		}
		view, _ := node.View(ctx) // the load itself reports a failure
		for _, i := range view.Instances {
			for _, r := range i.Ranks {
				if m, _ := view.Node(r.Node); r.State == cluster.Downloading || r.State == cluster.Loading {
					zerolog.Ctx(ctx).Info().Str("model", i.Model.Name).Str("node", printable(m.Machine.Name)).Msgf("%s, %.0f%%", r.State, 100*r.Progress)
				}
			}
		}
	}
}
