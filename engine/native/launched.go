package native

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/term"

	"exoc/collective/launcher"
)

// FindMeeting returns where Join would meet the other ranks, or nil if no launcher started this process.
func FindMeeting() (*Meeting, error) {
	return launcher.Find(launcher.Environment{
		Get: os.Getenv, Open: func(path string) (fs.File, error) { return os.Open(path) },
		Terminal: term.IsTerminal(syscall.Stdin) || term.IsTerminal(syscall.Stderr),
	})
}
