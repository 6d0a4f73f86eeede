package meet

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// TMPDIR would not do: it differs between a terminal and ssh.
const socketPrefix = "/tmp/"

// identify names the running kernel, or nothing if that is not known. There are no namespaces.
func identify() (kernel, namespace string) {
	kernel, _ = unix.Sysctl("kern.bootsessionuuid")
	return kernel, ""
}

func allowedCores() (cores []int) {
	for core := range runtime.NumCPU() {
		cores = append(cores, core)
	}
	return cores
}

func userAt(socket int) (int, error) {
	credentials, err := unix.GetsockoptXucred(socket, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(credentials.Uid), nil
}
