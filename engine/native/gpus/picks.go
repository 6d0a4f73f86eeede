package gpus

import (
	"math"
	"slices"

	"exoc/engine/op"
)

const (
	// listsFeed is the rank from which a trial receives lists.
	listsFeed = 1
	// trialPicks is about how many positions a row picks: more than a SIMD group has lanes, and fewer than most rows have.
	trialPicks = 40
)

// count returns the length of a trial's lists.
func (t Trial) count() int {
	if t.Op == "route" {
		return t.Sizes[1]
	}
	return op.CeilDiv(trialPicks, max(t.Block, t.Ratio, 1))
}

// fillLists gives a row at some position lists of the form that a Pick would, or of experts.
func (p *partner) fillLists(lists []float32, position int) {
	ratio := max(p.Ratio, 1)
	among := (position/max(p.Block, 1) + 1) / ratio
	if p.Op == "route" {
		among = p.Sizes[0]
	}
	for list := range slices.Chunk(lists, p.count()) {
		chosen := p.noise.Perm(among)[:min(among, len(list))]
		slices.Sort(chosen)
		for i := range list {
			if list[i] = -1; i < len(chosen) {
				list[i] = float32((chosen[i]+1)*ratio - 1)
			}
		}
	}
}

// pickProgram sends the lists of a Pick, and then the lists and the scores of another that leaves nothing out.
func pickProgram(t Trial) *op.Program {
	index, heads := op.Index{Size: t.Sizes[1], Deal: t.deal()}, t.Sizes[0]
	key := op.Value{Width: index.Size}
	o := op.Pick{Queries: op.Value{Buffer: 1, Width: heads * index.Size}, Block: t.Block}
	inputs := []op.Value{key, o.Queries}
	if t.Block == 0 {
		o.Weights = op.Value{Buffer: 2, Width: heads}
		inputs = append(inputs, o.Weights)
	} else {
		o.Recent = min(t.count()-1, 1)
	}
	o.Out = op.Value{Buffer: 3, Width: o.Lists(index) * t.count()}
	o.Scores = t.masses(o.Out.Width)
	all, scored := o, index
	all.Out = op.Value{Buffer: 4, Width: o.Lists(index) * t.candidates()}
	all.Cache, all.Scores, scored.Deal.Ranks = 1, op.Value{Buffer: 6, Width: all.Out.Width}, max(t.Dealt, 1)
	p := around(inputs, o.Out, op.KeepIndex{In: key}, op.KeepIndex{In: key, Cache: 1}, o, all)
	p.Ops, p.Indexes = append(p.Ops, op.Send{Value: all.Out}, op.Send{Value: all.Scores}), []op.Index{index, scored}
	return p
}

func (t Trial) candidates() int { return op.CeilDiv(trialContext, max(t.Block, t.Ratio, 1)) }

// merits returns what can be compared of what a pickProgram sent, since near-ties may fall either way: the scores that the
// CPU gave to each list's picks, in order of size, and the device's own scores. A pick that cannot be has a NaN.
func (t Trial) merits(sent, cpus [][]float32) [][]float32 {
	finite := func(number, score float32) float32 {
		if number < 0 || math.IsInf(float64(score), 1) {
			return 0
		}
		return score
	}
	var picked, own []float32
	for i, list := range slices.Collect(slices.Chunk(sent[0], t.count())) {
		numbers, scores := cpus[1][i*t.candidates():][:t.candidates()], cpus[2][i*t.candidates():]
		for j, number := range list {
			at := slices.Index(numbers, number)
			if at < 0 || number < 0 != (numbers[j] < 0) || j > 0 && number >= 0 && number <= list[j-1] {
				picked = append(picked, float32(math.NaN()))
			} else {
				picked = append(picked, finite(number, scores[at]))
			}
		}
		slices.Sort(picked[i*t.count():])
	}
	for i, number := range sent[1] {
		own = append(own, finite(number, sent[2][i]))
	}
	return [][]float32{picked, sent[1], own}
}

func repickProgram(t Trial) *op.Program {
	const parts, lists = 3, 2
	out := op.Value{Buffer: 2, Width: lists * t.count()}
	o := op.Repick{In: op.Value{Width: parts * out.Width}, Scores: op.Value{Buffer: 1, Width: parts * out.Width}, Parts: parts, Lists: lists, Out: out}
	return withLists(around([]op.Value{o.Scores}, out, o), o.In)
}

// withLists has a program first receive some lists, if they have a width.
func withLists(p *op.Program, lists op.Value) *op.Program {
	if lists.Width > 0 {
		p.Ops = slices.Insert(p.Ops, 0, op.Op(op.Receive{Value: lists, From: listsFeed}))
	}
	return p
}
