// Package self starts copies of the running program, which ranks and the template renderer are.
package self

import (
	"context"
	"os"
	"os/exec"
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
	return cmd, nil
}
