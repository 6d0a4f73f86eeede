package metal

// #include "submit.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"exoc/csrc/gpu/driver"
)

// batch is the messages that encode some launches. Metal uses a command buffer once, so each Submit replays them.
type batch struct {
	queue     *queue
	commands  []C.metal_command
	arguments []byte
}

func (b *batch) Release() { *b = batch{} }

type binding struct {
	buffer mtlBuffer
	offset int64
}

// recorder follows the encoder's state, to leave out the messages that would not change it.
type recorder struct {
	*batch
	pipeline mtlComputePipelineState
	bytes    []byte
	bound    [driver.MaxRegions]binding
}

func (q *queue) Record(launches []driver.Launch) (driver.Batch, error) {
	if len(launches) == 0 {
		return nil, errors.New("a batch needs a launch")
	}
	r := recorder{batch: &batch{queue: q}}
	for i, launch := range launches {
		k, ok := launch.Kernel.(*kernel)
		if !ok || k.device != q.device {
			return nil, fmt.Errorf("launch %d: the kernel is not this device's", i)
		}
		if err := r.add(k, launch); err != nil {
			return nil, fmt.Errorf("launch %d (%s): %w", i, k.name, err)
		}
	}
	return r.batch, nil
}

func (r *recorder) add(k *kernel, launch driver.Launch) error {
	groups := launch.Groups
	switch {
	case launch.Threads < 1 || launch.Threads > k.threads || launch.Threads%driver.Lanes != 0:
		return fmt.Errorf("%d threads are not a multiple of %d up to %d", launch.Threads, driver.Lanes, k.threads)
	case slices.Min(groups[:]) < 1 || groups[0] > math.MaxInt32 || max(groups[1], groups[2]) > driver.MaxGroupsYZ:
		return fmt.Errorf("a grid of %v groups is out of range", groups)
	case len(launch.Arguments) == 0 || len(launch.Arguments) > driver.MaxArguments || len(launch.Arguments)%4 != 0:
		return fmt.Errorf("%d bytes of arguments are not a multiple of 4 up to %d", len(launch.Arguments), driver.MaxArguments)
	case len(launch.Regions) > driver.MaxRegions:
		return fmt.Errorf("%d regions are more than %d", len(launch.Regions), driver.MaxRegions)
	}
	if k.pipeline != r.pipeline {
		r.pipeline = k.pipeline
		r.emit(C.metal_command{verb: C.METAL_PIPELINE, object: C.NSObject(k.pipeline)})
	}
	if !bytes.Equal(launch.Arguments, r.bytes) {
		r.bytes = launch.Arguments
		r.emit(C.metal_command{verb: C.METAL_BYTES, offset: C.uint64_t(len(r.arguments)), count: C.uint64_t(len(r.bytes))})
		r.arguments = append(r.arguments, r.bytes...)
	}
	for i, region := range launch.Regions {
		if err := r.bind(i, region); err != nil {
			return fmt.Errorf("region %d: %w", i, err)
		}
	}
	r.emit(C.metal_command{verb: C.METAL_DISPATCH, count: C.uint64_t(launch.Threads),
		groups: C.MTLSize{width: C.uint64_t(groups[0]), height: C.uint64_t(groups[1]), depth: C.uint64_t(groups[2])}})
	return nil
}

// bind puts region i in slot i+1, after the arguments.
func (r *recorder) bind(i int, region driver.Region) error {
	b, ok := region.Buffer.(*buffer)
	if !ok || b.queue != r.queue {
		return errors.New("the buffer is not this queue's")
	}
	if err := b.check(region.Offset, region.Size); err != nil {
		return err
	}
	next := binding{b.handle, region.Offset}
	if region.Size == 0 {
		next.offset = 0 // Metal's validation refuses an offset at the buffer's end
	}
	if next.offset%driver.Alignment != 0 {
		return fmt.Errorf("offset %d is not a multiple of %d", next.offset, driver.Alignment)
	}
	if next == r.bound[i] {
		return nil
	}
	command := C.metal_command{verb: C.METAL_BUFFER, slot: C.uint32_t(i + 1), object: C.NSObject(next.buffer), offset: C.uint64_t(next.offset)}
	if next.buffer == r.bound[i].buffer {
		command.verb = C.METAL_OFFSET
	}
	r.bound[i] = next
	r.emit(command)
	return nil
}

func (r *recorder) emit(command C.metal_command) { r.commands = append(r.commands, command) }
