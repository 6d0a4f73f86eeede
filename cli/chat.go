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
	editor, err := newEditor()
	if err != nil {
		return err
	}
	say(chatHelp)
	defer editor.close()
	for {
		message, err := editor.read()
		switch command := strings.ToLower(strings.TrimSpace(message)); {
		case errors.Is(err, liner.ErrPromptAborted) || err == nil && command == "":
		case errors.Is(err, io.EOF):
			say("") // or the shell's prompt would follow ours
			return nil
		case command == "/exit" || command == "/quit" || command == "/bye":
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
