// Package driver is the little that a GPU must do for package gpu: compile a kernel, hold
// memory, and run lists of launches in order.
package driver

import (
	"errors"
	"time"
)

// Limits that every driver meets, and that no kernel passes.
const (
	Lanes        = 32       // threads in a SIMD group
	MaxThreads   = 512      // in a threadgroup
	MaxShared    = 32 << 10 // bytes of threadgroup memory
	MaxArguments = 256      // bytes in a launch's Arguments
	MaxRegions   = 16       // in a launch
	MaxGroupsYZ  = 65535    // threadgroups along a grid's second or third side
	MaxSubmitted = 16       // batches that a queue has not been waited for
	Alignment    = 256      // of buffers and regions
)

var (
	// ErrAbsent means that the machine has no GPU of a driver's kind, which is no fault.
	ErrAbsent = errors.New("no such GPU")
	// ErrRunning means that a wait ended before the batch did.
	ErrRunning = errors.New("the GPU has not finished")
)

// Dialect is the text that lets a vendor's compiler take the shared kernels.
type Dialect struct {
	Name    string // "metal" or "cuda"
	Prelude string // opens every kernel
	// The rest follow the prelude in the kernels that need them. One that is empty is not to be had.
	Tiles, TensorOps, Fence string
	// BlockRows is how many rows a threadgroup best multiplies with those Tiles: 32 or 64.
	BlockRows int
}

// Info describes a GPU.
type Info struct {
	Name string
	// Version changes whenever the compiler or the system's driver does.
	Version string
	// Memory is the most that should be allocated, and Free is what is left of it now.
	Memory, Free int64
	MaxBuffer    int64
	// Unified says that the GPU's memory is the machine's own.
	Unified bool
	// MatrixUnits says that the dialect's TensorOps are faster here than its Tiles.
	MatrixUnits bool
}

// Source is the whole text of one kernel. Its parameters are a struct of arguments, and then
// a pointer for each region.
type Source struct {
	Name, Text string
	// Threads is the largest threadgroup that will be launched.
	Threads int
	// TensorOps and Fence say that the text has those parts of the dialect.
	TensorOps, Fence bool
}

// Driver is one GPU. It is safe for concurrent use.
type Driver interface {
	Dialect() Dialect
	Info() (Info, error)
	// Compile returns a kernel for any of the driver's queues. It lasts until Close.
	Compile(Source) (Kernel, error)
	NewQueue() (Queue, error)
	// Close comes after that of every queue.
	Close() error
}

// Kernel is a driver's own handle.
type Kernel any

// Queue has the memory and the work of one loaded program and its guests. One goroutine uses it at a time.
//
// Launches run in order, within a batch and from one to the next, and each sees what those before it
// wrote. A kernel may start early, but then touches nothing but weights until it calls await_previous.
type Queue interface {
	// Allocate returns memory with any contents, which lasts until its Free, or Close. Every batch has been waited for.
	Allocate(bytes int64, place Place) (Buffer, error)
	// Record prepares launches to be submitted any number of times. It keeps none of the slices.
	Record([]Launch) (Batch, error)
	// Submit starts a batch and does not wait. Like Wait, it allocates nothing once it is warm.
	Submit(Batch) error
	// Wait returns when the oldest batch that no Wait has seen end has ended, with its failure if it had
	// one. After that the host sees what it wrote. At the timeout, which may be 0, it returns ErrRunning itself.
	Wait(timeout time.Duration) error
	// Close frees the queue's buffers and batches. It waits briefly for work that still runs.
	Close() error
}

// Place is where a buffer lives.
type Place uint8

// The places.
const (
	OnDevice Place = iota
	// OnHost is for messages: the host and the GPU both address it, even while a kernel runs.
	OnHost
)

// Buffer is memory that kernels address.
type Buffer interface {
	// Write copies data in, when all the queue's batches have been waited for. It is safe for concurrent use.
	Write(offset int64, data []byte) error
	// Read copies data out, at such a time too.
	Read(offset int64, data []byte) error
	// Bytes returns the memory of a buffer OnHost.
	Bytes() []byte
	// Free comes at such a time too, once the batches that use the buffer are released.
	Free() error
}

// Region is the part of a buffer that a kernel may touch through one pointer. Its size may be 0.
type Region struct {
	Buffer       Buffer
	Offset, Size int64
}

// Launch is one run of a kernel.
type Launch struct {
	Kernel    Kernel
	Groups    [3]int // each at least 1
	Threads   int    // a multiple of Lanes
	Arguments []byte // a struct of 4-byte fields, at least one
	Regions   []Region
}

// Batch is recorded launches, at least one. It is one command buffer, or one graph.
type Batch interface {
	// Release frees a batch that is not running.
	Release()
}
