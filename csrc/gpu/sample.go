package gpu

// #include "host.h"
import "C"

import (
	"cmp"
	"context"
	"math"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// sampler chooses tokens on the GPU, where the next step finds them. The host's device does the two jobs
// that need more than a token: it reports log probabilities, and it samples with other ranks, which may
// be of any kind.
type sampler struct {
	op                    op.Sample
	choices, history      *driver.Region
	answers, logits       [slots]*driver.Region // on the host
	masks, biases, states [slots]*driver.Region // there too

	host    op.Runner
	relay   relay
	scoring op.Step // the draws that want a report, with their tokens given
	results []op.Choice
	exports []float32
}

func (s *sampler) shared() bool { return s.op.Ranks.Len() > 1 }

func (l *lowering) lowerSample(o op.Sample) launcher {
	l.sampler = &sampler{op: o}
	choose := l.lowerChoice(l.sampler)
	if !o.Exports() {
		return choose
	}
	var export [slots]launcher
	for i := range slots {
		l.sampler.states[i] = l.host.reserve(4 * l.limits.Draws * o.State.Width)
		export[i] = l.transferAt(l.sampler.states[i], transferKernel, o.State, true)
	}
	return func(step shape) []launch {
		if step.exports {
			return append(choose(step), export[step.slot](step)...)
		}
		return choose(step)
	}
}

func (l *lowering) lowerChoice(s *sampler) launcher {
	o := s.op
	if s.shared() {
		return l.transfer(transferKernel, true, o.Logits)
	}
	spans, draws := op.CeilDiv(o.Logits.Width, C.SPAN), l.limits.Draws
	s.choices, s.history = l.device.reserve(draws*C.sizeof_Choice), l.device.reserve(4*l.limits.Pages*op.PageSize)
	for i := range slots {
		s.answers[i], s.logits[i] = l.host.reserve(draws*C.sizeof_Choice), l.host.reserve(4*draws*o.Logits.Width)
		s.masks[i], s.biases[i] = l.host.reserve(4*draws*op.MaskWords(o.Vocabulary)), l.host.reserve(draws*op.MaxBiases*C.sizeof_Bias)
	}
	scores, laps := l.device.reserve(4*draws*spans*C.SPAN), l.device.reserve(draws*spans*C.sizeof_Lap)
	survey, choose, logits := l.use(surveyKernel.with()), l.use(chooseKernel.with()), l.buffers[o.Logits.Buffer]
	with := func(simds int) []byte {
		return arguments(C.SampleArguments{vocabulary: C.uint(o.Logits.Width), stride: C.uint(stride(o.Logits)), spans: C.uint(spans), simds: C.uint(simds)})
	}
	surveyors, choosers := min(spans, C.SURVEY_SIMDS), min(spans, C.CHOOSE_SIMDS)
	return func(step shape) []launch {
		return []launch{{
			kernel: survey, groups: [3]int{op.CeilDiv(spans, surveyors), step.draws, 1}, simds: surveyors, arguments: with(surveyors),
			regions: regions(l.step.header, l.step.draws, logits, scores, laps, l.step.rows, l.step.pages, s.history, s.logits[step.slot],
				s.masks[step.slot], s.biases[step.slot]),
		}, {
			kernel: choose, groups: [3]int{step.draws, 1, 1}, simds: choosers, arguments: with(choosers),
			regions: regions(l.step.header, l.step.draws, logits, scores, laps, s.choices, s.answers[step.slot]),
		}}
	}
}

// draw returns a draw of the row at a place and position, as the kernels take it. Without a sampler only Select reads it.
func (s *sampler) draw(d op.Draw, place int, position int32) C.Draw {
	key := d.NoiseKey(position)
	to := C.Draw{
		row: C.uint(place), given: C.int(d.Given), min_gap: -math.MaxFloat32, key: [2]C.uint{C.uint(key), C.uint(key >> 32)},
		repeat_penalty: C.float(cmp.Or(d.RepeatPenalty, 1)), presence_penalty: C.float(d.PresencePenalty),
		frequency_penalty: C.float(d.FrequencyPenalty), penalize: flag(d.Penalizes()), report: flag(d.Report >= 0),
	}
	if s == nil || d.Greedy() || d.Given >= 0 {
		return to
	}
	to.temperature = C.float(d.Temperature)
	if int(d.TopK) < s.op.Vocabulary {
		to.top_k = C.uint(d.TopK)
	}
	if d.TopP < 1 {
		to.top_p = C.float(d.TopP)
	}
	if d.MinP > 0 {
		to.min_gap = C.float(d.Temperature * float32(math.Log(float64(d.MinP))))
	}
	return to
}

// constrain puts a step's masks and biases in a slot, and points its draws at them.
func (s *sampler) constrain(draws []C.Draw, step *op.Step, slot int) {
	copy(hostSlice[uint32](s.masks[slot]), step.Masks)
	copy(hostSlice[op.Candidate](s.biases[slot]), step.Biases)
	rest := step.Constraints()
	for i, d := range step.Draws {
		draws[i].masked, draws[i].mask = flag(d.Masked), C.uint(len(step.Masks)-len(rest.Mask))
		draws[i].biases, draws[i].bias_count = C.uint(len(step.Biases)-len(rest.Biases)), C.uint(d.Biases)
		rest.Take(d, s.op.Vocabulary)
	}
}

// relay is the group of the host's sampler, which also hands it logits.
type relay struct {
	op.Group
	rows [][]float32
}

func (r *relay) Receive(_ int, data []byte) error {
	for _, row := range r.rows {
		data = data[copy(data, op.Bytes(row)):]
	}
	return nil
}

func (s *sampler) load(ctx context.Context, h *house, host op.Device, limits op.Limits, group op.Group) (err error) {
	if !s.shared() {
		limits = op.Limits{Rows: 1, Draws: limits.Draws, Context: 1, Pages: 1}
		s.scoring = op.Step{Tokens: []int32{0}, Spans: []op.Span{{Rows: 1}}, Pages: []int32{0}}
	}
	limits.Overlap = false
	s.relay.Group, s.exports = group, make([]float32, limits.Draws*s.op.State.Width)
	s.host, err = h.loadSampler(ctx, host, &op.Program{Ops: []op.Op{op.Receive{Value: s.op.Logits}, s.op}}, limits, &s.relay)
	return err
}

// sampleShared takes every step, even one with no draw, since penalties count its tokens.
func (s *sampler) sampleShared(step *op.Step, mail []float32) ([]op.Choice, error) {
	s.relay.rows = append(s.relay.rows[:0], mail[:len(step.Draws)*s.op.Logits.Width])
	choices, err := s.host.Run(step)
	s.export(choices, 0, step.Draws)
	return choices, err
}

// export gives a state to each choice whose draw asked for one.
func (s *sampler) export(choices []op.Choice, slot int, draws []op.Draw) {
	for i := range choices {
		if first := i * s.op.State.Width; draws[i].Export {
			choices[i].State = s.op.Export(s.exports[first:], hostSlice[float32](s.states[slot])[first:])
		}
	}
}

// collect returns the choices of a step that has ended.
func (s *sampler) collect(slot int, draws []op.Draw) ([]op.Choice, error) {
	s.results, s.scoring.Draws, s.relay.rows = s.results[:0], s.scoring.Draws[:0], s.relay.rows[:0]
	logits, width := hostSlice[float32](s.logits[slot]), s.op.Logits.Width
	for i, answer := range hostSlice[C.Choice](s.answers[slot])[:len(draws)] {
		if answer.damaged != 0 {
			return nil, op.ErrNotFinite
		}
		s.results = append(s.results, op.Choice{Candidate: op.Candidate{Token: int32(answer.token), Logit: float32(answer.logit)}})
		if draws[i].Report >= 0 {
			s.scoring.Draws = append(s.scoring.Draws, op.Draw{Given: int32(answer.token), Report: draws[i].Report})
			s.relay.rows = append(s.relay.rows, logits[i*width:][:width])
		}
	}
	s.export(s.results, slot, draws)
	if len(s.scoring.Draws) == 0 {
		return s.results, nil
	}
	scored, err := s.host.Run(&s.scoring)
	for i := 0; len(scored) > 0; i++ {
		if draws[i].Report >= 0 {
			s.results[i].Normalizer, s.results[i].Top, scored = scored[0].Normalizer, scored[0].Top, scored[1:]
		}
	}
	return s.results, err
}
