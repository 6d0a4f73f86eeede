package rdma

// #include "verbs.h"
//
// static void *construct(uintptr_t function, void *parent, uintptr_t a, uintptr_t b, uintptr_t c) {
//     return ((void *(*)(void *, uintptr_t, uintptr_t, uintptr_t, uintptr_t))function)(parent, a, b, c, 0);
// }
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// handle is one of the library's objects.
type handle = unsafe.Pointer

// library is librdma or libibverbs, with the devices that this process has opened through it.
type library struct {
	getDeviceList  func(count *int32) *handle
	freeDeviceList func(list *handle)
	getDeviceName  func(device handle) string
	queryDevice    func(context handle, attributes *C.DeviceAttr) int32
	queryPort      func(context handle, port uint8, attributes *C.PortAttr) int32
	queryGID       func(context handle, port uint8, index int32, gid *[16]byte) int32
	queryGIDEntry  func(context handle, port, index uint32, entry *C.GidEntry, flags uint32, size uintptr) int32 // Linux's alone
	queryQP        func(qp handle, attributes *C.QpAttr, mask int32, initial *C.QpInitAttr) int32
	modifyQP       func(qp handle, attributes *C.QpAttr, mask int32) int32

	destroyQP, destroyCQ, deregisterMR                     func(handle) int32
	openDevice, allocatePD, registerMR, createCQ, createQP constructor

	mutex   sync.Mutex
	devices map[string]*device
}

// constructor is a function that gives NULL and an errno on failure. purego keeps no errno on Linux, so cgo calls these.
type constructor uintptr

//go:uintptrescapes
func (f constructor) call(parent handle, a, b, c uintptr) (handle, error) {
	made, err := C.construct(C.uintptr_t(f), parent, C.uintptr_t(a), C.uintptr_t(b), C.uintptr_t(c))
	if made == nil {
		return nil, cmp.Or[error](err, syscall.EIO)
	}
	return made, nil
}

// check turns a result, which is 0 or an errno of either sign, into an error.
func check(result int32) error {
	if result == 0 {
		return nil
	}
	return syscall.Errno(max(result, -result))
}

var systemLibrary = sync.OnceValues(func() (*library, error) {
	name := "libibverbs.so.1"
	if runtime.GOOS == "darwin" {
		name = "/usr/lib/librdma.dylib"
	}
	return load(cmp.Or(os.Getenv("EXOC_RDMA_LIBRARY"), name))
})

// enableAdvice tells how a machine comes to have a library and a device.
func enableAdvice() string {
	if runtime.GOOS == "darwin" {
		return "it needs macOS 26.2, Thunderbolt 5, and `rdma_ctl enable` in Recovery"
	}
	return "install rdma-core, and check that `ibv_devices` lists the card"
}

func load(path string) (*library, error) {
	loaded, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, absent("%s cannot be loaded (%v); %s", path, err, enableAdvice())
	}
	l := &library{devices: map[string]*device{}}
	for name, field := range map[string]any{
		"get_device_list": &l.getDeviceList, "free_device_list": &l.freeDeviceList, "get_device_name": &l.getDeviceName,
		"query_device": &l.queryDevice, "query_port": &l.queryPort, "query_gid": &l.queryGID, "query_qp": &l.queryQP,
		"open_device": &l.openDevice, "alloc_pd": &l.allocatePD, "reg_mr": &l.registerMR, "dereg_mr": &l.deregisterMR,
		"create_cq": &l.createCQ, "destroy_cq": &l.destroyCQ,
		"create_qp": &l.createQP, "modify_qp": &l.modifyQP, "destroy_qp": &l.destroyQP,
	} {
		address, err := purego.Dlsym(loaded, "ibv_"+name)
		if err != nil {
			return nil, fmt.Errorf("%s is no verbs library: %w", path, err)
		}
		if f, is := field.(*constructor); is {
			*f = constructor(address)
		} else {
			purego.RegisterFunc(field, address)
		}
	}
	if address, err := purego.Dlsym(loaded, "_ibv_query_gid_ex"); err == nil {
		purego.RegisterFunc(&l.queryGIDEntry, address)
	}
	return l, nil
}
