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

func turnNeighbours(x, angles []float32) { finish(x, turned(widened(x), angles, true), op.Store) }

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
		r.roundLatent(cached)
	}
}

func (r *runner) roundLatent(cached []float32) {
	for group := range slices.Chunk(cached, op.LatentGroup) {
		round(r.limits.KV, group)
	}
}

func (r *runner) keepLatent(o op.KeepLatent) {
	for i, row := range r.rows {
		if r.program.Latents[o.Cache].Deal.Keeps(int(row.Position)) {
			cached := r.latent(o.Cache, row, int(row.Position))
			copy(cached, r.row(o.In, i))
			r.roundLatent(cached)
		}
	}
}

func (r *runner) attendLatent(o op.AttendLatent) {
	l := r.program.Latents[o.Cache]
	for i, row := range r.rows {
		var latents, values [][]float32
		see := func(cache int, picks []float32) {
			for _, p := range picked(seen(r.program.Latents[cache].Paging(), row, int(row.Position)+1), picks, 1) {
				cached := r.latent(cache, row, p)
				latents, values = append(latents, cached), append(values, cached[:l.Size])
			}
		}
		if see(o.Cache, r.row(o.Picks, i)); o.Near {
			see(o.Cache-1, nil)
		}
		for head := range l.Heads {
			query := widened(slices.Concat(part(r.row(o.Absorbed, i), head, l.Size), r.turnedPart(o.Queries, l, i, head)))
			var scores []float64
			for _, cached := range latents {
				scores = append(scores, float64(o.Scale)*dot(query, cached))
			}
			if o.Sinks != nil {
				scores = append(scores, float64(o.Sinks[head]))
			}
			r.noteMass(o.Masses, i, head, scores)
			finish(part(r.row(o.Out, i), head, l.Size), weighed(scores, values, l.Size), op.Store)
		}
	}
}

// latent returns what a cache has of a position of a row's sequence.
func (r *runner) latent(cache int, row op.Row, position int) []float32 {
	l := r.program.Latents[cache]
	return part(r.latents[cache], r.slotIn(l.Paging(), row, position), l.Width())
}
