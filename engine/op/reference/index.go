package reference

import (
	"maps"
	"math"
	"slices"

	"exoc/engine/op"
)

// key returns what an index has of a position of a row's sequence.
func (r *runner) key(cache int, row op.Row, position int) []float32 {
	index := r.program.Indexes[cache]
	return part(r.indexes[cache], r.slotIn(op.Heads{Deal: index.Deal}, row, position), index.Size)
}

func (r *runner) keepIndex(o op.KeepIndex) {
	for i, row := range r.rows {
		if r.program.Indexes[o.Cache].Deal.Keeps(int(row.Position)) {
			key := r.key(o.Cache, row, int(row.Position))
			copy(key, r.row(o.In, i))
			round(op.IndexForm(r.limits.KV), key)
		}
	}
}

// contest has the best score of each position or block.
type contest map[int]float64

func (c contest) enter(number int, score float64) {
	if math.IsNaN(score) {
		score = math.Inf(-1)
	}
	if best, known := c[number]; !known || score > best {
		c[number] = score
	}
}

// winners fills a list, and its scores if they are wanted.
func (c contest) winners(list, scores []float32) {
	numbers := slices.Sorted(maps.Keys(c))
	var merits []float64
	for _, number := range numbers {
		merits = append(merits, float64(float32(c[number])))
	}
	best := bestFirst(merits)[:min(len(list), len(merits))]
	slices.Sort(best)
	copy(list, slices.Repeat([]float32{-1}, len(list)))
	for i, winner := range best {
		if list[i] = float32(numbers[winner]); len(scores) > 0 {
			scores[i] = float32(merits[winner])
		}
	}
}

func (r *runner) pick(o op.Pick) {
	index := r.program.Indexes[o.Cache]
	lists := o.Lists(index)
	for i, row := range r.rows {
		queries := slices.Collect(slices.Chunk(widened(r.row(o.Queries, i)), index.Size))
		for list := range lists {
			c := contest{}
			for _, p := range seen(op.Heads{Deal: index.Deal}, row, int(row.Position)+1) {
				key, score := r.key(o.Cache, row, p), 0.0
				for head, weight := range r.row(o.Weights, i) {
					score += float64(weight) * max(dot(queries[head], key), 0)
				}
				if o.Block > 0 {
					score = dot(queries[list], key)
				}
				if o.Block > 0 && int(row.Position)/o.Block-p/o.Block < o.Recent {
					score = math.Inf(1)
				}
				c.enter(p/max(o.Block, 1), score)
			}
			c.winners(part(r.row(o.Out, i), list, o.Out.Width/lists), part(r.row(o.Scores, i), list, o.Scores.Width/lists))
		}
	}
}

func (r *runner) repick(o op.Repick) {
	count := o.Out.Width / o.Lists
	for i := range r.rows {
		for list := range o.Lists {
			c := contest{}
			for j, number := range r.row(o.In, i) {
				if number >= 0 && j/count%o.Lists == list {
					c.enter(int(number), float64(r.row(o.Scores, i)[j]))
				}
			}
			c.winners(part(r.row(o.Out, i), list, count), nil)
		}
	}
}

// picked keeps the positions whose blocks are in a list, or all if there is none.
func picked(positions []int, list []float32, block int) []int {
	return slices.DeleteFunc(positions, func(p int) bool { return len(list) > 0 && !slices.Contains(list, float32(p/block)) })
}

func (r *runner) pool(o op.Pool) {
	pooling := r.program.Pools[o.Cache]
	kept := func(row op.Row, position int) []float32 {
		return part(r.pools[o.Cache], r.slotIn(pooling.Paging(), row, position), pooling.Width())
	}
	for i, row := range r.rows {
		end, gates, out := int(row.Position)+1, pooling.Width()/2, r.row(o.Out, i)
		copy(kept(row, end-1), r.row(o.In, i))
		clear(out)
		for channel := 0; channel < len(out) && end%pooling.Ratio == 0; channel++ {
			var scores []float64
			var values [][]float32
			for _, p := range seen(pooling.Paging(), row, end) {
				column := channel
				if p >= end-pooling.Ratio {
					column += gates - pooling.Size
				}
				scores = append(scores, float64(kept(row, p)[gates+column])+float64(o.Biases[p%pooling.Ratio*gates+column]))
				values = append(values, kept(row, p)[column:][:1])
			}
			out[channel] = float32(weighed(scores, values, 1)[0])
		}
	}
}
