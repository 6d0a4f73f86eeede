package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/engine"
	"exoc/engine/native"
)

// defaultWindow is llama.cpp's, so that figures compare.
const defaultWindow = 512

func perplexityCommand() *cli.Command {
	return &cli.Command{
		Name:        "perplexity",
		Usage:       "measure how well a model predicts a text file",
		Description: "The text is cut into windows of --context tokens (512), and the second half of each is scored.",
		ArgsUsage:   "MODEL FILE",
		Flags:       append(workFlags(), jsonFlag()),
		Action:      perplexity,
	}
}

func perplexity(c *cli.Context) error {
	if err := arguments(c, 2, 2); err != nil {
		return err
	}
	var text string
	input := func() (err error) {
		text, err = readFile(c, c.Args().Get(1))
		return err
	}
	options := func(c *cli.Context) (native.Options, error) {
		o, err := loadOptions(c)
		if err != nil {
			return o, err
		}
		return o.WithoutDrafts()
	}
	return withModel(c, options, input, loadHere, func(model *engine.Model) error {
		window, logged := cmp.Or(c.Int("context"), min(defaultWindow, model.Context())), time.Now()
		result, err := model.Perplexity(c.Context, strings.TrimSuffix(text, "\n"), window, func(done, windows int, soFar engine.Perplexity) {
			if time.Since(logged) > 5*time.Second {
				logged = time.Now()
				zerolog.Ctx(c.Context).Info().Float64("so_far", soFar.Perplexity).Msgf("scored %d of %d windows", done, windows)
			}
		})
		if err != nil {
			return err
		}
		return report(c, result, fmt.Sprintf("perplexity %.4f over %d tokens", result.Perplexity, result.Tokens))
	})
}
