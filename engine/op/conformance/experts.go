package conformance

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// Logits often tie. Biases then decide, or else the experts' numbers.
func testRoute(s suite) {
	const rows = 9
	for _, tc := range []struct {
		op.Route
		experts, chosen int
	}{
		{op.Route{}, 5, 2}, {op.Route{Renormalize: true}, 512, 10}, {op.Route{Sigmoid: true}, 1, 1}, {op.Route{}, op.MaxExperts, op.MaxChosen},
		{op.Route{Sigmoid: true, Renormalize: true, Groups: 8, KeptGroups: 4}, 256, 8}, {op.Route{Sigmoid: true, Groups: 3, KeptGroups: 2}, 9, 6},
		{op.Route{Sigmoid: true, Renormalize: true}, 384, 8}, {op.Route{Sigmoid: true, Renormalize: true}, 512, 22},
		{op.Route{Sigmoid: true, Rooted: true, Renormalize: true}, 256, 6}, {op.Route{Sigmoid: true, Rooted: true, Given: op.Value{Width: 6}}, 70, 6},
		{op.Route{Renormalize: true, Given: op.Value{Width: 3}}, 5, 3},
	} {
		s.run(fmt.Sprint(tc.chosen, " of ", tc.experts), func(s suite) {
			o, drawn := tc.Route, s.IntN(2) == 0
			o.Logits, o.Out = op.Value{Width: tc.experts, Drawn: drawn}, op.Value{Buffer: 1, Width: 2 * tc.chosen, Drawn: drawn}
			o.Gains = s.uniform(tc.experts, 0.5, 2)
			logits := s.multiples(rows*tc.experts, 40, 0.25)
			if o.Sigmoid && tc.experts > 1 {
				logits, o.Bias = fill(len(logits), func(int) float32 { return pick[float32](s, -3, 0, 0.5, 2) }), s.uniform(tc.experts, -0.125, 0.125)
			}
			for i := 0; i < len(logits) && o.Rooted; i += 50 { // where softplus is nearly nothing, and where it is its input
				logits[i], logits[i+1] = -20, pick[float32](s, -20, 100)
			}
			o.Given.Buffer, o.Given.Drawn = 2, drawn
			given := fill(rows*o.Given.Width, func(int) float32 { // some twice, and some that are no expert's
				return pick(s, float32(s.IntN(tc.experts)), float32(s.IntN(tc.experts)), pick(s, 0, 0, 1, -1, 1.5, 1e9, nan))
			})
			r := s.rig(halfLimits(rows), program(input(o.Logits), input(o.Given), o, output(o.Out)))
			got, want := r.both(eitherRows(o.Logits, rows), logits, given)
			s.near(got.outputs[0], want.outputs[0], func(i int) float64 {
				return float64(i/tc.chosen%2) * abs(want.outputs[0][i]) * (2*expError + roundings(tc.experts+tc.chosen+8))
			}, "routes")

			for row, damage := range []float32{nan, inf, -inf} {
				logits[row*tc.experts+s.IntN(tc.experts)] = damage
			}
			got, want = r.both(eitherRows(o.Logits, rows), logits, given)
			s.same(got.outputs[0], want.outputs[0][:3*o.Out.Width], "damaged routes")
		})
	}
}

// oneOf returns one matrix of a stack.
func oneOf(stack op.Linear, i, rows int) op.Linear {
	own := op.Range{Start: i, End: i + 1}.Times(rows)
	if stack.Weight.Rows = own.Plus(stack.Weight.Rows.Start); stack.Bias != nil {
		stack.Bias = stack.Bias[own.Start:own.End]
	}
	return stack
}

func (s suite) stack(f op.Format, count, rows, columns int) op.Linear {
	return op.Linear{Weight: s.weight(f, count*rows, columns), Bias: pick(s, nil, s.uniform(count*rows, -1, 1))}
}

// mixture is a route, and an op of experts.
type mixture struct {
	op.Routing
	route   op.Route
	op      op.Op
	in, out op.Value
	// bounds returns those of a row's results, given its input and its route. Results that may be anything have none.
	bounds func(x, route, want []float32, halves bool) []float64
}

