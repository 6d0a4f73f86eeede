package gpu

// #include "host.h"
import "C"

import (
	"math/bits"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// slots is how many steps can be under way. Each has its own messages.
const slots = 2

// shape is all that a step's launches depend on. Its sizes are rounded up, so that few are recorded.
type shape struct {
	*section
	narrow, tiled, bundles, draws int
	spans                         int // if there are slots
	depth                         int // of the longest sequence, in a C.SECTION of positions
	slot                          int
	fenced, exports               bool
	spare                         bool // it is the first half of a step
}

func (s shape) rows() int { return s.narrow + s.tiled }

// rowsOf returns how many rows of a value to launch for.
func (s shape) rowsOf(v op.Value) int {
	if v.Drawn {
		return s.draws
	}
	return s.rows()
}

// kindsOf returns how many of those are narrow, and how many tiled.
func (s shape) kindsOf(v op.Value) (narrow, tiled int) {
	if v.Drawn {
		return s.draws, 0
	}
	return s.narrow, s.tiled
}

// countOf returns which of a step's counts is that of a value's rows, or some of them.
func countOf(v op.Value, some C.uint) C.uint {
	if v.Drawn {
		return C.COUNT_DRAWS
	}
	return some
}

func powerOfTwo(n int) int { return min(n, 1) << bits.Len(uint(max(n, 1)-1)) }

// rowClass rounds up to the rows of some launch of narrow products.
func rowClass(rows int) int { return min(powerOfTwo(rows), roundUp(rows, C.NARROW_ROWS)) }

func depthOf(positions int) int { return powerOfTwo(op.CeilDiv(positions, C.SECTION)) }

// stepLayout is the step on the device, and the messages of the same layout that it is copied from.
type stepLayout struct {
	all, header, rows, bundles, draws, spans, pages, windowPages *driver.Region
	messages                                                     [slots]*driver.Region
}

func (l *lowering) layOutStep() (s stepLayout) {
	tables := 4 * l.limits.Rows * op.CeilDiv(l.limits.Context, op.PageSize)
	sizes := []int{
		C.sizeof_Step, l.limits.Rows * C.sizeof_Row, l.limits.Rows * C.sizeof_Bundle, l.limits.Draws * C.sizeof_Draw,
		min(l.limits.Slots, l.limits.Rows) * C.sizeof_Span, tables, tables * min(l.limits.WindowPages, 1),
	}
	var parts []*driver.Region
	s.all, parts = l.device.reserveParts(sizes...)
	s.header, s.rows, s.bundles, s.draws = parts[0], parts[1], parts[2], parts[3]
	s.spans, s.pages, s.windowPages = parts[4], parts[5], parts[6]
	for i := range s.messages {
		s.messages[i] = l.host.reserve(int(s.all.Size))
	}
	return s
}

func (l *lowering) lowerBegin() launcher {
	k, choices, history := l.use(beginKernel.with()), l.nothing, l.nothing
	if l.sampler != nil && !l.sampler.shared() {
		choices, history = l.sampler.choices, l.sampler.history
	}
	word := func(part *driver.Region) C.uint { return C.uint((part.Offset - l.step.all.Offset) / 4) }
	return func(s shape) []launch {
		// Every read crosses the bus, so there is a thread for nearly every word.
		words := s.rows() + (s.narrow+s.bundles)*s.depth*C.SECTION/op.PageSize
		groups := min(op.CeilDiv(words, k.threads), 64)
		return []launch{{
			kernel: k, groups: [3]int{groups, 1, 1}, regions: regions(l.step.messages[s.slot], l.step.all, choices, history),
			arguments: arguments(C.BeginArguments{
				rows: word(l.step.rows), bundles: word(l.step.bundles), draws: word(l.step.draws), spans: word(l.step.spans),
				pages: word(l.step.pages), window_pages: word(l.step.windowPages), windowed: flag(l.limits.WindowPages > 0),
				threads: C.uint(groups * k.threads), remember: flag(history != l.nothing),
			}),
		}}
	}
}

// message is one slot's step, as the host writes it.
type message struct {
	header             *C.Step
	rows               []C.Row
	bundles            []C.Bundle
	draws              []C.Draw
	spans              []C.Span
	pages, windowPages []int32
}

func (s *stepLayout) message(slot int) message {
	data := hostSlice[byte](s.messages[slot])
	part := func(r *driver.Region) []byte { return data[r.Offset-s.all.Offset:][:r.Size] }
	return message{
		&sliceOf[C.Step](part(s.header))[0], sliceOf[C.Row](part(s.rows)), sliceOf[C.Bundle](part(s.bundles)),
		sliceOf[C.Draw](part(s.draws)), sliceOf[C.Span](part(s.spans)), sliceOf[int32](part(s.pages)), sliceOf[int32](part(s.windowPages)),
	}
}

// write puts a checked step in a slot's message, narrow rows first, and returns its shape.
func (r *runner) write(step *op.Step, slot int, chained bool) shape {
	m, tiles := r.messages[slot], r.tiles()
	r.rows, r.places = step.AppendRows(r.rows[:0]), op.Sized(r.places, len(step.Tokens))
	placed, narrow, longest, bundles := 0, 0, int32(0), m.bundles[:0]
	for _, tiled := range [...]bool{false, true} {
		narrow = placed
		for i, row := range r.rows {
			if (tiles && row.Position < row.Prompt) != tiled {
				continue
			}
			m.rows[placed] = C.Row{
				token: C.int(row.Token), position: C.uint(row.Position), prompt: C.uint(row.Prompt), table: C.uint(row.Table),
				slot: slotIn(step.Pages, row), window_slot: slotIn(step.WindowPages, row), origin: C.uint(i), end: C.uint(row.End),
			}
			if tiled {
				if placed == narrow || r.rows[i-1].Table != row.Table || bundles[len(bundles)-1].rows == C.BUNDLE_ROWS {
					bundles = append(bundles, C.Bundle{row: C.uint(placed)})
				}
				bundles[len(bundles)-1].rows++
			}
			r.places[i], placed, longest = placed, placed+1, max(longest, row.End)
		}
	}
	exports := false
	for i, d := range step.Draws {
		m.draws[i], exports = r.sampler.draw(d, r.places[d.Row], r.rows[d.Row].Position), exports || d.Export
	}
	if r.sampler != nil && !r.sampler.shared() {
		r.sampler.constrain(m.draws, step, slot)
	}
	copy(m.pages, step.Pages)
	copy(m.windowPages, step.WindowPages)
	spans := r.writeSpans(m, step, narrow)
	*m.header = C.Step{base: C.uint(step.Base), chained: flag(chained), counts: [C.COUNTS]C.uint{
		C.COUNT_ROWS: C.uint(placed), C.COUNT_NARROW: C.uint(narrow), C.COUNT_BUNDLES: C.uint(len(bundles)),
		C.COUNT_DRAWS: C.uint(len(step.Draws)), C.COUNT_PAGES: C.uint(len(step.Pages)), C.COUNT_SPANS: C.uint(spans),
	}}
	return shape{
		narrow: rowClass(narrow), tiled: roundUp(placed-narrow, 32), bundles: powerOfTwo(len(bundles)), spans: powerOfTwo(spans),
		draws: rowClass(len(step.Draws)), section: r.sections[step.Section], depth: depthOf(int(longest)), slot: slot, exports: exports,
	}
}

// slotIn returns where the pages of some tables, if there are any, keep a row's position.
func slotIn(tables []int32, row op.Row) C.uint {
	if len(tables) == 0 {
		return 0
	}
	return C.uint(tables[row.Table+row.Position/op.PageSize]*op.PageSize + row.Position%op.PageSize)
}

// writeSpans tells recurrent ops where the rows of each span were placed, and returns how many it wrote.
func (r *runner) writeSpans(m message, step *op.Step, narrow int) int {
	if r.limits.Slots == 0 {
		return 0
	}
	places, trails := r.places, step.Trails
	for i, span := range step.Spans {
		own, tiled := places[:span.Rows], 0
		for _, place := range own {
			if m.rows[place].span = C.uint(i); place >= narrow {
				tiled++
			}
		}
		for _, place := range own[span.Rows-span.Drafts:] {
			m.rows[place].trail, trails = C.uint(trails[0]), trails[1:]
		}
		m.spans[i] = C.Span{
			position: C.uint(span.Position), rows: C.uint(span.Rows), drafts: C.uint(span.Drafts), from: C.uint(span.From), to: C.uint(span.To),
			tiled_rows: C.uint(tiled), first_tiled: C.uint(own[0]), first_narrow: C.uint(own[min(tiled, len(own)-1)]),
		}
		places = places[span.Rows:]
	}
	return len(step.Spans)
}
