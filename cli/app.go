// Package cli is exoc's command line. Results go to standard output; progress, logs and errors to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"
)

// The exit statuses. A shell gives 130 to a program that Ctrl-C ends.
const (
	exitFailure     = 1
	exitInterrupted = 130
)

// Main runs a command line and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := commands()
	if len(args) > 2 && args[1] == completeWord {
		_, _ = io.WriteString(stdout, complete(root, args[2:])) // the shell has gone
		return 0
	}
	app := &cli.App{
		Name: "exoc", Usage: "run one large model across the machines that you own", Version: version(),
		Reader: stdin, Writer: stdout, ErrWriter: stderr,
		Commands: root.Subcommands, Flags: root.Flags, Action: root.Action,
		OnUsageError:              usageError,
		ExitErrHandler:            func(*cli.Context, error) {},
		DisableSliceFlagSeparator: true, // a stop string may hold a comma
	}
	err := app.Run(slices.Concat(args[:1], readLine(root, args[1:]).flagsFirst()))
	if err == nil {
		return 0
	}
	if errors.Is(err, context.Canceled) {
		return exitInterrupted
	}
	_, _ = fmt.Fprintln(stderr, "exoc:", printable(strings.ReplaceAll(err.Error(), "\n", "; ")))
	return exitFailure
}

// commands returns the one that holds all the others.
func commands() *cli.Command {
	root := &cli.Command{
		Flags: []cli.Flag{cli.VersionFlag},
		Subcommands: []*cli.Command{
			runCommand(), imageCommand(), serveCommand(), benchCommand(), tokenizeCommand(), perplexityCommand(), planCommand(),
			pullCommand(), listCommand(), rmCommand(), statusCommand(), doctorCommand(), completionCommand(),
		},
	}
	prepare(root)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return ""
}

// prepare gives a command, and those under it, what they all have: a logger, Ctrl-C, and one-line usage errors.
func prepare(command *cli.Command) {
	// Without this, a model or a prompt named "help" would be taken for a command.
	command.HideHelpCommand, command.OnUsageError = true, usageError
	command.Flags = append(command.Flags, choice(&cli.StringFlag{Name: "log-level", Value: "info", Usage: "log from `LEVEL` up: %s"}, "debug", "info", "warn", "error"))
	for _, sub := range command.Subcommands {
		prepare(sub)
	}
	action := command.Action
	if action == nil {
		command.Action = showCommands
		return
	}
	command.Action = func(c *cli.Context) error {
		log, err := newLogger(c)
		if err != nil {
			return err
		}
		var stop func()
		c.Context, stop = interruptible(log.WithContext(c.Context))
		defer stop()
		return action(c)
	}
}

// interruptible returns a context that the first Ctrl-C cancels. A second one ends the process at once.
func interruptible(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(parent)
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		select {
		case <-interrupts:
		case <-ctx.Done():
		}
		signal.Stop(interrupts)
		cancel()
	}()
	return ctx, cancel
}

func newLogger(c *cli.Context) (zerolog.Logger, error) {
	name := "info"
	for _, level := range slices.Backward(c.Lineage()) {
		if slices.Contains(level.LocalFlagNames(), "log-level") {
			name = level.String("log-level")
		}
	}
	level, err := zerolog.ParseLevel(name)
	if err != nil || level < zerolog.DebugLevel || level > zerolog.ErrorLevel {
		return zerolog.Nop(), fmt.Errorf("the log level %q is not known; use debug, info, warn or error", name)
	}
	console := zerolog.ConsoleWriter{Out: c.App.ErrWriter, NoColor: !isTerminal(c.App.ErrWriter), TimeFormat: time.TimeOnly}
	return zerolog.New(console).Level(level).With().Timestamp().Logger(), nil
}

func showCommands(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("there is no command %q; see %s --help", c.Args().First(), c.Command.HelpName)
	}
	if c.Command.Name == c.App.Name {
		return cli.ShowAppHelp(c)
	}
	return cli.ShowSubcommandHelp(c)
}

func usageError(c *cli.Context, err error, _ bool) error {
	if flag, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok {
		return fmt.Errorf("there is no flag %q; see %s --help, or put -- before a text that starts with a dash", flag, c.Command.HelpName)
	}
	return fmt.Errorf("%w; see %s --help", err, c.Command.HelpName)
}

// arguments checks how many a command got.
func arguments(c *cli.Context, least, most int) error {
	if c.NArg() < least || c.NArg() > most {
		return fmt.Errorf("wrong number of arguments (%d); write: %s", c.NArg(), strings.TrimSpace(c.Command.HelpName+" "+c.Command.ArgsUsage))
	}
	return nil
}
