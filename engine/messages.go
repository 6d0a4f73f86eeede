package engine

import (
	"encoding/binary"
	"fmt"
	"slices"

	"exoc/engine/op"
)

// The largest sizes that a rank takes from another. No model passes them.
const (
	maxVocabulary = 1 << 22
	maxStateWidth = 1 << 20
	maxParcel     = 1 << 30
)

// A receiver must know a message's size, so a parcel starts with one of headBytes. That fits a frame of Ethernet,
// and holds a step of one sequence up to 8,000 positions. Only a longer parcel takes a second message.
const headBytes, sizeBytes = 1280, 4

// parcel carries some slices to another rank: their size, then all their bytes.
type parcel struct{ bytes, unread []byte }

func (p *parcel) send(group op.Group, to int, parts ...[]byte) error {
	p.bytes = op.Sized(p.bytes, headBytes)[:sizeBytes]
	for _, part := range parts {
		p.bytes = append(p.bytes, part...)
	}
	binary.LittleEndian.PutUint32(p.bytes, uint32(len(p.bytes)))
	if err := group.Send(to, p.bytes[:headBytes]); err != nil || len(p.bytes) <= headBytes {
		return err
	}
	return group.Send(to, p.bytes[headBytes:])
}

func (p *parcel) receive(group op.Group, from int) error {
	p.bytes = op.Sized(p.bytes, headBytes)
	if err := group.Receive(from, p.bytes); err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(p.bytes))
	if size < sizeBytes || size > maxParcel {
		return fmt.Errorf("rank %d announced %d bytes, beyond the limit of %d", from, size, maxParcel)
	}
	p.bytes = slices.Grow(p.bytes, max(size-headBytes, 0))[:size]
	if p.unread = p.bytes[sizeBytes:]; size <= headBytes {
		return nil
	}
	return group.Receive(from, p.bytes[headBytes:])
}

// take fills slices from what was received.
func (p *parcel) take(from int, parts ...[]byte) error {
	for _, part := range parts {
		if len(part) > len(p.unread) {
			return fmt.Errorf("rank %d sent %d bytes where %d are needed", from, len(p.unread), len(part))
		}
		p.unread = p.unread[copy(part, p.unread):]
	}
	return nil
}

// stepParts returns a step's slices, after their lengths.
func stepParts(lengths []int32, s *op.Step) [9][]byte {
	return [...][]byte{
		op.Bytes(lengths), op.Bytes(s.Tokens), op.Bytes(s.Spans), op.Bytes(s.Pages), op.Bytes(s.WindowPages),
		op.Bytes(s.Draws), op.Bytes(s.Biases), op.Bytes(s.Masks), op.Bytes(s.Trails),
	}
}

func (p *parcel) sendStep(group op.Group, to int, step *op.Step) error {
	var lengths [8]int32
	for i, n := range [...]int{len(step.Tokens), len(step.Spans), len(step.Pages), len(step.WindowPages), len(step.Draws), len(step.Biases), len(step.Masks), len(step.Trails)} {
		lengths[i] = int32(n)
	}
	parts := stepParts(lengths[:], step)
	return p.send(group, to, parts[:]...)
}

func (p *parcel) receiveStep(group op.Group, step *op.Step, limits op.Limits) error {
	var lengths [8]int32
	if err := group.Await(0); err != nil {
		return err
	} else if err := p.receive(group, 0); err != nil {
		return err
	} else if err := p.take(0, op.Bytes(lengths[:])); err != nil {
		return err
	}
	pages, draws := limits.Rows*op.CeilDiv(limits.Context, op.PageSize), int(lengths[4])
	for i, limit := range [...]int{limits.Rows, limits.Rows, pages, pages, limits.Draws, draws * op.MaxBiases, draws * op.MaskWords(maxVocabulary), limits.Rows} {
		if lengths[i] < 0 || int(lengths[i]) > limit {
			return fmt.Errorf("rank 0 sent a step of the sizes %v, beyond the limits %+v", lengths, limits)
		}
	}
	step.Tokens, step.Spans = op.Sized(step.Tokens, int(lengths[0])), op.Sized(step.Spans, int(lengths[1]))
	step.Pages, step.WindowPages = op.Sized(step.Pages, int(lengths[2])), op.Sized(step.WindowPages, int(lengths[3]))
	step.Draws, step.Biases = op.Sized(step.Draws, draws), op.Sized(step.Biases, int(lengths[5]))
	step.Masks, step.Trails = op.Sized(step.Masks, int(lengths[6])), op.Sized(step.Trails, int(lengths[7]))
	parts := stepParts(nil, step)
	return p.take(0, parts[:]...)
}

// reply carries choices: a flat one for each draw, then all their likeliest tokens, then any states.
type reply struct {
	parcel  parcel
	flat    []flatChoice
	tops    []op.Candidate
	states  []float32
	choices []op.Choice
}

type flatChoice struct {
	op.Candidate
	normalizer float32
	tops       int32 // negative if the logits were not finite
	state      int32
}

// send takes no choices to mean logits that were not finite.
func (r *reply) send(group op.Group, choices []op.Choice, draws int) error {
	r.flat, r.tops, r.states = r.flat[:0], r.tops[:0], r.states[:0]
	for _, c := range choices {
		r.flat = append(r.flat, flatChoice{c.Candidate, c.Normalizer, int32(len(c.Top)), int32(len(c.State))})
		r.tops, r.states = append(r.tops, c.Top...), append(r.states, c.State...)
	}
	for len(r.flat) < draws {
		r.flat = append(r.flat, flatChoice{tops: -1})
	}
	return r.parcel.send(group, 0, op.Bytes(r.flat), op.Bytes(r.tops), op.Bytes(r.states))
}

func (r *reply) receive(group op.Group, from int, draws []op.Draw) ([]op.Choice, error) {
	r.flat = op.Sized(r.flat, len(draws))
	if err := r.parcel.receive(group, from); err != nil {
		return nil, err
	} else if err := r.parcel.take(from, op.Bytes(r.flat)); err != nil {
		return nil, err
	}
	topCount, stateCount := 0, 0
	for i, c := range r.flat {
		switch {
		case c.tops < 0:
			return nil, op.ErrNotFinite
		case c.tops > max(draws[i].Report, 0):
			return nil, fmt.Errorf("rank %d sent %d tokens where %d were asked for", from, c.tops, draws[i].Report)
		case c.state < 0 || c.state > maxStateWidth || c.state > 0 != draws[i].Export:
			return nil, fmt.Errorf("rank %d sent a state of %d numbers, which is not what its draw asked for", from, c.state)
		}
		topCount, stateCount = topCount+int(c.tops), stateCount+int(c.state)
	}
	r.tops, r.states, r.choices = op.Sized(r.tops, topCount), op.Sized(r.states, stateCount), r.choices[:0]
	tops, states := r.tops, r.states
	for _, c := range r.flat {
		r.choices = append(r.choices, op.Choice{Candidate: c.Candidate, Normalizer: c.normalizer, Top: tops[:c.tops], State: states[:c.state]})
		tops, states = tops[c.tops:], states[c.state:]
	}
	return r.choices, r.parcel.take(from, op.Bytes(r.tops), op.Bytes(r.states))
}
