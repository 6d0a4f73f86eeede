package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/klauspost/cpuid/v2"
	"github.com/shirou/gopsutil/v4/mem"

	"exoc/collective/rdma"
	"exoc/engine/native/gpus"
	"exoc/internal/self"
)

// Rating describes the device that a machine's only rank would get. Sizes are in bytes.
type Rating struct {
	// Device is "cpu" or a kind of GPU, and Chip its name for people.
	Device, Chip   string
	Threads        int
	InstructionSet string
	Memory         int64
	// A Discrete GPU has memory of its own, of which Free was left.
	Discrete bool
	Free     int64
	// Bandwidth is the bytes a second at which one row reads 4-bit weights, and Compute the multiply-adds a second of many rows.
	Bandwidth, Compute float64
	// Paused is the part of that time in which a quota or another program kept its threads from their cores, if that was large.
	Paused float64
}

// OnCPU reports whether the device is no GPU.
func (r Rating) OnCPU() bool { return r.Device == cpuDevice }

// Processor returns the CPU's rating, without speeds.
func (o Options) Processor() Rating {
	r := Rating{
		Device: cpuDevice, Chip: cmp.Or(cpuid.CPU.BrandName, runtime.GOARCH),
		Threads: cmp.Or(o.Threads, DefaultThreads()), InstructionSet: cmp.Or(o.InstructionSet, os.Getenv("EXOC_ISA")),
	}
	if memory, err := mem.VirtualMemory(); err == nil { // Room tells of a failure
		r.Memory = int64(memory.Total)
	}
	return r
}

// Identify returns a rating without speeds, of a GPU that has not been checked.
func (o Options) Identify(ctx context.Context) (Rating, error) {
	if cmp.Or(o.Device, os.Getenv("EXOC_DEVICE")) == cpuDevice {
		return o.Processor(), nil
	}
	a, err := inquiry{Device: o.Device, Threads: o.Threads, InstructionSet: o.InstructionSet}.ask(ctx)
	return a.Rating, err
}

// Rate times the device, once that has passed its checks. That takes under a second, and at most a quarter of the Room.
func (o Options) Rate(ctx context.Context) (Rating, error) {
	a, err := inquiry{Device: o.Device, Threads: o.Threads, InstructionSet: o.InstructionSet, Memory: o.Memory, Speeds: true}.ask(ctx)
	return a.Rating, err
}

// RDMADevices names the working device of each interface that has one. Call it seldom: Apple's driver wedges after many set-ups.
func RDMADevices(ctx context.Context) (map[string]string, error) {
	a, err := inquiry{RDMA: true}.ask(ctx)
	return a.RDMA, err
}

// A rater is a copy of the program that answers one inquiry, so its parent opens no driver and does not grow.
const (
	raterVariable = "EXOC_RATER"
	// raterLimit allows for a GPU's first checks on a slow machine.
	raterLimit = 10 * time.Minute
)

type inquiry struct {
	Device, InstructionSet string
	Threads                int
	Memory                 int64
	Speeds, RDMA           bool
}

type finding struct {
	Rating Rating
	RDMA   map[string]string
	Error  string
}

func init() { self.Assist(raterVariable, inquiry.answer) }

func (q inquiry) answer() (f finding) {
	var err error
	if q.RDMA {
		f.RDMA, err = workingRDMA()
	} else {
		f.Rating, err = q.rate(context.Background())
	}
	if err != nil {
		return finding{Error: err.Error()}
	}
	return f
}

func (q inquiry) ask(ctx context.Context) (finding, error) {
	rater := self.Aide[inquiry, finding]{Variable: raterVariable, Name: "measure"}
	defer rater.Stop()
	f, err := rater.Ask(ctx, q, raterLimit)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return f, fmt.Errorf("the device gave no answer in %v; `exoc doctor` checks it", raterLimit)
	case errors.As(err, new(self.Death)):
		return f, fmt.Errorf("the process that measures died (%w); `exoc doctor` checks the devices", err)
	case f.Error != "":
		return f, errors.New(f.Error)
	}
	return f, err
}

func (q inquiry) rate(ctx context.Context) (r Rating, err error) {
	o, err := Options{Device: q.Device, Threads: q.Threads, InstructionSet: q.InstructionSet, Memory: q.Memory}.Complete()
	if err != nil {
		return r, err
	}
	var trials []gpus.Trial
	if q.Speeds {
		trials = gpus.CommonTrials()
	}
	seats, err := o.Seats(ctx, trials, nil)
	if err != nil {
		return r, err
	}
	r, seat := o.Processor(), seats[0]
	room, err := o.Room()
	if v := seat.GPU; v != nil {
		r.Device, r.Chip, r.Memory, r.Free, r.Discrete = v.Kind, v.Info.Name, v.Info.Memory, v.Info.Free, !v.Info.Unified
		room = min(room, r.Free)
	}
	if seat.Threads = r.Threads; q.Speeds && err == nil {
		err = seat.measure(ctx, &r, room/4-rankOverhead)
	}
	return r, err
}

func workingRDMA() (map[string]string, error) {
	ports, err := rdma.Devices()
	if errors.Is(err, rdma.ErrAbsent) {
		return nil, nil
	}
	working := map[string]string{}
	for _, i := range interfaces(ports) {
		if i.RDMA != "" && i.RDMAProblem == "" {
			working[i.Name] = i.RDMA
		}
	}
	return working, err
}
