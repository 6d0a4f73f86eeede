package server

import (
	"cmp"
	"encoding/json/jsontext"
	"net/http"
	"time"

	"exoc/engine"
)

// responseWriter makes a response of a reply, and sends its events if the exchange is a stream.
type responseWriter struct {
	x            *exchange
	request      *responseRequest
	conversation *responseConversation

	segments segmenter
	output   []object
	cut      bool         // the reply reached its limit
	fresh    []tokenScore // log probabilities of tokens whose text is yet to come
	scores   []tokenScore // and those of the open message

	sequence int
	lastSent time.Time
}

func (w *responseWriter) atOnce(p *engine.Prepared) error {
	body, err := w.generate(p)
	if err != nil {
		return err
	}
	return w.x.reply(body)
}

func (w *responseWriter) inEvents(p *engine.Prepared) error {
	if _, err := w.x.openEvents(w.fail); err != nil {
		return err
	} else if err := cmp.Or(w.sendProgress("response.created"), w.sendProgress("response.in_progress")); err != nil {
		return err
	}
	body, err := w.generate(p)
	if err != nil {
		return err
	}
	return w.send("response."+w.status(), object{"response": body})
}

// generate stores the response before the client hears of its end, since the next request may come at once.
func (w *responseWriter) generate(p *engine.Prepared) (jsontext.Value, error) {
	reply, err := w.x.generate(p, w.watch)
	if err != nil {
		return nil, err
	}
	w.cut = reply.FinishReason == engine.FinishLength
	if err := w.segments.finish(w); err != nil {
		return nil, err
	}
	response := w.response(w.status())
	response["output_text"], response["usage"] = reply.Content, withDraft(object{
		"input_tokens": len(reply.PromptTokens), "output_tokens": len(reply.Tokens), "total_tokens": len(reply.PromptTokens) + len(reply.Tokens),
		"input_tokens_details":  object{"cached_tokens": reply.CachedTokens, "cache_write_tokens": 0},
		"output_tokens_details": object{"reasoning_tokens": reply.ReasoningTokens},
	}, reply)
	if w.cut {
		response["incomplete_details"] = object{"reason": "max_output_tokens"}
	} else {
		response["completed_at"] = time.Now().Unix()
	}
	body, err := encode(response)
	if err != nil || !w.request.stored() {
		return body, err
	}
	return body, w.store(body)
}

func (w *responseWriter) store(body []byte) error {
	l := w.conversation.link
	for _, item := range w.output {
		raw, err := encode(item)
		if err != nil {
			return err
		}
		l.items = append(l.items, raw)
	}
	w.x.server.responses.add(responsePrefix+w.x.id, body, &l)
	return nil
}

func (w *responseWriter) watch(e engine.Event) error {
	if w.request.scored() {
		w.fresh = append(w.fresh, w.x.scoreOf(e)...)
	}
	if err := w.segments.add(w, e.Deltas); err != nil || w.x.stream == nil || time.Since(w.lastSent) < w.x.server.silence {
		return err
	}
	return w.sendProgress("response.in_progress") // Codex gives up on a long prefill if it gets only comments
}

func (w *responseWriter) status() string {
	if w.cut {
		return "incomplete"
	}
	return "completed"
}

// fail sends the error both flat, as OpenAI's documents have it, and nested, which is what makes its clients raise one.
func (w *responseWriter) fail(f *failure) {
	code := "server_error"
	if f.status < http.StatusInternalServerError {
		code = cmp.Or(f.code, code)
	}
	response := w.response("failed")
	response["error"] = object{"code": code, "message": f.message}
	_ = w.send("error", object{"code": code, "message": f.message, "param": nil, "error": openAIError(f)})
	_ = w.send("response.failed", object{"response": response})
}

func (w *responseWriter) response(status string) object {
	r, sampling := w.request, w.x.sampling
	orElse := func(value jsontext.Value, standard string) jsontext.Value {
		if given(value) {
			return value
		}
		return jsontext.Value(standard)
	}
	return object{
		"id": responsePrefix + w.x.id, "object": "response", "created_at": w.x.began.Unix(), "completed_at": nil, "model": w.x.modelName,
		"status": status, "error": nil, "incomplete_details": nil, "output": w.output, "usage": nil,
		"instructions": orNull(r.Instructions), "previous_response_id": orNull(r.Previous), "store": r.stored(), "metadata": r.Metadata,
		"max_output_tokens": r.MaxTokens, "temperature": sampling.Temperature, "top_p": cmp.Or(sampling.TopP, 1), "top_logprobs": r.TopLogprobs,
		"tools": r.Tools, "tool_choice": orElse(r.ToolChoice, `"auto"`), "parallel_tool_calls": r.parallel(),
		"reasoning": r.Reasoning, "text": object{"format": orElse(r.Text.Format, `{"type":"text"}`)}, "truncation": "disabled", "background": false,
	}
}

func (w *responseWriter) sendProgress(name string) error {
	return w.send(name, object{"response": w.response("in_progress")})
}

func (w *responseWriter) send(name string, fields object) error {
	if w.x.stream == nil {
		return nil
	}
	fields["type"], fields["sequence_number"] = name, w.sequence
	w.sequence, w.lastSent = w.sequence+1, time.Now()
	return w.x.stream.event(name, fields)
}
