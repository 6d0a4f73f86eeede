package server

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"time"

	"exoc/engine"
	"exoc/engine/dialect"
)

func answerOllamaChat(x *exchange) error {
	var r ollamaChatRequest
	if err := x.read(&r); err != nil {
		return err
	}
	q, err := r.query()
	if err != nil {
		return err
	}
	return ollamaReply{x, &r.ollamaTextRequest, true}.answer(q)
}

func answerOllamaGenerate(x *exchange) error {
	var r ollamaGenerateRequest
	if err := x.read(&r); err != nil {
		return err
	}
	q, err := r.query()
	if err != nil {
		return err
	}
	return ollamaReply{x, &r.ollamaTextRequest, false}.answer(q)
}

type ollamaReply struct {
	x       *exchange
	request *ollamaTextRequest
	chat    bool
}

// ollamaPart is what one line of a stream says, or a whole reply.
type ollamaPart struct {
	content, thinking string
	calls             []object
	scores            []tokenScore
}

func (p ollamaPart) empty() bool {
	return len(p.content)+len(p.thinking)+len(p.calls)+len(p.scores) == 0
}

// body has a reason only if it is the last.
func (r ollamaReply) body(p ollamaPart, reason string) object {
	body := object{"model": cmp.Or(r.request.Model, r.x.modelName), "created_at": time.Now().UTC(), "done": reason != ""}
	said := body
	if r.chat {
		said = object{"role": "assistant", "content": p.content}
		body["message"] = said
	} else {
		body["response"] = p.content
	}
	if p.thinking != "" {
		said["thinking"] = p.thinking
	}
	if p.calls != nil {
		said["tool_calls"] = p.calls
	}
	if p.scores != nil {
		body["logprobs"] = p.scores
	}
	if reason != "" {
		body["done_reason"] = reason
	}
	return body
}

// answer only loads or unloads the model if there is no prompt.
func (r ollamaReply) answer(q query) error {
	x, empty := r.x, q.Messages == nil && q.Raw == ""
	if empty && bool(r.request.Unload) {
		if err := x.unloadOnRequest(q.model); err != nil {
			return err
		}
		return x.reply(r.body(ollamaPart{}, "unload"))
	} else if err := r.request.load(x); err != nil {
		return err
	} else if empty {
		return x.reply(r.body(ollamaPart{}, "load"))
	}
	loaded := time.Now()
	if err := q.fitOllama(x.model); err != nil {
		return err
	}
	p, err := x.prepare(q)
	if err != nil {
		return err
	}
	if *cmp.Or(r.request.Stream, new(true)) {
		if err := x.openLines(r.body(ollamaPart{}, ""), func(f *failure) { _ = x.stream.line(ollama.errorBody(f)) }); err != nil {
			return err
		}
	}
	return r.generate(p, loaded)
}

func (r ollamaReply) generate(p *engine.Prepared, loaded time.Time) error {
	x := r.x
	var first time.Time
	var scores []tokenScore
	reply, err := x.generate(p, func(e engine.Event) error {
		if e.Chosen != nil && first.IsZero() {
			first = time.Now()
		}
		if x.stream != nil {
			return r.send(r.partOf(e))
		}
		scores = append(scores, r.partOf(e).scores...)
		return nil
	})
	if err != nil {
		return err
	}
	calls, err := ollamaCalls(reply)
	if err != nil {
		return err
	}
	last, end, reason := ollamaPart{reply.Content, reply.Reasoning, calls, scores}, x.reply, "stop"
	if reply.FinishReason == engine.FinishLength {
		reason = "length"
	}
	if x.stream != nil {
		if err := r.send(ollamaPart{calls: calls}); err != nil {
			return err
		}
		last, end = ollamaPart{}, x.stream.line
	}
	body, now := r.body(last, reason), time.Now()
	body["prompt_eval_count"], body["prompt_eval_cached_count"], body["eval_count"] = len(reply.PromptTokens), reply.CachedTokens, len(reply.Tokens)
	body["load_duration"], body["prompt_eval_duration"] = loaded.Sub(x.began).Nanoseconds(), first.Sub(loaded).Nanoseconds()
	body["eval_duration"], body["total_duration"] = now.Sub(first).Nanoseconds(), now.Sub(x.began).Nanoseconds()
	return end(body)
}

func (r ollamaReply) send(p ollamaPart) error {
	if p.empty() {
		return nil
	}
	return r.x.stream.line(r.body(p, ""))
}

// partOf leaves out calls, which are sent whole.
func (r ollamaReply) partOf(e engine.Event) (p ollamaPart) {
	for _, d := range e.Deltas {
		switch d.Kind {
		case dialect.Text:
			p.content += d.Text
		case dialect.Reasoning:
			p.thinking += d.Text
		}
	}
	if r.request.Logprobs {
		p.scores = r.x.scoreOf(e)
	}
	return p
}

var errBrokenCall = errors.New("the model wrote a tool call whose arguments are not a JSON object; send the request again")

// ollamaCalls leaves out a call that the limit or a stop string cut short, as its arguments must be an object.
func ollamaCalls(reply engine.Reply) (calls []object, err error) {
	for i, call := range reply.ToolCalls {
		if arguments := jsontext.Value(call.Arguments); arguments.Kind() == '{' && arguments.IsValid(lenient) {
			calls = append(calls, object{"id": call.ID, "type": "function", "function": object{"index": i, "name": call.Name, "arguments": arguments}})
		} else if i < len(reply.ToolCalls)-1 || reply.FinishReason == engine.FinishToolCalls {
			return nil, errBrokenCall
		}
	}
	return calls, nil
}
