package cli

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/creack/pty"
	"golang.org/x/term"

	"exoc/engine"
)

func TestFoldPastes(t *testing.T) {
	for keys, want := range map[string]string{
		"é\t\x1b[A\x1b[2~\x1b\x1b[B\r":                          "é\t\x1b[A\x1b[2~\x1b\x1b[B\r",
		"a" + pasteStart + "b\r\nc\rd\n\n\té" + pasteEnd + "\r": "ab␤c␤d␤␤␉é\r",
		pasteStart + "\x03\x04\x7f\x1b[A\x1b" + pasteEnd + "\r": "[A\r",
	} {
		var got strings.Builder
		if foldPastes(&got, iotest.OneByteReader(strings.NewReader(keys))); got.String() != want {
			t.Errorf("%q became %q, want %q", keys, got.String(), want)
		}
	}
}

func TestChatInATerminal(t *testing.T) {
	keyboard, terminal, err := pty.Open()
	check(t, err)
	defer keyboard.Close()
	before, err := term.GetState(int(keyboard.Fd()))
	check(t, err, pty.Setsize(keyboard, &pty.Winsize{Rows: 24, Cols: 80}))
	cmd := exocProcess(t, "run TINY --raw --json --max-tokens 1 --context 16")
	cmd.Env, cmd.SysProcAttr = append(cmd.Env, "TERM=xterm"), &syscall.SysProcAttr{Setsid: true, Setctty: true}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	check(t, cmd.Start(), terminal.Close())
	screen := bufio.NewReader(keyboard)
	// press returns what the screen shows up to the given text.
	press := func(keys, until string) (shown string) {
		_, err := io.WriteString(keyboard, keys)
		for check(t, err); !strings.HasSuffix(shown, until); {
			r, _, err := screen.ReadRune()
			if shown += string(r); err != nil {
				t.Fatalf("after %q the screen ends with %q: %v", keys, shown, err)
			}
		}
		return shown
	}
	const prompt = markPastes + "> "
	press("", prompt)
	for _, tc := range []struct{ keys, message, shown string }{
		{keys: "bx\x7f\x01a\r", message: "ab"},
		{keys: "\x1b[Ac\r", message: "abc"},
		{keys: "a\\\rb\r", message: "a\nb"},
		{keys: pasteStart + "a\r\tb\r" + pasteEnd + "c\r", message: "a\n\tb\nc"},
		{keys: strings.Repeat("7 ", 16) + "\r", shown: "or type /clear"},
		{keys: "a\r", message: "a"},
	} {
		shown := press(tc.keys, prompt)
		if !strings.Contains(shown, tc.shown) {
			t.Errorf("after %q the screen shows %q, want %q", tc.keys, shown, tc.shown)
		} else if tc.message != "" {
			reply := decode[engine.Reply](t, result{stdout: shown[strings.Index(shown, "{") : strings.LastIndex(shown, "}")+1]})
			if !slices.Equal(reply.PromptTokens, decode[tokenized](t, exoc(tc.message, "tokenize TINY --json")).Tokens) {
				t.Errorf("%q sent the tokens %v, want those of %q", tc.keys, reply.PromptTokens, tc.message)
			}
		}
	}
	press("z", "z") // once this shows, Ctrl-C is a key and not a signal
	press("\x03", prompt)
	press("\x04", leavePastes+"\r\n")
	check(t, cmd.Wait())
	if after, err := term.GetState(int(keyboard.Fd())); err == nil && *after != *before { // macOS forgets a closed terminal
		t.Errorf("the terminal was left as %+v, want %+v", after, before)
	}
}
