package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"
	"github.com/google/go-cmp/cmp"
)

func (s *testServer) messagesClient() *anthropic.MessageService {
	return new(anthropic.NewClient(option.WithoutEnvironmentDefaults(), option.WithBaseURL(s.url), option.WithAPIKey("any"), option.WithMaxRetries(0)).Messages)
}

func claudeIsAsked(text string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{Model: "claude-any", MaxTokens: 1000, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(text))}}
}

var claudeWeather = []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{
	Name: "weather", Description: anthropic.String("The weather in a city"),
	// The client writes extra fields in a new order each time, and so would change the prompt.
	InputSchema: param.Override[anthropic.ToolInputSchemaParam](cityParameters),
}}}

func blocksOf(m *anthropic.Message) (blocks []string) {
	for _, b := range m.Content {
		blocks = append(blocks, b.Type+" "+b.Text+b.Thinking+b.Name+strings.ReplaceAll(string(b.Input), " ", ""))
	}
	return append(blocks, strings.TrimSpace(string(m.StopReason)+" "+m.StopSequence))
}

func promptTokens(u anthropic.Usage) int64 {
	return u.InputTokens + u.CacheReadInputTokens + u.CacheCreationInputTokens
}

// messageBothWays returns a whole reply, after checking that a stream adds up to the same, and that a count of its prompt agrees.
func messageBothWays(t *testing.T, s *testServer, p anthropic.MessageNewParams, options ...option.RequestOption) *anthropic.Message {
	t.Helper()
	options = append(options, option.WithJSONSet("temperature", 0))
	whole, streamed := must(s.messagesClient().New(t.Context(), p, options...)), new(anthropic.Message)
	stream, events := s.messagesClient().NewStreaming(t.Context(), p, options...), ""
	for stream.Next() {
		e := stream.Current()
		if must(0, streamed.Accumulate(e)); e.Type == "message_start" && promptTokens(e.Message.Usage) != promptTokens(whole.Usage) {
			t.Errorf("the stream starts with %s, and the whole reply is %s", e.RawJSON(), whole.RawJSON())
		} else if e.Type != "content_block_delta" {
			events += e.Type + " "
		}
	}
	want := "message_start " + strings.Repeat("content_block_start content_block_stop ", len(whole.Content)) + "message_delta message_stop "
	if diff := cmp.Diff(blocksOf(whole), blocksOf(streamed)); diff != "" || stream.Err() != nil || events != want ||
		streamed.Usage.OutputTokens != whole.Usage.OutputTokens || promptTokens(streamed.Usage) != promptTokens(whole.Usage) {
		t.Fatalf("the stream (%v, %s) differs:\n%s\n%s\n%s", stream.Err(), events, diff, whole.RawJSON(), streamed.RawJSON())
	}
	for i, b := range whole.Content {
		if b.Signature != streamed.Content[i].Signature || b.Type == "thinking" && b.Signature == "" {
			t.Errorf("the signatures are %q and %q", b.Signature, streamed.Content[i].Signature)
		}
	}
	count := must(s.messagesClient().CountTokens(t.Context(), anthropic.MessageCountTokensParams{}, option.WithRequestBody("application/json", must(json.Marshal(p)))))
	if count.InputTokens != promptTokens(whole.Usage) {
		t.Errorf("counted %d tokens, and got %s", count.InputTokens, whole.RawJSON())
	}
	return whole
}

func checkBlocks(t *testing.T, m *anthropic.Message, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, blocksOf(m)); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestMessagesEndAndCount(t *testing.T) {
	s, a := serveActor(t, Options{})
	a.say("AB🍰C", nil)
	p := claudeIsAsked(strings.Repeat("Q", 1000))
	got := messageBothWays(t, s, p)
	if checkBlocks(t, got, "text AB🍰C", "end_turn"); got.Usage.InputTokens != 1012 || got.Usage.CacheReadInputTokens != 0 || got.Usage.OutputTokens != 8 {
		t.Errorf("got %s", got.RawJSON())
	}
	p.MaxTokens = 2
	got = messageBothWays(t, s, p)
	if checkBlocks(t, got, "text AB", "max_tokens"); got.Usage.InputTokens > 32 || promptTokens(got.Usage) != 1012 {
		t.Errorf("got %s", got.RawJSON())
	}
	p.MaxTokens = 0
	checkBlocks(t, messageBothWays(t, s, p), "max_tokens")

	p = claudeIsAsked(strings.Repeat("Q", actorContext-12-2))
	checkBlocks(t, messageBothWays(t, s, p), "text AB", "model_context_window_exceeded")

	p = claudeIsAsked("Q")
	p.Messages, p.StopSequences = append(p.Messages, anthropic.NewAssistantMessage(anthropic.NewTextBlock("Well,"))), []string{"x", "🍰"}
	if checkBlocks(t, messageBothWays(t, s, p), "text AB", "stop_sequence 🍰"); !strings.HasSuffix(a.heard(), "assistant\nWell,") {
		t.Errorf("the prompt is %q", a.heard())
	}
}

