package self

import "syscall"

// wakeOrphan lets a copy that its parent had stopped see that parent die. The system does that by itself unless the copy is
// adopted within its session, as in a container. The signal also comes when the starting thread ends, which does no harm.
func wakeOrphan(a *syscall.SysProcAttr) { a.Pdeathsig = syscall.SIGCONT }
