package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/urfave/cli/v2"
	unicodes "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxInputBytes bounds a prompt or a text file. A million tokens are about 4 MB.
const maxInputBytes = 64 << 20

func readBounded(r io.Reader, name string) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxInputBytes+1))
	if err == nil && len(data) > maxInputBytes {
		err = fmt.Errorf("%s is larger than %d MiB; use a part of it", name, maxInputBytes>>20)
	}
	return string(data), err
}

// readText reads text as an editor saved it: a byte-order mark and Windows line ends are not part of it.
func readText(r io.Reader, name string) (string, error) {
	text, err := readBounded(transform.NewReader(r, unicodes.BOMOverride(transform.Nop)), name)
	return strings.ReplaceAll(text, "\r\n", "\n"), err
}

// readFile is readText for a path, or for standard input if that is "-".
func readFile(c *cli.Context, path string) (string, error) {
	if path == "-" {
		return readText(c.App.Reader, "standard input")
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readText(f, path)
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
