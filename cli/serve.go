package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/cluster"
	"exoc/engine/native"
	"exoc/server"
)

const defaultAddress = "127.0.0.1:52415"

func init() { cluster.ServeRank() }

func serveCommand() *cli.Command {
	return &cli.Command{
		Name: "serve", Usage: "be a node of a cluster, and serve its models in the APIs of OpenAI, Anthropic, Ollama and exo", ArgsUsage: "[MODEL]",
		Description: "MODEL is loaded first, and also answers requests for no model, or for a vendor's such as gpt-4o. Others that the cluster has on disk load when a request names them.",
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "listen", Value: defaultAddress, Usage: "listen on `ADDRESS`; any but loopback needs --api-key"},
			&cli.IntFlag{Name: "api-port", DefaultText: "52415", Usage: "listen on port `N` of loopback"},
			&cli.StringFlag{Name: "api-key", EnvVars: []string{"EXOC_API_KEY"}, Usage: "ask every client for `KEY`"},
			&cli.StringSliceFlag{Name: "allow-origin", Usage: "let web pages from `ORIGIN` call the server; may be repeated"},
			&cli.IntFlag{Name: "queue", Value: server.DefaultQueue, Usage: "refuse requests while `N` are under way"},
			&cli.DurationFlag{Name: "drain", Value: server.DefaultDrain, Usage: "when told to stop, let requests go on for `TIME`"},
		}, nodeFlags(), batchFlags(), workFlags()),
		Action: serve,
	}
}

func serve(c *cli.Context) error {
	options, err := batchOptions(c)
	if err := cmp.Or(arguments(c, 0, 1), positive(c, "queue"), err, refuseUnderLauncher(c)); err != nil {
		return err
	}
	api := server.Options{
		Key: strings.TrimSpace(c.String("api-key")), Origins: c.StringSlice("allow-origin"), Queue: c.Int("queue"), Drain: c.Duration("drain"),
		Version: version(), Log: *zerolog.Ctx(c.Context),
	}
	switch port := c.Int("api-port"); {
	case api.Drain <= 0:
		return errors.New("--drain must be above 0, such as 30s")
	case api.Key == "" && c.String("api-key") != "":
		return errors.New("the API key is blank; give one, or leave it out")
	case c.IsSet("api-port") && c.IsSet("listen"):
		return errors.New("--api-port and --listen both say where to listen; leave one out")
	case port < 0 || port > math.MaxUint16:
		return fmt.Errorf("--api-port is %d; choose from 0 to %d", port, math.MaxUint16)
	case !c.Args().Present() && (options.NamesDrafter() || strings.EqualFold(options.Draft, "self")):
		return errors.New("a drafter is for one model; name it: exoc serve MODEL")
	case !c.Args().Present() && options.Trace != "":
		return errors.New("--trace is of one model; name it: exoc serve MODEL")
	}
	if err := api.Check(); err != nil {
		return err
	}
	return asRank(c, options, func(options native.Options) error {
		if options.Launch == nil {
			return serveNode(c, options, api)
		} else if options.Launch.Leads() {
			return serveLaunch(c, modelName(c), options, api)
		}
		return serveShare(c, modelName(c), options)
	})
}

// withListener gives some work the API's listener, and a context that ends when it is time to drain.
// Clients that come while the model loads wait in the listener's queue.
func withListener(c *cli.Context, work func(context.Context, net.Listener) error) error {
	address := c.String("listen")
	if c.IsSet("api-port") {
		address = fmt.Sprint("127.0.0.1:", c.Int("api-port"))
	}
	listener, err := server.Listen(address, c.String("api-key"))
	if err != nil {
		return err
	}
	defer listener.Close()
	signalled, stop := signal.NotifyContext(c.Context, syscall.SIGTERM)
	defer stop()
	ctx, drain := context.WithCancel(context.WithoutCancel(signalled))
	defer drain()
	defer context.AfterFunc(signalled, func() {
		signal.Reset(os.Interrupt, syscall.SIGTERM) // a second signal, of either kind, ends the process at once
		drain()
	})()
	if err = work(ctx, listener); ctx.Err() != nil && errors.Is(err, context.Canceled) { // it was still loading
		return context.Cause(c.Context)
	}
	return suggestPull(c, err)
}

func serveOn(ctx context.Context, listener net.Listener, api server.Options) error {
	s, err := server.New(api)
	if err != nil {
		return err
	}
	return s.Serve(ctx, listener)
}
