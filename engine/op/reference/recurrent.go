package reference

import (
	"math"

	"exoc/engine/op"
)

// scan visits each row, in order, with its sequence's state.
func (r *runner) scan(index int, visit func(row int, state []float32)) {
	row, size, trails := 0, r.program.States[index], r.step.Trails
	for _, span := range r.step.Spans {
		state := part(r.states[index], int(span.To), size)
		if copy(state, part(r.states[index], int(span.From), size)); span.Position == 0 {
			clear(state)
		}
		for end := row + int(span.Rows); row < end; row++ {
			if row >= end-int(span.Drafts) {
				next := part(r.states[index], int(trails[0]), size)
				copy(next, state)
				state, trails = next, trails[1:]
			}
			visit(row, state)
		}
	}
}

func (r *runner) convolve(o op.Convolve) {
	width := o.Out.Width
	r.scan(o.State, func(row int, state []float32) {
		inputs := append(state[:len(state):len(state)], r.row(o.In, row)[:width]...)
		for c := range width {
			sum := 0.0
			if o.Bias != nil {
				sum = float64(o.Bias[c])
			}
			for tap := range op.Taps {
				sum += float64(o.Weights[tap*width+c]) * float64(inputs[tap*width+c])
			}
			r.row(o.Out, row)[c] = float32(sum * sigmoid(sum))
		}
		copy(state, inputs[width:])
	})
}

func unitLength(x []float32) []float64 {
	y := widened(x)
	length := math.Sqrt(dot(y, x) + 1e-6)
	for i := range y {
		y[i] /= length
	}
	return y
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func (r *runner) delta(o op.Delta) {
	heads := o.ValueHeads()
	r.scan(o.State, func(row int, state []float32) {
		qkv, gates := r.row(o.QKV, row), r.row(o.Gates, row)[o.GatesStart():]
		for head := range heads {
			key := head / o.Group
			if o.Cyclic {
				key = head % o.KeyHeads
			}
			q, k := unitLength(part(qkv, key, o.KeySize)), unitLength(part(qkv, o.KeyHeads+key, o.KeySize))
			b, a := float64(gates[heads*o.ValueSize+head]), float64(gates[heads*(o.ValueSize+1)+head])
			decay, out := math.Exp(float64(o.Decays[head])*softplus(a+float64(o.StepBiases[head]))), part(r.row(o.Out, row), head, o.ValueSize)
			for j, v := range part(qkv[2*o.KeyHeads*o.KeySize:], head, o.ValueSize) {
				column := part(state, head*o.ValueSize+j, o.KeySize)
				change := sigmoid(b) * (float64(v) - decay*dot(k, column))
				for i := range column {
					column[i] = float32(decay*float64(column[i]) + k[i]*change)
				}
				out[j] = float32(dot(q, column) / math.Sqrt(float64(o.KeySize)))
			}
			for j, x := range normalized(out, o.Norm) {
				out[j] = float32(Activate(op.Activation{}, float64(gates[head*o.ValueSize+j]), x))
			}
		}
	})
}

func (r *runner) mamba(o op.Scan) {
	r.scan(o.State, func(row int, state []float32) {
		in, gates := r.row(o.In, row), r.row(o.Gates, row)[o.GatesStart():]
		for head := range o.Heads() {
			b, c := part(in[o.Out.Width:], head/o.Group, o.StateWidth), part(in[o.Out.Width:], o.Groups+head/o.Group, o.StateWidth)
			t := softplus(float64(gates[o.Out.Width+head]) + float64(o.StepBiases[head]))
			decay := math.Exp(float64(o.Decays[head]) * t)
			for channel := head * o.HeadSize; channel < (head+1)*o.HeadSize; channel++ {
				x, s := float64(in[channel]), part(state, channel, o.StateWidth)
				for i := range s {
					s[i] = float32(decay*float64(s[i]) + t*x*float64(b[i]))
				}
				r.row(o.Out, row)[channel] = float32(Activate(op.Activation{}, float64(gates[channel]), dot(widened(c), s)+float64(o.Skips[head])*x))
			}
		}
	})
}
