package server

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"exoc/engine"
)

type completionRequest struct {
	openAIOptions
	Prompt   prompts `json:"prompt"`
	Logprobs *int    `json:"logprobs"`
	Echo     bool    `json:"echo"`
	Suffix   string  `json:"suffix"`
	BestOf   int     `json:"best_of"`
}

func (r *completionRequest) queries() (all []query, err error) {
	const defaultTokens = 16 // OpenAI's
	r.MaxTokens = cmp.Or(r.MaxTokens, new(defaultTokens))
	q, err := r.query()
	switch {
	case err != nil:
		return nil, err
	case len(r.Prompt) == 0:
		return nil, invalid("prompt", "there is none; give a text")
	case len(r.Prompt) > MaxChoices:
		return nil, invalid("prompt", "there are %d; give at most %d", len(r.Prompt), MaxChoices)
	case r.Suffix != "":
		return nil, invalid("suffix", "it is not supported; write the model's own fill-in markers in the prompt")
	case r.BestOf > *cmp.Or(r.N, new(1)):
		return nil, invalid("best_of", "it cannot be above n; ask for all the replies, and choose among them")
	case r.Echo && r.Logprobs != nil:
		return nil, invalid("echo", "a prompt's log probabilities are not reported; leave out echo or logprobs")
	}
	q.Score, q.Logprobs = r.Logprobs != nil, valueOf(r.Logprobs)
	for _, p := range r.Prompt {
		q.Raw, q.Tokens = p.text, p.tokens
		all = append(all, q)
	}
	return all, nil
}

// completion is one choice's text and scores, since they were last sent.
type completion struct {
	text   strings.Builder
	offset int // characters before the next token, the prompt's too
	scores *completionScores
}

type completionScores struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []float32            `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func (c *completion) add(x *exchange, e engine.Event) {
	if c.text.WriteString(e.Text); c.scores == nil || !x.wroteToken(e) {
		return
	}
	spell := func(token int32) string { return strings.ToValidUTF8(string(x.model.Tokenizer.Bytes(token)), "\ufffd") }
	text, top, s := spell(e.Chosen.Token), map[string]float32{}, c.scores
	for i := len(e.Top) - 1; i >= 0; i-- { // of tokens that are spelt alike, the likelier stays
		top[spell(e.Top[i].Token)] = e.Top[i].Logprob
	}
	s.Tokens, s.Logprobs, s.Top, s.Offsets = append(s.Tokens, text), append(s.Logprobs, e.Chosen.Logprob), append(s.Top, top), append(s.Offsets, c.offset)
	c.offset += utf8.RuneCountInString(text)
}

// take returns the choice's fields, and starts again.
func (c *completion) take() object {
	fields := object{"text": c.text.String(), "logprobs": c.scores}
	if c.text.Reset(); c.scores != nil {
		c.scores = new(completionScores)
	}
	return fields
}

func answerCompletion(x *exchange) error {
	var r completionRequest
	if err := x.read(&r); err != nil {
		return err
	}
	queries, err := r.queries()
	if err != nil {
		return err
	}
	c, err := x.newChoices(r.N, queries...)
	if err != nil {
		return err
	}
	all := make([]completion, len(queries)*c.each)
	for i := range all {
		prompt := queries[i/c.each].Raw + x.model.Tokenizer.Decode(queries[i/c.each].Tokens)
		if all[i].offset = utf8.RuneCountInString(prompt); r.Echo {
			all[i].text.WriteString(prompt)
		} else if r.Logprobs != nil {
			all[i].scores = new(completionScores)
		}
	}
	e := envelope{x, "cmpl-", "text_completion", "text_completion"}
	if r.Stream {
		return e.stream(c, r.StreamOptions.Usage, nil, func(index int, event engine.Event) object {
			if all[index].add(x, event); all[index].text.Len() == 0 && (r.Logprobs == nil || !x.wroteToken(event)) {
				return nil
			}
			return all[index].take()
		}, func() object { return object{"text": "", "logprobs": nil} })
	}
	c.watch = func(index int, event engine.Event) error {
		all[index].add(x, event)
		return nil
	}
	replies, err := x.generateAll(c)
	if err != nil {
		return err
	}
	fields := make([]object, len(replies))
	for i, reply := range replies {
		fields[i] = all[i].take()
		fields[i]["index"], fields[i]["finish_reason"] = i, reply.FinishReason
	}
	body := e.with(e.whole, fields...)
	body["usage"] = openAIUsage(replies, c.each)
	return x.reply(body)
}
