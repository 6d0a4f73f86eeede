package server

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"

	"exoc/engine"
)

type responseRequest struct {
	engine.Settings
	Model         string                    `json:"model"`
	Instructions  string                    `json:"instructions"`
	Input         oneOrMany[jsontext.Value] `json:"input"`
	Previous      string                    `json:"previous_response_id"`
	Store         *bool                     `json:"store"`
	Stream        bool                      `json:"stream"`
	MaxTokens     *int                      `json:"max_output_tokens"`
	Include       []string                  `json:"include"`
	TopLogprobs   int                       `json:"top_logprobs"`
	Metadata      map[string]jsontext.Value `json:"metadata"`
	Tools         []jsontext.Value          `json:"tools"`
	ToolChoice    jsontext.Value            `json:"tool_choice"`
	ParallelCalls *bool                     `json:"parallel_tool_calls"`
	Reasoning     struct {
		Effort  string `json:"effort,omitempty"`
		Summary string `json:"summary,omitempty"`
		Context string `json:"context,omitempty"`
		Mode    string `json:"mode,omitempty"`
	} `json:"reasoning"`
	Text struct {
		Format    jsontext.Value `json:"format"`
		Verbosity string         `json:"verbosity"`
	} `json:"text"`

	// These three are exo's.
	Thinking *bool             `json:"enable_thinking"`
	Stop     oneOrMany[string] `json:"stop"`
	Messages []chatMessage     `json:"chat_template_messages"`

	Background        bool             `json:"background"`
	Conversation      jsontext.Value   `json:"conversation"`
	Prompt            jsontext.Value   `json:"prompt"`
	Moderation        jsontext.Value   `json:"moderation"`
	Image             jsontext.Value   `json:"image"`
	ContextManagement []jsontext.Value `json:"context_management"`
	Truncation        string           `json:"truncation"`

	HostedCalls    unused `json:"max_tool_calls"`
	StreamOptions  unused `json:"stream_options"`
	ClientMetadata unused `json:"client_metadata"`
	User           unused `json:"user"`
	Safety         unused `json:"safety_identifier"`
	Tier           unused `json:"service_tier"`
	CacheKey       unused `json:"prompt_cache_key"`
	CacheRetention unused `json:"prompt_cache_retention"`
	CacheOptions   unused `json:"prompt_cache_options"`
}

const (
	includeLogprobs  = "message.output_text.logprobs"
	includeReasoning = "reasoning.encrypted_content"
)

// includable has, after the two that add something, those about tools and images that no response here has.
var includable = []string{
	includeLogprobs, includeReasoning, "file_search_call.results", "web_search_call.results", "web_search_call.action.sources",
	"message.input_image.image_url", "computer_call_output.output.image_url", "code_interpreter_call.outputs",
}

func (r *responseRequest) stored() bool   { return r.Store == nil || *r.Store }
func (r *responseRequest) parallel() bool { return r.ParallelCalls == nil || *r.ParallelCalls }
func (r *responseRequest) scored() bool {
	return r.TopLogprobs != 0 || slices.Contains(r.Include, includeLogprobs)
}

// check refuses what the server cannot do.
func (r *responseRequest) check() error {
	switch unknown := slices.IndexFunc(r.Include, func(name string) bool { return !slices.Contains(includable, name) }); {
	case unknown >= 0:
		return invalid("include", "%.60q is unknown; leave it out", r.Include[unknown])
	case r.Background:
		return invalid("background", "a response ends with its connection; use stream for a long one")
	case given(r.Conversation):
		return invalid("conversation", "the server keeps no conversations; use previous_response_id")
	case given(r.Prompt):
		return invalid("prompt", "the server keeps no prompts; use instructions")
	case given(r.Moderation):
		return invalid("moderation", "the server does none; leave it out")
	case given(r.Image):
		return invalid("image", "this model writes only text; leave it out")
	case len(r.ContextManagement) > 0:
		return invalid("context_management", "the server does not shorten conversations; do so in the client")
	case r.Truncation != "" && r.Truncation != "disabled":
		return invalid("truncation", "the server does not shorten conversations; use disabled")
	case r.Reasoning.Mode != "" && r.Reasoning.Mode != "standard":
		return invalid("reasoning.mode", "it is %.40q; there is only standard", r.Reasoning.Mode)
	case len(r.Messages) > 0 && (r.Previous != "" || r.Store != nil && *r.Store):
		return invalid("chat_template_messages", "they cannot be stored or follow a response; use input")
	}
	return nil
}

func (r *responseRequest) query(c *responseConversation) (q query, err error) {
	if err := r.check(); err != nil {
		return q, err
	}
	var format *answerFormat
	if given(r.Text.Format) {
		if err := decode(r.Text.Format, &format, "text.format"); err != nil {
			return q, err
		}
	}
	if r.Text.Verbosity != "" || r.Reasoning.Context != "" {
		c.warn("text.verbosity and reasoning.context have no effect; the model and its template decide")
	}
	q = query{model: r.Model, settings: r.Settings}
	q.Stop, q.Score, q.Logprobs = stopStrings(r.Stop), r.scored(), r.TopLogprobs
	q.Rules.Single, c.effort = !r.parallel(), r.Reasoning.Effort
	var errs [3]error
	q.MaxTokens, errs[0] = maxTokens("max_output_tokens", r.MaxTokens)
	q.Rules.Schema, errs[1] = format.schema("text.format")
	_, errs[2] = c.addTools("tools", r.Tools)
	if err := cmp.Or(errs[0], errs[1], errs[2], r.setMessages(&q, c)); err != nil {
		return q, err
	}
	err = cmp.Or(c.choose(&q, r.ToolChoice), q.setEffort("reasoning.effort", c.effort, r.Thinking))
	return q, err
}

func (r *responseRequest) setMessages(q *query, c *responseConversation) error {
	for i, m := range r.Messages {
		message, err := m.message(fmt.Sprint("chat_template_messages.", i))
		if err != nil {
			return err
		}
		q.Messages = append(q.Messages, message)
	}
	if q.Messages != nil { // as in exo, they stand for the instructions and the input
		q.Continue, r.Store = engine.EndsInAnswer(q.Messages), new(false)
		return nil
	}
	c.say("system", r.Instructions)
	if err := c.read(r.Previous, r.Input); err != nil {
		return err
	} else if q.Messages = c.messages(); q.Messages == nil {
		return invalid("input", "there is none; give a text or a list of items")
	}
	q.Continue = c.unfinished && engine.EndsInAnswer(q.Messages)
	return nil
}
