// Package bench times kernels, the collective and whole models, and holds each figure against the
// limit of this machine, measured in the same run.
package bench

import (
	"slices"
	"time"

	"github.com/klauspost/cpuid/v2"

	"exoc/csrc/cpu"
	"exoc/engine/op"
)

// Machine is the best that a device was seen to do.
type Machine struct {
	Processor      string `json:"processor"`
	InstructionSet string `json:"instruction_set"`
	Threads        int    `json:"threads"`
	// Bandwidth is in bytes a second, and the peaks in multiply-adds a second.
	Bandwidth float64 `json:"bandwidth_bytes_s"`
	Int8Peak  float64 `json:"int8_madds_s"`
	FloatPeak float64 `json:"f32_madds_s"`
}

// beyondCache is how many bytes a loop must read for the cache not to matter.
func beyondCache() int { return min(max(10*cpuid.CPU.Cache.L3, 320<<20), 1<<30) }

// measure raises the limits to what the device does now. A shared machine's speed drifts,
// so callers measure before and after their work.
func (m *Machine) measure(device *cpu.Device) error {
	m.Processor, m.InstructionSet, m.Threads = cpuid.CPU.BrandName, device.InstructionSet(), device.Threads()
	probe, err := device.NewProbe(beyondCache())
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
		switch o := o.(type) {
		case op.Product:
			w.addProduct(o, count(o.In))
		case op.Attend:
			w.addAttention(p.Caches[o.Cache], o.Window, kv, spans)
		}
	}
}

func (w *work) addProduct(o op.Product, rows float64) {
	for _, l := range o.Linears {
		madds := rows * float64(l.Weight.Rows.Len()) * float64(l.Weight.Columns.Len())
		if w.bytes += min(rows, 1) * float64(l.Weight.Bytes()); l.Weight.Matrix.Format().Quantized() {
			w.int8Madds += madds
		} else {
			w.floatMadds += madds
		}
	}
}

func (w *work) addAttention(h op.Heads, window int, kv op.Float, spans []op.Span) {
	for _, span := range spans {
		seen := 0
		for position := int(span.Position); position < int(span.Position+span.Rows); position++ {
			if seen = position + 1; window > 0 {
				seen = min(seen, window)
			}
			w.floatMadds += float64(2 * seen * h.Queries * h.Size)
		}
		w.bytes += float64(2 * seen * h.KV() * h.Size * kv.Size())
	}
}

// bandwidthShare and peakShare return how much of a limit the work used over some time.
func (w work) bandwidthShare(m Machine, t time.Duration) float64 {
	return w.bytes / m.Bandwidth / t.Seconds()
}

func (w work) peakShare(m Machine, t time.Duration) float64 {
	return (w.int8Madds/m.Int8Peak + w.floatMadds/m.FloatPeak) / t.Seconds()
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
