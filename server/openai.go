package server

import (
	"encoding/json/jsontext"
	"net/http"
	"slices"
	"strconv"

	"exoc/engine"
)

var openAI = api{errorBody: func(f *failure) any { return object{"error": openAIError(f)} }}

func openAIError(f *failure) object {
	kind := "invalid_request_error"
	if f.status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if f.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return object{"message": f.message, "type": kind, "param": orNull(f.param), "code": orNull(f.code)}
}

var openAIRoutes = []route{
	{"POST /v1/chat/completions", &openAI, func(x *exchange) error { return answerChat(x, false) }},
	{"POST /ollama/v1/chat/completions", &openAI, func(x *exchange) error { return answerChat(x, false) }},
	{"POST /v1/completions", &openAI, answerCompletion},
	{"POST /v1/embeddings", &openAI, answerEmbeddings},
	{"GET /v1/models", &openAI, listModels},
	{"GET /models", &openAI, listModels},
	{"GET /v1/models/{name...}", &openAI, showModel},
}

// openAIOptions are the fields that chats and completions have in common.
type openAIOptions struct {
	engine.Settings
	Model         string             `json:"model"`
	N             *int               `json:"n"`
	MaxTokens     *int               `json:"max_tokens"`
	Stop          oneOrMany[string]  `json:"stop"`
	LogitBias     map[string]float32 `json:"logit_bias"`
	Format        *answerFormat      `json:"response_format"`
	IgnoreEOS     bool               `json:"ignore_eos"`
	Stream        bool               `json:"stream"`
	StreamOptions struct {
		Usage bool `json:"include_usage"`
	} `json:"stream_options"`
	User unused `json:"user"`
}

func (o *openAIOptions) query() (q query, err error) {
	q = query{model: o.Model, settings: o.Settings}
	q.Stop, q.Endless, q.Bias = stopStrings(o.Stop), o.IgnoreEOS, map[int32]float32{}
	for name, bias := range o.LogitBias {
		token, err := strconv.ParseInt(name, 10, 32)
		if err != nil || bias < -100 || bias > 100 {
			return q, invalid("logit_bias", "%.40q has the bias %v; a key is a token's number, and a bias is from -100 to 100", name, bias)
		}
		q.Bias[int32(token)] = bias
	}
	if q.MaxTokens, err = maxTokens("max_tokens", o.MaxTokens); err == nil {
		q.Rules.Schema, err = o.Format.schema("response_format")
	}
	return q, err
}

// answerFormat has its schema beside the type in responses, and one level down in chats.
type answerFormat struct {
	Type   string         `json:"type"`
	Schema jsontext.Value `json:"schema"`
	Nested *answerFormat  `json:"json_schema"`
}

// anyObject is the schema of JSON mode.
var anyObject = jsontext.Value(`{"type":"object"}`)

// schema returns nil for free text.
func (f *answerFormat) schema(param string) (jsontext.Value, error) {
	switch {
	case f == nil || f.Type == "text":
		return nil, nil
	case f.Type != "json_object" && f.Type != "json_schema":
		return nil, invalid(param+".type", "it is %.40q; use text, json_object or json_schema", f.Type)
	case f.Nested != nil && given(f.Nested.Schema):
		return f.Nested.Schema, nil
	case given(f.Schema):
		return f.Schema, nil
	case f.Type == "json_object":
		return anyObject, nil
	default:
		return nil, invalid(param, "the type json_schema needs a schema")
	}
}

// openAIUsage counts each prompt once, whatever its choices.
func openAIUsage(replies []engine.Reply, each int) object {
	var prompt, cached, generated, reasoning int
	for choices := range slices.Chunk(replies, each) {
		least := len(choices[0].PromptTokens)
		for _, r := range choices {
			least, generated, reasoning = min(least, r.CachedTokens), generated+len(r.Tokens), reasoning+r.ReasoningTokens
		}
		prompt, cached = prompt+len(choices[0].PromptTokens), cached+least
	}
	details, tally := object{"reasoning_tokens": reasoning}, tallyOf(replies...)
	if tally != nil {
		details["accepted_prediction_tokens"], details["rejected_prediction_tokens"] = tally.Accepted, tally.Drafted-tally.Accepted
	}
	return withDraft(object{
		"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated,
		"prompt_tokens_details": object{"cached_tokens": cached}, "completion_tokens_details": details,
	}, replies...)
}

// prompts is a text, a list of tokens, or a list of either.
type prompts []prompt

func (p *prompts) UnmarshalJSON(data []byte) error {
	var tokens []int32
	if decode(data, &tokens, "") == nil && len(tokens) > 0 {
		*p = prompts{{tokens: tokens}}
		return nil
	}
	return (*oneOrMany[prompt])(p).UnmarshalJSON(data)
}

func (p *prompt) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() == '[' {
		return decode(data, &p.tokens, "")
	}
	return decode(data, &p.text, "")
}