func (s suite) newMixture(experts, chosen int, own op.Range, inWidth, outWidth int, drawn bool) mixture {
	value := func(buffer, width int) op.Value { return op.Value{Buffer: buffer, Width: width, Drawn: drawn} }
	routes := value(3, 2*chosen)
	return mixture{
		Routing: op.Routing{Routes: routes, Experts: experts, Own: own}, in: value(0, inWidth), out: value(1, outWidth),
		route: op.Route{Logits: value(2, experts), Gains: s.uniform(experts, 0.5, 2), Renormalize: true, Out: routes},
	}
}

// checkMixture holds all rows to the reference. Then steps of some of them must give each the same bits again.
func (s suite) checkMixture(m mixture, rows int, x []float32) {
	logits, before := s.multiples(rows*m.Experts, 8, 0.25), s.uniform(rows*m.out.Width, -1, 1)
	for i := 0; i < len(logits); i += m.Experts {
		logits[i+m.Own.Start] += 3 // so that one expert has nearly all rows
	}
	r := s.rig(halfLimits(rows), program(input(m.in), input(m.out), input(m.route.Logits), m.route, m.op, output(m.out), output(m.Routes)))
	for _, prompt := range s.prompts(op.F16, 0, math.MaxInt32) {
		step := func(n int) *op.Step {
			step := eitherRows(m.in, n)
			step.Spans[0].Prompt = int32(prompt)
			return step
		}
		got, want := r.both(step(rows), x, before, logits)
		bounds := fill(rows, func(i int) []float64 {
			return m.bounds(rowOf(x, i, m.in.Width), rowOf(want.outputs[1], i, m.Routes.Width), rowOf(want.outputs[0], i, m.out.Width),
				prompt > 0 && !m.in.Drawn && s.roundsPrompts(op.F16))
		})
		defined := func(row int, results []float32) []float32 {
			return fill(len(results), func(i int) float32 {
				if math.IsInf(bounds[row][i], 1) {
					return 0
				}
				return results[i]
			})
		}
		for i := range rows {
			s.near(defined(i, rowOf(got.outputs[0], i, m.out.Width)), defined(i, rowOf(want.outputs[0], i, m.out.Width)),
				func(j int) float64 { return bounds[i][j] }, fmt.Sprintf("row %d of %T", i, m.op))
		}
		for _, n := range []int{1, 2, min(rows, 3+s.IntN(15))} {
			some := fill(n, func(int) int { return s.IntN(rows) })
			gather := func(all []float32) []float32 {
				return slices.Concat(fill(n, func(i int) []float32 { return rowOf(all, some[i], len(all)/rows) })...)
			}
			again := r.got(step(n), gather(x), gather(before), gather(logits))
			for i, row := range some {
				s.same(defined(row, rowOf(again.outputs[0], i, m.out.Width)), defined(row, rowOf(got.outputs[0], row, m.out.Width)), "%d rows against %d", n, rows)
			}
		}
	}
}

func testExperts(s suite) {
	floats, all := op.Format{Float: op.BF16}, Formats()
	for i, tc := range []struct {
		experts, chosen, inner int
		own                    op.Range
		f                      op.Format
	}{
		{6, 2, 64, op.Range{End: 6}, op.Format{Bits: 4, Float: op.F16, Group: 32}}, {9, 3, 32, op.Range{Start: 2, End: 5}, floats},
		{1, 1, 32, op.Range{End: 1}, pick(s, all...)}, {40, 10, 32, op.Range{Start: 30, End: 40}, pick(s, all...)},
		{4, 2, 0, op.Range{End: 4}, floats}, {4, 2, 32, op.Range{Start: 3, End: 3}, floats},
		{26, 22, 32, op.Range{Start: effort(1, 20), End: 26}, floats},
	} {
		s.run(fmt.Sprint(tc.chosen, " of ", tc.experts, " ", tc.own, " ", formatName(tc.f)), func(s suite) {
			rows, drawn := []int{effort(150, 40), 20, 5, 5, 3, 3, effort(20, 3)}[i], i == 1
			in, inner := s.newMixture(tc.experts, tc.chosen, tc.own, columnsFor(tc.f, 64), tc.chosen*tc.inner, drawn), tc.inner
			up := s.stack(pick(s, tc.f, floats), tc.own.Len(), inner, in.in.Width)
			s.checkExpertsIn(in, s.stack(tc.f, tc.own.Len(), inner, in.in.Width), up, rows)
			if effort(true, i == 1 || i == 2) {
				s.run("no gate", func(s suite) {
					s.checkExpertsIn(in, op.Linear{}, s.stack(tc.f, tc.own.Len(), inner, in.in.Width), rows)
				})
			}
			s.checkExpertsOut(s.newMixture(tc.experts, tc.chosen, tc.own, tc.chosen*columnsFor(tc.f, tc.inner), 96, drawn), tc.f, rows)
		})
	}
}

