package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"exoc/bench"
	"exoc/engine/diffusion"
	"exoc/engine/native"
)

func benchImageCommand() *cli.Command {
	return &cli.Command{
		Name: "image", Usage: "time a step of an image model's blocks, or its decoder, on random weights",
		Flags: slices.Concat([]cli.Flag{
			choice(&cli.StringFlag{Name: "shape", Value: diffusion.Flux, Usage: "take the widths of a `FAMILY`: %s, whose steps are guided"}, "flux", "qwen-image"),
			&cli.StringFlag{Name: "size", Value: "512x512", Usage: "time a picture of `WIDTHxHEIGHT`"},
			&cli.IntFlag{Name: "steps", Value: 3, Usage: "take the median of `N` steps, after one more"},
			&cli.IntFlag{Name: "layers", Value: 1, Usage: "keep `N` blocks; of FLUX's, a third have two streams, rounded up"},
			&cli.IntFlag{Name: "tokens", Value: 512, Usage: "give the prompt `N` tokens"},
			formatFlag("Q8_0"),
			switchFlag("decoder", "time the autoencoder's decoder, in place of the blocks"),
		}, painterFlags(), []cli.Flag{jsonFlag()}),
		Action: benchImage,
	}
}

func benchImage(c *cli.Context) error {
	s := bench.ImageSettings{Shape: c.String("shape"), Steps: c.Int("steps"), Format: c.String("format"), Layers: c.Int("layers"), Tokens: c.Int("tokens")}
	var errs [2]error
	s.Size, errs[0] = pictureSize(c)
	s.Options, errs[1] = loadOptions(c)
	if err := cmp.Or(arguments(c, 0, 0), errs[0], errs[1]); err != nil {
		return err
	}
	measure, unit := bench.Denoise, "step"
	if c.Bool("decoder") {
		if measure, unit = bench.DecodePicture, "picture"; slices.ContainsFunc([]string{"layers", "tokens", "format"}, c.IsSet) {
			return errors.New("--layers, --tokens and --format are for the blocks; leave them out, or --decoder")
		}
	}
	return asRank(c, s.Options, func(o native.Options) error {
		s.Options = o
		r, err := measure(c.Context, s)
		if err != nil {
			return err
		}
		speed := fmt.Sprintf("speed\t%.3f seconds a %s", r.Seconds, unit)
		if r.PeakFraction > 0 {
			speed += ": " + percent(r.PeakFraction) + " of peak"
		}
		return report(c, r, table([]string{"model\t" + r.Model, fmt.Sprintf("work\t%s, shards %d", r.Size, r.Shards), "machine\t" + describeMachine(r.Machine), speed}))
	})
}
