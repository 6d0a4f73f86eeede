package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/engine"
	"exoc/engine/native"
	"exoc/server"
)

const defaultAddress = "127.0.0.1:52415"

func serveCommand() *cli.Command {
	return &cli.Command{
		Name: "serve", Usage: "serve this machine's models in the APIs of OpenAI, Anthropic and Ollama", ArgsUsage: "[MODEL]",
		Description: "MODEL is loaded first, and answers clients that ask for a vendor's model. Others that are on disk load when a request names them.",
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "listen", Value: defaultAddress, Usage: "listen on `ADDRESS`; any but loopback needs a key"},
			&cli.StringFlag{Name: "api-key", EnvVars: []string{"EXOC_API_KEY"}, Usage: "ask every client for `KEY`"},
			&cli.StringSliceFlag{Name: "allow-origin", Usage: "let web pages from `ORIGIN` call the server; may be repeated"},
			&cli.IntFlag{Name: "queue", Value: server.DefaultQueue, Usage: "refuse requests while `N` are under way"},
			&cli.DurationFlag{Name: "drain", Value: server.DefaultDrain, Usage: "when told to stop, let requests go on for `TIME`"},
		}, batchFlags(), workFlags()),
		Action: serve,
	}
}

func serve(c *cli.Context) error {
	options, err := batchOptions(c)
	if err := cmp.Or(arguments(c, 0, 1), positive(c, "queue"), err); err != nil {
		return err
	} else if c.Duration("drain") <= 0 {
		return errors.New("--drain must be above 0, such as 30s")
	}
	return asRank(c, options, func(options native.Options) error {
		if whole, err := options.Complete(); err != nil {
			return err
		} else if !c.Args().Present() && whole.Draft != whole.WithoutDrafter().Draft {
			return errors.New("a drafter is for one model; name it: exoc serve MODEL")
		} else if !c.Args().Present() && options.Launch != nil {
			return errors.New("the ranks of a launch serve one model; name it: exoc serve MODEL")
		} else if !c.Args().Present() && options.Trace != "" {
			return errors.New("--trace is of one model; name it: exoc serve MODEL")
		} else if !options.Launch.Leads() {
			return serveShare(c, options)
		}
		return serveRequests(c, options)
	})
}

// serveShare outlasts a launcher's signal, which comes to all ranks at once, for as long as rank 0 may drain.
func serveShare(c *cli.Context, options native.Options) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, leave := context.WithCancelCause(context.WithoutCancel(c.Context))
	defer leave(nil)
	defer context.AfterFunc(signalled, func() {
		signal.Reset(os.Interrupt, syscall.SIGTERM)
		zerolog.Ctx(ctx).Info().Msg("serving while rank 0 drains; a second signal ends this rank at once")
		time.AfterFunc(c.Duration("drain")+time.Second, func() { leave(errors.New("it was told to stop")) })
	})()
	_, err := native.Load(ctx, c.Args().First(), options)
	return suggestPull(c, err)
}

func serveRequests(c *cli.Context, options native.Options) (err error) {
	log, key := zerolog.Ctx(c.Context), strings.TrimSpace(c.String("api-key"))
	if key == "" && c.String("api-key") != "" {
		return errors.New("the API key is blank; give one, or leave it out")
	}
	models := server.NewModels(c.Context, options)
	defer func() { err = errors.Join(err, models.Close()) }()
	models.Load = func(ctx context.Context, path string, o native.Options) (*engine.Model, error) {
		o.Trace, options.Trace = options.Trace, "" // only the first to load has the file; they load one at a time
		return native.Load(ctx, path, o)
	}
	s, err := server.New(server.Options{
		Models: models, Key: key, Origins: c.StringSlice("allow-origin"), Queue: c.Int("queue"), Drain: c.Duration("drain"), Version: version(), Log: *log,
	})
	if err != nil {
		return err
	}
	// Clients that come while the model loads wait in the listener's queue.
	listener, err := server.Listen(c.String("listen"), key)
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
	ready := log.With().Str("url", "http://"+listener.Addr().String())
	if c.Args().Present() {
		id, err := models.Start(ctx, c.Args().First())
		if err == nil && options.Launch != nil {
			err = models.Hold(ctx)
		}
		if ctx.Err() != nil {
			return context.Cause(c.Context)
		} else if err != nil {
			return suggestPull(c, err)
		}
		ready = ready.Str("model", id)
	}
	new(ready.Logger()).Info().Msg("serving")
	return s.Serve(ctx, listener)
}
