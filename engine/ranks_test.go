package engine

import (
	"errors"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
	"exoc/engine/schedule"
)

func TestLogitsThatAreNotFiniteReachTheLeader(t *testing.T) {
	plan, groups, ended := nn.PipelinePlan(2, []float64{1, 1}), conformance.NewGroups(2), make(chan error)
	go func() {
		ended <- Follow(&parrot{hook: func() error { return op.ErrNotFinite }}, groups[1], plan, testLimits)
	}()
	e := NewEngine(Lead(new(parrot), groups[0], plan), testLimits, 300)
	if _, err := e.Step(t.Context(), &schedule.Sequence{Tokens: []int32{1, 2}, Prompt: 2}); !errors.Is(err, op.ErrNotFinite) {
		t.Errorf("the leader got %v", err)
	}
	groups[0].Close()
	if err := <-ended; !errors.Is(err, conformance.ErrClosed) {
		t.Errorf("the follower ended with %v", err)
	}
}

func TestAFollowerRefusesAStepBeyondItsLimits(t *testing.T) {
	for _, step := range []*op.Step{
		{Tokens: make([]int32, testLimits.Rows+1)},
		{Draws: make([]op.Draw, 1), Biases: make([]op.Candidate, op.MaxBiases+1)},
		{Masks: make([]uint32, 1)},
	} {
		groups := conformance.NewGroups(2)
		must(0, new(parcel).sendStep(groups[0], 1, step))
		wantError(t, Follow(new(parrot), groups[1], nn.TensorPlan(1, []float64{1, 1}), testLimits), "beyond the limits")
	}
}

// witness keeps the step that it is given, and has one answer.
type witness struct {
	op.Runner
	step    *op.Step
	choices []op.Choice
}

func (w *witness) Run(step *op.Step) ([]op.Choice, error) {
	w.step = step
	return w.choices, nil
}

func TestConstraintsReachTheLastStageAndStatesReturn(t *testing.T) {
	step := op.Step{
		Tokens: []int32{1}, Spans: []op.Span{{Rows: 1, From: 1, To: 2}}, Pages: []int32{0}, WindowPages: []int32{9},
		Masks: []uint32{6, 7}, Biases: []op.Candidate{{Token: 2, Logit: -3}},
		Draws: []op.Draw{{Export: true, Biases: 1}, {Masked: true, Report: 1}, {Export: true}},
	}
	want := []op.Choice{{State: []float32{1, 2}}, {Top: []op.Candidate{{Token: 2}}}, {State: []float32{3, 4}}}
	plan, groups := nn.PipelinePlan(3, []float64{1, 1, 1}), conformance.NewGroups(3)
	middle, last := new(witness), &witness{choices: want}
	var followers sync.WaitGroup
	for i, w := range []*witness{middle, last} {
		followers.Go(func() { _ = Follow(w, groups[i+1], plan, testLimits) }) // it ends with the group
	}
	leader := Lead(new(witness), groups[0], plan)
	if diff := cmp.Diff(want, must(leader.Run(&step)), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("choices (-sent +received):\n%s", diff)
	}
	if diff := cmp.Diff(&step, last.step); diff != "" {
		t.Errorf("step (-sent +received):\n%s", diff)
	}
	step.Draws[0].Export = false
	_, err := leader.Run(&step)
	wantError(t, err, "a state of 2 numbers")
	groups[0].Close()
	if followers.Wait(); middle.step != nil && len(middle.step.Masks) > 0 {
		t.Error("a stage that does not sample was sent masks")
	}
}
