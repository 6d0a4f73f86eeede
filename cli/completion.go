package cli

import (
	"embed"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"

	"exoc/engine/hub"
)

// completeWord is what the scripts in completion/ put before the words of a line. Installed scripts outlive a release, so it stays as it is.
// urfave/cli's own completion has no values of flags, and runs the command if the line has a "--".
const completeWord = "__complete"

//go:embed completion
var scripts embed.FS

var shells = []string{"bash", "zsh", "fish"}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print the script that completes exoc's commands in " + alternatives(shells), ArgsUsage: "SHELL",
		Description: "In bash or zsh, try it with: eval \"$(exoc completion SHELL)\". In fish: exoc completion fish | source",
		Action: func(c *cli.Context) error {
			if err := arguments(c, 1, 1); err != nil {
				return err
			}
			script, err := scripts.ReadFile("completion/exoc." + strings.ToLower(c.Args().First()))
			if err != nil {
				return fmt.Errorf("there is no completion for %q; use %s", c.Args().First(), alternatives(shells))
			}
			_, err = c.App.Writer.Write(script)
			return err
		},
	}
}

// offer is what may stand at some place of a line.
type offer struct {
	// words may each have a tab and a description.
	words []string
	files bool
}

// complete answers for the last of some words, which is being typed. The first line says whether the shell
// should offer files too. Each of the others has a word that starts so.
func complete(root *cli.Command, words []string) string {
	typed := words[len(words)-1]
	line := readLine(root, words[:len(words)-1])
	name, _, hasValue := strings.Cut(typed, "=")
	var o offer
	var prefix string
	switch {
	case line.unfinished != nil:
		o = offerValues(line.unfinished)
	case line.ended || !strings.HasPrefix(typed, "-"):
		o = offerArgument(line.command, len(line.arguments))
	case !hasValue:
		o = offerFlags(line.command)
	default:
		if flag := valueFlag(line.command, name); flag != nil {
			o, prefix = offerValues(flag), name+"="
		}
	}
	var matches string
	for _, word := range o.words {
		matches += when(strings.HasPrefix(prefix+word, typed), prefix+word+"\n")
	}
	inTag := matches != "" && strings.Contains(typed, ":") // bash and fish would start a file's name at the colon
	return when(o.files && !inTag, "files") + "\n" + matches
}

func offerFlags(command *cli.Command) (o offer) {
	for _, flag := range append(command.VisibleFlags(), cli.HelpFlag) {
		o.words = append(o.words, "--"+flag.Names()[0]+"\t"+strings.ReplaceAll(flag.(cli.DocGenerationFlag).GetUsage(), "`", ""))
	}
	return o
}

func offerValues(flag cli.DocGenerationFlag) offer {
	o := offerNamed(flag.GetUsage())
	if flag, ok := flag.(*choiceFlag); ok {
		o.words = append(o.words, flag.choices...)
	}
	return o
}

// offerArgument is for the one after those given.
func offerArgument(command *cli.Command, given int) (o offer) {
	switch names := strings.Fields(command.ArgsUsage); {
	case given == 0 && len(command.Subcommands) > 0:
		for _, sub := range command.Subcommands {
			o.words = append(o.words, sub.Name+"\t"+sub.Usage)
		}
	case given >= len(names):
	case command.Name == "pull" || command.Name == "rm": // they take no path
		o.words = cachedModels()
	default:
		o = offerNamed(names[given])
	}
	return o
}

// offerNamed goes by what some help calls a value.
func offerNamed(help string) offer {
	switch {
	case strings.Contains(help, "MODEL"):
		return offer{cachedModels(), true}
	case strings.Contains(help, "SHELL"):
		return offer{words: shells}
	}
	return offer{files: strings.Contains(help, "FILE")}
}

// cachedModels has nowhere to report a failure, which exoc list does. Other programs' folders may have any name.
func cachedModels() (names []string) {
	h, err := hub.FromEnvironment()
	if err != nil {
		return nil
	}
	models, _ := h.List()
	for _, m := range models {
		if !strings.ContainsFunc(m.Name, unicode.IsControl) {
			names = append(names, m.Name)
		}
	}
	return slices.Compact(names)
}
