// Package bench times kernels, the collective and whole models, and holds each figure against the
// limit of this machine, measured in the same run.
package bench

import (
	"cmp"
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
	}
	for _, h := range p.Caches {
		w.addAttention(h.Window, 2*h.Queries*h.Size, 2*h.KV()*kv.HeadBytes(h.Size), spans)
	}
	for _, l := range p.Latents {
		w.addAttention(0, l.Heads*(l.Width()+l.Size), l.Bytes(kv), spans)
	}
	w.bytes += float64(2 * len(spans) * int(p.StateBytes())) // read and written
}

// addProduct counts the experts that some row chooses, if routing is even.
func (w *work) addProduct(u op.Use, rows float64) {
	madds := rows * u.Share * float64(u.Rows.Len()) * float64(u.Columns.Len())
	if w.bytes += (1 - math.Pow(1-u.Share, rows)) * float64(u.Bytes()); u.Matrix.Format().Quantized() {
		w.int8Madds += madds
	} else {
		w.floatMadds += madds
	}
}

// addAttention takes what it costs to see one position.
func (w *work) addAttention(window, madds, bytes int, spans []op.Span) {
	for _, span := range spans {
		seen := 0
		for position := int(span.Position); position < int(span.Position+span.Rows); position++ {
			if seen = position + 1; window > 0 {
				seen = min(seen, window)
			}
			w.floatMadds += float64(seen * madds)
		}
		w.bytes += float64(seen * bytes)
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
