//go:build !linux

package native

import "syscall"

// dieWithParent has nothing to do: the system hangs up on a stopped process group that loses its parent.
func dieWithParent(*syscall.SysProcAttr) {}

// allowedCores is the same for all processes, since none can be bound.
func allowedCores() string { return "" }
