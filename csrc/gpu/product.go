package gpu

// #include "host.h"
import "C"

import (
	"fmt"
	"math"
	"slices"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// product is what the launches of one product have in common. Its matrices may be stacks.
type product struct {
	*lowering
	op              op.Product
	arguments       C.ProductArguments
	formats         []any // as constants
	stacks          []*driver.Region
	bias, norm, out *driver.Region
	routes          int // one of ROUTES_*
	parts           int // how many matrices of a stack each row meets
	routing         op.Routing
}

func (l *lowering) lowerProduct(o op.Product) (launcher, error) {
	p := l.newProduct(o)
	return p.launcher(), p.check()
}

func (l *lowering) newProduct(o op.Product) *product {
	p := &product{
		lowering: l, op: o, stacks: slices.Repeat(regions(l.nothing), op.MaxLinears), norm: l.floats(o.Norm.Weight),
		out: l.buffers[o.Out.Buffer], parts: 1,
	}
	p.arguments = C.ProductArguments{
		width: C.uint(o.Linears[0].Weight.Columns.Len()), in_stride: C.uint(stride(o.In)), out_stride: C.uint(stride(o.Out)),
		finish: C.uint(o.Finish), epsilon: C.float(o.Norm.Epsilon), in_parts: 1, count: countOf(o.In, C.COUNT_NARROW),
		activation: activationArgument(o.Activation),
	}
	var formats []op.Format
	column := 0
	for i, linear := range o.Linears {
		format, m := linear.Weight.Matrix.Format(), l.matrices[linear.Weight]
		if !slices.Contains(formats, format) {
			formats = append(formats, format)
		}
		p.arguments.linears[i] = C.Linear{matrix: m.layout, format: C.uint(slices.Index(formats, format)), column: C.uint(column)}
		p.stacks[i], column = m.region, column+linear.Weight.Rows.Len()
		p.arguments.panels += C.uint(panelCount(linear.Weight))
	}
	p.formats = []any{"FORMATS", len(formats)}
	for i := range op.MaxLinears {
		p.formats = append(p.formats, fmt.Sprint("FORMAT_", i), formatType(formats[i%len(formats)]))
	}
	biases := p.biases()
	p.arguments.biased, p.bias = flag(biases != nil), l.floats(biases)
	return p
}

func activationArgument(a op.Activation) C.Activation {
	f := a.Filled()
	return C.Activation{C.float(f.GateLimit), C.float(f.Slope), C.float(f.Cubic), C.float(f.Ceiling), C.float(f.UpLimit), C.float(f.UpBias)}
}

// check holds what the kernels count in 32 bits, or along a grid's shorter sides.
func (p *product) check() error {
	if p.arguments.panels > driver.MaxGroupsYZ*C.BLOCK_SIMDS {
		return fmt.Errorf("a product of %d outputs is beyond a GPU's limit of %d; use more shards", p.op.Out.Width, driver.MaxGroupsYZ*C.BLOCK_OUTPUTS)
	}
	if rows := p.limits.RowsOf(p.op.In); rows*stride(p.op.In) > math.MaxUint32 {
		return fmt.Errorf("a product of %d rows of %d inputs is beyond a GPU's limit; use smaller chunks", rows, p.op.In.Width)
	}
	return nil
}

// biases returns one for each output of each panel, or nil if no matrix has any.
func (p *product) biases() []float32 {
	if !slices.ContainsFunc(p.op.Linears, func(l op.Linear) bool { return l.Bias != nil }) {
		return nil
	}
	all, first := make([]float32, p.arguments.panels*C.PANEL), 0
	for i, linear := range p.op.Linears {
		for output, bias := range linear.Bias {
			panel := first + output/C.PANEL
			if p.op.Finish == op.Gated {
				panel = 2*(output/C.PANEL) + i
			}
			all[panel*C.PANEL+output%C.PANEL] = bias
		}
		first += panelCount(linear.Weight)
	}
	return all
}

func (p *product) madds(rows int) int {
	return rows * p.parts * int(p.arguments.panels) * C.PANEL * int(p.arguments.width)
}

// pointers returns those of PRODUCT_POINTERS, and then a kernel's own.
func (p *product) pointers(routing *driver.Region, own ...*driver.Region) []*driver.Region {
	return slices.Concat(regions(p.step.header), p.stacks, regions(p.bias, routing, p.out), own)
}

// grid returns how many threadgroups of some size the rows take for each panel, and how many times over.
func (p *product) grid(rows, size int) (tasks, layers int) {
	if p.routes == C.ROUTES_SORTED {
		return mostTasks(p.routing, rows, size), 1
	}
	return op.CeilDiv(rows, size), p.parts
}

func (p *product) launcher() launcher {
	if p.op.In.Drawn || !p.tiles() {
		return p.narrow()
	}
	return inTurn(p.narrow(), p.tiled())
}

// splits returns how many SIMD groups share a panel's inputs. It fixes the order of the sums,
// so it depends on the matrices alone.
func (p *product) splits() int {
	const enoughSIMDs, strideInputs = 8192, C.LANES / 4 * C.PIECE // to fill the largest GPU twice
	splits, most := 1, C.NARROW_SIMDS/p.together()
	if p.routes == C.ROUTES_SORTED && p.op.Finish == op.Store {
		most = min(most, C.LONE_SIMDS/p.parts) // so that lone_experts can do the same
	}
	for 2*splits <= most && splits*p.parts*int(p.arguments.panels) < enoughSIMDs && splits*strideInputs < int(p.arguments.width) {
		splits *= 2
	}
	return splits
}

// together returns how many panels a threadgroup of narrow rows takes.
func (p *product) together() int { return 1 + int(flag(p.op.Finish == op.Gated)) }

func (p *product) narrowKernel(e entry, routes, rows int) *kernel {
	return p.use(e.with(append([]any{"ROUTES", routes, "ROWS", rows, "NORMED", p.norm != p.nothing, "RAGGED", p.arguments.width%C.PIECE != 0}, p.formats...)...))
}

// narrowSize returns the ROWS of the kernel for some narrow rows. Products of stacks skip the rows that they lack, and so need fewer kernels.
func (p *product) narrowSize(rows int) int {
	if p.routes == C.ROUTES_NONE || p.routes == C.ROUTES_HEADS && rows <= 1 {
		return min(max(rows, 1), C.NARROW_ROWS)
	}
	return C.TASK_NARROW
}

func (p *product) narrow() launcher {
	kernels := map[int]*kernel{}
	for rows := 1; rows <= min(rowClass(p.limits.RowsOf(p.op.In)), C.NARROW_ROWS); rows *= 2 {
		kernels[p.narrowSize(rows)] = p.narrowKernel(narrowProductKernel, p.routes, p.narrowSize(rows))
	}
	return func(s shape) []launch {
		rows, _ := s.kindsOf(p.op.In)
		tasks, layers := p.grid(rows, p.narrowSize(rows))
		return p.launchNarrow(kernels[p.narrowSize(rows)], &p.scratch.narrowTasks, rows, tasks, layers)
	}
}

func (p *product) launchNarrow(k *kernel, routing *driver.Region, rows, tasks, layers int) []launch {
	a := p.arguments
	a.simds, a.tasks = C.uint(p.together()*p.splits()), C.uint(tasks)
	return []launch{{
		kernel: k, groups: [3]int{int(a.panels) / p.together() * tasks, layers, 1}, simds: int(a.simds),
		arguments: arguments(a), regions: p.pointers(routing, p.buffers[p.op.In.Buffer], p.norm), madds: p.madds(rows),
	}}
}

func (p *product) tiled() launcher {
	const tensorOpRows = 64
	blockRows := p.dialect.BlockRows
	if p.routes == C.ROUTES_SORTED {
		blockRows = C.TASK_TILED
	} else if p.options.TensorOps {
		blockRows = tensorOpRows
	}
	prepare := p.use(prepareKernel.with())
	multiply := p.use(tiledProductKernel.with(append([]any{"ROUTES", p.routes, "BLOCK_ROWS", blockRows}, p.formats...)...))
	a := C.PrepareArguments{
		width: p.arguments.width, stride: p.arguments.in_stride, parts: p.arguments.in_parts, part: p.arguments.in_part,
		normed: flag(p.norm != p.nothing), epsilon: p.arguments.epsilon,
	}
	most := p.limits.Rows * int(a.parts)
	halves, factors := grow(&p.scratch.halves, 2*most*roundUp(int(a.width), C.ROW_UNIT)), grow(&p.scratch.factors, 4*most)
	return func(s shape) []launch {
		tasks, layers := p.grid(s.tiled, blockRows)
		return []launch{{
			kernel: prepare, groups: [3]int{op.CeilDiv(s.tiled*int(a.parts)*C.LANES, prepare.threads), min(tasks, 1), 1}, arguments: arguments(a),
			regions: regions(p.step.header, p.buffers[p.op.In.Buffer], p.norm, halves, factors),
		}, {
			kernel: multiply, groups: [3]int{tasks, op.CeilDiv(int(p.arguments.panels), C.BLOCK_SIMDS), layers},
			arguments: arguments(p.arguments), regions: p.pointers(&p.scratch.tiledTasks, halves, factors), madds: p.madds(s.tiled),
		}}
	}
}
