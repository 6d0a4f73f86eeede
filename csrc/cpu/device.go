// Package cpu runs programs on the processor: C kernels, chosen for its instruction set at
// run time, on a pool of threads. Go lowers a program once and then makes one call for each
// stretch between exchange points.
package cpu

// #cgo CFLAGS: -std=c11 -O3 -Wall -Wextra -Wno-unused-parameter
// #cgo LDFLAGS: -lm
// #include "cpu.h"
import "C"

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"strings"

	"exoc/engine/op"
)

// Go's build cache sees only the package's own folder. Naming the headers here makes an
// edit to one rebuild the package.
//
//go:embed isa/*.h kernels/*.h
var _ embed.FS

// MaxThreads bounds a device's threads.
const MaxThreads = 1024

// isa is the kernels as compiled for one instruction set.
type isa struct {
	name    string
	kernels *C.ISA
}

func supported() []isa { return append(tunedISAs(), isa{"portable", &C.exoc_portable}) }

// InstructionSets names those that this processor runs, fastest first.
func InstructionSets() (names []string) {
	for _, set := range supported() {
		names = append(names, set.name)
	}
	return names
}

// Device is the processor, with a number of threads and an instruction set.
type Device struct {
	threads int
	isa     isa
}

// New returns a device. An empty instruction set means the fastest.
func New(threads int, instructionSet string) (*Device, error) {
	if threads < 1 || threads > MaxThreads {
		return nil, fmt.Errorf("cannot run on %d threads; choose from 1 to %d", threads, MaxThreads)
	}
	names, choice := InstructionSets(), 0
	if instructionSet != "" {
		if choice = slices.Index(names, strings.ToLower(instructionSet)); choice < 0 {
			return nil, fmt.Errorf("this processor cannot run the instruction set %q; it has %s", instructionSet, strings.Join(names, ", "))
		}
	}
	return &Device{threads, supported()[choice]}, nil
}

// Threads returns how many threads the device uses.
func (d *Device) Threads() int { return d.threads }

// InstructionSet names the kernels in use.
func (d *Device) InstructionSet() string { return d.isa.name }

// Load implements op.Device.
func (d *Device) Load(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	pool, err := d.newPool()
	if err != nil {
		return nil, err
	}
	return (&runner{house: &house{Device: d, pool: pool, weights: map[op.Weight]packed{}}}).open(ctx, p, l, g)
}

func (d *Device) newPool() (*C.Pool, error) {
	pool := C.exoc_pool_new(C.int32_t(d.threads))
	if pool == nil {
		return nil, fmt.Errorf("the system refused to start %d threads; ask for fewer", d.threads)
	}
	return pool, nil
}
