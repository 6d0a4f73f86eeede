package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/engine"
	"exoc/engine/hub"
)

func tokenizeCommand() *cli.Command {
	return &cli.Command{
		Name:      "tokenize",
		Usage:     "print the token ids of a text, or of standard input exactly as it is",
		ArgsUsage: `MODEL ["TEXT"]`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "chat", Usage: "take what the chat template makes of the JSON object of its variables in `FILE`"},
			jsonFlag(),
		},
		Action: tokenize,
	}
}

func tokenize(c *cli.Context) (err error) {
	if err := arguments(c, 1, 2); err != nil {
		return err
	}
	text := c.Args().Get(1)
	switch {
	case c.IsSet("chat") && c.NArg() == 2:
		err = errors.New("there is both a text and --chat; give only one")
	case c.IsSet("chat"):
		text, err = readFile(c, c.String("chat"))
	case c.NArg() == 1:
		text, err = readBounded(c.Context, c.App.Reader, "standard input")
	}
	if err != nil {
		return err
	}
	model, err := openText(c)
	if err != nil {
		return suggestPull(c, err)
	}
	defer model.Close()
	if c.IsSet("chat") {
		if text, err = model.Template.Render(c.Context, []byte(text)); err != nil {
			return err
		}
	}
	tokens, err := model.Tokenizer.Encode(text)
	if err != nil {
		return err
	}
	result := map[string]any{"tokens": append([]int32{}, tokens...), "text": model.Tokenizer.Decode(tokens)}
	if c.IsSet("chat") {
		result["rendered"] = text
	}
	return report(c, result, strings.Trim(fmt.Sprint(tokens), "[]"))
}

func openText(c *cli.Context) (*engine.Text, error) {
	h, err := newHub(c)
	if err != nil {
		return nil, err
	}
	path, err := h.Resolve(c.Context, modelName(c), hub.NeedTokenizer)
	if err != nil {
		return nil, err
	}
	return engine.OpenText(path)
}
