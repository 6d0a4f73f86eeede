//go:build !linux

package native

import "syscall"

// dieWithParent has nothing to do: the system hangs up on a stopped process group that loses its parent.
func dieWithParent(*syscall.SysProcAttr) {}
