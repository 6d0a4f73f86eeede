package cuda

// #include "nvidia.h"
import "C"

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"exoc/csrc/gpu/driver"
)

const (
	libcudaName  = "libcuda.so.1"
	updateDriver = "install a newer NVIDIA driver"
)

// libcuda has the functions of NVIDIA's driver that set-up calls. Those of a step are in nvidia.h.
type libcuda struct {
	cuInit                       func(flags uint32) int32
	cuDriverGetVersion           func(version *int32) int32
	cuGetErrorName               func(result int32, name **byte) int32
	cuGetErrorString             func(result int32, text **byte) int32
	cuDeviceGetCount             func(count *int32) int32
	cuDeviceGet                  func(device *int32, ordinal int32) int32
	cuDeviceGetName              func(name []byte, size, device int32) int32
	cuDeviceGetAttribute         func(value *int32, attribute, device int32) int32
	cuDevicePrimaryCtxRetain     func(context *handle, device int32) int32
	cuDevicePrimaryCtxRelease_v2 func(device int32) int32
	cuCtxSetCurrent              func(context handle) int32
	cuModuleLoadData             func(module *handle, image []byte) int32
	cuModuleGetFunction          func(function *handle, module handle, name string) int32
	cuModuleUnload               func(module handle) int32
	cuMemGetInfo_v2              func(free, total *uint64) int32
	cuMemAlloc_v2                func(address *uint64, size uint64) int32
	cuMemFree_v2                 func(address uint64) int32
	cuMemHostAlloc               func(memory **byte, size uint64, flags uint32) int32
	cuMemHostGetDevicePointer_v2 func(address *uint64, memory *byte, flags uint32) int32
	cuMemFreeHost                func(memory *byte) int32
	cuMemcpyHtoDAsync_v2         func(address uint64, data []byte, size uint64, stream handle) int32
	cuMemcpyDtoHAsync_v2         func(data []byte, address, size uint64, stream handle) int32
	cuStreamCreate               func(stream *handle, flags uint32) int32
	cuStreamSynchronize          func(stream handle) int32
	cuStreamDestroy_v2           func(stream handle) int32
	cuEventCreate                func(event *handle, flags uint32) int32
	cuEventDestroy_v2            func(event handle) int32
	cuGraphExecDestroy           func(executable handle) int32
}

// startCUDA loads and starts NVIDIA's driver, and counts its cards, of which there is at least one.
func startCUDA(link Linker) (*libcuda, int, error) {
	if _, err := link(libcudaName, "cuInit"); err != nil {
		return nil, 0, fmt.Errorf("%w: NVIDIA's driver is not installed (%w)", driver.ErrAbsent, err)
	}
	cu := new(libcuda)
	if err := bind(link, libcudaName, cu); err != nil {
		return nil, 0, fmt.Errorf("load CUDA: %w; %s", err, updateDriver)
	}
	var cards int32
	result := cu.cuInit(0)
	if result == C.CUDA_SUCCESS {
		result = cu.cuDeviceGetCount(&cards)
	}
	switch {
	case result == C.CUDA_ERROR_STUB_LIBRARY:
		return nil, 0, fmt.Errorf("%w: the %s that was found is the toolkit's stub, not a driver", driver.ErrAbsent, libcudaName)
	case result == C.CUDA_ERROR_NO_DEVICE, result == C.CUDA_SUCCESS && cards == 0:
		return nil, 0, fmt.Errorf("%w: NVIDIA's driver sees no card", driver.ErrAbsent)
	case result != C.CUDA_SUCCESS:
		return nil, 0, fmt.Errorf("%w; check that nvidia-smi works, and restart the machine if its driver was updated",
			cu.check("start CUDA", result))
	}
	return cu, int(cards), nil
}

// check turns a result into an error with CUDA's name and text for it.
func (cu *libcuda) check(action string, result int32) error {
	if result == C.CUDA_SUCCESS {
		return nil
	}
	var name, text *byte
	if cmp.Or(cu.cuGetErrorName(result, &name), cu.cuGetErrorString(result, &text)) != C.CUDA_SUCCESS {
		return fmt.Errorf("%s: CUDA error %d", action, result)
	}
	return fmt.Errorf("%s: %s (%s)", action, unix.BytePtrToString(name), unix.BytePtrToString(text))
}
