package gpu

// #include "host.h"
import "C"

import (
	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// Rows pick on a board of scratch, as many at a time as it holds. Each list's candidates are ranked there, and go
// through heats of kernels/keep_best.h until the best are left.

const (
	// boardWords bounds the board, unless one row needs more. At a million positions it holds a dozen rows.
	boardWords = 16 << 20
	heatSlice  = C.BEST_SIMDS * C.LANES * C.BEST_EACH
	heatMadds  = 64 // about the instructions that a candidate takes
)

// contest is the heats of one op.Pick or op.Repick.
type contest struct {
	*lowering
	kernel       *kernel
	lists, picks int
	arguments    C.BestArguments // with what the first heat holds
	out, scores  *driver.Region
}

func (l *lowering) newContest(lists int, out, scores op.Value, a C.BestArguments) *contest {
	a.picks, a.stride, a.scored = C.uint(out.Width/lists), C.uint(stride(out)), flag(scores.Width > 0)
	return &contest{l, l.use(keepBestKernel.with()), lists, int(a.picks), a, l.buffers[out.Buffer], l.optional(scores)}
}

// course lays out one list's words.
type course struct {
	words int
	heats []heat
}

type heat struct {
	at         C.Heat
	candidates int
}

// take returns where so many more words start. Scores are written by whole pages.
func (c *course) take(words int) C.uint {
	start := c.words
	c.words += roundUp(words, op.PageSize)
	return C.uint(start)
}

// enter adds the heats that leave so many picks of some candidates.
func (c course) enter(candidates int, numbered bool, picks int) course {
	h := heat{C.Heat{ranks: c.take(candidates)}, candidates}
	if numbered {
		h.at.numbers = c.take(candidates)
	}
	if c.heats = append(c.heats, h); candidates <= heatSlice {
		return c
	}
	return c.enter(op.CeilDiv(candidates, heatSlice)*roundUp(picks, 4), true, picks)
}

// reserve makes room for the longest course.
func (t *contest) reserve(c course) {
	row := t.lists * c.words
	grow(&t.scratch.board, 4*min(t.limits.Rows*row, max(boardWords, row)))
}

// hold takes some rows in batches of at most so many. The first heat is filled by rank.
func (t *contest) hold(c course, rows, most int, rank func(b C.Board, rows int) []launch) (all []launch) {
	together := min(int(t.scratch.board.Size)/(4*t.lists*c.words), most)
	for first := 0; first < rows; first += together {
		a, some := t.arguments, min(rows-first, together)
		a.board = C.Board{first_row: C.uint(first), end_row: C.uint(first + some), lists: C.uint(t.lists), words: C.uint(c.words)}
		all = append(all, rank(a.board, some)...)
		for i, h := range c.heats {
			last, simds := len(c.heats)-1, min(op.CeilDiv(h.candidates, 8*C.LANES), C.BEST_SIMDS)
			a.from, a.to, a.heat, a.last, a.simds = h.at, c.heats[min(i+1, last)].at, C.uint(i), flag(i == last), C.uint(simds)
			all = append(all, launch{
				kernel: t.kernel, groups: [3]int{op.CeilDiv(h.candidates, heatSlice), t.lists, some}, simds: simds, arguments: arguments(a),
				regions: regions(t.step.header, t.step.rows, &t.scratch.board, t.out, t.scores), madds: heatMadds * h.candidates * t.lists * some,
			})
		}
	}
	return all
}

// scoreKernel returns the kernel that scores an op.Pick, with the rows of its threadgroup, and the multiply-adds
// that each takes for a position.
func (l *lowering) scoreKernel(o op.Pick, c cache, grain int) (k *kernel, rows, madds int) {
	const slower = 4 // than tiles
	heads := o.Queries.Width / c.Size
	constants := []any{"HEADS", heads, "WEIGHED", flag(o.Block == 0), "GRAIN", grain}
	if !l.tiles() {
		return l.cacheKernel(floatScoreKernel, c, constants...), 1, slower * o.Queries.Width
	}
	if o.Block == 0 {
		heads = roundUp(heads, 16)
	}
	rows = min(C.SCORE_PAIRS/heads, C.LANES)
	return l.cacheKernel(tiledScoreKernel, c, append(constants, "ROWS", rows)...), rows, heads * c.Size
}

func (l *lowering) lowerPick(o op.Pick) launcher {
	const enoughGroups = 1024 // beyond which a threadgroup had better take more pages for the queries that it stages
	c, grain := l.caches.indexes[o.Cache], 1
	candidates := C.BestArguments{apart: C.uint(c.Deal.Stride()), first: C.uint(c.Deal.First()), spacing: C.uint(c.Deal.Stride())}
	var blocks *kernel
	if o.Block > 0 {
		if o.Block%(op.PageSize*c.Deal.Stride()) == 0 {
			grain = op.PageSize
		}
		blocks, candidates = l.cacheKernel(blockScoreKernel, c, "GRAIN", grain), C.BestArguments{apart: C.uint(o.Block), spacing: 1}
	}
	t := l.newContest(o.Lists(op.Index{Size: c.Size}), o.Out, o.Scores, candidates)
	plan := func(positions int) (grains course) {
		if o.Block == 0 {
			return course{}.enter(c.kept(positions), false, t.picks)
		}
		grains.take(op.CeilDiv(c.kept(positions), grain))
		return grains.enter(op.CeilDiv(positions, o.Block), false, t.picks)
	}
	t.reserve(plan(l.limits.Context))
	score, groupRows, madds := l.scoreKernel(o, c, grain)
	pointers := regions(l.step.header, l.step.rows, c.tables, c.region, l.buffers[o.Queries.Buffer], l.optional(o.Weights), &l.scratch.board)
	return func(s shape) []launch {
		positions := min(s.depth*C.SECTION, l.limits.Context)
		own, kept := plan(positions), c.kept(positions)
		return t.hold(own, s.rows(), max(batchMadds/(kept*madds), 1), func(b C.Board, rows int) []launch {
			groups := op.CeilDiv(rows, groupRows)
			splits := min(op.CeilDiv(enoughGroups, groups), op.CeilDiv(kept, score.threads))
			a := arguments(C.ScoreArguments{
				heads: c.argument(), board: b, in_stride: C.uint(stride(o.Queries)), weight_stride: C.uint(stride(o.Weights)), splits: C.uint(splits),
				block: C.uint(o.Block), recent: C.uint(o.Recent), blocks: own.heats[0].at.ranks,
			})
			all := []launch{{kernel: score, groups: [3]int{groups, splits, 1}, arguments: a, regions: pointers, madds: rows * kept * madds}}
			if blocks == nil {
				return all
			}
			return append(all, launch{
				kernel: blocks, groups: [3]int{op.CeilDiv(own.heats[0].candidates, blocks.threads), t.lists, rows}, arguments: a,
				regions: regions(l.step.header, l.step.rows, &l.scratch.board),
			})
		})
	}
}

func (l *lowering) lowerRepick(o op.Repick) launcher {
	candidates := o.In.Width / o.Lists
	k, t := l.use(mergePicksKernel.with()), l.newContest(o.Lists, o.Out, op.Value{}, C.BestArguments{fixed: C.uint(candidates)})
	own := course{}.enter(candidates, true, t.picks)
	t.reserve(own)
	pointers := regions(l.step.header, l.buffers[o.In.Buffer], l.buffers[o.Scores.Buffer], &l.scratch.board)
	return func(s shape) []launch {
		return t.hold(own, s.rows(), s.rows(), func(b C.Board, rows int) []launch {
			a := C.MergePicksArguments{board: b, to: own.heats[0].at, parts: C.uint(o.Parts), picks: C.uint(t.picks), stride: C.uint(stride(o.In))}
			return []launch{{kernel: k, groups: [3]int{op.CeilDiv(candidates, k.threads), o.Lists, rows}, arguments: arguments(a), regions: pointers}}
		})
	}
}
