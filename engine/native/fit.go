package native

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/dustin/go-humanize"

	"exoc/csrc/cpu"
	"exoc/csrc/gpu"
	"exoc/engine/diffusion/studio"
	"exoc/engine/draft"
	"exoc/engine/kv"
	"exoc/engine/op"
)

// ErrNoRoom marks a model that does not fit in memory.
var ErrNoRoom = studio.ErrNoRoom

const (
	rankOverhead = 32 << 20 // a process, and the slabs that it loads through
	// leastContext is the least to which a default context shrinks before the model is refused.
	leastContext = 512
	// roomyTokens is enough for a coding agent, or for many chats at once.
	roomyTokens = 32768
	// keptPlaces are for the prefix cache, beyond those of running sequences. Together, all may take leastPlacesBytes, however small the model.
	keptPlaces, leastPlacesBytes = 2, 512 << 20
	// trailSlots hold the recurrent states after a step's guesses, one for each.
	trailSlots = 8
)

// budget is one memory, and the ranks that draw on it.
type budget struct {
	place string
	free  int64
	// pinned memory is taken when it is allocated, not when it is first used.
	pinned   bool
	ranks    []int
	programs []*op.Program
	seats    []Seat
	drafter  *draft.Recipe // if the first of them is rank 0, and has one
}

func (l layout) budgets(free map[int]int64) []*budget {
	all := budgetsOf(l.seats, free)
	for _, b := range all {
		for _, rank := range b.ranks {
			if b.programs = append(b.programs, l.programs[rank]); rank == 0 {
				b.drafter = l.drafter
			}
		}
	}
	return all
}

// budgetsOf returns the memory of each machine and of each GPU. A unified GPU draws on both.
func budgetsOf(seats []Seat, free map[int]int64) (all []*budget) {
	known := map[any]*budget{}
	find := func(key any, place string, free int64) *budget {
		if known[key] == nil {
			known[key] = &budget{place: place, free: free}
			all = append(all, known[key])
		}
		return known[key]
	}
	for rank, seat := range seats {
		take := func(b *budget) {
			b.ranks, b.seats, b.pinned = append(b.ranks, rank), append(b.seats, seat), b.pinned || seat.GPU != nil
		}
		place, v := "", seat.GPU
		if apart(seats) {
			place = fmt.Sprintf(" on the machine of rank %d", seat.Machine)
		}
		machine := find(seat.Machine, place, free[seat.Machine])
		if machine.free -= rankOverhead; v == nil || v.Info.Unified {
			take(machine)
		}
		if v != nil {
			take(find(seat.String(), " on "+v.Info.Name+place, v.Info.Free))
		}
	}
	return all
}

func (b *budget) need(limits op.Limits) (bytes int64, err error) {
	for i, p := range b.programs {
		n, err := b.seats[i].bytes(p, limits)
		if bytes += n; err != nil {
			return 0, err
		}
	}
	if b.drafter == nil {
		return bytes, nil
	}
	for i, p := range b.drafter.Programs {
		n, err := b.seats[0].bytes(p, b.drafter.Limits(limits), slices.Concat(b.programs[:1], b.drafter.Programs[:i])...)
		if bytes += n; err != nil {
			return 0, err
		}
	}
	return bytes, nil
}

// bytes leaves out the weights that a guest shares with programs beside it.
func (s Seat) bytes(p *op.Program, limits op.Limits, beside ...*op.Program) (int64, error) {
	if s.GPU != nil {
		return gpu.Bytes(s.GPU.Features, p, limits, beside...)
	}
	return addedWeights(beside, p) + p.CacheBytes(limits) + cpu.WorkBytes(p, limits, s.Threads), nil
}

// addedWeights returns the size of those of some guests that their hosts do not have.
func addedWeights(hosts []*op.Program, guests ...*op.Program) int64 {
	together := func(programs []*op.Program) int64 {
		if len(programs) == 1 {
			return programs[0].WeightBytes()
		}
		var all op.Program
		for _, p := range programs {
			all.Ops = append(all.Ops, p.Ops...)
		}
		return all.WeightBytes()
	}
	return together(slices.Concat(hosts, guests)) - together(hosts)
}

// sizer turns the two sizes that memory may limit into Limits. One is the tokens of the cache. The other is its places,
// of which each holds the end of one text, running or kept: a window, and two slots for its state and a snapshot.
type sizer struct {
	o             Options
	rows, longest int
	window        int
	recurrent     bool
	run           int // of pages
	overlap       bool
}

func (s sizer) wholeRuns(pages int) int { return op.CeilDiv(pages, s.run) * s.run }

func (s sizer) limits(tokens, places int) op.Limits {
	l := op.Limits{
		Rows: s.rows, Draws: min(s.rows, max(drawsPerStep, s.o.Sequences)), Context: min(s.longest, tokens),
		KV: s.o.kvType(), PageRun: s.run, Overlap: s.overlap,
	}
	// Each whole context that the tokens stand for has runs of its own.
	pages, each := op.CeilDiv(tokens, op.PageSize), op.CeilDiv(l.Context, op.PageSize)
	l.Pages = max(s.wholeRuns(pages), min(pages/each, s.o.Sequences)*s.wholeRuns(each))
	if pages := kv.WindowPages(l, s.window, places); s.window > 0 && pages < l.Pages {
		l.WindowPages = pages
	}
	if s.recurrent {
		l.Slots = 2 * places
	}
	return l
}

