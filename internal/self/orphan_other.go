//go:build !linux

package self

import "syscall"

// wakeOrphan has nothing to do: the system hangs up on a stopped process group that loses its parent.
func wakeOrphan(*syscall.SysProcAttr) {}
