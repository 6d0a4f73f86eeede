package gpus

import "exoc/engine/op"

// A trial's shelves start with noise, and a step's Base is its position. What the first shelf then holds counts as sent.

// trialChannels is more than a SIMD group takes at once.
const trialChannels = 5 * op.StackUnit

// trialMap has a tile for each position: of 2 by 2 pixels, or of a single one.
func trialMap(shelf, tileSide int) op.Map {
	return op.Map{Shelf: shelf, Width: 16 * tileSide, Height: trialContext / 16 * tileSide, Channels: trialChannels}
}

func floatsIn(m op.Map) int { return m.Pixels() * m.Channels }

func shelved(p *op.Program, shelves ...int) *op.Program {
	p.Shelves = shelves
	return p
}

func shelveProgram(t Trial) *op.Program {
	in, out := op.Value{Width: 200}, op.Value{Buffer: 1, Width: 200}
	if t.has("ragged") {
		in.Width, out.Width = 201, 201
	}
	return shelved(around([]op.Value{in}, out, op.Fetch{Out: out}, op.Stash{In: in}), trialContext*in.Width)
}

func modulateProgram(Trial) *op.Program {
	in, out := op.Value{Width: trialWidth}, op.Value{Buffer: 1, Width: trialWidth}
	first, second := op.Vector{Len: trialWidth}, op.Vector{Offset: trialWidth, Len: trialWidth}
	return shelved(around([]op.Value{in}, out, op.Modulate{In: in, Epsilon: 1e-6, Scale: first, Shift: second, Out: out},
		op.Modulate{In: in, Scale: second, Finish: op.Add, Out: out}), 2*trialWidth)
}

func unfoldProgram(t Trial) *op.Program {
	o := op.Unfold{From: trialMap(1, 2), Normed: t.has("normed"), Out: op.Value{Width: op.TileTerms * trialChannels}}
	if t.has("activated") {
		o.Factors = op.Vector{Offset: trialChannels, Len: 2 * trialChannels}
	}
	doubled := o
	doubled.From, doubled.Doubled = trialMap(1, 1), true
	return shelved(around(nil, o.Out, o, op.Send{Value: o.Out}, doubled), 3*trialChannels, floatsIn(o.From))
}

func foldProgram(Trial) *op.Program {
	o := op.Fold{In: op.Value{Width: op.TileTerms * trialChannels}, Bias: cycle(trialChannels, 0.5, -1, 0), Finish: op.Add, To: trialMap(0, 2)}
	halved, out := op.Fold{In: o.In, Bias: o.Bias, Halved: true, To: trialMap(1, 1)}, op.Value{Buffer: 1, Width: trialChannels}
	return shelved(around(o.Values(), out, o, halved, op.Fetch{Shelf: 1, Out: out}), floatsIn(o.To), floatsIn(halved.To))
}

func momentsProgram(Trial) *op.Program {
	o := op.Moments{From: op.Map{Shelf: 1, Width: op.MomentRun, Height: trialContext, Channels: op.StackUnit}, Out: op.Value{Width: 2 * op.StackUnit}}
	return shelved(around(nil, o.Out, o), 0, floatsIn(o.From))
}

// fill writes noise on all shelves.
func (p *partner) fill(r op.Runner, shelves []int) (err error) {
	for shelf := 0; shelf < len(shelves) && err == nil; shelf++ {
		numbers := make([]float32, shelves[shelf])
		p.scatter(numbers)
		err = r.(op.Shelved).Write(shelf, 0, numbers)
	}
	return err
}

// inspect keeps what the first holds.
func (p *partner) inspect(r op.Runner, shelves []int) error {
	if len(shelves) == 0 {
		return nil
	}
	p.sent = append(p.sent, make([]float32, shelves[0]))
	return r.(op.Shelved).Read(0, 0, p.sent[len(p.sent)-1])
}
