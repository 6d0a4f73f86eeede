package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

func responseTo(text string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: "gpt-5", Temperature: openai.Float(0), Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(text)}}
}

var responseWeather = []responses.ToolUnionParam{{OfFunction: &responses.FunctionToolParam{
	Name: "weather", Description: openai.String("The weather in a city"), Parameters: cityParameters,
}}}

func withItems(items ...any) option.RequestOption { return option.WithJSONSet("input", items) }

func callOutput(id, output string) object {
	return object{"type": "function_call_output", "call_id": id, "output": output}
}

// textOfItem is what an item's deltas add up to.
func textOfItem(item responses.ResponseOutputItemUnion) string {
	a := answer{body: item.RawJSON()}
	path, streams := map[string]string{"message": "content.0.text", "reasoning": "summary.0.text", "function_call": "arguments", "custom_tool_call": "input"}[item.Type]
	if !streams {
		return ""
	}
	return a.at(path)
}

func itemsOf(r *responses.Response) (items []string) {
	for _, item := range r.Output {
		items = append(items, strings.Join(strings.Fields(fmt.Sprint(item.Type, " ", item.Namespace, " ", item.Name, " ", textOfItem(item))), " "))
	}
	return append(items, strings.TrimSpace(fmt.Sprint(r.Status, " ", r.IncompleteDetails.Reason)))
}

// itemEvents are those between an item's added and its done.
var itemEvents = map[string][]string{
	"message":          {"content_part.added", "output_text.delta", "output_text.done", "content_part.done"},
	"reasoning":        {"reasoning_summary_part.added", "reasoning_summary_text.delta", "reasoning_summary_text.done", "reasoning_summary_part.done"},
	"function_call":    {"function_call_arguments.delta", "function_call_arguments.done"},
	"custom_tool_call": {"custom_tool_call_input.delta", "custom_tool_call_input.done"},
}

// responseBothWays returns a whole reply, after checking that a stream adds up to the same, and that a count of its prompt agrees.
func responseBothWays(t *testing.T, s *testServer, p responses.ResponseNewParams, options ...option.RequestOption) *responses.Response {
	t.Helper()
	client := s.chatClient().Responses
	whole, stream := must(client.New(t.Context(), p, options...)), client.NewStreaming(t.Context(), p, options...)
	var events []string
	var last responses.Response
	deltas, done := map[string]string{}, map[string]string{}
	for n := int64(0); stream.Next(); n++ {
		e := stream.Current()
		if last, deltas[e.ItemID], done[e.Item.ID] = e.Response, deltas[e.ItemID]+e.Delta, e.Item.RawJSON(); e.SequenceNumber != n {
			t.Errorf("event %d is %s", n, e.RawJSON())
		}
		events = append(events, strings.TrimPrefix(e.Type, "response."))
	}
	want := []string{"created", "in_progress"}
	for _, item := range last.Output {
		if want = slices.Concat(want, []string{"output_item.added"}, itemEvents[item.Type], []string{"output_item.done"}); deltas[item.ID] != textOfItem(item) || done[item.ID] != item.RawJSON() {
			t.Errorf("the deltas %q and the item %s end as %s", deltas[item.ID], done[item.ID], item.RawJSON())
		}
	}
	if diff := cmp.Diff(append(want, string(whole.Status)), slices.Compact(events)) + cmp.Diff(itemsOf(whole), itemsOf(&last)); diff != "" ||
		stream.Err() != nil || last.Usage.TotalTokens != whole.Usage.TotalTokens {
		t.Fatalf("the stream (%v) differs:\n%s\n%s\n%s", stream.Err(), diff, whole.RawJSON(), last.RawJSON())
	}
	var count responses.InputTokenCountResponse
	if must(0, s.chatClient().Post(t.Context(), "responses/input_tokens", p, &count, options...)); count.InputTokens != whole.Usage.InputTokens {
		t.Errorf("counted %d tokens, and got %s", count.InputTokens, whole.RawJSON())
	}
	return whole
}

