package reference

import (
	"slices"

	"exoc/engine/op"
)

// turnedPart returns the channels of a head that RotateLatent turns.
func (r *runner) turnedPart(queries op.Value, l op.Latent, row, head int) []float32 {
	all := part(r.row(queries, row), head, queries.Width/l.Heads)
	return all[len(all)-l.Rope:]
}

func turnNeighbours(x, angles []float32) {
	for i := range len(x) / 2 {
		finish(x[2*i:][:2], turned(widened(x[2*i:][:2]), []float32{angles[i], angles[len(x)/2+i]}), op.Store)
	}
}

func (r *runner) rotateLatent(o op.RotateLatent) {
	l := r.program.Latents[o.Cache]
	for i, row := range r.rows {
		in, angles := r.row(o.In, i), r.row(o.Angles, i)
		for head := range l.Heads {
			turnNeighbours(r.turnedPart(o.Queries, l, i, head), angles)
		}
		if !l.Deal.Keeps(int(row.Position)) {
			continue
		}
		cached := r.latent(o.Cache, row, int(row.Position))
		finish(cached[:l.Size], normalized(in[:l.Size], o.Norm), op.Store)
		copy(cached[l.Size:], in[l.Size:])
		turnNeighbours(cached[l.Size:], angles)
		for group := range slices.Chunk(cached, op.LatentGroup) {
			r.round(group)
		}
	}
}

func (r *runner) attendLatent(o op.AttendLatent) {
	l := r.program.Latents[o.Cache]
	for i, row := range r.rows {
		for head := range l.Heads {
			query := widened(slices.Concat(part(r.row(o.Absorbed, i), head, l.Size), r.turnedPart(o.Queries, l, i, head)))
			var scores []float64
			var values [][]float32
			for p := l.Deal.Turn; p <= int(row.Position); p += l.Deal.Stride() {
				cached := r.latent(o.Cache, row, p)
				scores, values = append(scores, float64(o.Scale)*dot(query, cached)), append(values, cached[:l.Size])
			}
			r.noteMass(o.Masses, i, head, scores)
			finish(part(r.row(o.Out, i), head, l.Size), weighed(scores, values, l.Size), op.Store)
		}
	}
}

// latent returns what a cache has of a position of a row's sequence.
func (r *runner) latent(cache int, row op.Row, position int) []float32 {
	l := r.program.Latents[cache]
	return part(r.latents[cache], slotIn(r.step.Pages, l.Deal, row, position), l.Width())
}
