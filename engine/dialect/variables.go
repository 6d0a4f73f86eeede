package dialect

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"

	"exoc/engine/chat"
)

// These are the shapes that templates read. Absent keys matter, since templates test for them.
type (
	message struct {
		Role    string `json:"role"`
		Content any    `json:"content"`
		// Templates differ in the name for reasoning.
		ReasoningContent string    `json:"reasoning_content,omitempty"`
		Reasoning        string    `json:"reasoning,omitempty"`
		Thinking         string    `json:"thinking,omitempty"`
		ToolCalls        []wrapped `json:"tool_calls,omitempty"`
		ToolCallID       string    `json:"tool_call_id,omitempty"`
		Name             string    `json:"name,omitempty"`
	}
	wrapped struct {
		ID       string `json:"id,omitempty"`
		Type     string `json:"type"`
		Function any    `json:"function"`
	}
	calledFunction struct {
		Name      string `json:"name"`
		Arguments any    `json:"arguments"`
	}
	offeredFunction struct {
		Name        string         `json:"name"`
		Description string         `json:"description"`
		Parameters  jsontext.Value `json:"parameters"`
	}
)

func (d *Dialect) variables(s script) ([]byte, error) {
	variables := map[string]any{"messages": d.messages(s), "tools": nil, "documents": nil, "add_generation_prompt": true}
	if len(s.tools) > 0 {
		tools := make([]wrapped, len(s.tools))
		for i, tool := range s.tools {
			tools[i] = describe(tool)
		}
		variables["tools"] = tools
	}
	if format := s.settings.Format; isObject(format) && d.mentions(dsmlSign) { // others mean other things by the name
		variables["response_format"] = format
	}
	if on := thinking(s.settings); on != nil {
		variables["enable_thinking"], variables["thinking"] = *on, *on
		if d.mentions("thinking_mode", `"disabled"`) {
			variables["thinking_mode"] = map[bool]string{true: "enabled", false: "disabled"}[*on]
		}
		if effort := d.effort(*on, s.settings.Effort); effort != "" {
			variables["reasoning_effort"] = effort
		}
	}
	text, err := json.Marshal(variables, jsontext.AllowDuplicateNames(true))
	if err != nil { // raw values are checked already
		return nil, errNotUTF8
	}
	if !absent(s.settings.Variables) {
		text = withMembers(text, s.settings.Variables)
	}
	return text, nil
}

// effort gives the nearest level that the template knows.
func (d *Dialect) effort(on bool, effort string) string {
	if !on {
		effort = "none"
	} else if effort == "none" {
		effort = ""
	}
	var nearest map[string]string
	switch {
	case d.thought.answer != "":
		nearest = map[string]string{"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
	case d.mentions("'no_think'"):
		nearest = map[string]string{"none": "no_think", "minimal": "low", "": "high", "medium": "high", "xhigh": "high", "max": "high"}
	case d.mentions(dsmlSign):
		nearest = map[string]string{"medium": "high", "xhigh": "high"} // as DeepSeek's own API has it
	case d.mentions("reasoning_effort == 'high' else 'max'"): // GLM-5.2
		nearest = map[string]string{"minimal": "high", "low": "high", "medium": "high"}
	}
	return cmp.Or(nearest[effort], effort)
}

func (d *Dialect) messages(s script) (messages []message) {
	count := 0
	for _, t := range s.turns {
		m := message{Role: t.role, Content: t.content, Name: t.name}
		if t.reasoning != "" {
			d.addReasoning(&m, t)
		}
		var results []message
		for _, e := range t.calls {
			id := d.form().callID(e.ToolCall, count)
			count++
			function := calledFunction{e.Name, argumentsOf(e.ToolCall)}
			if s.textArguments {
				function.Arguments = spaced(function.Arguments)
			}
			m.ToolCalls = append(m.ToolCalls, wrapped{id, "function", function})
			if e.answered {
				results = append(results, message{Role: "tool", Content: e.result, ToolCallID: id, Name: e.Name})
			}
		}
		messages = append(append(messages, m), results...)
	}
	return messages
}

func (d *Dialect) addReasoning(m *message, t turn) {
	if d.thought.open == "[THINK]" && d.mentions("['thinking']") {
		m.Content = []map[string]string{{"type": "thinking", "thinking": t.reasoning}, {"type": "text", "text": t.content}}
		return
	}
	m.ReasoningContent = t.reasoning
	if d.mentions(".thinking") || d.mentions("'thinking'") {
		m.Thinking = t.reasoning
	}
	if !d.mentions("reasoning_content") {
		m.Reasoning = t.reasoning
	}
}

// callID gives the count-th call an id of the form that the model knows, since it copies what it sees.
func (f *form) callID(call chat.ToolCall, count int) string {
	switch f.ids {
	case countedID:
		return countedCallID(call.Name, count)
	case nineLetter:
		return fmt.Sprintf("c%08d", count)
	}
	return cmp.Or(call.ID, fmt.Sprint("call_", count))
}

func describe(tool chat.Tool) wrapped {
	return wrapped{Type: "function", Function: offeredFunction{tool.Name, tool.Description, parametersOf(tool)}}
}

// argumentsOf returns an object, even for arguments that a model once got wrong.
func argumentsOf(call chat.ToolCall) jsontext.Value {
	switch arguments := jsontext.Value(call.Arguments); {
	case absent(arguments):
		return jsontext.Value("{}")
	case isObject(arguments):
		return arguments
	}
	return jsontext.Value(`{"arguments":` + quoted(strings.ToValidUTF8(call.Arguments, "\uFFFD")) + "}")
}
