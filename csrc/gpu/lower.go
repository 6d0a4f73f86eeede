package gpu

// #include "host.h"
import "C"

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// launch is a driver.Launch that has yet to be compiled and allocated.
type launch struct {
	kernel    *kernel
	groups    [3]int // nothing runs if one is 0
	simds     int    // in a threadgroup; 0 for the kernel's most
	arguments []byte
	regions   []*driver.Region
	madds     int // about how many multiply-adds it does
}

// launcher returns an op's launches for a shape of step.
type launcher func(s shape) []launch

func inTurn(launchers ...launcher) launcher {
	return func(s shape) (all []launch) {
		for _, next := range launchers {
			all = append(all, next(s)...)
		}
		return all
	}
}

// stretch is the ops up to an exchange point, and that point, which a section's last stretch lacks.
type stretch struct {
	ops      []launcher
	exchange *exchange
}

// section is the stretches of one of a program's.
type section struct {
	stretches []stretch
	early     int // how many exchanges are made before a step starts
}

// lowering is a program as launchers, with its memory laid out. Making one touches no GPU.
type lowering struct {
	*Device
	limits       op.Limits
	device, host arena
	kernels      []*kernel
	weights      []op.Weight          // that it must pack
	matrices     map[op.Weight]matrix // and those of its hosts
	constants    []constant

	nothing *driver.Region // for a pointer that a kernel will not use
	step    stepLayout
	buffers map[int]*driver.Region
	mail    map[int]*driver.Region // where a buffer's values meet the other ranks
	caches  caches
	states  []*driver.Region
	shelves []*driver.Region
	scratch scratch
	sorted  op.Routing // whose choices the tasks hold
	signals *driver.Region
	spares  map[*driver.Region]*driver.Region // if steps may be halved

	begin    launcher
	sections []*section
	fences   bool // some exchanges may be fenced
	sampler  *sampler
}

// scratch is what ops use in turn. Each region grows to the most that one of them needs, and is placed at the end.
type scratch struct {
	halves, factors         driver.Region // a product's tiled rows, with a factor for each
	softmaxes, partials     driver.Region // of narrow attention: [row][query head][shift]
	narrowTasks, tiledTasks driver.Region
	results                 driver.Region // of each choice of each row
	board, lists            driver.Region // where rows pick, and the slots of their picks
}

func grow(r *driver.Region, bytes int) *driver.Region {
	r.Size = max(r.Size, int64(bytes))
	return r
}

// constant is what a region holds from the start.
type constant struct {
	region *driver.Region
	data   []byte
}

// loan is what a guest need not lay out.
type loan struct {
	matrices map[op.Weight]matrix
	caches   caches // none if the program will not run
}

func (d *Device) lower(p *op.Program, limits op.Limits, lent loan) (*lowering, error) {
	if err := p.Check(limits); err != nil {
		return nil, err
	}
	if err := checkLimits(limits); err != nil {
		return nil, err
	}
	l := &lowering{
		Device: d, limits: limits, matrices: map[op.Weight]matrix{}, fences: d.options.Fence && slices.ContainsFunc(p.Ops, bothWays),
		device: arena{place: driver.OnDevice, maxBuffer: d.info.MaxBuffer}, host: arena{place: driver.OnHost, maxBuffer: d.info.MaxBuffer},
	}
	l.layOut(p, lent)
	l.startSection()
	for i, o := range p.Ops {
		if err := l.add(i, o); err != nil {
			return nil, err
		}
	}
	s := &l.scratch
	for _, r := range regions(&s.halves, &s.factors, &s.softmaxes, &s.partials, &s.narrowTasks, &s.tiledTasks, &s.results, &s.board, &s.lists) {
		l.device.adopt(r)
	}
	l.layOutSpares(p)
	l.begin = l.lowerBegin()
	return l, nil
}

func (l *lowering) layOut(p *op.Program, lent loan) {
	l.nothing, l.step = l.device.reserve(0), l.layOutStep()
	l.buffers, l.mail = l.layOutValues(p, l.limits)
	l.signals = l.host.reserve(C.sizeof_Signals)
	l.layOutCaches(p, lent.caches)
	for _, floats := range p.States {
		l.states = append(l.states, l.device.reserve(4*floats*l.limits.Slots))
	}
	for _, floats := range p.Shelves {
		l.shelves = append(l.shelves, l.device.reserve(4*floats))
	}
	maps.Copy(l.matrices, lent.matrices)
	for _, w := range p.Weights() {
		m := matrix{layOut(w), lent.matrices[w].region}
		if m.region == nil {
			m.region, l.weights = l.device.reserve(4*panelCount(w)*int(m.layout.panel_words)), append(l.weights, w)
		}
		l.matrices[w] = m
	}
}

func (l *lowering) layOutValues(p *op.Program, limits op.Limits) (buffers, mail map[int]*driver.Region) {
	kept, mailed := map[int]int{}, map[int]int{}
	for i, o := range p.Ops {
		for _, v := range o.Values() {
			kept[v.Buffer] = max(kept[v.Buffer], 4*roundUp(limits.RowsOf(v), C.NARROW_ROWS)*stride(v))
		}
		for _, v := range addressed(i, o).Values() {
			if op.Exchanges(o) {
				mailed[v.Buffer] = max(mailed[v.Buffer], 4*limits.RowsOf(v)*v.Width)
			}
		}
	}
	return l.device.reserveEach(kept), l.host.reserveEach(mailed)
}