func TestMessagesToolRoundTrip(t *testing.T) {
	for display, shown := range map[anthropic.ThinkingConfigAdaptiveDisplay]string{"summarized": "HMM", "omitted": ""} {
		s, a := serveThinker(t)
		a.say(thinksAndCalls, nil)
		p := claudeIsAsked("Where is it warm?")
		p.Tools, p.Thinking.OfAdaptive, p.OutputConfig.Effort = claudeWeather, &anthropic.ThinkingConfigAdaptiveParam{Display: display}, "low"
		got := messageBothWays(t, s, p)
		checkBlocks(t, got, "thinking "+shown, "text I will look.", `tool_use weather{"city":"Paris"}`, `tool_use weather{"city":"Oslo"}`, "tool_use")
		a.say("Paris.", nil)
		p.Messages = append(p.Messages, got.ToParam(), anthropic.NewUserMessage(anthropic.NewTextBlock("BRIEFLY"),
			anthropic.NewToolResultBlock(got.Content[3].ID, "NO DATA", true), anthropic.NewToolResultBlock(got.Content[2].ID, "WARM", false)))
		checkBlocks(t, messageBothWays(t, s, p), "text Paris.", "end_turn")
		checkInOrder(t, a.heard(), "The weather in a city", "<think>HMM</think>I will look.", `"Paris"}`, `"Oslo"}`, "WARM", "failed", "NO DATA", "BRIEFLY", "THINK low")
		if messageBothWays(t, s, claudeIsAsked("Q")); strings.Contains(a.heard(), "THINK") {
			t.Errorf("thinking is on unasked: %q", a.heard())
		}
	}
}

func TestACallThatIsCutOffIsNotGuessedAt(t *testing.T) {
	s, a := serveActor(t, Options{})
	a.say(hermesCall("weather", `{"city": "`+strings.Repeat("A", 200)+`"}`), nil)
	p := claudeIsAsked("Q")
	p.Tools, p.MaxTokens = claudeWeather, 100
	if got := must(s.messagesClient().New(t.Context(), p)); got.StopReason != "max_tokens" || !strings.HasPrefix(string(got.Content[0].Input), `{"INVALID_JSON":`) {
		t.Errorf("got %s", got.RawJSON())
	}
}

func TestMessagesObeyChoicesAndFormats(t *testing.T) {
	s, p := serveTinyWithRoom(t), claudeIsAsked("Q")
	p.Tools = claudeWeather
	for _, p.ToolChoice = range []anthropic.ToolChoiceUnionParam{
		{OfAny: &anthropic.ToolChoiceAnyParam{DisableParallelToolUse: anthropic.Bool(true)}},
		{OfTool: &anthropic.ToolChoiceToolParam{Name: "weather", DisableParallelToolUse: anthropic.Bool(true)}},
	} {
		got := messageBothWays(t, s, p)
		checkBlocks(t, got, `tool_use weather{"city":"`+cityIn(t, string(got.Content[0].Input))+`"}`, "tool_use")
	}
	p = claudeIsAsked("Q")
	p.OutputConfig.Format.Schema = cityParameters
	cityIn(t, messageBothWays(t, s, p).Content[0].Text)
}

// cityIn checks a text against cityParameters.
func cityIn(t *testing.T, text string) string {
	t.Helper()
	city := answer{body: text}.at("city")
	if city != "Paris" && city != "Oslo" {
		t.Fatalf("%q names neither city", text)
	}
	return city
}

// claudeCodeRequest has the shape of a request in the middle of a session.
const claudeCodeRequest = `{"model": "claude-opus-5", "max_tokens": 128000, "stream": true, "metadata": {"user_id": "u"},
"thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": "high"},
"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
"system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.0.79a; cc_entrypoint=cli; cch=HASH;"},
	{"type": "text", "text": "RULES", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
"tools": [{"name": "Read", "description": "READS", "input_schema": {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}},
	{"name": "Find", "description": "FINDS", "input_schema": {"type": "object"}},
	{"name": "Cron", "description": "SCHEDULES", "input_schema": {"type": "object"}, "defer_loading": true},
	{"name": "Spare", "description": "UNSEEN", "input_schema": {"type": "object"}, "defer_loading": true}],
"messages": [{"role": "user", "content": [{"type": "text", "text": "REMINDER"}, {"type": "text", "text": "TASK"}]},
	{"role": "system", "content": [{"type": "text", "text": "PLACE", "cache_control": {"type": "ephemeral"}}], "output_config": {"effort": "medium"}},
	{"role": "system", "content": "UNSEEN", "clear_at": "next_user_message"},
	{"role": "assistant", "content": [{"type": "redacted_thinking", "data": "UNSEEN"},
		{"type": "tool_use", "id": "a", "name": "Read", "input": {"path": "a.png"}}, {"type": "tool_use", "id": "b", "name": "Find", "input": {}}]},
	{"role": "user", "content": [
		{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image", "source": {"type": "base64", "data": "UNSEEN"}}]},
		{"type": "tool_result", "tool_use_id": "b", "content": [{"type": "tool_reference", "tool_name": "Cron"}]}]},
	{"role": "system", "content": [{"type": "text", "text": "LATEST"}, {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "Find"}},
		{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "New", "description": "ADDED", "input_schema": {"type": "object"}}}}]}]}`

