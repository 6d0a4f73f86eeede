package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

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

func readPrompt(c *cli.Context) (prompt string, err error) {
	if prompt = c.Args().Get(1); c.NArg() == 1 || prompt == "-" {
		if prompt, err = readFile(c, "-"); !c.Bool("raw") { // the end of the last line is not part of a message
			prompt = strings.TrimRight(prompt, "\n")
		}
	}
	if err == nil && prompt == "" {
		err = errors.New("the prompt is empty; give it as an argument or on standard input")
	}
	return prompt, err
}
