package cli

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/picture"
	"exoc/engine/native"
)

func imageCommand() *cli.Command {
	const own = "the model's"
	return &cli.Command{
		Name: "image", Usage: "make a picture from a prompt or standard input, or edit one", ArgsUsage: `MODEL "PROMPT" -o FILE`,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write the picture to `FILE`, which ends in .png, .jpg or .webp"},
			&cli.StringSliceFlag{Name: "input", KeepSpace: true, Usage: "edit the picture in `FILE`; may be repeated"},
			&cli.StringFlag{Name: "size", DefaultText: "1024x1024, or the input's shape", Usage: "make a picture of `WIDTHxHEIGHT`"},
			choice(&cli.StringFlag{Name: "quality", DefaultText: "medium", Usage: "take as many steps as suit the model for `LEVEL`: %s"}, "low", "medium", "high"),
			&cli.IntFlag{Name: "steps", DefaultText: "by the quality", Usage: "take `N` steps"},
			&cli.Float64Flag{Name: "guidance", DefaultText: own, Usage: "keep to the prompt with strength `G`, from 1 up"},
			&cli.StringFlag{Name: "negative", Usage: "keep away from `TEXT`, if the model takes a negative prompt"},
			&cli.Uint64Flag{Name: "seed", DefaultText: "random", Usage: "make the picture repeatable with seed `S`"},
			&cli.IntFlag{Name: "sync-steps", DefaultText: "all", Usage: "let a pipeline's stages work side by side after `N` steps, which changes the picture a little"},
		}, painterFlags(), []cli.Flag{localFlag(), jsonFlag()}),
		Action: paint,
	}
}

// painterFlags are workFlags, but that the help leaves out those which only a model of text takes.
func painterFlags() []cli.Flag {
	flags := workFlags()
	for _, flag := range flags {
		hidden := slices.Contains([]string{"payload", "context", "quantize-shared", "draft", "draft-depth"}, flag.Names()[0])
		switch flag := flag.(type) {
		case *cli.IntFlag:
			if flag.Hidden = hidden; flag.Name == "chunk" {
				flag.Usage = "take `N` rows through a block at a time"
			}
		case *choiceFlag:
			flag.Hidden = hidden
			flag.choices = slices.DeleteFunc(flag.choices, func(word string) bool {
				return flag.Name == "split" && word == "context" || flag.Name == "kv" && word == "q8"
			})
		}
	}
	return append(flags, pipelinesFlag())
}

func pipelinesFlag() cli.Flag {
	return &cli.IntFlag{Name: "pipelines", DefaultText: "2, if it can", Usage: "run `N` copies of an image model: 1, or 2 to compute the prompt and the negative prompt side by side"}
}

// pictureSize returns zeros if there is none.
func pictureSize(c *cli.Context) (size image.Point, err error) {
	text := c.String("size")
	if text == "" && !c.IsSet("size") {
		return size, nil
	}
	width, height, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "x")
	if size.X, err = strconv.Atoi(width); err == nil {
		size.Y, err = strconv.Atoi(height)
	}
	if err != nil || min(size.X, size.Y) < 1 {
		return size, fmt.Errorf("--size %q is not a width and a height, such as 1024x768", text)
	}
	return size, nil
}

func imageRequest(c *cli.Context) (r diffusion.Request, err error) {
	r = diffusion.Request{
		Negative: c.String("negative"), Quality: c.String("quality"), Steps: c.Int("steps"), Guidance: float32(c.Float64("guidance")),
		Seed: c.Uint64("seed"), SyncSteps: c.Int("sync-steps"),
	}
	if !c.IsSet("seed") {
		r.Seed = rand.Uint64N(math.MaxInt32) // short enough to type, and for any reader of JSON
	}
	r.Size, err = pictureSize(c)
	switch err = cmp.Or(arguments(c, 1, 2), positive(c, "steps"), positive(c, "sync-steps"), err); {
	case err != nil:
		return r, err
	case c.IsSet("quality") && c.IsSet("steps"):
		return r, errors.New("--quality only chooses the steps; leave it out, or --steps")
	case c.IsSet("guidance") && r.Guidance == 0:
		return r, errors.New("--guidance is 0; it must be 1 or more, or left out")
	case c.NArg() == 1 && isTerminal(c.App.Reader):
		return r, fmt.Errorf("there is no prompt; write: %s %s", c.Command.HelpName, c.Command.ArgsUsage)
	}
	if r.Prompt, err = readPrompt(c); err != nil {
		return r, err
	}
	for _, path := range c.StringSlice("input") {
		input, err := readPicture(path)
		if err != nil {
			return r, fmt.Errorf("--input %s: %w", path, err)
		}
		r.Inputs = append(r.Inputs, input)
	}
	return r, nil
}

func readPicture(path string) (*image.RGBA, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return picture.Decode(file)
}

// painted is the report of a picture.
type painted struct {
	File      string  `json:"file"`
	Width     int     `json:"width"`
	Height    int     `json:"height"`
	Seed      uint64  `json:"seed"`
	Steps     int     `json:"steps"`
	Encoding  float64 `json:"encode_s"`
	Denoising float64 `json:"denoise_s"`
	Decoding  float64 `json:"decode_s"`
}

func paint(c *cli.Context) error {
	o, err := loadOptions(c)
	if err != nil {
		return err
	}
	return asRank(c, o, func(o native.Options) error {
		if !o.Launch.Leads() {
			_, err := native.LoadPainter(c.Context, modelName(c), o)
			return suggestPull(c, err)
		}
		r, err := imageRequest(c)
		if err != nil {
			return err
		}
		out, err := newPictureFile(c.String("output"))
		if err != nil {
			return err
		}
		painter, err := loadPainter(c, o, r)
		if err == nil {
			err = errors.Join(paintTo(c, painter, r, out), painter.Close())
		}
		return suggestPull(c, err)
	})
}

func paintTo(c *cli.Context, painter diffusion.Painter, r diffusion.Request, out pictureFile) error {
	tell, done := paintingProgress(c)
	result, err := painter.Paint(c.Context, r, tell)
	if done(); err == nil {
		err = out.write(result.Picture)
	}
	if err != nil {
		return err
	}
	size := result.Picture.Rect.Size()
	p := painted{out.name, size.X, size.Y, r.Seed, result.Steps, result.Encoding.Seconds(), result.Denoising.Seconds(), result.Decoding.Seconds()}
	return report(c, p, printable(fmt.Sprintf("%s: %dx%d, seed %d, %d steps, %.1f s", p.File, p.Width, p.Height, p.Seed, p.Steps, p.Encoding+p.Denoising+p.Decoding)))
}
