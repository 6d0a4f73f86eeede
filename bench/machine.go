// Package bench times kernels, the collective and whole models, and holds each figure against the
// limit of this machine, measured in the same run.
package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/klauspost/cpuid/v2"

	"exoc/csrc/cpu"
	"exoc/csrc/gpu"
	"exoc/engine/native"
	"exoc/engine/op"
)

// Machine is the best that a device was seen to do.
type Machine struct {
	Processor      string `json:"processor"`
	InstructionSet string `json:"instruction_set"` // of a GPU, its kind
	Threads        int    `json:"threads"`
	// Bandwidth is in bytes a second, and the peaks in multiply-adds a second. A GPU has only the peak of its tiles.
	Bandwidth float64 `json:"bandwidth_bytes_s"`
	Int8Peak  float64 `json:"int8_madds_s"`
	FloatPeak float64 `json:"f32_madds_s"`
	HalfPeak  float64 `json:"f16_madds_s"`
}

// measure raises the limits to what a seat does now. A shared machine's speed drifts,
// so callers measure before and after their work.
func (m *Machine) measure(seat native.Seat) error {
	device, err := seat.Open()
	switch device := device.(type) {
	case *cpu.Device:
		m.Processor, m.InstructionSet, m.Threads = cpuid.CPU.BrandName, device.InstructionSet(), device.Threads()
		return m.measureCPU(device, seat.BeyondCache())
	case *gpu.Device:
		m.Processor, m.InstructionSet = seat.GPU.Info.Name, seat.GPU.Kind
		bandwidth, peak, err := device.Measure(seat.BeyondCache())
		m.Bandwidth, m.HalfPeak = max(m.Bandwidth, bandwidth), max(m.HalfPeak, peak)
		return err
	}
	return err
}

// measureShared takes the device that all ranks share, with all their threads. Several have no one limit.
func (m *Machine) measureShared(seats []native.Seat, threads int) error {
	seat := seats[0]
	if seat.Threads = threads; slices.ContainsFunc(seats, func(s native.Seat) bool { return s.String() != seat.String() }) {
		m.Processor = fmt.Sprint(seats)
		return nil
	}
	return m.measure(seat)
}

func (m *Machine) measureCPU(device *cpu.Device, bytes int) error {
	probe, err := device.NewProbe(bytes)
	if err != nil {
		return err
	}
	for range 3 {
		m.Bandwidth = max(m.Bandwidth, probe.Bandwidth())
		m.Int8Peak, m.FloatPeak = max(m.Int8Peak, probe.Peak(true)), max(m.FloatPeak, probe.Peak(false))
	}
	return probe.Close()
}

// work is what some steps cannot avoid doing.
type work struct{ bytes, int8Madds, floatMadds float64 }

// add counts one rank's part of a step.
func (w *work) add(p *op.Program, kv op.Float, spans []op.Span, draws int) {
	rows := 0
	for _, span := range spans {
		rows += int(span.Rows)
	}
	count := func(v op.Value) float64 {
		if v.Drawn {
			return float64(draws)
		}
		return float64(rows)
	}
	for _, o := range p.Ops {
		for _, u := range op.Uses(o) {
			w.addProduct(u, count(o.Values()[0]))
		}
		for _, span := range spans {
			w.addSights(p, o, kv, span)
		}
	}
	w.bytes += float64(2 * len(spans) * int(p.StateBytes())) // read and written
}

// addProduct counts the experts that some row chooses, if routing is even.
func (w *work) addProduct(u op.Use, rows float64) {
	madds := rows * u.Share * float64(u.Rows.Len()) * float64(u.Columns.Len())
	if w.bytes += (1 - math.Pow(1-u.Share, rows)) * float64(u.Bytes()); u.Matrix.Format().Integral() {
		w.int8Madds += madds
	} else {
		w.floatMadds += madds
	}
}

// addSights counts what each row of a span reads of the caches. They share it, so the bytes are those of the last.
func (w *work) addSights(p *op.Program, o op.Op, kv op.Float, span op.Span) {
	madds, end := &w.floatMadds, int(span.Position+span.Rows)
	if _, picks := o.(op.Pick); picks && op.IndexForm(kv) == op.Q8 {
		madds = &w.int8Madds
	}
	for depth := int(span.Position) + 1; depth <= end; depth++ {
		for _, s := range p.Sights(o, kv, depth) {
			if *madds += float64(s.Positions * s.Madds); depth == end {
				w.bytes += float64(s.Positions * s.Bytes)
			}
		}
	}
}

// bandwidthShare and peakShare return how much of a limit the work used over some time, or 0 if it was not measured.
func (w work) bandwidthShare(m Machine, t time.Duration) float64 {
	return quotient(w.bytes, m.Bandwidth) / t.Seconds()
}

func (w work) peakShare(m Machine, t time.Duration) float64 {
	return (quotient(w.int8Madds, cmp.Or(m.Int8Peak, m.HalfPeak)) + quotient(w.floatMadds, cmp.Or(m.FloatPeak, m.HalfPeak))) / t.Seconds()
}

// quotient is 0 if there is nothing to divide by.
func quotient(x, y float64) float64 {
	if y == 0 {
		return 0
	}
	return x / y
}

func median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
