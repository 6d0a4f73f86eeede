package meet

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An abstract socket belongs to its network namespace, and leaves no file behind.
const socketPrefix = "@"

// identify names the running kernel and this network namespace. Either is empty if it is not known.
func identify() (kernel, namespace string) {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if namespace, _ = os.Readlink("/proc/self/ns/net"); namespace == "" {
		return "", ""
	}
	return string(boot), namespace
}

// allowedCores lists the cores that this process may use, or none if that is not known.
func allowedCores() (cores []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(os.Getpid(), &set)
	for core := range 8 * int(unsafe.Sizeof(set)) {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}

func userAt(socket int) (int, error) {
	credentials, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(credentials.Uid), nil
}