// places returns how many are wanted. A place can take most of a gigabyte, so there is one for each whole context among
// the cache's tokens, and more only as far as an eighth of the weights' size allows.
func (s sizer) places(programs []*op.Program, tokens int) int {
	var weights, place int64
	kept := op.PageSize * kv.WindowPages(op.Limits{PageRun: s.run}, s.window, 1)
	for _, p := range programs {
		weights, place = weights+p.WeightBytes(), place+2*p.StateBytes()+int64(kept)*p.WindowPositionBytes(s.o.kvType())
	}
	affordable := int(max(weights/8, leastPlacesBytes) / max(place, 1))
	return min(max(affordable, tokens/s.longest+keptPlaces), cmp.Or(s.o.Sequences, drawsPerStep)+keptPlaces)
}

// window returns the most positions that a windowed layer of any rank sees.
func window(programs []*op.Program) (positions int) {
	for _, p := range programs {
		positions = max(positions, p.Window())
	}
	return positions
}

// pageRun returns the shortest run of pages that suits every program.
func pageRun(programs []*op.Program) int {
	run := 1
	for _, p := range programs {
		run = op.LeastMultiple(run, max(p.PageRun(), 1))
	}
	return run
}

// fit sets the limits under which the programs fit in their seats' memory.
func (l *layout) fit(modelContext int, o Options, free map[int]int64, overlap bool) error {
	programs, seats, budgets := l.programs, l.seats, l.budgets(free)
	if o.Context > modelContext {
		return fmt.Errorf("a context of %d is beyond the model's own %d; ask for no more than that", o.Context, modelContext)
	}
	longest := cmp.Or(o.Context, min(modelContext, cmp.Or(o.Cache, modelContext)))
	if o.Context+o.Cache == 0 && slices.ContainsFunc(seats, func(s Seat) bool { return s.GPU != nil && s.GPU.Info.Unified }) {
		longest = min(longest, roomyTokens) // the whole cache would be wired in the machine's own memory
	}
	s := sizer{
		o: o, rows: max(o.chunk(seats), o.Sequences), longest: longest, window: window(programs), run: pageRun(programs), overlap: overlap,
		recurrent: slices.ContainsFunc(programs, func(p *op.Program) bool { return len(p.States) > 0 }),
	}
	least := cmp.Or(o.Cache, o.Context, min(leastContext, longest))
	if o.Roomy {
		least = max(least, min(roomyTokens, longest))
	}
	tokens := cmp.Or(o.Cache, max(longest, min(o.Sequences*op.PageSize*op.CeilDiv(longest, op.PageSize), roomyTokens)))
	places := s.places(programs, tokens)
	for _, b := range budgets {
		need, err := b.need(s.limits(least, 1))
		if err != nil {
			return err
		} else if need > b.free {
			who := "the model"
			if b.drafter != nil {
				who += ", with its drafter,"
			}
			return fmt.Errorf("%w%s: %s needs %s with room for %d tokens, but %s is free; use a smaller or quantized model, or a smaller context",
				ErrNoRoom, b.place, who, size(need), least, size(b.free))
		}
		spare := b.free - need
		if b.pinned { // nobody asked for more, so other programs keep half of what is left
			spare /= 2
		}
		fits := func(tokens, places int, spare int64) bool {
			bytes, err := b.need(s.limits(tokens, places))
			return err == nil && bytes <= need+spare
		}
		// Places get what the tokens leave, or else up to half, with enough tokens to fill their windows.
		places = most(1, places, 1, func(places int) bool {
			filled := min(max(least, places*s.window), tokens)
			return fits(tokens, places, spare) || fits(filled, places, spare/2)
		})
		tokens = most(least, tokens, op.PageSize, func(tokens int) bool { return fits(tokens, places, spare) })
	}
	if l.limits = s.limits(tokens, places); s.recurrent && o.Draft != draftOff {
		l.trails = trails(budgets, l.limits, max(trailSlots, o.DraftDepth))
		l.limits.Slots += l.trails
	}
	return nil
}

// trails returns how many of some more slots fit in half of what is left.
func trails(budgets []*budget, limits op.Limits, slots int) int {
	for _, b := range budgets {
		need, _ := b.need(limits) // fit has seen the error
		slots = most(0, slots, 1, func(slots int) bool {
			more := limits
			more.Slots += slots
			bytes, err := b.need(more)
			return err == nil && bytes <= (need+b.free)/2
		})
	}
	return slots
}

// most returns high if that fits, or else the last to fit of the numbers that go up from low in strides.
func most(low, high, stride int, fits func(int) bool) int {
	if fits(high) {
		return high
	}
	return low + stride*sort.Search((high-low)/stride, func(i int) bool { return !fits(low + (i+1)*stride) })
}

// footprint returns the memory of some ranks that fit, and those of their programs whose caches take theirs only as they fill.
func (l layout) footprint(ranks op.Range) (bytes int64, lazy []*op.Program) {
	b := budget{programs: l.programs[ranks.Start:ranks.End], seats: l.seats[ranks.Start:ranks.End]}
	if ranks.Start == 0 {
		b.drafter = l.drafter
	}
	for i, p := range b.programs {
		if b.seats[i].onCPU() {
			lazy = append(lazy, p)
		}
	}
	if b.seats[0].onCPU() {
		lazy = withDrafter(lazy, b.drafter)
	}
	bytes, _ = b.need(l.limits) // fit has seen the error
	return bytes, lazy
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
