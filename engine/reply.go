package engine

import (
	"strings"

	"exoc/engine/dialect"
	"exoc/engine/draft"
)

// The reasons for which a reply ends.
const (
	FinishStop      = "stop"       // an end token or a stop string
	FinishLength    = "length"     // MaxTokens or the context
	FinishToolCalls = "tool_calls" // an end token, after calls
)

// Logprob is a token's log probability, before penalties and temperature.
type Logprob struct {
	Token   int32   `json:"token"`
	Logprob float32 `json:"logprob"`
}

// Event is news of a reply: more of its prompt has been read, a token was chosen, the text that was held back is final,
// or only that it still waits.
type Event struct {
	// Read is how many of the prompt's tokens are computed, and Cached how many of those were reused.
	Read, Cached int
	// Chosen is nil unless there is a new token. Its Logprob, and Top, are set if the request asked.
	Chosen *Logprob
	Top    []Logprob
	// Text is what the reply gains, as the model wrote it. Deltas is the same sorted into answer, reasoning and calls.
	Text   string
	Deltas []dialect.Delta
}

// Reply is what a request produced.
type Reply struct {
	// Text is all that the model wrote. Content, Reasoning and ToolCalls are its parts.
	Text         string     `json:"text"`
	Content      string     `json:"content"`
	Reasoning    string     `json:"reasoning,omitempty"`
	ToolCalls    []ToolCall `json:"tool_calls,omitempty"`
	PromptTokens []int32    `json:"prompt_tokens"`
	// Tokens has all that were sampled, an end token too. ReasoningTokens counts some of them.
	Tokens          []int32 `json:"tokens"`
	ReasoningTokens int     `json:"reasoning_tokens,omitempty"`
	FinishReason    string  `json:"finish_reason"`
	// StopString is the one that ended the reply, if one did.
	StopString string      `json:"stop_string,omitempty"`
	Logprobs   [][]Logprob `json:"logprobs"`
	Seed       uint64      `json:"seed"`
	// CachedTokens is how much of the prompt other requests had already computed.
	CachedTokens int `json:"cached_tokens"`
	// PrefillRate counts the rest of the prompt up to the first token, and DecodeRate the tokens after it.
	PrefillRate float64 `json:"prefill_tok_s"`
	DecodeRate  float64 `json:"decode_tok_s"`
	// Draft says how speculation went, unless it is off.
	Draft *draft.Tally `json:"draft,omitempty"`
	// Cache is set if the request asked to keep it. The caller must close it.
	Cache *PromptCache `json:"-"`
}

// composer builds a reply from its events, and fills in their deltas.
type composer struct {
	Reply
	parser                   *dialect.Parser // nil for a raw prompt
	text, content, reasoning strings.Builder
	arguments                [][]byte
}

func (c *composer) add(e *Event, last bool) {
	c.text.WriteString(e.Text)
	reasoned := c.parser != nil && c.parser.Reasoning()
	switch {
	case c.parser != nil && last:
		e.Deltas = c.parser.Flush(c.parser.Add(nil, e.Text))
	case c.parser != nil:
		e.Deltas = c.parser.Add(nil, e.Text)
	case e.Text != "":
		e.Deltas = []dialect.Delta{{Kind: dialect.Text, Text: e.Text}}
	}
	if c.CachedTokens = e.Cached; e.Chosen != nil {
		if c.Tokens = append(c.Tokens, e.Chosen.Token); reasoned || c.parser != nil && c.parser.Reasoning() {
			c.ReasoningTokens++
		}
	}
	if len(e.Top) > 0 {
		c.Logprobs = append(c.Logprobs, e.Top)
	}
	for _, d := range e.Deltas {
		switch d.Kind {
		case dialect.Text:
			c.content.WriteString(d.Text)
		case dialect.Reasoning:
			c.reasoning.WriteString(d.Text)
		case dialect.Call:
			c.ToolCalls, c.arguments = append(c.ToolCalls, ToolCall{ID: d.ID, Name: d.Name}), append(c.arguments, nil)
		case dialect.Arguments:
			c.arguments[d.Call] = append(c.arguments[d.Call], d.Text...)
		}
	}
}

func (c *composer) reply() Reply {
	c.Text, c.Content, c.Reasoning = c.text.String(), c.content.String(), c.reasoning.String()
	for i := range c.ToolCalls {
		c.ToolCalls[i].Arguments = string(c.arguments[i])
	}
	if c.FinishReason == FinishStop && c.StopString == "" && len(c.ToolCalls) > 0 {
		c.FinishReason = FinishToolCalls
	}
	return c.Reply
}
