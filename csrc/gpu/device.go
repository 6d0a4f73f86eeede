// Package gpu runs programs on any GPU that has a driver. It lowers a program to flat lists of
// launches of the kernels in kernels/, which are written once for all vendors.
//
// Generated rows are narrow: they are multiplied in floats, by kernels that memory bounds. Prompt rows
// are tiled: they are multiplied in halves, by matrix instructions. With a cache of f32 all rows are narrow.
package gpu

// #cgo CFLAGS: -std=c11 -O3 -Wall -Wextra
// #include "host.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// The constants that Go and the kernels both state must agree, or these lines do not compile.
var (
	_ = [1]int{}[C.LANES-driver.Lanes]
	_ = [1]int{}[C.PAGE-op.PageSize]
	_ = [1]int{}[C.MAX_LINEARS-op.MaxLinears]
	_ = [1]int{}[C.SCALE_BLOCK-op.ScaleBlock]
	_ = [1]int{}[C.TYPE_BF16-op.BF16]
	_ = [1]int{}[C.FINISH_GATED-op.Gated]
	_ = [1]int{}[C.MAX_EXPERTS-op.MaxExperts]
	_ = [1]int{}[C.MAX_CHOSEN-op.MaxChosen]
	_ = [1]int{}[C.ROW_UNIT-op.StackUnit]
	_ = [1]int{}[C.ROW_UNIT-op.DeltaUnit]
	_ = [1]int{}[C.LATENT_GROUP-op.LatentGroup]
	_ = [1]int{}[C.TILE_TERMS-op.TileTerms]
	_ = [1]int{}[C.MOMENT_RUN-op.MomentRun]
	_ = [1]int{}[C.TAPS-op.Taps]
	_ = [1]int{}[C.STREAMS-op.Streams]
	_ = [1]int{}[C.SCAN_CHANNELS-op.ScanUnit]
	_ = [1]int{}[4*C.LANES-op.MaxIndexSize]
	_ = [1]int{}[C.LANES-op.MaxGroups]
	_ = [1]int{}[2*C.LANES-op.MaxLatentRope]
	_ = [1]int{}[4*C.LANES-op.MaxDeltaHead]
)

// Features are what makes a device faster, and what it can do without if one fails its check.
type Features struct {
	// Tiles multiplies prompt rows by matrix instructions.
	Tiles bool
	// TensorOps does the products among those on the GPU's matrix units.
	TensorOps bool
	// Fence lets a kernel wait for a sum or a trade among ranks, which saves ending the batch there.
	Fence bool
}

// FeaturesOf returns all that a GPU should have.
func FeaturesOf(d driver.Dialect, info driver.Info) Features {
	return Features{Tiles: d.Tiles != "", TensorOps: d.TensorOps != "" && info.MatrixUnits, Fence: d.Fence != ""}
}

// Options describe a device.
type Options struct {
	Features
	// Host works out log probabilities, and samples from logits that ranks share.
	Host op.Device
	// Threads is how many pack weights and compile kernels.
	Threads int
	// Timeout is how long a batch may take. The default is a minute, and a batch is planned to take a tenth of a second.
	Timeout time.Duration
}

// Device is one GPU.
type Device struct {
	driver  driver.Driver
	dialect driver.Dialect
	info    driver.Info
	options Options
	kernels sync.Map // of *kernel, by recipe
}

// New returns a device, which lasts as long as the caller keeps the driver open.
func New(d driver.Driver, o Options) (*Device, error) {
	info, err := d.Info()
	o.Threads, o.Timeout = max(o.Threads, 1), cmp.Or(o.Timeout, time.Minute)
	return &Device{driver: d, dialect: d.Dialect(), info: info, options: o}, err
}

// Info describes the GPU as it was when the device was made.
func (d *Device) Info() driver.Info { return d.info }

// RoundsPrompts reports whether prompt rows are multiplied in halves, under some limits.
func (d *Device) RoundsPrompts(l op.Limits) bool { return d.options.Tiles && l.KV != op.F32 }

// Bytes returns the memory that a program would take, on a GPU and for its messages. For a guest, name the programs
// that are loaded before it: their weights do not count, nor do caches that it borrows.
func Bytes(f Features, p *op.Program, l op.Limits, beside ...*op.Program) (int64, error) {
	lent := loan{matrices: map[op.Weight]matrix{}}
	for _, other := range beside {
		for _, w := range other.Weights() {
			lent.matrices[w] = matrix{region: new(driver.Region)}
		}
	}
	lowered, err := (&Device{info: driver.Info{MaxBuffer: math.MaxInt64}, options: Options{Features: f}}).lower(p, l, lent)
	if err != nil {
		return 0, err
	}
	return lowered.device.bytes() + lowered.host.bytes(), nil
}

// Sources returns every kernel that a program needs, and those that Measure does.
func Sources(dialect driver.Dialect, f Features, p *op.Program, l op.Limits) (all []driver.Source, err error) {
	d := &Device{dialect: dialect, options: Options{Features: f}}
	lowered, err := d.lower(p, l, loan{})
	if err != nil {
		return nil, err
	}
	for _, k := range append(lowered.kernels, d.kernel(readKernel.with()), d.kernel(spinKernel.with())) {
		all = append(all, d.source(k.recipe))
	}
	return all, nil
}

// Load implements op.Device. It gives an op.Host, which is op.Shelved, and an op.Queue if the program samples and needs no other rank.
func (d *Device) Load(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	if err := p.CheckHost(l, nil, l); err != nil {
		return nil, err
	}
	return d.admit(ctx, &runner{house: &house{timeout: d.options.Timeout}, group: g}, p, l, loan{})
}

// checkLimits holds what kernels count in 32 bits, or along a grid's shorter sides.
func checkLimits(l op.Limits) error {
	if max(l.Rows, l.Draws) > driver.MaxGroupsYZ/2 || max(l.Pages, l.WindowPages) > math.MaxInt32/op.PageSize ||
		op.CeilDiv(l.Context, op.PageSize) > math.MaxInt32/4/l.Rows {
		return fmt.Errorf("the limits %+v are beyond a GPU's; use a smaller context, or fewer sequences", l)
	}
	return nil
}

func roundUp(n, unit int) int { return op.CeilDiv(n, unit) * unit }

func flag(on bool) C.uint {
	if on {
		return 1
	}
	return 0
}
