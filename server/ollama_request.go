package server

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"exoc/engine"
)

// ollamaRequest has the fields of every request that uses a model.
type ollamaRequest struct {
	Model   string        `json:"model"`
	Unload  ollamaUnload  `json:"keep_alive"`
	Options ollamaOptions `json:"options"`
}

// load is useModel, and then unloads the model after the reply if the request says so.
func (r *ollamaRequest) load(x *exchange) error {
	r.Options.warn(x)
	err := x.useModel(r.Model)
	if err == nil && r.Unload {
		x.cleanUp = append(x.cleanUp, func() { _ = x.unloadOnRequest(x.modelName) }) // its reply has gone
	}
	return err
}

// unloadOnRequest leaves a model that others are using.
func (x *exchange) unloadOnRequest(name string) error {
	e, err := x.findModel(name)
	if err != nil {
		return err
	}
	return x.server.Models.unload(context.WithoutCancel(x.ctx), e, "a request's keep_alive is 0")
}

// ollamaTextRequest has those of both chat and generate.
type ollamaTextRequest struct {
	ollamaRequest
	Stream      *bool        `json:"stream"`
	Format      ollamaFormat `json:"format"`
	Think       ollamaThink  `json:"think"`
	Logprobs    bool         `json:"logprobs"`
	TopLogprobs int          `json:"top_logprobs"`

	// A prompt that is too long gets an error, and is never cut.
	Truncate unused `json:"truncate"`
	Shift    unused `json:"shift"`
}

func (r *ollamaTextRequest) query() (query, error) {
	q := r.Options.query()
	q.model, q.Rules.Schema, q.Score, q.Logprobs = r.Model, r.Format.schema, r.Logprobs, r.TopLogprobs
	if r.TopLogprobs != 0 && !r.Logprobs {
		return q, invalid("top_logprobs", "it needs logprobs to be true")
	}
	err := q.setEffort("think", r.Think.level, r.Think.on)
	return q, err
}

type ollamaChatRequest struct {
	ollamaTextRequest
	Messages []struct {
		chatMessage
		Thinking string           `json:"thinking"`
		ToolName string           `json:"tool_name"`
		Images   []jsontext.Value `json:"images"`
	} `json:"messages"`
	Tools []openAITool `json:"tools"`
}

func (r *ollamaChatRequest) query() (query, error) {
	q, err := r.ollamaTextRequest.query()
	if err != nil {
		return q, err
	}
	for i, m := range r.Messages {
		param := fmt.Sprint("messages.", i)
		if len(m.Images) > 0 {
			return q, onlyText(param+".images", "image")
		}
		m.Role, m.Reasoning, m.Name = strings.ToLower(m.Role), cmp.Or(m.Thinking, m.Reasoning), cmp.Or(m.ToolName, m.Name)
		message, err := m.message(param)
		if err != nil {
			return q, err
		}
		q.Messages = append(q.Messages, message)
	}
	q.Continue = q.Messages != nil && engine.EndsInAnswer(q.Messages)
	q.Tools, err = functionTools(r.Tools)
	return q, err
}

type ollamaGenerateRequest struct {
	ollamaTextRequest
	Prompt   string           `json:"prompt"`
	System   string           `json:"system"`
	Raw      bool             `json:"raw"`
	Suffix   string           `json:"suffix"`
	Template string           `json:"template"`
	Context  []int32          `json:"context"`
	Images   []jsontext.Value `json:"images"`
}

func (r *ollamaGenerateRequest) query() (query, error) {
	q, err := r.ollamaTextRequest.query()
	switch {
	case err != nil:
		return q, err
	case len(r.Images) > 0:
		return q, onlyText("images", "image")
	case r.Suffix != "":
		return q, invalid("suffix", "it is not supported; set raw, and write the model's own fill-in markers in the prompt")
	case r.Template != "":
		return q, invalid("template", "it is not supported; set raw, and write the whole prompt")
	case len(r.Context) > 0:
		return q, invalid("context", "it is not supported; send the whole conversation to /api/chat, which reuses what it has read")
	case r.Raw && r.System != "":
		return q, invalid("system", "a raw prompt has none; write it in the prompt")
	case r.Raw && q.Thinking != nil && *q.Thinking:
		return q, invalid("think", "a raw prompt's reply is not parsed; leave out think or raw")
	case r.Raw || r.Prompt == "":
		q.Raw, q.Thinking = r.Prompt, nil
		return q, nil
	case r.System != "":
		q.Messages = []engine.Message{{Role: "system", Content: r.System}}
	}
	q.Messages = append(q.Messages, engine.Message{Role: "user", Content: r.Prompt})
	return q, nil
}

// fitOllama applies what depends on the model: one that can think does so unless told not to, and one
// with no template continues a lone message.
func (q *query) fitOllama(model *engine.Model) error {
	switch {
	case q.Thinking != nil && *q.Thinking && !model.Dialect.Thinks():
		return invalid("think", "%.200q does not support thinking; leave it out", q.model)
	case model.Template.Source() == "" && len(q.Messages) == 1 && q.Messages[0].Role == "user" && q.Tools == nil:
		q.Raw, q.Messages, q.Thinking = q.Messages[0].Content, nil, nil
	case q.Messages != nil && model.Dialect.Thinks():
		q.Thinking = cmp.Or(q.Thinking, new(true))
	}
	return nil
}
