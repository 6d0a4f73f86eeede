// Package self starts copies of the running program, which ranks and the template renderer are.
package self

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// Command returns a copy with the given variables added to its environment. Its arguments are only for ps.
// It has its own process group, out of reach of the terminal's Ctrl-C.
func Command(ctx context.Context, variables []string, arguments ...string) (*exec.Cmd, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, arguments...)
	if runtime.GOOS == "linux" {
		cmd.Path = "/proc/self/exe" // still this program after an upgrade replaces the file
	}
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), variables...), &syscall.SysProcAttr{Setpgid: true}
	wakeOrphan(cmd.SysProcAttr)
	return cmd, nil
}

// Is reports whether this process is a copy that was given a variable. Such a one lives as long as its parent wants it, so it
// then ignores the signals that a service manager sends to every process, and lets the parent finish its work.
func Is(variable string) bool {
	if os.Getenv(variable) == "" {
		return false
	}
	signal.Ignore(syscall.SIGTERM, os.Interrupt)
	return true
}
