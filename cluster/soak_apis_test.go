//go:build netns && linux

package cluster

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"exoc/engine"
)

type object = map[string]any

// api is a route that gives text, as its vendor describes it.
type api struct {
	path string
	// raw ones take a prompt for messages, and have no tools. Only those with a choice can be made to call one.
	raw, choice bool
	body        func(engine.Request) object
	// reasons spell an end token, a stop string, the limit and a call.
	reasons         [4]string
	whole, streamed places
	// last is in the last line of a stream that has ended well.
	last string
}

// places say where the parts of a reply are: paths with a space between them, in which * is any element or field.
// In a stream they start with the event's name, if it has one.
type places struct{ text, call, reason, tokens, logprobs string }

var (
	completionPlaces = places{"choices/*/text", "", "choices/*/finish_reason", "usage/total_tokens", "choices/*/logprobs/token_logprobs/*"}
	ollamaPlaces     = places{"message/content response", "message/tool_calls/*/function/name message/tool_calls/*/function/arguments", "done_reason",
		"prompt_eval_count eval_count", "logprobs/*/logprob"}
	openAIReasons, ollamaReasons = [4]string{"stop", "stop", "length", "tool_calls"}, [4]string{"stop", "stop", "length", "stop"}
)

func chatPlaces(said string) places {
	function := said + "/tool_calls/*/function"
	return places{said + "/content", function + "/name " + function + "/arguments", "choices/*/finish_reason", "usage/total_tokens", "choices/*/logprobs/content/*/logprob"}
}

var apis = []api{{
	path: "/v1/completions", raw: true, reasons: openAIReasons, whole: completionPlaces, streamed: completionPlaces, last: "[DONE]",
	body: func(r engine.Request) object {
		return sampled(r, object{"prompt": r.Raw, "max_tokens": r.MaxTokens, "stop": r.Stop, "logprobs": when(r.Score, r.Logprobs), "response_format": format(r)})
	},
}, {
	path: "/v1/chat/completions", choice: true, reasons: openAIReasons, whole: chatPlaces("choices/*/message"), streamed: chatPlaces("choices/*/delta"), last: "[DONE]",
	body: func(r engine.Request) object {
		return sampled(r, object{
			"messages": turns(r.Messages), "max_tokens": r.MaxTokens, "stop": r.Stop, "logprobs": r.Score, "top_logprobs": r.Logprobs, "response_format": format(r),
			"tools": when(r.Tools != nil, []object{{"type": "function", "function": function(r, "parameters")}}), "tool_choice": when(r.Tools != nil, "required"),
			"parallel_tool_calls": when(r.Tools != nil, false),
		})
	},
}, {
	path: "/v1/responses", choice: true, reasons: [4]string{"completed", "completed", "incomplete", "completed"}, last: `"total_tokens"`,
	whole: places{"output/*/content/*/text", "output/*/name output/*/arguments", "status", "usage/total_tokens", ""},
	streamed: places{"response.output_text.delta/delta", "response.output_item.added/item/name response.function_call_arguments.delta/delta",
		"response.completed/response/status response.incomplete/response/status", "*/response/usage/total_tokens", ""},
	body: func(r engine.Request) object {
		return sampled(r, object{
			"input": turns(r.Messages), "max_output_tokens": r.MaxTokens, "stop": r.Stop, "text": object{"format": format(r)},
			"tools": when(r.Tools != nil, []object{function(r, "parameters")}), "tool_choice": when(r.Tools != nil, "required"), "parallel_tool_calls": when(r.Tools != nil, false),
			"store": false, // stored ones are meant to take memory, for a day
		})
	},
}, {
	path: "/v1/messages", choice: true, reasons: [4]string{"end_turn", "stop_sequence", "max_tokens", "tool_use"}, last: "message_stop",
	whole: places{"content/*/text", "content/*/name content/*/input", "stop_reason", "usage/input_tokens usage/cache_read_input_tokens usage/output_tokens", ""},
	streamed: places{"*/delta/text", "*/content_block/name */delta/partial_json", "*/delta/stop_reason",
		"*/usage/input_tokens */usage/cache_read_input_tokens */usage/output_tokens", ""},
	body: func(r engine.Request) object {
		return sampled(r, object{
			"system": r.Messages[0].Content, "messages": turns(r.Messages[1:]), "max_tokens": r.MaxTokens, "stop_sequences": r.Stop, "output_config": object{"format": format(r)},
			"tools": when(r.Tools != nil, []object{function(r, "input_schema")}), "tool_choice": when(r.Tools != nil, object{"type": "any", "disable_parallel_tool_use": true}),
		})
	},
}, {
	path: "/api/chat", reasons: ollamaReasons, whole: ollamaPlaces, streamed: ollamaPlaces, last: `"done":true`,
	body: func(r engine.Request) object { return ollama(r, object{"messages": turns(r.Messages)}) },
}, {
	path: "/api/generate", raw: true, reasons: ollamaReasons, whole: ollamaPlaces, streamed: ollamaPlaces, last: `"done":true`,
	body: func(r engine.Request) object { return ollama(r, object{"prompt": r.Raw, "raw": true}) },
}}

