package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// report prints a result: as JSON if --json asks, and otherwise as the given text.
func report(c *cli.Context, result any, text string) error {
	if !c.Bool("json") {
		_, err := fmt.Fprintln(c.App.Writer, text)
		return err
	}
	return printJSON(c, result)
}

func printJSON(c *cli.Context, result any) error {
	encoder := json.NewEncoder(c.App.Writer)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// printable replaces the control characters by which a model, or its files, could command a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\r':
			return -1
		case unicode.IsControl(r) && r != '\n' && r != '\t':
			return unicode.ReplacementChar
		default:
			return r
		}
	}, text)
}

// table lines up rows of tab-separated cells.
func table(rows []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, strings.Join(rows, "\n")) // a Builder takes all writes
	_ = w.Flush()
	return text.String()
}

// when returns a text only if it applies.
func when(applies bool, text string) string {
	if applies {
		return text
	}
	return ""
}

// byteSize has three digits.
func byteSize(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), 3) }

// roughSize has two.
func roughSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