func (l *lowering) startSection() {
	l.sections = append(l.sections, &section{stretches: make([]stretch, 1)})
}

// current returns the section that is being lowered.
func (l *lowering) current() *section { return l.sections[len(l.sections)-1] }

func (l *lowering) add(i int, o op.Op) (err error) {
	var next launcher
	section := l.current()
	last := &section.stretches[len(section.stretches)-1]
	switch o := o.(type) {
	case op.Embed:
		next = l.lowerEmbed(o)
	case op.Product:
		next, err = l.lowerProduct(o)
	case op.Route:
		next = l.lowerRoute(o)
	case op.ExpertsIn:
		next, err = l.lowerExpertsIn(o)
	case op.ExpertsOut:
		next, err = l.lowerExpertsOut(o)
	case op.HeadProduct:
		next, err = l.lowerHeadProduct(o)
	case op.Normalize:
		next = l.lowerNormalize(o)
	case op.Cap:
		next = l.lowerCap(o)
	case op.Squares:
		next = l.lowerSquares(o)
	case op.Angles:
		next = l.lowerAngles(o)
	case op.Rotate:
		next = l.lowerRotate(o)
	case op.Attend:
		next = l.lowerAttend(o)
	case op.RotateLatent:
		next = l.lowerKeep(l.caches.latents[o.Cache], o)
	case op.AttendLatent:
		next = l.lowerAttendLatent(o)
	case op.KeepLatent:
		next = l.lowerKeep(l.caches.latents[o.Cache], op.RotateLatent{In: o.In})
	case op.KeepIndex:
		next = l.lowerKeep(l.caches.indexes[o.Cache], op.RotateLatent{In: o.In})
	case op.Pick:
		next = l.lowerPick(o)
	case op.Repick:
		next = l.lowerRepick(o)
	case op.Pool:
		next = l.lowerPool(o)
	case op.Turn:
		next = l.lowerTurn(o)
	case op.Gate:
		next = l.lowerGate(o)
	case op.Blend:
		next = l.lowerBlend(o)
	case op.Spread:
		next = l.lowerSpread(o)
	case op.Merge:
		next = l.lowerMerge(o)
	case op.Convolve:
		next = l.lowerConvolve(o)
	case op.Delta:
		next = l.lowerDelta(o)
	case op.Scan:
		next = l.lowerScan(o)
	case op.Place:
		next = l.lowerPlace(o)
	case op.Select:
		next = l.lowerSelect(o)
	case op.Sample:
		next = l.lowerSample(o)
	case op.Fetch:
		next, err = l.shelve(o.Out, o.Shelf, false)
	case op.Stash:
		next, err = l.shelve(o.In, o.Shelf, true)
	case op.Modulate:
		next = l.lowerModulate(o)
	case op.Unfold:
		next = l.lowerUnfold(o)
	case op.Fold:
		next = l.lowerFold(o)
	case op.Moments:
		next = l.lowerMoments(o)
	case op.Section:
		l.startSection()
		return nil
	case op.Sum, op.Send, op.Receive, op.Trade:
		last.exchange = l.lowerExchange(i, o)
		section.stretches = append(section.stretches, stretch{})
		l.sorted = op.Routing{} // the other half of a step may use the tasks meanwhile
		return nil
	default:
		err = fmt.Errorf("the GPU has no kernel for %T", o)
	}
	last.ops = append(last.ops, next)
	return err
}

func (l *lowering) tiles() bool { return l.RoundsPrompts(l.limits) }

// use returns a kernel, and notes that the program needs it.
func (l *lowering) use(r recipe) *kernel {
	k := l.kernel(r)
	if !slices.Contains(l.kernels, k) {
		l.kernels = append(l.kernels, k)
	}
	return k
}

// floats returns a region that holds the numbers, and then zeros to the end of a row.
func (l *lowering) floats(numbers []float32) *driver.Region {
	if len(numbers) == 0 {
		return l.nothing
	}
	data := make([]byte, 4*roundUp(len(numbers), C.ROW_UNIT))
	copy(data, op.Bytes(numbers))
	l.constants = append(l.constants, constant{l.device.reserve(len(data)), data})
	return l.constants[len(l.constants)-1].region
}

// optional returns the buffer of a value that is left out if its width is 0.
func (l *lowering) optional(v op.Value) *driver.Region {
	if v.Width == 0 {
		return l.nothing
	}
	return l.buffers[v.Buffer]
}

func stride(v op.Value) int { return roundUp(v.Width, C.ROW_UNIT) }

func arguments[T any](a T) []byte { return op.Bytes([]T{a}) }

func regions(all ...*driver.Region) []*driver.Region { return all }

// resolve is for a launch whose kernel is compiled and whose regions are allocated.
func (l launch) resolve() driver.Launch {
	compiled, _ := l.kernel.compiled() // loading has seen the error
	resolved := driver.Launch{Kernel: compiled, Groups: l.groups, Threads: cmp.Or(l.simds*driver.Lanes, l.kernel.threads), Arguments: l.arguments}
	for _, r := range l.regions {
		resolved.Regions = append(resolved.Regions, *r)
	}
	return resolved
}
