package native

import "syscall"

// dieWithParent covers a stopped rank, which cannot see its standard input close. The signal
// comes when the thread that started the rank ends.
func dieWithParent(a *syscall.SysProcAttr) { a.Pdeathsig = syscall.SIGKILL }