func checkItems(t *testing.T, r *responses.Response, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, itemsOf(r)); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestResponsesEndAndCount(t *testing.T) {
	s, a := serveActor(t, Options{})
	a.say("AB🍰C", nil)
	p := responseTo(strings.Repeat("Q", 1000))
	p.Include, p.TopLogprobs = []responses.ResponseIncludable{"message.output_text.logprobs"}, openai.Int(2)
	got := responseBothWays(t, s, p)
	checkItems(t, got, "message AB🍰C", "completed")
	if u, scores := got.Usage, got.Output[0].Content[0].Logprobs; u.InputTokens != 1012 || u.OutputTokens != 8 || u.TotalTokens != 1020 ||
		u.InputTokensDetails.CachedTokens != 0 || len(scores) != 7 || scores[0].Logprob != -0.5 || len(scores[0].TopLogprobs) != 2 {
		t.Errorf("got %s", got.RawJSON())
	}
	p.MaxOutputTokens = openai.Int(2)
	got = responseBothWays(t, s, p)
	if checkItems(t, got, "message AB", "incomplete max_output_tokens"); got.Output[0].Status != "incomplete" || got.Usage.InputTokensDetails.CachedTokens < 1012-32 {
		t.Errorf("got %s", got.RawJSON())
	}
	for end, content := range map[string]any{"assistant\nWell,": "Well,", "assistant\n": []object{{"type": "output_text", "text": "Well,"}}} {
		if responseBothWays(t, s, p, withItems("Q", object{"role": "assistant", "content": content})); !strings.HasSuffix(a.heard(), end) {
			t.Errorf("the prompt %q does not end in %q", a.heard(), end)
		}
	}
}

func TestResponsesToolRoundTrip(t *testing.T) {
	s, a := serveThinker(t)
	a.say(thinksAndCalls, nil)
	p := responseTo("Where is it warm?")
	p.Tools, p.Instructions, p.Reasoning.Effort = responseWeather, openai.String("FIRST"), "low"
	first := responseBothWays(t, s, p)
	checkItems(t, first, "reasoning HMM", "message I will look.", `function_call weather {"city":"Paris"}`, `function_call weather {"city":"Oslo"}`, "completed")

	a.say("Paris.", nil)
	results, whole, references := []any{callOutput(first.Output[3].CallID, "COLD"), callOutput(first.Output[2].CallID, "WARM")}, []any{"Where is it warm?"}, []any{"Where is it warm?"}
	for _, item := range first.Output {
		whole, references = append(whole, json.RawMessage(item.RawJSON())), append(references, responses.ResponseInputItemParamOfItemReference(item.ID))
	}
	p.Instructions = openai.String("SECOND")
	responseBothWays(t, s, p, withItems(append(whole, results...)...))
	want := a.heard()
	checkInOrder(t, want, "SECOND", "The weather in a city", "warm?", "<think>HMM</think>I will look.", `"Paris"}`, `"Oslo"}`, "WARM", "COLD", "THINK low")
	if responseBothWays(t, s, p, withItems(append(references, results...)...)); a.heard() != want {
		t.Errorf("by references the prompt is %q, not %q", a.heard(), want)
	}
	p.PreviousResponseID = openai.String(first.ID)
	if responseBothWays(t, s, p, withItems(results...)); a.heard() != want {
		t.Errorf("after the response the prompt is %q, not %q", a.heard(), want)
	}
}

