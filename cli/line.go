package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

var flagName = regexp.MustCompile(`^--?[a-zA-Z]\S*$`)

// commandLine is the words after the program's name, sorted by kind.
type commandLine struct {
	command                *cli.Command
	path, flags, arguments []string
	// unfinished is the last word's flag, if that lacks its value.
	unfinished cli.DocGenerationFlag
	// ended says that a "--" came.
	help, ended bool
}

// readLine takes whatever follows "--" for an argument, and so a dash that begins a sentence or a number.
func readLine(root *cli.Command, words []string) commandLine {
	l := commandLine{command: root}
	for _, word := range words {
		name, _, hasValue := strings.Cut(word, "=")
		switch sub := l.command.Command(word); {
		case l.unfinished != nil:
			l.flags, l.unfinished = append(l.flags, word), nil
		case l.ended:
			l.arguments = append(l.arguments, word)
		case word == "--":
			l.ended = true
		case flagName.MatchString(name):
			l.help = l.help || slices.Contains(cli.HelpFlag.Names(), strings.TrimLeft(name, "-"))
			if l.flags = append(l.flags, word); !hasValue {
				l.unfinished = valueFlag(l.command, name)
			}
		case word == "help" && len(l.command.Subcommands) > 0 && l.arguments == nil:
			l.flags, l.help = append(l.flags, "--help"), true
		case sub != nil && l.arguments == nil:
			l.path, l.command = append(l.path, word), sub
		default:
			l.arguments = append(l.arguments, word)
		}
	}
	return l
}

// flagsFirst puts the flags before the arguments, because the parser stops at the first argument.
func (l commandLine) flagsFirst() []string {
	switch {
	case l.unfinished != nil: // for the parser to say that the value is missing
	case l.help && l.arguments != nil && len(l.command.Subcommands) > 0: // there is no such command, which is the thing to say
		return slices.Concat(l.path, []string{"--"}, l.arguments)
	case !l.help && l.arguments != nil: // with help, the parser would take an argument for a topic
		return slices.Concat(l.path, l.flags, []string{"--"}, l.arguments)
	}
	return slices.Concat(l.path, l.flags)
}

// valueFlag returns nil unless a word names a flag of the command that takes a value.
func valueFlag(command *cli.Command, word string) cli.DocGenerationFlag {
	for _, flag := range command.Flags {
		if flag, ok := flag.(cli.DocGenerationFlag); ok && flag.TakesValue() && slices.Contains(flag.Names(), strings.TrimLeft(word, "-")) {
			return flag
		}
	}
	return nil
}
