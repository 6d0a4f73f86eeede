package dialect

import (
	"encoding/json/v2"
	"strings"

	"exoc/engine/chat"
)

// A thought declares how reasoning is written: open, lead, the reasoning, close and trail.
type thought struct {
	sign                     string // is in the template
	open, lead, close, trail string
	answer                   string // a pattern that begins the answer; then close ends any message
	none                     string // stands for open, lead, close and trail when reasoning is off
}

// thoughts are tried in order.
var thoughts = []thought{
	{
		sign: "<|channel|>analysis", open: "<|channel|>analysis<|message|>", close: "<|end|>", trail: "<|start|>assistant",
		answer: "<|channel|>(final¦commentary)(¦<|constrain|>json¦json)<|message|>",
	},
	{sign: "<|channel>thought", open: "<|channel>thought", lead: "\n", close: "<channel|>"},
	{sign: "<mm:think>", open: "<mm:think>", close: "</mm:think>"},
	{sign: "<seed:think>", open: "<seed:think>", close: "</seed:think>"},
	{sign: "[THINK]", open: "[THINK]", close: "[/THINK]"},
	{sign: dsmlSign, open: "<think>", close: "</think>"},
	{sign: "<SPECIAL_11>Assistant", open: "<think>", lead: "\n", close: "</think>", trail: "\n\n", none: "<think></think>"},
	{sign: "think>", open: "<think>", lead: "\n", close: "</think>", trail: "\n\n"},
}

// A place is where in its reply a prompt leaves the model.
type place int

const (
	atStart place = iota
	inThought
	afterThought
	inAnswer
)

// placeAfter looks only at the prompt's end, since earlier turns and instructions hold markers too.
func (t thought) placeAfter(prompt string, c chat.Conversation) place {
	switch reasoning, answer, closed := t.begun(c); {
	case answer != "":
		return inAnswer
	case t.open == "":
		return atStart
	case closed:
		return afterThought
	case reasoning != "" || endsWith(prompt, t.open):
		return inThought
	case endsWith(prompt, t.close):
		return afterThought
	}
	return atStart
}

func endsWith(text, marker string) bool {
	return marker != "" && strings.HasSuffix(strings.TrimRight(text, space), marker)
}

// begun returns what the reply holds already. Clients may write the reasoning into the content.
func (t thought) begun(c chat.Conversation) (reasoning, answer string, closed bool) {
	if !c.Continue || len(c.Messages) == 0 {
		return "", "", false
	}
	last := c.Messages[len(c.Messages)-1]
	inside, opens := strings.CutPrefix(strings.TrimLeft(last.Content, space), t.open)
	if t.open == "" || !opens {
		return last.Reasoning, last.Content, last.Content != ""
	}
	inside, answer, closed = strings.Cut(inside, t.close)
	return last.Reasoning + strings.TrimLeft(inside, space), strings.TrimLeft(answer, space), closed
}

// resume adds to a prompt what the reply holds already, and closes reasoning that is turned off.
func (t thought) resume(prompt string, c chat.Conversation) string {
	reasoning, answer, closed := t.begun(c)
	open := endsWith(prompt, t.open)
	if t.open == "" { // the model has no place for reasoning
		return prompt + answer
	}
	if reasoning != "" && !open {
		prompt, open = prompt+t.open+t.lead, true
	}
	prompt += reasoning
	if off := reasoning == "" && thinkingOff(c); open && off && t.none != "" {
		prompt = strings.TrimSuffix(strings.TrimRight(prompt, space), t.open) + t.none
	} else if open && (closed || off) {
		prompt += t.close + t.trail
	}
	if answer != "" {
		prompt += usual(t.answer) + answer
	}
	return prompt
}

// thinking reports whether c asks for reasoning, or nil if it does not say.
func thinking(c chat.Conversation) *bool {
	var variables struct {
		Enable   *bool `json:"enable_thinking"`
		Thinking *bool `json:"thinking"`
	}
	if json.Unmarshal(c.Variables, &variables) != nil { // absent, or the template's own business
		variables.Enable, variables.Thinking = nil, nil
	}
	for _, on := range []*bool{variables.Enable, variables.Thinking, c.Thinking} {
		if on != nil {
			return on
		}
	}
	if c.Effort == "" {
		return nil
	}
	return new(c.Effort != "none")
}

func thinkingOff(c chat.Conversation) bool {
	on := thinking(c)
	return on != nil && !*on
}
