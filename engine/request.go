package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"exoc/engine/chat"
	"exoc/engine/dialect"
	"exoc/engine/grammar"
	"exoc/engine/op"
)

type (
	// Message is one turn of a conversation.
	Message = chat.Message
	// Tool is a function that the model may call.
	Tool = chat.Tool
	// ToolCall is the model's request for one.
	ToolCall = chat.ToolCall
	// Rules say what form a reply must take: which tools it calls, and the JSON Schema of its answer.
	Rules = dialect.Rules
	// Sampling says how to choose each token.
	Sampling = op.Sampling
)

// Limits on a Request.
const (
	MaxStops     = 256
	MaxStopBytes = 4096
)

var errNoHead = errors.New("this model has no head, so it only makes embeddings; use another for text")

// TooLongError is a prompt that does not fit the context. It wraps ErrTooLong.
type TooLongError struct {
	// Tokens is the prompt's length, or if Partial that of its start.
	Tokens, Context int
	Partial         bool

	start []int32
}

// ErrTooLong marks a TooLongError.
var ErrTooLong = errors.New("the prompt is too long")

func (e *TooLongError) Unwrap() error { return ErrTooLong }

func (e *TooLongError) Error() string {
	if e.Partial {
		return fmt.Sprintf("%v: just its first %d tokens overfill a context of %d; shorten it", ErrTooLong, e.Tokens, e.Context)
	}
	return fmt.Sprintf("%v: its %d tokens leave no room for a reply in a context of %d; shorten it, or raise the context if the model has more",
		ErrTooLong, e.Tokens, e.Context)
}

// Request asks for one reply, to one of Messages, Raw and Tokens.
type Request struct {
	// Messages go through the model's chat template, with the five fields after them.
	Messages []Message
	Tools    []Tool
	// Thinking turns reasoning on or off, and Effort is such as "low", where the template has such settings.
	Thinking *bool
	Effort   string
	// Variables is a JSON object of more variables for the template.
	Variables json.RawMessage
	// Continue goes on with the last message, which is the assistant's.
	Continue bool

	// Raw is continued as it is, and so are Tokens.
	Raw    string
	Tokens []int32

	// Rules are enforced token by token. Without Messages only the Schema applies.
	Rules Rules
	// MaxTokens bounds the reply. With 0 only the context does.
	MaxTokens int
	// Sampling is the model's DefaultSampling if nil.
	Sampling *Sampling
	// Bias is added to the logits of up to op.MaxBiases tokens.
	Bias map[int32]float32
	// Stop strings end the reply, and are left out of it.
	Stop []string
	// Endless bans the end tokens, for benchmarks.
	Endless bool
	// Logprobs asks for this many of the likeliest tokens at each step, and Score for the chosen token's even with none.
	Logprobs int
	Score    bool

	// After puts the tokens of an earlier reply and its prompt before Raw or Tokens.
	After *PromptCache
	// Keep asks for the reply's Cache.
	Keep bool
	// Fresh computes the whole prompt, whatever is cached.
	Fresh bool
	// Plain turns speculation off for this reply.
	Plain bool

	// Stream, if set, gets the reply's text as it comes, in whole characters. Watch gets each Event.
	// Both run in the caller's goroutine, and hold up no other request. An error ends the reply.
	Stream func(text string) error
	Watch  func(Event) error
}

// EndsInAnswer reports whether the last message is one that the model could go on with.
func EndsInAnswer(messages []Message) bool {
	last := messages[len(messages)-1]
	return last.Role == "assistant" && last.Content != "" && last.ToolCalls == nil
}

func (r *Request) conversation() chat.Conversation {
	return chat.Conversation{
		Messages: r.Messages, Tools: r.Tools, Thinking: r.Thinking, Effort: r.Effort, Variables: r.Variables, Continue: r.Continue, Format: r.Rules.Schema,
	}
}

func (r *Request) check() error {
	switch chats := r.Messages != nil; {
	case chats && (r.Raw != "" || r.Tokens != nil) || r.Raw != "" && r.Tokens != nil:
		return errors.New("a request has both messages and a raw prompt, or both a text and tokens; give one")
	case chats && r.After != nil:
		return errors.New("a request has both messages and a cache to follow; give the whole conversation, which reuses the cache by itself")
	case !chats && (r.Tools != nil || r.Thinking != nil || r.Effort != "" || r.Variables != nil || r.Continue || r.Rules.Choice != ""):
		return errors.New("tools, reasoning and template variables need messages, not a raw prompt")
	case r.MaxTokens < 0 || r.Logprobs < 0:
		return fmt.Errorf("max tokens is %d and logprobs is %d; neither can be negative", r.MaxTokens, r.Logprobs)
	case slices.Contains(r.Stop, ""):
		return errors.New("a stop string is empty; leave it out")
	case len(r.Stop) > MaxStops || slices.ContainsFunc(r.Stop, func(s string) bool { return len(s) > MaxStopBytes }):
		return fmt.Errorf("there may be %d stop strings of up to %d bytes each; use fewer or shorter ones", MaxStops, MaxStopBytes)
	}
	return r.Sampling.Check()
}

// Prepared is a checked request, ready for any number of replies.
type Prepared struct {
	// Tokens is the prompt.
	Tokens []int32

	model   *Model
	request Request
	prompt  string // as the template wrote it
	task    Task
}

