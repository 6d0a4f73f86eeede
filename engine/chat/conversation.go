package chat

import (
	"encoding/json"
	"errors"
)

// ErrInvalid marks a conversation that its sender must correct.
var ErrInvalid = errors.New("invalid conversation")

// Conversation is all that a prompt is made from.
type Conversation struct {
	Messages  []Message
	Tools     []Tool
	Thinking  *bool           // nil leaves it to Effort, and then to the template
	Effort    string          // such as low, medium or high; "none" turns thinking off
	Variables json.RawMessage // more variables for the template, as an object
	Format    json.RawMessage // the JSON Schema of the answer, for a template that shows it
	Continue  bool            // go on with the last message, which is the assistant's
}

// Message is one turn of a conversation. Its Role is system, developer, user, assistant or tool.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"` // of the assistant
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`        // of the assistant
	ToolCallID string     `json:"tool_call_id,omitempty"`      // the call that a tool answers
	Name       string     `json:"name,omitempty"`              // of the tool or the speaker
}

// ToolCall is the assistant's request to run a tool.
type ToolCall struct {
	ID        string `json:"id,omitempty"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // JSON text
}

// Tool is a function that the assistant may call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"` // the JSON Schema of the arguments
	Strict      bool            `json:"strict,omitempty"`     // arguments must match Parameters
}