func (s suite) checkExpertsIn(m mixture, gate, up op.Linear, rows int) {
	inner := m.out.Width / m.Chosen()
	o := op.ExpertsIn{
		Routing: m.Routing, In: m.in, Norm: pick(s, op.Norm{}, s.norm(m.in.Width)), Activation: pick(s, activations...), Out: m.out,
		Gate: gate, Up: up,
	}
	m.op, m.bounds = o, func(x, route, _ []float32, halves bool) (bounds []float64) {
		for _, expert := range route[:m.Chosen()] {
			if !m.Own.Contains(int(expert)) {
				bounds = append(bounds, repeat(inner, math.Inf(1))...)
				continue
			}
			one := o.Product()
			for i, stack := range one.Linears {
				one.Linears[i] = oneOf(stack, int(expert)-m.Own.Start, inner)
			}
			bounds = append(bounds, s.productBounds(one, 1, x, nil, halves)...)
		}
		return bounds
	}
	s.checkMixture(m, rows, s.inputRows(rows, m.in.Width, o.Norm))
}

func (s suite) checkExpertsOut(m mixture, f op.Format, rows int) {
	inner := m.in.Width / m.Chosen()
	o := op.ExpertsOut{Routing: m.Routing, In: m.in, Down: s.stack(f, m.Own.Len(), m.out.Width, inner), Finish: pick(s, op.Store, op.Add), Out: m.out}
	m.op, m.bounds = o, func(x, route, want []float32, halves bool) []float64 {
		bounds := fill(len(want), func(i int) float64 { return roundings(m.Chosen()) * (1 + abs(want[i])) })
		for choice, expert := range route[:m.Chosen()] {
			if !m.Own.Contains(int(expert)) {
				continue
			}
			inputs := [][]float64{normalized(rowOf(x, choice, inner), op.Norm{})}
			for i, e := range s.estimates(oneOf(o.Down, int(expert)-m.Own.Start, len(want)), op.Norm{}, inputs, halves)[0] {
				// The device has its own weight, within the bound of testRoute.
				bounds[i] += float64(route[m.Chosen()+choice]) * (e.slack + (abs(e.value)+e.slack)*(2*expError+roundings(m.Experts+2*m.Chosen()+10)))
			}
		}
		return bounds
	}
	s.checkMixture(m, rows, s.inputRows(rows*m.Chosen(), inner, op.Norm{}))
}

func testHeadProduct(s suite) {
	for _, tc := range []struct {
		heads, outputs, spare, rows int
		f                           op.Format
	}{{3, 64, 8, effort(70, 20), op.Format{Float: op.BF16}}, {5, 32, 0, 19, pick(s, Formats()...)}, {0, 32, 0, 2, op.Format{}}} {
		columns := columnsFor(tc.f, 32)
		o := op.HeadProduct{
			In: op.Value{Width: tc.heads * (columns + tc.spare)}, Heads: tc.heads, Stack: s.weight(tc.f, tc.heads*tc.outputs, columns),
			Out: op.Value{Buffer: 1, Width: tc.heads * tc.outputs},
		}
		heads := fill(tc.rows*tc.heads, func(int) []float32 { return append(s.inputRows(1, columns, op.Norm{}), repeat(tc.spare, nan)...) })
		r, step := s.rig(halfLimits(tc.rows), program(input(o.In), o, output(o.Out))), eitherRows(o.In, tc.rows)
		got, want := r.both(step, slices.Concat(heads...))
		var bounds []estimate
		for i, x := range heads {
			one, halves := oneOf(op.Linear{Weight: o.Stack}, i%tc.heads, tc.outputs), i/tc.heads < tc.rows/2 && s.roundsPrompts(op.F16)
			bounds = append(bounds, s.estimates(one, op.Norm{}, [][]float64{normalized(x[:columns], op.Norm{})}, halves)[0]...)
		}
		s.near(got.outputs[0], want.outputs[0], func(i int) float64 { return bounds[i].slack }, fmt.Sprint(tc.heads, " heads"))
		s.same(r.got(eitherRows(o.In, 1), slices.Concat(heads[len(heads)-tc.heads:]...)).outputs[0], rowOf(got.outputs[0], tc.rows-1, o.Out.Width), "one row")
	}
}
