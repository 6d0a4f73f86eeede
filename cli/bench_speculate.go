package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/bench"
	"exoc/engine"
)

func benchSpeculateCommand() *cli.Command {
	return &cli.Command{
		Name: "speculate", Usage: "time replies to a fixed set of prompts, with and without speculation; greedy unless flags say otherwise", ArgsUsage: "MODEL",
		Flags: slices.Concat([]cli.Flag{
			choice(&cli.StringFlag{Name: "kinds", DefaultText: "all", Usage: "ask only these `KINDS` of prompt, joined by commas: %s"}, "chat", "summary", "code", "tool"),
			&cli.IntFlag{Name: "max-tokens", DefaultText: "160", Usage: "end a reply after `N` tokens"},
			switchFlag("no-plain", "leave out the replies without speculation"),
			switchFlag("list", "only print the prompts; with --json, also the tokens that the model would read"),
		}, workFlags(), samplingFlags(), []cli.Flag{jsonFlag()}),
		Action: benchSpeculate,
	}
}

func benchSpeculate(c *cli.Context) error {
	var kinds []string
	if c.IsSet("kinds") {
		kinds = strings.Split(c.String("kinds"), ",")
	}
	prompts, unknown := bench.Prompts(kinds)
	settings, err := sampling(c, engine.Sampling{})
	if err := cmp.Or(arguments(c, 1, 1), positive(c, "max-tokens"), unknown, err); err != nil {
		return err
	}
	for i := range prompts {
		r := &prompts[i].Request
		r.Sampling, r.MaxTokens = &settings, cmp.Or(c.Int("max-tokens"), r.MaxTokens)
	}
	return withModel(c, loadOptions, func() error { return nil }, loadHere, func(model *engine.Model) error {
		if c.Bool("list") {
			return listPrompts(c, model, prompts)
		}
		r, err := bench.Speculate(c.Context, model, prompts, !c.Bool("no-plain"))
		if err != nil {
			return err
		}
		return report(c, r, describeGains(r))
	})
}

func listPrompts(c *cli.Context, model *engine.Model, prompts []bench.Prompt) error {
	type listed struct {
		bench.Prompt
		Tokens []int32 `json:"tokens"`
	}
	var all []listed
	var texts []string
	for _, p := range prompts {
		prepared, err := model.Prepare(c.Context, p.Request)
		if err != nil {
			return fmt.Errorf("prompt %s: %w", p.Name, err)
		}
		all = append(all, listed{p, prepared.Tokens})
		texts = append(texts, fmt.Sprintf("== %s, %d tokens\n%s", p.Name, len(prepared.Tokens), p.Text))
	}
	return report(c, map[string]any{"prompts": all}, strings.Join(texts, "\n\n"))
}

func describeGains(r bench.SpeculateResult) string {
	speeds := func(s bench.Speeds) string {
		if s.PlainRate == 0 {
			return fmt.Sprintf("%.1f\t-\t-", s.Rate)
		}
		return fmt.Sprintf("%.1f\t%.1f\t%.2fx", s.Rate, s.PlainRate, s.Ratio)
	}
	rows := []string{"KIND\tTOKENS\tTOK/S\tPLAIN\tRATIO\tACCEPTED\tTOKENS A STEP"}
	for _, k := range r.Kinds {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s\t%.2f", k.Name, k.Tokens, speeds(k.Speeds), percent(k.Acceptance), k.TokensPerStep))
	}
	return table(append(rows, "geometric mean\t\t"+speeds(r.Speeds)))
}
