package dialect

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"exoc/engine/chat"
)

const (
	system    = "system"
	user      = "user"
	assistant = "assistant"

	maxToolName = 256  // well within maxLook
	maxWaiting  = 4096 // calls that a result may have to look through
)

// A turn is a message, with the results of its calls.
type turn struct {
	role, name, content, reasoning string
	calls                          []*exchange
}

type exchange struct {
	chat.ToolCall
	result   string
	answered bool
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", chat.ErrInvalid, fmt.Sprintf(format, args...))
}

// readTurns checks the messages and pairs each result with its call, as templates go by position.
func readTurns(c chat.Conversation) ([]turn, error) {
	messages := c.Messages
	if n := len(messages); c.Continue {
		if n == 0 || messages[n-1].Role != assistant || len(messages[n-1].ToolCalls) > 0 {
			return nil, invalid("only a last message from the assistant, with no tool calls, can be continued")
		}
		if messages = messages[:n-1]; !utf8.ValidString(c.Messages[n-1].Content + c.Messages[n-1].Reasoning) {
			return nil, errNotUTF8
		}
	}
	if len(messages) == 0 {
		return nil, invalid("there is no message to answer; add one")
	}
	var turns []turn
	var waiting []*exchange // the calls since the assistant last had a result or a user's message
	byID := map[string]*exchange{}
	for i, m := range messages {
		if m.Role != assistant && (len(m.ToolCalls) > 0 || m.Reasoning != "") {
			return nil, invalid("message %d has tool calls or reasoning, which only the assistant can have", i+1)
		}
		t := turn{role: m.Role, name: m.Name, content: m.Content, reasoning: m.Reasoning}
		switch m.Role {
		case "developer":
			t.role = system
		case system, user:
		case assistant:
			if i > 0 && messages[i-1].Role != assistant {
				waiting = nil
			}
			for _, call := range m.ToolCalls {
				if call.Name == "" {
					return nil, invalid("message %d has a tool call with no name", i+1)
				}
				e := &exchange{ToolCall: call}
				t.calls, waiting, byID[call.ID] = append(t.calls, e), append(waiting, e), e
			}
			if len(waiting) > maxWaiting {
				return nil, invalid("after message %d, more than %d tool calls wait for their results; send fewer at a time", i+1, maxWaiting)
			}
		case "tool":
			e := byID[m.ToolCallID]
			if m.ToolCallID == "" || e == nil || e.answered {
				e = firstWaiting(waiting, m)
			}
			if e == nil {
				return nil, invalid("message %d is a tool's result, but no earlier call (id %.80q) waits for one; "+
					"keep the assistant's message with its tool calls", i+1, m.ToolCallID)
			}
			e.result, e.answered = m.Content, true
			for len(waiting) > 0 && waiting[0].answered {
				waiting = waiting[1:]
			}
			continue
		default:
			return nil, invalid("message %d has the role %.80q; use system, developer, user, assistant or tool", i+1, m.Role)
		}
		turns = append(turns, t)
	}
	return turns, nil
}

// firstWaiting finds the call for a result where ids are missing or repeated.
func firstWaiting(calls []*exchange, result chat.Message) *exchange {
	for _, e := range calls {
		sameID := e.ID == "" || cmp.Or(result.ToolCallID, e.ID) == e.ID
		if !e.answered && sameID && cmp.Or(result.Name, e.Name) == e.Name {
			return e
		}
	}
	return nil
}

var errNotUTF8 = invalid("it is not UTF-8 text; convert it first")

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// checkSettings checks all of c but its messages.
func checkSettings(c chat.Conversation) error {
	if c.Effort != "" && !slices.Contains(efforts, c.Effort) {
		return invalid("the reasoning effort %.80q is unknown; use one of %s", c.Effort, strings.Join(efforts, ", "))
	}
	if !absent(c.Variables) && !isObject(c.Variables) {
		return invalid("the template's variables must be a JSON object")
	}
	if variables := readSchema(c.Variables); len(variables.nodes) > 0 {
		for _, name := range []string{"messages", "tools", "add_generation_prompt"} {
			if _, set := variables.nodes[0][name]; set {
				return invalid("the template's variable %q comes from the request; do not set it", name)
			}
		}
	}
	seen := map[string]bool{}
	unwritable := func(r rune) bool { return unicode.IsControl(r) || strings.ContainsRune(`"\<>`, r) }
	for i, tool := range c.Tools {
		switch name := tool.Name; {
		case name == "" || len(name) > maxToolName || name != strings.TrimSpace(name) || strings.ContainsFunc(name, unwritable):
			return invalid("tool %d has the name %.80q; use up to %d letters, digits, '_' and '-'", i+1, name, maxToolName)
		case seen[name]:
			return invalid("two tools have the name %q", name)
		case !isObject(parametersOf(tool)):
			return invalid("the parameters of the tool %q must be a JSON Schema, as an object", name)
		}
		seen[tool.Name] = true
	}
	return nil
}

func parametersOf(tool chat.Tool) []byte {
	if absent(tool.Parameters) {
		return []byte(`{"type":"object","properties":{}}`)
	}
	return tool.Parameters
}

func absent(value []byte) bool {
	value = bytes.TrimSpace(value)
	return len(value) == 0 || string(value) == "null"
}

func isObject(value jsontext.Value) bool {
	return value.Kind() == '{' && value.IsValid(jsontext.AllowDuplicateNames(true))
}
