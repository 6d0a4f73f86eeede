package server

import (
	"encoding/json/jsontext"
	"fmt"

	"exoc/engine"
	"exoc/engine/dialect"
)

// messageWriter makes a message of a reply, and sends its events if the exchange is a stream.
type messageWriter struct {
	x             *exchange
	limit         int // 0 only fills the cache
	hidesThinking bool

	segments segmenter
	blocks   []object
}

func (m *messageWriter) atOnce(p *engine.Prepared) error {
	reply, err := m.generate(p)
	if err != nil {
		return err
	}
	message := m.message(reply)
	message["stop_reason"], message["stop_sequence"] = m.stopReason(reply), orNull(reply.StopString)
	return m.x.reply(message)
}

func (m *messageWriter) inEvents(p *engine.Prepared) error {
	const ping = "event: ping\ndata: {\"type\":\"ping\"}\n\n"
	s := m.x.open("text/event-stream", ping, func(f *failure) { _ = m.send("error", object{"error": anthropicError(f)}) })
	if err := s.write(nil); err != nil {
		return err
	}
	reply, err := m.generate(p)
	if err != nil {
		return err
	}
	stop := object{"stop_reason": m.stopReason(reply), "stop_sequence": orNull(reply.StopString)}
	if err := m.send("message_delta", object{"delta": stop, "usage": anthropicUsage(reply)}); err != nil {
		return err
	}
	return m.send("message_stop", object{})
}

// generate starts the message at the engine's first event, when it knows how much was cached.
func (m *messageWriter) generate(p *engine.Prepared) (engine.Reply, error) {
	started := false
	reply, err := m.x.generate(p, func(e engine.Event) error {
		if !started {
			started = true
			if err := m.send("message_start", object{"message": m.message(engine.Reply{PromptTokens: p.Tokens, CachedTokens: e.Cached})}); err != nil {
				return err
			}
		}
		if m.limit == 0 {
			return nil
		}
		return m.segments.add(m, e.Deltas)
	})
	if err != nil {
		return reply, err
	} else if m.limit == 0 {
		reply = engine.Reply{PromptTokens: p.Tokens, CachedTokens: reply.CachedTokens, FinishReason: engine.FinishLength}
	}
	return reply, m.segments.finish(m)
}

func (m *messageWriter) message(r engine.Reply) object {
	return object{
		"id": "msg_" + m.x.id, "type": "message", "role": "assistant", "model": m.x.modelName, "content": m.blocks,
		"stop_reason": nil, "stop_sequence": nil, "usage": anthropicUsage(r),
	}
}

// anthropicUsage leaves the cached tokens out of the input: clients add the three counts up.
func anthropicUsage(r engine.Reply) object {
	return withDraft(object{
		"input_tokens": len(r.PromptTokens) - r.CachedTokens, "cache_read_input_tokens": r.CachedTokens, "cache_creation_input_tokens": 0,
		"output_tokens": len(r.Tokens), "output_tokens_details": object{"thinking_tokens": r.ReasoningTokens},
	}, r)
}

func (m *messageWriter) stopReason(r engine.Reply) string {
	switch {
	case r.StopString != "":
		return "stop_sequence"
	case r.FinishReason == engine.FinishToolCalls:
		return "tool_use"
	case r.FinishReason != engine.FinishLength:
		return "end_turn"
	case len(r.Tokens) < m.limit:
		return "model_context_window_exceeded"
	}
	return "max_tokens"
}

func (m *messageWriter) send(name string, fields object) error {
	if m.x.stream == nil {
		return nil
	}
	fields["type"] = name
	return m.x.stream.event(name, fields)
}

func (m *messageWriter) sendDelta(s *segment, kind, field, text string) error {
	return m.send("content_block_delta", object{"index": s.index, "delta": object{"type": kind, field: text}})
}

func (m *messageWriter) begin(s *segment) error {
	block := object{"type": "text", "text": ""}
	switch s.kind {
	case dialect.Reasoning:
		block = object{"type": "thinking", "thinking": "", "signature": ""}
	case dialect.Call:
		block = object{"type": "tool_use", "id": fmt.Sprint("toolu_", m.x.id, "_", s.index), "name": s.tool, "input": object{}}
	}
	m.blocks = append(m.blocks, block)
	return m.send("content_block_start", object{"index": s.index, "content_block": block})
}

func (m *messageWriter) grow(s *segment, text string) error {
	switch {
	case s.kind == dialect.Text:
		return m.sendDelta(s, "text_delta", "text", text)
	case s.kind == dialect.Call:
		return m.sendDelta(s, "input_json_delta", "partial_json", text)
	case m.hidesThinking:
		return nil
	}
	return m.sendDelta(s, "thinking_delta", "thinking", text)
}

func (m *messageWriter) end(s *segment) error {
	block, text := m.blocks[s.index], s.text.String()
	switch s.kind {
	case dialect.Text:
		block["text"] = text
	case dialect.Call:
		block["input"] = argumentsObject(text)
	default:
		shown, hidden := text, ""
		if m.hidesThinking {
			shown, hidden = "", text
		}
		block["thinking"], block["signature"] = shown, pack(hidden)
		if err := m.sendDelta(s, "signature_delta", "signature", pack(hidden)); err != nil {
			return err
		}
	}
	return m.send("content_block_stop", object{"index": s.index})
}

// argumentsObject is for a field that must be an object. Arguments that are cut off or broken go
// under the key that Anthropic suggests for them, so that no tool runs on a part of them.
func argumentsObject(text string) any {
	if value := jsontext.Value(text); value.IsValid(lenient) {
		return value
	}
	return object{"INVALID_JSON": text}
}
