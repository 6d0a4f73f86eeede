package cli

import (
	"cmp"
	"os"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/cluster/card"
	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/native"
)

// findCard returns a model's card, which is empty but for its id if there is none. A path has none.
func findCard(name string) (own card.Card, warnings []error) {
	if _, absent := os.Stat(name); absent == nil {
		return card.Card{ModelID: name}, nil
	}
	shelf := card.NewShelf(nil)
	own, found := shelf.Find(name)
	if !found {
		own.ModelID = name
	}
	return own, shelf.Warnings()
}

// modelCard returns the card of a command's MODEL.
func modelCard(c *cli.Context) card.Card {
	own, warnings := findCard(c.Args().First())
	for _, warning := range warnings {
		zerolog.Ctx(c.Context).Warn().Msg(warning.Error())
	}
	return own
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

// loadPainter first checks the request, from the model's headers. It uses the cluster if this machine's node has one.
func loadPainter(c *cli.Context, o native.Options, r diffusion.Request) (diffusion.Painter, error) {
	name := modelName(c)
	node, err := clusterFor(c, o)
	if err = cmp.Or(o.CheckForPainter(), err); err != nil {
		return nil, err
	}
	d, err := native.DescribePainter(c.Context, name, o)
	if d != nil {
		_, err = d.Settle(r)
	} else if node != nil { // another node may have what this machine cannot find
		err = nil
	}
	switch {
	case err != nil:
		return nil, err
	case node == nil:
		return native.LoadPainter(c.Context, name, o)
	}
	return loadThrough(c, node, node.LoadPainter, name, o)
}
