package gpu

// #include "host.h"
import "C"

import (
	"exoc/engine/op"
)

// A step's choices are sorted by expert into tasks, and a product then takes a task as it would a run of rows.
// A step of one row needs no sort, and its ExpertsOut is a single launch.

func routingArgument(r op.Routing) C.Routing {
	return C.Routing{stride: C.uint(stride(r.Routes)), chosen: C.uint(r.Chosen()), first: C.uint(r.Own.Start), experts: C.uint(r.Own.Len())}
}

// mostTasks returns how many tasks of some size the choices of some rows can need.
func mostTasks(r op.Routing, rows, size int) int {
	choices := rows * min(r.Chosen(), r.Own.Len())
	return min(choices, r.Own.Len()+choices/size, r.Own.Len()*op.CeilDiv(rows, size))
}

// sort fills the tasks, unless the op before has.
func (l *lowering) sort(r op.Routing) launcher {
	if l.sorted == r {
		return inTurn()
	}
	l.sorted = r
	k, rows := l.use(sortKernel.with()), roundUp(l.limits.RowsOf(r.Routes), C.TASK_TILED)
	bytes := func(size int) int { return 4 * mostTasks(r, rows, size) * (C.TASK_HEAD + size) }
	pointers := regions(l.step.header, l.buffers[r.Routes.Buffer],
		grow(&l.scratch.narrowTasks, bytes(C.TASK_NARROW)), grow(&l.scratch.tiledTasks, bytes(C.TASK_TILED)))
	return func(s shape) []launch {
		narrow, tiled := s.kindsOf(r.Routes)
		tasks := [2]C.uint{C.uint(mostTasks(r, narrow, C.TASK_NARROW)), C.uint(mostTasks(r, tiled, C.TASK_TILED))}
		return []launch{{
			kernel: k, groups: [3]int{1 + min(tiled, 1), min(int(tasks[0]+tasks[1]), 1), 1}, regions: pointers,
			arguments: arguments(C.SortArguments{routing: routingArgument(r), count: countOf(r.Routes, C.COUNT_NARROW), tasks: tasks}),
		}}
	}
}

// newStacked returns a product whose matrices are stacks. Each row meets some parts of them, whose results lie side by side.
func (l *lowering) newStacked(o op.Product, routes, parts int) *product {
	p, outputs := l.newProduct(o), o.Out.Width/max(parts, 1)
	p.routes, p.parts = routes, parts
	p.arguments.panels, p.arguments.out_part = C.uint(len(o.Linears)*outputs/C.PANEL), C.uint(outputs)
	return p
}

// cutInput gives each part its own columns of the input.
func (p *product) cutInput() {
	p.arguments.in_parts, p.arguments.in_part = C.uint(p.parts), C.uint(p.op.In.Width/max(p.parts, 1))
}

func (l *lowering) newExperts(o op.Product, r op.Routing) *product {
	p := l.newStacked(o, C.ROUTES_SORTED, r.Chosen())
	p.routing, p.arguments.routing = r, routingArgument(r)
	return p
}

// unlessLone picks between the launches for many rows and those for one.
func unlessLone(v op.Value, many launcher, lone []launch) launcher {
	return func(s shape) []launch {
		if s.rowsOf(v) == 1 {
			return lone
		}
		return many(s)
	}
}

func (l *lowering) lowerExpertsIn(o op.ExpertsIn) (launcher, error) {
	p := l.newExperts(o.Product(), o.Routing)
	lone := p.launchNarrow(p.narrowKernel(narrowProductKernel, C.ROUTES_LONE, 1), l.buffers[o.Routes.Buffer], 1, o.Chosen(), min(o.Own.Len(), 1))
	return unlessLone(o.In, inTurn(l.sort(o.Routing), p.launcher()), lone), p.check()
}

func (l *lowering) lowerExpertsOut(o op.ExpertsOut) (launcher, error) {
	results, routes, out := op.Value{Width: o.Chosen() * o.Out.Width}, l.buffers[o.Routes.Buffer], l.buffers[o.Out.Buffer]
	p := l.newExperts(op.Product{In: o.In, Linears: []op.Linear{o.Down}, Out: results}, o.Routing)
	p.cutInput()
	p.out = grow(&l.scratch.results, 4*l.limits.RowsOf(o.Out)*results.Width)

	k := l.use(joinKernel.with())
	sums := arguments(C.JoinArguments{routing: p.arguments.routing, width: C.uint(o.Out.Width), finish: C.uint(o.Finish), count: countOf(o.Out, C.COUNT_ROWS)})
	join := func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{op.CeilDiv(o.Out.Width, 4*k.threads), s.rowsOf(o.Out), 1}, arguments: sums,
			regions: regions(l.step.header, routes, p.out, out),
		}}
	}
	a := p.arguments
	a.finish, a.simds = C.uint(o.Finish), C.uint(p.splits())
	lone := []launch{{
		kernel: p.narrowKernel(loneExpertsKernel, C.ROUTES_LONE, 1), groups: [3]int{int(a.panels), 1, 1}, simds: min(o.Chosen()*p.splits(), C.LONE_SIMDS),
		arguments: arguments(a), regions: regions(l.step.header, p.stacks[0], p.bias, routes, l.buffers[o.In.Buffer], out), madds: p.madds(1),
	}}
	return unlessLone(o.In, inTurn(l.sort(o.Routing), p.launcher(), join), lone), p.check()
}

func (l *lowering) lowerHeadProduct(o op.HeadProduct) (launcher, error) {
	p := l.newStacked(op.Product{In: o.In, Linears: []op.Linear{{Weight: o.Stack}}, Out: o.Out}, C.ROUTES_HEADS, o.Heads)
	p.cutInput()
	return p.launcher(), p.check()
}
