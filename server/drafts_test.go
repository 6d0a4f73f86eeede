package server

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/openai/openai-go/v3"

	"exoc/engine"
	"exoc/engine/draft"
	"exoc/engine/native"
)

func TestGuessesShowInUsageAndMetrics(t *testing.T) {
	s := setUp{model: tiny, options: native.Options{Threads: 1, Draft: "self", DraftDepth: 3}}.start(t)
	p := userSays(tinyName, "Hello")
	p.MaxTokens, p.Temperature = openai.Int(20), openai.Float(0)
	client := s.chatClient()
	usage := must(client.Chat.Completions.New(t.Context(), p)).Usage
	var tally draft.Tally
	must(0, json.Unmarshal([]byte(usage.JSON.ExtraFields["draft"].Raw()), &tally))
	right, wrong := usage.CompletionTokensDetails.AcceptedPredictionTokens, usage.CompletionTokensDetails.RejectedPredictionTokens
	// The prompt's step gives a token, and each later one gives one more than its right guesses.
	if right == 0 || 1+int64(tally.Steps)+right != usage.CompletionTokens || int64(tally.Drafted) != right+wrong {
		t.Errorf("got %s", usage.RawJSON())
	}
	if drafted, accepted := s.metric("exoc_drafted_tokens_total"), s.metric("exoc_accepted_tokens_total"); drafted != fmt.Sprint(right+wrong) || accepted != fmt.Sprint(right) {
		t.Errorf("the metrics have %s of %s, for %s", accepted, drafted, usage.RawJSON())
	}
}

func TestOnlyTheFirstModelHasTheDrafter(t *testing.T) {
	m := NewModels(t.Context(), native.Options{Draft: "some/drafter"})
	m.first = &listing{name: "first"}
	for name, want := range map[string]string{"first": "some/drafter", "other": "auto"} {
		m.Load = func(_ context.Context, _ string, o native.Options) (*engine.Model, error) {
			if o.Draft != want {
				t.Errorf("the %s model drafts with %q", name, o.Draft)
			}
			return nil, nil
		}
		must(m.loadInRoom(&entry{listing: listing{name: name}}))
	}
}