func TestResponsesObeyChoicesAndFormats(t *testing.T) {
	s, p := serveTinyWithRoom(t), responseTo("Q")
	p.ParallelToolCalls = openai.Bool(false)
	code := object{"type": "custom", "name": "code", "format": object{"type": "grammar", "syntax": "regex", "definition": "x{3}"}}
	tools := option.WithJSONSet("tools", []any{responseWeather[0], code})
	weather := object{"type": "function", "name": "weather"}
	for _, choice := range []object{weather, {"type": "allowed_tools", "mode": "required", "tools": []object{weather}}} {
		got := responseBothWays(t, s, p, tools, option.WithJSONSet("tool_choice", choice))
		if cityIn(t, textOfItem(got.Output[0])); len(got.Output) != 1 {
			t.Errorf("got %s", got.RawJSON())
		}
	}
	checkItems(t, responseBothWays(t, s, p, tools, option.WithJSONSet("tool_choice", object{"type": "custom", "name": "code"})), "custom_tool_call code xxx", "completed")
	p.Text.Format.OfJSONSchema = &responses.ResponseFormatTextJSONSchemaConfigParam{Name: "city", Schema: cityParameters}
	cityIn(t, responseBothWays(t, s, p).OutputText())
}

func TestResponsesErrors(t *testing.T) {
	s, _ := serveActor(t, Options{})
	for _, tc := range []struct {
		field       string
		value       any
		param, code string
	}{
		{"input", strings.Repeat("Q", 9000), "", "context_length_exceeded"},
		{"input", []any{}, "input", ""},
		{"input", []object{{"role": "user", "content": []object{{"type": "input_image"}}}}, "input.0.content.0", ""},
		{"input", []object{{"type": "program"}}, "input.0.type", ""},
		{"input", []object{{"type": "item_reference", "id": "msg_x_0"}}, "input.0.id", ""},
		{"previous_response_id", "resp_x", "previous_response_id", "previous_response_not_found"},
		{"tools", []object{{"type": "file_search"}}, "tools.0.type", ""},
		{"tools", []object{{"type": "shell", "environment": object{"type": "container_auto"}}}, "tools.0.type", ""},
		{"tool_choice", "some", "tool_choice", ""},
		{"text.format.type", "yaml", "text.format.type", ""},
		{"reasoning.effort", "huge", "reasoning.effort", ""},
		{"include", []string{"all"}, "include", ""},
		{"max_output_tokens", 0, "max_output_tokens", ""},
		{"background", true, "background", ""},
		{"conversation", "conv_1", "conversation", ""},
		{"prompt.id", "p", "prompt", ""},
		{"truncation", "auto", "truncation", ""},
	} {
		err := s.chatClient().Responses.NewStreaming(t.Context(), responseTo("Q"), option.WithJSONSet(tc.field, tc.value)).Err()
		if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != http.StatusBadRequest || e.Type != "invalid_request_error" || e.Param != tc.param || e.Code != tc.code {
			t.Errorf("%s: got %v", tc.field, err)
		}
	}
}

func TestAResponseThatFailsSaysSoAndIsNotStored(t *testing.T) {
	s, a := serveActor(t, Options{})
	letGo := a.holdUp()
	stream := s.chatClient().Responses.NewStreaming(t.Context(), responseTo("Q"))
	stream.Next()
	id := stream.Current().Response.ID
	s.do("POST /v1/cancel/"+id, "")
	for letGo(); stream.Next(); {
	}
	if err := stream.Err(); err == nil || !strings.Contains(err.Error(), "cancelled") || s.do("GET /v1/responses/"+id, "").status != 404 {
		t.Errorf("got %v", err)
	}

	a.say("ABC", diesAtTheThirdToken)
	if got := s.do("POST /v1/responses", `{"input": "Q"}`); got.status != 500 || got.at("error.type") != "server_error" {
		t.Errorf("got %+v", got)
	}
	s, a = serveActor(t, Options{})
	a.say("ABC", diesAtTheThirdToken)
	got := s.do("POST /v1/responses", `{"input": "Q", "stream": true}`).body
	if checkInOrder(t, got, `"B"`, "event: error", "event: response.failed", `"server_error"`, "rank 1 died", `"failed"`); strings.Contains(got, `"completed"`) {
		t.Errorf("got %s", got)
	}
}
