package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"exoc/bench"
)

func benchServeCommand() *cli.Command {
	return &cli.Command{
		Name: "serve", Usage: "time requests to a server of OpenAI's API; with no URL, to this machine's exoc", ArgsUsage: "[URL]",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "api-key", DefaultText: "with no URL, EXOC_API_KEY", Usage: "give the server `KEY`"},
			&cli.StringFlag{Name: "model", DefaultText: "the first listed", Usage: "ask for the model `NAME`"},
			&cli.IntFlag{Name: "clients", Value: 1, Usage: "keep `N` requests under way"},
			&cli.IntFlag{Name: "requests", DefaultText: "4 for each client", Usage: "send `N` requests in all"},
			&cli.IntFlag{Name: "prompt-tokens", Value: 128, Usage: "send prompts of `N` tokens, the chat template's included"},
			&cli.IntFlag{Name: "shared-tokens", Usage: "start all prompts with the same `N` tokens"},
			&cli.IntFlag{Name: "max-tokens", Value: 128, Usage: "ask for replies of `N` tokens"},
			&cli.Float64Flag{Name: "temperature", Usage: "sample at temperature `T`"},
			&cli.DurationFlag{Name: "timeout", Value: 10 * time.Minute, Usage: "count a request as failed after `TIME`"},
			jsonFlag(),
		},
		Action: benchServe,
	}
}

func benchServe(c *cli.Context) error {
	if err := cmp.Or(arguments(c, 0, 1), positive(c, "clients"), positive(c, "requests")); err != nil {
		return err
	}
	load := bench.Load{
		URL: c.Args().First(), Key: c.String("api-key"), Model: c.String("model"),
		Clients: c.Int("clients"), Requests: cmp.Or(c.Int("requests"), 4*c.Int("clients")),
		PromptTokens: c.Int("prompt-tokens"), SharedTokens: c.Int("shared-tokens"), MaxTokens: c.Int("max-tokens"),
		Temperature: c.Float64("temperature"), Timeout: c.Duration("timeout"),
	}
	if !c.Args().Present() { // this machine's key goes to no other server
		load.URL, load.Key = "http://"+defaultAddress, cmp.Or(load.Key, strings.TrimSpace(os.Getenv("EXOC_API_KEY")))
	}
	r, err := bench.Serve(c.Context, load)
	if err != nil {
		return err
	}
	err = report(c, r, table([]string{
		"model\t" + printable(r.Model),
		fmt.Sprintf("work\t%d requests from %d clients in %.1f s; %d failed", r.Requests, r.Clients, r.Seconds, r.Failures),
		fmt.Sprintf("tokens\t%d in prompts, %d of them cached; %d in replies", r.PromptTokens, r.CachedTokens, r.OutputTokens),
		fmt.Sprintf("speed\t%.1f tok/s in all, %.1f of replies, %.1f within a reply", r.TotalRate, r.OutputRate, r.DecodeRate),
		"first token\t" + describeSpread(r.FirstToken),
		"gaps\t" + describeSpread(r.Gap),
	}))
	if err != nil || r.Failures == 0 {
		return err
	}
	commonest := slices.MaxFunc(slices.Sorted(maps.Keys(r.Errors)), func(x, y string) int { return r.Errors[x] - r.Errors[y] })
	return fmt.Errorf("%d of %d requests failed, %d of them so: %s", r.Failures, r.Requests, r.Errors[commonest], commonest)
}

func describeSpread(s bench.Spread) string {
	if s.Max == 0 {
		return "-"
	}
	return fmt.Sprintf("median %.1f ms, p99 %.1f ms, longest %.1f ms", s.Median, s.P99, s.Max)
}
