package engine

import (
	"context"
	"encoding/json/v2"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// fickle sends each task through JSON, and starts it again after every so many tokens.
type fickle struct {
	Worker
	every int
}

var errGone = errors.New("the worker is gone")

func (f fickle) Work(ctx context.Context, t Task, tell func(Event) error) (Outcome, error) {
	for {
		var sent Task
		must(0, json.Unmarshal(must(json.Marshal(t, json.OmitZeroStructFields(true))), &sent))
		o, err := f.Worker.Work(ctx, sent, func(e Event) error {
			if must(0, tell(e)); e.Chosen == nil {
				return nil
			} else if t.Said = append(t.Said, e.Chosen.Token); len(t.Said)%f.every == 0 {
				return errGone
			}
			return nil
		})
		if !errors.Is(err, errGone) {
			return o, err
		}
	}
}

func TestAnotherWorkerGoesOnFromAnyToken(t *testing.T) {
	for name, tc := range map[string]struct {
		script  string
		request Request
	}{
		"an end token":                {"AB🍰C<|im_end|>", Request{Raw: "Q", Logprobs: 1}},
		"max tokens":                  {"A🍰", Request{Raw: "Q", MaxTokens: 7}},
		"a full context":              {"AB", Request{Raw: "Q"}},
		"a stop string":               {"A🍰BB🍵CD", Request{Raw: "Q", Stop: []string{"B🍵C"}}},
		"a stop string that is cut":   {"ABC<|im_end|>", Request{Raw: "Q", Stop: []string{"BCD"}}},
		"a schema":                    {`[1,2]<|im_end|>`, Request{Raw: "Q", Rules: Rules{Schema: []byte(`{"type": "array"}`)}}},
		"a schema, in a conversation": {`[1]<|im_end|>`, Request{Messages: []Message{{Role: "user", Content: "Q"}}, Rules: Rules{Schema: []byte(`{"type": "array"}`)}}},
	} {
		t.Run(name, func(t *testing.T) {
			m, _ := newParrot(t, "llama-f32", tc.script)
			tc.request.Sampling = &Sampling{Seed: 7}
			want := must(m.Generate(t.Context(), tc.request))
			for every := 1; every <= 3; every++ {
				got := must(NewFront(m.Text, fickle{m, every}).Generate(t.Context(), tc.request))
				if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Reply{}, "PrefillRate", "DecodeRate", "CachedTokens")); diff != "" {
					t.Errorf("with a new worker every %d tokens (-want +got):\n%s", every, diff)
				}
			}
		})
	}
}
