package conformance

import (
	"reflect"
	"slices"

	"exoc/engine/op"
)

func (s suite) beside(host op.Runner, p *op.Program, l op.Limits) op.Runner {
	s.Helper()
	guest, err := host.(op.Host).Beside(s.Context(), p, l, nil)
	s.must(err)
	s.Cleanup(func() { s.must(guest.Close()) })
	return guest
}

// A guest has its host's weights but for the head, and a guest of its own that borrows its caches and takes every other step.
// Each must give the bits that it would alone, also while the host has a step under way.
func testGuests(s suite) {
	p, other := s.model(modelFormats[1]), s.model(modelFormats[1])
	own, head := *p, len(p.Ops)-2
	own.Ops = slices.Concat(p.Ops[:head], other.Ops[head:])
	borrower, limits := own, limitsWith(modelFormats[1])
	borrower.Borrows = true
	load := func(p *op.Program, l op.Limits) op.Runner { return s.load(s.devices[0], l, p).runners[0] }
	host, loneHost, loneGuest := load(p, modelLimits), load(p, modelLimits), load(&own, limits)

	q := s.sequences(modelLimits, 1)[0]
	stepAt := func(position int) *op.Step {
		return q.add(&op.Step{Draws: []op.Draw{{Given: -1, Report: 3}}}, position, []int32{int32(s.IntN(modelVocabulary))})
	}
	run := func(r op.Runner, step *op.Step) []op.Choice {
		choices, err := r.Run(step)
		s.must(err)
		return detached(choices)
	}
	check := func(who string, got []op.Choice, lone op.Runner, step *op.Step) {
		if want := run(lone, step); !reflect.DeepEqual(got, want) {
			s.Fatalf("in a step of %v the %s chose %v, and alone %v", step.Spans, who, got, want)
		}
	}
	first := stepAt(0)
	check("host", run(host, first), loneHost, first)
	guests := []op.Runner{s.beside(host, &own, limits)}
	guests = append(guests, s.beside(guests[0], &borrower, limits))
	if _, err := host.(op.Host).Beside(s.Context(), &borrower, limits, nil); err == nil {
		s.Error("a guest borrowed caches of another type")
	}
	if _, err := s.devices[0].Load(s.Context(), &borrower, limits, nil); err == nil {
		s.Error("a program borrowed caches with no host")
	}

	const steps = 3
	for position := range steps {
		hosts, guest := stepAt(position+1), stepAt(position)
		finish := func() ([]op.Choice, error) { return host.Run(hosts) }
		if queue, ok := host.(op.Queue); ok {
			s.must(queue.Submit(hosts, false))
			finish = queue.Wait
		}
		check("guest", run(guests[position%2], guest), loneGuest, guest)
		choices, err := finish()
		s.must(err)
		check("host", detached(choices), loneHost, hosts)
	}
	s.must(guests[1].Close())
	s.must(guests[0].Close())
	last := stepAt(steps + 1)
	check("host, with its guests gone,", run(host, last), loneHost, last)
}

// A guest writes latents and keys, of which its host then picks one.
func testLentLatents(s suite) {
	const rows, size = 3, 32
	in, weight, picks, out := op.Value{Width: size}, op.Value{Buffer: 1, Width: 1}, op.Value{Buffer: 2, Width: 1}, op.Value{Buffer: 3, Width: size}
	p := program(input(in), input(weight), op.Pick{Queries: in, Weights: weight, Out: picks}, op.AttendLatent{Absorbed: in, Picks: picks, Out: out}, output(out))
	p.Latents, p.Indexes = []op.Latent{{Heads: 1, Size: size}}, []op.Index{{Size: size}}
	writer := *p
	writer.Ops, writer.Borrows = []op.Op{input(in), op.KeepLatent{In: in}, op.KeepIndex{In: in}}, true
	host, groups := s.load(s.devices[0], limitsFor(rows), p), NewGroups(tester+1)
	guest, err := host.runners[0].(op.Host).Beside(s.Context(), &writer, host.limits, groups[0])
	s.must(err)
	defer func() { s.must(guest.Close()) }()
	x := s.signs(rows*size, 1) // so each is nearest to itself
	s.must(groups[tester].Send(0, op.Bytes(x)))
	_, err = guest.Run(stepOf(blank(rows)))
	s.must(err)
	s.same(host.run(stepOf(blank(rows)), x, repeat[float32](rows, 1)).outputs[0], x, "the picked latents")
}
