package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/engine/diffusion"
	"exoc/engine/native"
	"exoc/server"
)

// refuseUnderLauncher comes before the ranks meet, which may take long.
func refuseUnderLauncher(c *cli.Context) error {
	var refusal error
	for _, flag := range nodeFlags() {
		if name := flag.Names()[0]; c.IsSet(name) {
			refusal = fmt.Errorf("--%s is for a node of a cluster, but a launcher started this process as a rank; leave it out", name)
		}
	}
	if !c.Args().Present() {
		refusal = errors.New("the ranks of a launch serve one model; name it: exoc serve MODEL")
	} else if refusal == nil {
		return nil
	}
	if meeting, err := native.FindMeeting(); meeting == nil {
		return err
	}
	return refusal
}

// serveShare outlasts a launcher's signal, which comes to all ranks at once, for as long as rank 0 may drain.
func serveShare(c *cli.Context, name string, options native.Options) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, leave := context.WithCancelCause(context.WithoutCancel(c.Context))
	defer leave(nil)
	defer context.AfterFunc(signalled, func() {
		signal.Reset(os.Interrupt, syscall.SIGTERM)
		zerolog.Ctx(ctx).Info().Msg("serving while rank 0 drains; a second signal ends this rank at once")
		time.AfterFunc(c.Duration("drain")+time.Second, func() { leave(errors.New("it was told to stop")) })
	})()
	_, err := native.Load(ctx, name, options)
	if errors.Is(err, native.ErrPaints) {
		_, err = loadServedPainter(ctx, c, name, options)
	}
	return suggestPull(c, err)
}

// serveLaunch is rank 0's part.
func serveLaunch(c *cli.Context, name string, options native.Options, api server.Options) error {
	return withListener(c, func(ctx context.Context, listener net.Listener) (err error) {
		model, err := native.Load(ctx, name, options)
		if errors.Is(err, native.ErrPaints) {
			return servePainter(ctx, c, name, options, listener, api)
		} else if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, model.Close()) }()
		if api.Models, err = server.OneModel(ctx, options.Hub, name, model); err != nil {
			return err
		}
		return serveOn(ctx, listener, api)
	})
}

func loadServedPainter(ctx context.Context, c *cli.Context, name string, options native.Options) (diffusion.Painter, error) {
	if !c.IsSet("batch") {
		options.Sequences = 0
	}
	return native.LoadPainter(ctx, name, options)
}

func servePainter(ctx context.Context, c *cli.Context, name string, options native.Options, listener net.Listener, api server.Options) (err error) {
	painter, err := loadServedPainter(ctx, c, name, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, painter.Close()) }()
	if api.Models, err = server.OnePainter(ctx, options.Hub, name, painter); err != nil {
		return err
	}
	return serveOn(ctx, listener, api)
}
