package cli

import (
	"context"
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

// readBounded gives up when ctx ends, because a terminal or a pipe may never do so.
func readBounded(ctx context.Context, r io.Reader, name string) (string, error) {
	var text strings.Builder
	done := make(chan error, 1)
	go func() {
		_, err := io.Copy(&text, io.LimitReader(r, maxInputBytes+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case err := <-done:
		if err == nil && text.Len() > maxInputBytes {
			err = fmt.Errorf("%s is larger than %d MiB; use a part of it", name, maxInputBytes>>20)
		}
		return text.String(), err
	}
}

// readText reads text as an editor saved it: a byte-order mark and the style of its line ends are not part of it.
func readText(ctx context.Context, r io.Reader, name string) (string, error) {
	text, err := readBounded(ctx, transform.NewReader(r, unicodes.BOMOverride(transform.Nop)), name)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}

// readFile is readText for a path, or for standard input if that is "-".
func readFile(c *cli.Context, path string) (string, error) {
	if path == "-" {
		return readText(c.Context, c.App.Reader, "standard input")
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readText(c.Context, f, path)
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
