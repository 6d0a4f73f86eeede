package native

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent covers a stopped rank, which cannot see its links close. The signal
// comes when the thread that started the rank ends.
func dieWithParent(a *syscall.SysProcAttr) { a.Pdeathsig = syscall.SIGKILL }

// allowedCores spells the cores that this process is bound to.
func allowedCores() string {
	var cores unix.CPUSet
	_ = unix.SchedGetaffinity(0, &cores) // ranks that cannot tell take themselves to share
	return fmt.Sprint(cores)
}