func TestWhatClaudeCodeSends(t *testing.T) {
	s, a := serveThinker(t)
	var prompts []string
	for i := range 2 {
		if got := s.do("POST /v1/messages?beta=true", strings.Replace(claudeCodeRequest, "HASH", fmt.Sprint(i), 1)); !strings.Contains(got.body, "message_stop") {
			t.Fatalf("got %+v", got)
		}
		prompts = append(prompts, a.heard())
	}
	checkInOrder(t, prompts[0], "system\nRULES", "READS", "SCHEDULES", "ADDED", "REMINDER\nTASK", "PLACE", "a.png", "read only text", "Cron", "LATEST", "THINK medium")
	if prompts[0] != prompts[1] || strings.Contains(prompts[0], "UNSEEN") || strings.Contains(prompts[0], "FINDS") {
		t.Errorf("the prompts are %q", prompts)
	} else if log := s.logs.text(); strings.Count(log, `"warn"`) != 1 || !strings.Contains(log, "image") {
		t.Errorf("the log is %s", log)
	}
}

func TestMessagesErrors(t *testing.T) {
	s, _ := serveActor(t, Options{})
	for _, tc := range []struct {
		field      string
		value      any
		kind, says string
	}{
		{"model", "absent", "404 not_found_error", "absent"},
		{"messages.0.content", strings.Repeat("Q", 9000), "400 invalid_request_error", "prompt is too long: 9012 tokens > 8191 maximum"},
		{"messages.0.content.0", object{"type": "image", "source": object{"type": "url"}}, "400 invalid_request_error", "messages.0.content.0: a part of type \"image\""},
		{"messages.0.content.0", object{"type": "tool_result", "tool_use_id": "x"}, "400 invalid_request_error", "no earlier call"},
		{"messages.0.content.0.text", 1, "400 invalid_request_error", "messages.0.content.0.text: it must be a string"},
		{"messages.0.role", "tool", "400 invalid_request_error", "messages.0.role"},
		{"messages", []any{}, "400 invalid_request_error", "messages: there are none"},
		{"max_tokens", nil, "400 invalid_request_error", "max_tokens"},
		{"tools", []object{{"type": "web_search_20250305", "name": "web_search"}}, "400 invalid_request_error", "web_search_20250305"},
		{"tool_choice.type", "any", "400 invalid_request_error", "no tools"},
		{"thinking.type", "deep", "400 invalid_request_error", "thinking.type"},
		{"mcp_servers", []object{{}}, "400 invalid_request_error", "mcp_servers"},
	} {
		stream := s.messagesClient().NewStreaming(t.Context(), claudeIsAsked("Q"), option.WithJSONSet(tc.field, tc.value))
		if e, ok := errors.AsType[*anthropic.Error](stream.Err()); !ok || fmt.Sprint(e.StatusCode, " ", e.Type()) != tc.kind || !strings.Contains(e.Message, tc.says) || e.RequestID == "" {
			t.Errorf("%s: got %v", tc.field, stream.Err())
		}
	}
	s, _ = serveActor(t, Options{Key: "secret"})
	_, err := s.messagesClient().New(t.Context(), claudeIsAsked("Q"))
	if e, ok := errors.AsType[*anthropic.Error](err); !ok || e.Type() != "authentication_error" {
		t.Errorf("got %v", err)
	}
}

func TestAMessageThatFailsEndsInAnError(t *testing.T) {
	s, a := serveActor(t, Options{})
	letGo := a.holdUp()
	stream := s.messagesClient().NewStreaming(t.Context(), claudeIsAsked("Q"))
	stream.Next()
	s.do("POST /v1/cancel/"+stream.Current().Message.ID, "")
	for letGo(); stream.Next(); {
	}
	if err := stream.Err(); err == nil || !strings.Contains(err.Error(), "cancelled") {
		t.Errorf("got %v", err)
	}

	a.say("ABC", diesAtTheThirdToken)
	const body = `{"max_tokens": 9, "messages": [{"role": "user", "content": "Q"}]`
	if got := s.do("POST /v1/messages", body+"}"); got.status != 500 || got.at("error.type") != "api_error" {
		t.Errorf("got %+v", got)
	}
	s, a = serveActor(t, Options{})
	a.say("ABC", diesAtTheThirdToken)
	got := s.do("POST /v1/messages", body+`, "stream": true}`).body
	if checkInOrder(t, got, `"B"`, "event: error", "rank 1 died", "api_error"); strings.Contains(got, "message_stop") || strings.Contains(got, "message_delta") {
		t.Errorf("got %s", got)
	}
}
