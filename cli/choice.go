package cli

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// choiceFlag has words that its help and completion list. Whatever uses its value checks that.
type choiceFlag struct {
	*cli.StringFlag
	choices []string
}

// choice takes a flag whose usage has a %s for the words.
func choice(flag *cli.StringFlag, choices ...string) cli.Flag { return &choiceFlag{flag, choices} }

func (f *choiceFlag) GetUsage() string { return fmt.Sprintf(f.Usage, alternatives(f.choices)) }

func (f *choiceFlag) String() string { return cli.FlagStringer(f) }

// alternatives joins two words or more.
func alternatives(words []string) string {
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