func when(wanted bool, value any) any {
	if !wanted {
		return nil
	}
	return value
}

func sampled(r engine.Request, o object) object {
	s := r.Sampling
	maps.Copy(o, object{"seed": s.Seed, "temperature": s.Temperature, "top_k": s.TopK, "top_p": when(s.TopP > 0, s.TopP), "frequency_penalty": s.FrequencyPenalty})
	return o
}

func ollama(r engine.Request, o object) object {
	o["options"], o["logprobs"], o["top_logprobs"] = sampled(r, object{"num_predict": r.MaxTokens, "stop": r.Stop}), r.Score, r.Logprobs
	o["format"] = when(r.Rules.Schema != nil, r.Rules.Schema)
	return o
}

func turns(messages []engine.Message) (all []object) {
	for _, m := range messages {
		all = append(all, object{"role": m.Role, "content": m.Content})
	}
	return all
}

func format(r engine.Request) any {
	return when(r.Rules.Schema != nil, object{"type": "json_schema", "schema": r.Rules.Schema})
}

func function(r engine.Request, schema string) object {
	for _, t := range r.Tools {
		return object{"type": when(schema == "parameters", "function"), "name": t.Name, schema: t.Parameters}
	}
	return nil
}

// at returns what some paths lead to, but for nulls.
func at(value any, paths string) (found []any) {
	for path := range strings.FieldsSeq(paths) {
		name, rest, deeper := strings.Cut(path, "/")
		fields, _ := value.(object)
		next, isList := value.([]any)
		if !isList && name == "*" {
			next = slices.Collect(maps.Values(fields))
		} else if !isList {
			next = []any{fields[name]}
		}
		for _, v := range next {
			if deeper {
				found = append(found, at(v, rest)...)
			} else if v != nil {
				found = append(found, v)
			}
		}
	}
	return found
}

func numbersAt(value any, paths string) (all []float32) {
	for _, v := range at(value, paths) {
		all = append(all, float32(v.(float64)))
	}
	return all
}

func textAt(value any, paths string) (text string) {
	for _, v := range at(value, paths) {
		if s, ok := v.(string); ok {
			text += s
		} else {
			text += string(must(json.Marshal(v)))
		}
	}
	return text
}

// answer is a reply in no API's terms.
type answer struct {
	// Call is a tool's name, and then its arguments.
	Text, Call, Reason string
	// Tokens counts the prompt's too.
	Tokens   int
	Logprobs []float32
}

// add takes a whole reply, or an event of a stream.
func (a *answer) add(value any, p places) error {
	a.Text, a.Call, a.Reason = a.Text+textAt(value, p.text), a.Call+textAt(value, p.call), a.Reason+textAt(value, p.reason)
	a.Logprobs = append(a.Logprobs, numbersAt(value, p.logprobs)...)
	for _, count := range numbersAt(value, p.tokens) {
		a.Tokens += int(count)
	}
	if complaint := textAt(value, "error"); complaint != "" {
		return fmt.Errorf("it ends with the error %s", complaint)
	}
	return nil
}

// answerTo returns what an API should make of a reply.
func (a api) answerTo(r engine.Request, reply engine.Reply, logprobs []float32) answer {
	want := answer{Text: reply.Content, Reason: a.reasons[0], Tokens: len(reply.PromptTokens) + len(reply.Tokens)}
	for i, holds := range []bool{reply.StopString != "", reply.FinishReason == engine.FinishLength, reply.FinishReason == engine.FinishToolCalls} {
		if holds {
			want.Reason = a.reasons[i+1]
		}
	}
	for _, call := range reply.ToolCalls {
		want.Call += call.Name + call.Arguments
	}
	if r.Score {
		want.Logprobs = logprobs
	}
	return want
}
