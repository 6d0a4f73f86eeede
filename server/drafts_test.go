package server

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"exoc/engine/draft"
	"exoc/engine/native"
)

func TestGuessesShowInUsageAndMetrics(t *testing.T) {
	s := setUp{model: tiny, options: native.Options{Threads: 1, Draft: "self", DraftDepth: 3}, node: true}.start(t)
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
	s := setUp{model: "org/a", options: native.Options{Hub: shelf(t), Threads: 1, Draft: "org/c"}, node: true}.start(t)
	s.ask("org/b")
	if got := s.drafters(); got != "org/a:org/c org/b:" {
		t.Errorf("got %s", got)
	}
}

func (s *testServer) drafters() string {
	var all []string
	for _, i := range s.Node.View().Instances {
		all = append(all, i.Model.Name+":"+i.Drafter.Name)
	}
	return strings.Join(all, " ")
}

func TestACardGivesSamplingAndADrafter(t *testing.T) {
	h := shelf(t)
	cards := filepath.Join(os.Getenv("EXOC_HOME"), "cards")
	must(0, os.Mkdir(cards, 0o700))
	for name, drafter := range map[string]string{"a": "org/c", "b": "org/absent"} {
		text := fmt.Sprintf("model_id = 'org/%s'\ndrafter = %q\n[sampling_defaults]\ntemperature = 0.5\ntop_p = 0.75", name, drafter)
		must(0, os.WriteFile(filepath.Join(cards, name+".toml"), []byte(text), 0o600))
	}
	s := setUp{options: native.Options{Hub: h, Threads: 1}}.start(t)
	s.do("POST /v1/responses", `{"model": "org/a", "input": "Q", "max_output_tokens": 16, "top_p": 0.25}`).expect(t, "temperature", "0.5", "top_p", "0.25")
	if got := s.ask("org/b"); got.status != 200 || s.drafters() != "org/a:org/c org/b:" || strings.Count(s.logs.text(), "without its card's drafter") != 1 {
		t.Errorf("got %+v with the drafters %s, and the log has %s", got, s.drafters(), s.logs.text())
	}
}
