//go:build reference

package native

import (
	"math"
	"math/rand/v2"
	"testing"

	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Both kinds of block have FLUX's widths, and the rows of a picture of 512 by 512 pixels.
func TestBlocksIn8BitsAreNearF32(t *testing.T) {
	const heads, size, width, rows = 24, 128, 24 * 128, 1024
	random := rand.New(rand.NewPCG(1, 2))
	normals := func(n int) []float32 {
		all := make([]float32, n)
		for i := range all {
			all[i] = float32(random.NormFloat64())
		}
		return all
	}
	x, vectors, angles := normals(rows*width), normals(6*width), make([]float32, rows*size)
	for i := range rows * size / 2 {
		sin, cos := math.Sincos(2 * math.Pi * random.Float64())
		angles[i/(size/2)*size+i%(size/2)], angles[i/(size/2)*size+size/2+i%(size/2)] = float32(cos), float32(sin)
	}
	run := func(down string, source weights.Source, kv op.Float) []float32 {
		r := nn.NewRecorder(source)
		j := nn.Joint{Heads: heads, HeadSize: size, Inner: 4 * width, Residual: r.Shelf(len(x)), Angles: r.Shelf(len(angles)), Modulation: r.Shelf(len(vectors))}
		stream := nn.Stream{Query: "q", Key: "k", Value: "v", QueryNorm: "qn", KeyNorm: "kn", Out: "out", Up: "up", Down: down}
		cache := j.NewCache(r, stream)
		sections := []int{j.Remember(r, stream, cache), j.Attend(r, stream, cache)}
		program, err := r.Program()
		s := &studio.Studio{KV: kv, Chunk: cpuChunk}
		if err == nil {
			s.Device, err = Seat{Threads: DefaultThreads()}.Open()
		}
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		task, err := s.Start(t.Context(), studio.Work{Program: program, Positions: rows})
		if err != nil {
			t.Fatal(err)
		}
		task.Write(j.Residual, 0, x)
		task.Write(j.Angles, 0, angles)
		task.Write(j.Modulation, 0, vectors)
		for _, section := range sections {
			task.Attend(section, op.Range{End: rows}, studio.Sequence{Rows: op.Range{End: rows}})
		}
		y := task.Read(j.Residual, 0, make([]float32, len(x)))
		if err := task.Close(); err != nil {
			t.Fatal(err)
		}
		return y
	}
	floats := weights.Random{Format: op.Format{Float: op.F32}}
	for kind, down := range map[string]string{"two streams": "down", "one stream": ""} {
		want, got := run(down, floats, op.F32), run(down, weights.Quantize(floats, weights.Rounding{Format: "q8"}), op.F16)
		var wrong, whole, added float64
		for i, y := range want {
			wrong, whole, added = wrong+math.Pow(float64(got[i]-y), 2), whole+math.Pow(float64(y), 2), added+math.Pow(float64(y-x[i]), 2)
		}
		ofWhole, ofAdded := math.Sqrt(wrong/whole), math.Sqrt(wrong/added)
		if t.Logf("%s: %.2f%% RMS of the output, and %.2f%% of what the block adds", kind, 100*ofWhole, 100*ofAdded); !(wrong > 0 && max(ofWhole, ofAdded) < 0.02) {
			t.Errorf("%s: want some error, but under 2%%", kind)
		}
	}
}