// Prepare does all that can find fault with a request.
func (m *Model) Prepare(ctx context.Context, r Request) (_ *Prepared, err error) {
	if r.Sampling == nil {
		r.Sampling = new(m.DefaultSampling())
	}
	if m.EmbedsOnly {
		return nil, errNoHead
	} else if r.Keep && m.batch == nil {
		return nil, errElsewhere
	} else if err := r.check(); err != nil {
		return nil, err
	}
	p := &Prepared{model: m, request: r}
	if p.prompt, p.Tokens, err = m.prompt(ctx, &r, m.Context()); err != nil {
		return nil, err
	}
	if err := m.checkPrompt(p.Tokens, 1); err != nil {
		return nil, err
	}
	p.task = Task{
		Prompt: p.Tokens, Sampling: *r.Sampling, Stop: r.Stop, MaxTokens: r.MaxTokens, Report: -1,
		Specials: r.Messages == nil || r.Continue, Fresh: r.Fresh, Plain: r.Plain,
	}
	if r.Score || r.Logprobs > 0 {
		p.task.Report = int32(min(r.Logprobs, m.sampled))
	}
	if p.task.Biases, err = m.biases(&r); err != nil {
		return nil, err
	}
	c := &Constraint{Rules: r.Rules, Prompt: p.prompt}
	if r.Messages != nil {
		c.Conversation = new(r.conversation())
	}
	if p.task.grammar, err = m.compile(c); p.task.grammar != nil {
		p.task.Constraint = c
	}
	return p, err
}

// CountTokens returns the length of a request's prompt, even if that is beyond the context.
func (m *Model) CountTokens(ctx context.Context, r Request) (int, error) {
	const longest = 1 << 22
	_, tokens, err := m.prompt(ctx, &r, longest)
	return len(tokens), err
}

func (m *Model) prompt(ctx context.Context, r *Request, context int) (text string, tokens []int32, err error) {
	switch {
	case r.Messages != nil: // a template writes its own first token
		if text, err = m.Dialect.Prompt(ctx, m.Template, r.conversation()); err == nil {
			tokens, err = m.encode(text, nil, context)
		}
	case r.Tokens != nil:
		tokens = slices.Clone(r.Tokens)
	case r.After != nil:
		tokens, err = m.encode(r.Raw, nil, context)
	default:
		tokens, err = m.encode(r.Raw, m.Tokenizer.Prefix(), context)
	}
	if r.After != nil {
		tokens = slices.Concat(r.After.tokens, tokens)
	}
	return text, tokens, err
}

// encode puts a prefix before a text that does not start with it.
func (m *Model) encode(text string, prefix []int32, context int) ([]int32, error) {
	// A huge text takes seconds to encode. Its start shows if it is hopeless, whatever the cut does to a few tokens.
	if enough := max(16*context, 1<<20); len(text) > enough {
		if start, _ := m.Tokenizer.Encode(strings.ToValidUTF8(text[:enough], "")); len(start) > 2*context {
			return nil, &TooLongError{len(start), context, true, start}
		}
	}
	tokens, err := m.Tokenizer.Encode(text)
	if len(prefix) == 0 || len(tokens) == 0 || tokens[0] != prefix[0] {
		tokens = slices.Concat(prefix, tokens)
	}
	return tokens, err
}

// checkPrompt wants room for some more tokens.
func (m *Model) checkPrompt(tokens []int32, room int) error {
	if len(tokens) == 0 {
		return errors.New("the prompt is empty; give some text")
	} else if len(tokens)+room > m.Context() {
		return &TooLongError{Tokens: len(tokens), Context: m.Context()}
	}
	return checkTokens(tokens, m.sampled)
}

func (m *Model) biases(r *Request) (all []op.Candidate, err error) {
	biases := maps.Collect(maps.All(r.Bias))
	for _, end := range m.EndTokens {
		if r.Endless && int(end) < m.sampled {
			biases[end] = op.Ban
		}
	}
	if len(biases) > op.MaxBiases {
		return nil, fmt.Errorf("%d tokens have a bias; at most %d may", len(biases), op.MaxBiases)
	}
	for _, token := range slices.Sorted(maps.Keys(biases)) {
		bias := biases[token]
		if token < 0 || int(token) >= m.sampled || !(bias >= op.Ban && bias <= -op.Ban) {
			return nil, fmt.Errorf("token %d has the bias %v; tokens are from 0 to %d, and a bias is within ±%.0e", token, bias, m.sampled-1, -op.Ban)
		}
		all = append(all, op.Candidate{Token: token, Logit: bias})
	}
	return all, nil
}

// compile returns nil if the reply is free.
func (m *Model) compile(c *Constraint) (*grammar.Grammar, error) {
	if c.Conversation == nil && c.Rules.Schema == nil {
		return nil, nil
	} else if c.Conversation == nil {
		schema, err := grammar.ParseSchema(c.Rules.Schema)
		if err != nil {
			return nil, err
		}
		return m.vocabulary().Compile(schema.JSON())
	}
	rule, constrained, err := m.Dialect.Grammar(c.Prompt, *c.Conversation, c.Rules)
	if err != nil || !constrained {
		return nil, err
	}
	return m.vocabulary().Compile(rule)
}
