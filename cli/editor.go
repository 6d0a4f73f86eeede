package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/peterh/liner"
)

// When asked to, a terminal puts marks round pasted text.
const (
	markPastes, leavePastes = "\x1b[?2004h", "\x1b[?2004l"
	pasteStart, pasteEnd    = "\x1b[200~", "\x1b[201~"
	// These stand for pasted line ends and tabs until the message is sent.
	shownNewline, shownTab = "␤", "␉"
)

// editor holds the terminal in its raw mode only while it reads, so that Ctrl-C is a signal during a reply.
type editor struct {
	lines       *liner.State
	keys        *os.File
	cooked, raw liner.ModeApplier
}

func newEditor() (e editor, err error) {
	if e.cooked, err = liner.TerminalMode(); err != nil {
		return e, err
	}
	var folded *os.File
	if e.keys, folded, err = os.Pipe(); err != nil {
		return e, err
	}
	terminal := os.Stdin
	os.Stdin = e.keys // liner knows nothing of pastes, and takes its input in no other way
	e.lines, os.Stdin = liner.NewLiner(), terminal
	go func() {
		defer folded.Close()
		foldPastes(folded, terminal)
	}()
	e.lines.SetCtrlCAborts(true)
	e.lines.SetMultiLineMode(true)
	if e.raw, err = liner.TerminalMode(); err != nil {
		e.close()
	}
	return e, err
}

func (e editor) close() {
	_ = errors.Join(e.lines.Close(), e.keys.Close()) // nothing was written
}

func (e editor) read() (message string, err error) {
	if err := e.raw.ApplyMode(); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, e.cooked.ApplyMode()) }()
	if liner.TerminalSupported() {
		fmt.Print(markPastes)
		defer fmt.Print(leavePastes)
	}
	for prompt := "> "; ; prompt = ". " {
		line, err := e.lines.Prompt(prompt)
		if err != nil {
			return "", err
		}
		if line != "" {
			e.lines.AppendHistory(line)
		}
		line, more := strings.CutSuffix(line, `\`)
		if message += line; !more {
			return strings.NewReplacer(shownNewline, "\n", shownTab, "\t").Replace(message), nil
		}
		message += "\n"
	}
}

// foldPastes copies keys until either side ends. Pasted text becomes part of one line, and none of it acts as a key.
func foldPastes(to io.Writer, from io.Reader) {
	in, out := bufio.NewReader(from), bufio.NewWriter(to)
	var held string // perhaps the start of a mark
	pasting, previous := false, byte(0)
	for in.Buffered() > 0 || out.Flush() == nil {
		key, err := in.ReadByte()
		if err != nil {
			return
		}
		held += string([]byte{key})
		for ; !strings.HasPrefix(pasteStart, held) && !strings.HasPrefix(pasteEnd, held); previous, held = held[0], held[1:] {
			text := held[:1]
			switch c := held[0]; {
			case !pasting:
			case c == '\r' || c == '\n' && previous != '\r':
				text = shownNewline
			case c == '\t':
				text = shownTab
			case c < ' ' || c == 0x7f:
				text = ""
			}
			_, _ = out.WriteString(text) // Flush reports it
		}
		if held == pasteStart || held == pasteEnd {
			pasting, held = held == pasteStart, ""
		}
	}
}
