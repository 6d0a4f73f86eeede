package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst moves a command's flags before its arguments, because the parser stops at the first argument.
// Whatever follows "--" is an argument, and so is a dash that begins a sentence.
func flagsFirst(commands []*cli.Command, args []string) []string {
	var flags, positional []string
	known, path := []cli.Flag{logLevelFlag()}, slices.Clone(args[:1])
	for i := 1; i < len(args); i++ {
		name, _, hasValue := strings.Cut(args[i], "=")
		command := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(args[i]) })
		switch {
		case args[i] == "--":
			positional, i = append(positional, args[i+1:]...), len(args)
		case len(name) > 1 && name[0] == '-' && !strings.ContainsAny(name, " \n"):
			if flags = append(flags, args[i]); hasValue || !takesValue(known, strings.TrimLeft(name, "-")) {
				continue
			}
			if i++; i == len(args) {
				return append(path, flags...) // for the parser to say that the value is missing
			}
			flags = append(flags, args[i])
		case command >= 0 && positional == nil:
			path, known, commands = append(path, args[i]), commands[command].Flags, commands[command].Subcommands
		default:
			positional = append(positional, args[i])
		}
	}
	if positional == nil || slices.ContainsFunc(flags, isHelp) {
		return append(path, flags...)
	}
	return slices.Concat(path, flags, []string{"--"}, positional)
}

func isHelp(flag string) bool { return flag == "--help" }

func takesValue(flags []cli.Flag, name string) bool {
	return slices.ContainsFunc(flags, func(f cli.Flag) bool {
		documented, ok := f.(cli.DocGenerationFlag)
		return ok && documented.TakesValue() && slices.Contains(f.Names(), name)
	})
}
