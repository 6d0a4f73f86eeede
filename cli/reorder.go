package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

var flagName = regexp.MustCompile(`^--?[a-zA-Z]\S*$`)

// flagsFirst moves a command's flags before its arguments, because the parser stops at the first argument.
// Whatever follows "--" is an argument, and so is a dash that begins a sentence or a number.
func flagsFirst(commands []*cli.Command, args []string) []string {
	var flags, positional []string
	var help bool
	known, path := []cli.Flag{logLevelFlag()}, slices.Clone(args[:1])
	for i := 1; i < len(args); i++ {
		name, _, hasValue := strings.Cut(args[i], "=")
		command := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(args[i]) })
		switch {
		case args[i] == "--":
			positional, i = append(positional, args[i+1:]...), len(args)
		case flagName.MatchString(name):
			help = help || slices.Contains(cli.HelpFlag.Names(), strings.TrimLeft(name, "-"))
			if flags = append(flags, args[i]); hasValue || !takesValue(known, strings.TrimLeft(name, "-")) {
				continue
			}
			if i++; i == len(args) {
				return append(path, flags...) // for the parser to say that the value is missing
			}
			flags = append(flags, args[i])
		case args[i] == "help" && len(commands) > 0 && positional == nil:
			flags, help = append(flags, "--help"), true
		case command >= 0 && positional == nil:
			path, known, commands = append(path, args[i]), commands[command].Flags, commands[command].Subcommands
		default:
			positional = append(positional, args[i])
		}
	}
	switch {
	case help && positional != nil && len(commands) > 0:
		flags = nil // there is no such command, which is the thing to say
	case help || positional == nil: // the parser would take an argument for a topic of help
		return append(path, flags...)
	}
	return slices.Concat(path, flags, []string{"--"}, positional)
}

func takesValue(flags []cli.Flag, name string) bool {
	return slices.ContainsFunc(flags, func(f cli.Flag) bool {
		documented, ok := f.(cli.DocGenerationFlag)
		return ok && documented.TakesValue() && slices.Contains(f.Names(), name)
	})
}
