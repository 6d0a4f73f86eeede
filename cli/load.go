package cli

import (
	"cmp"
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
	"exoc/cluster/card"
	"exoc/cluster/place"
	"exoc/engine"
	"exoc/engine/native"
)

// modelCard returns the card of a command's MODEL, which is empty but for its id if there is none. A path has none.
func modelCard(c *cli.Context) card.Card {
	name := c.Args().First()
	if _, absent := os.Stat(name); absent != nil {
		shelf := card.NewShelf(nil)
		for _, warning := range shelf.Warnings() {
			zerolog.Ctx(c.Context).Warn().Msg(warning.Error())
		}
		if found, ok := shelf.Find(name); ok {
			return found
		}
	}
	return card.Card{ModelID: name}
}

func modelName(c *cli.Context) string { return modelCard(c).ModelID }

func loadHere(c *cli.Context, o native.Options) (*engine.Model, error) {
	return native.Load(c.Context, modelName(c), o)
}

// loadForReplies follows the model's card, and uses the cluster if this machine's node has one.
func loadForReplies(c *cli.Context, o native.Options) (model *engine.Model, err error) {
	own := modelCard(c)
	if !c.IsSet("draft") {
		o.Draft = cmp.Or(own.Drafter, o.Draft)
	}
	node, err := clusterFor(c, o)
	if node != nil {
		model, err = loadOnCluster(c, node, own.ModelID, o)
	} else if err == nil {
		model, err = native.Load(c.Context, own.ModelID, o)
	}
	if err == nil {
		model.Defaults, _ = own.Sampling(nil).Over(model.Defaults) // a card is checked as it is read
	}
	return model, err
}

func localFlag() cli.Flag {
	return &cli.BoolFlag{Name: "local", Usage: "use only this machine, even if its node is part of a cluster"}
}

// clusterFor returns nil unless a node with others runs here, and no flag is about this process.
func clusterFor(c *cli.Context, o native.Options) (*cluster.Visitor, error) {
	dir, homeless := clusterDir()
	if homeless != nil || o.Launch != nil || c.Bool("local") || slices.ContainsFunc([]string{"device", "threads", "trace"}, c.IsSet) || strings.EqualFold(o.Transport, "shm") {
		return nil, nil
	}
	node, err := cluster.Visit(c.Context, dir)
	if node == nil {
		return nil, orLocal(err)
	}
	if view, err := node.View(c.Context); err != nil || len(view.Live()) == 1 {
		return nil, orLocal(err)
	}
	return node, nil
}

func orLocal(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ask this machine's node: %w; --local goes without it", err)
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
	ctx, loaded := context.WithCancel(c.Context)
	defer loaded()
	go logLoading(ctx, node)
	model, err := node.Load(ctx, absolute(name), clusterSettings(o))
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
