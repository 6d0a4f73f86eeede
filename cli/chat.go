package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/peterh/liner"

	"exoc/engine"
	"exoc/engine/chat"
)

const chatHelp = `Ctrl-C stops a reply. /clear starts again. /exit or Ctrl-D leaves. End a line with \ to go on in the next.`

// chat reads messages from the terminal, with line editing. Its history is never written to disk.
func (s *session) chat() error {
	say := func(text string) { _, _ = fmt.Fprintln(s.c.App.ErrWriter, text) }
	say(chatHelp)
	editor, err := newEditor()
	if err != nil {
		return err
	}
	defer editor.lines.Close()
	for {
		message, err := editor.read()
		switch command := strings.ToLower(strings.TrimSpace(message)); {
		case errors.Is(err, liner.ErrPromptAborted) || err == nil && command == "":
		case errors.Is(err, io.EOF) || command == "/exit":
			return nil
		case err != nil:
			return err
		case command == "/clear":
			s.reset()
		case command == "/help":
			say(chatHelp)
		default:
			ctx, stop := interruptible(context.WithoutCancel(s.c.Context))
			err := s.answer(ctx, message)
			stop()
			var raised *chat.RaisedError
			if errors.Is(err, engine.ErrTooLong) || errors.As(err, &raised) {
				say(printable(err.Error()) + ", or type /clear")
			} else if err != nil && !errors.Is(err, context.Canceled) {
				return err
			}
		}
	}
}

// editor holds the terminal in its raw mode only while it reads, so that Ctrl-C is a signal during a reply.
type editor struct {
	lines       *liner.State
	cooked, raw liner.ModeApplier
}

func newEditor() (e editor, err error) {
	if e.cooked, err = liner.TerminalMode(); err != nil {
		return e, err
	}
	e.lines = liner.NewLiner()
	e.lines.SetCtrlCAborts(true)
	e.lines.SetMultiLineMode(true)
	if e.raw, err = liner.TerminalMode(); err != nil {
		err = errors.Join(err, e.lines.Close())
	}
	return e, err
}

func (e editor) read() (message string, err error) {
	if err := e.raw.ApplyMode(); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, e.cooked.ApplyMode()) }()
	for prompt := "> "; ; prompt = ". " {
		line, err := e.lines.Prompt(prompt)
		if errors.Is(err, liner.ErrNotTerminalOutput) {
			return "", errors.New("a chat needs its output on the terminal; give a prompt to write the reply elsewhere")
		} else if err != nil {
			return "", err
		}
		if line != "" {
			e.lines.AppendHistory(line)
		}
		line, more := strings.CutSuffix(line, `\`)
		if message += line; !more {
			return message, nil
		}
		message += "\n"
	}
}
