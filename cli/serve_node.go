package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"exoc/cluster"
	"exoc/engine/native"
	"exoc/server"
)

// nodeFlags leave their variables to nodeConfig, since a launched rank refuses only the flags.
func nodeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "join", DefaultText: "EXOC_JOIN, or the one joined before", Usage: "join the cluster that has `KEY`"},
		&cli.StringSliceFlag{Name: "peer", Usage: "look for a node at `HOST[:PORT]`, where multicast is blocked; may be repeated"},
		&cli.StringFlag{Name: "name", DefaultText: "the host's", Usage: "show this node as `NAME`"},
		&cli.StringFlag{Name: "max-memory", DefaultText: "what is free", Usage: "let this node and its models take at most `SIZE`, such as 24GiB"},
		&cli.StringFlag{Name: "cluster-listen", DefaultText: "EXOC_CLUSTER_LISTEN, or every interface", Usage: "let other nodes reach this one at `ADDRESS`, or not at all with off"},
	}
}

// nodeConfig reads nodeFlags.
func nodeConfig(c *cli.Context, o native.Options) (config cluster.Config, err error) {
	for _, name := range []string{"join", "name", "cluster-listen"} {
		if c.IsSet(name) && strings.TrimSpace(c.String(name)) == "" {
			return config, fmt.Errorf("--%s is empty; give a value, or leave it out", name)
		}
	}
	if c.IsSet("max-memory") {
		bytes, err := humanize.ParseBytes(strings.TrimSpace(c.String("max-memory")))
		if err != nil || bytes < 1<<20 || bytes > math.MaxInt64 {
			return config, fmt.Errorf("--max-memory %q is not a size with its unit, such as 24GiB", c.String("max-memory"))
		}
		o.Memory = int64(bytes)
	}
	config = cluster.Config{
		Join: strings.TrimSpace(cmp.Or(c.String("join"), os.Getenv("EXOC_JOIN"))), Peers: c.StringSlice("peer"), Name: c.String("name"),
		Listen: strings.ToLower(cmp.Or(c.String("cluster-listen"), os.Getenv("EXOC_CLUSTER_LISTEN"))), Options: o, Version: version(),
	}
	if err = o.CheckSettings(); err != nil {
		return config, err
	}
	config.Dir, err = clusterDir()
	return config, err
}

// withNode runs a node for as long as some work takes. One that cannot keep its state stays alone, unless it was told to join.
func withNode(ctx context.Context, config cluster.Config, work func(*cluster.Node) error) (err error) {
	if err := cmp.Or(os.MkdirAll(config.Dir, 0o700), unix.Access(config.Dir, unix.W_OK)); err != nil {
		err = fmt.Errorf("cannot write in %s: %w", config.Dir, err)
		if config.Join != "" || len(config.Peers) > 0 {
			return fmt.Errorf("%w; a node keeps its state there, so set EXOC_HOME to another folder", err)
		}
		zerolog.Ctx(ctx).Warn().Err(err).Msg("this node stays alone; to be part of a cluster, set EXOC_HOME to another folder")
		if config.Dir, err = os.MkdirTemp("", "exoc-node-"); err != nil {
			return err
		}
		defer os.RemoveAll(config.Dir)
		config.Listen = "off"
	}
	node, err := cluster.Start(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	return work(node)
}

// serveNode serves a cluster's models, even if it is a cluster of one.
func serveNode(c *cli.Context, options native.Options, api server.Options) error {
	config, err := nodeConfig(c, options)
	if err != nil {
		return err
	}
	return withListener(c, func(ctx context.Context, listener net.Listener) error {
		return withNode(ctx, config, func(node *cluster.Node) error {
			if line := node.JoinLine(); line != "" && config.Join == "" && len(node.View().Nodes) == 1 {
				invite(c.App.ErrWriter, line)
			}
			models := server.NewNodeModels(ctx, node)
			if api.Node, api.Models = node, models; c.Args().Present() {
				own, _ := findCard(c.Args().First()) // the node has warned of bad cards
				if err := models.Start(ctx, own.ModelID); err != nil {
					return err
				}
			}
			return serveOn(ctx, listener, api)
		})
	})
}

// invite prints the line that adds a machine. It has the cluster's key, so it stays out of systemd's journal, which other users may read.
func invite(w io.Writer, line string) {
	var stream unix.Stat_t
	file, ok := w.(*os.File)
	if ok && unix.Fstat(int(file.Fd()), &stream) == nil && os.Getenv("JOURNAL_STREAM") == fmt.Sprintf("%d:%d", stream.Dev, stream.Ino) {
		_, _ = fmt.Fprintln(w, "For the line that adds a machine, run: exoc status --join")
	} else {
		_, _ = fmt.Fprintf(w, "To add a machine, run this on it:\n%s\n", line)
	}
}
