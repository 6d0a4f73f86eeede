package cli

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/engine"
)

// promptLine is one line of a --prompts file. What it leaves out comes from the flags.
type promptLine struct {
	engine.Settings
	ID        jsontext.Value   `json:"id"`
	Prompt    string           `json:"prompt"`
	Messages  []engine.Message `json:"messages"`
	MaxTokens int              `json:"max_tokens"`
	Stop      []string         `json:"stop"`
	Schema    jsontext.Value   `json:"schema"`

	number int
}

func runPrompts(c *cli.Context) error {
	var lines []promptLine
	input := func() (err error) {
		lines, err = readPrompts(c)
		return err
	}
	return withModel(c, batchOptions, input, loadForReplies, func(model *engine.Model) error {
		s := &session{c: c, model: model}
		s.reset()
		return s.answerAll(lines)
	})
}

// readPrompts checks every line before any work starts.
func readPrompts(c *cli.Context) (all []promptLine, err error) {
	path := c.String("prompts")
	text, err := readFile(c, path)
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(text, "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		p := promptLine{number: i + 1}
		if err := p.read(line); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, p.number, err)
		}
		all = append(all, p)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf(`%s has no prompts; write one on each line, such as {"prompt": "Hello"}`, path)
	}
	return all, nil
}

func (p *promptLine) read(line string) error {
	err := json.Unmarshal([]byte(line), p, json.RejectUnknownMembers(true))
	wrong, _ := errors.AsType[*json.SemanticError](err)
	switch {
	case wrong != nil && (wrong.JSONPointer.LastToken() == "images" || wrong.JSONPointer.LastToken() == "content"):
		return fmt.Errorf("the field %.60q is not supported: a model runs as a text model, with no images; give each content as one string", wrong.JSONPointer[1:])
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("the field %.60q is not known; use id, prompt, messages, max_tokens, stop, schema or a sampling setting", wrong.JSONPointer.LastToken())
	case wrong != nil && wrong.JSONPointer != "":
		return fmt.Errorf("the field %.60q has the wrong type", wrong.JSONPointer[1:])
	case err != nil:
		return errors.New(`it is not one JSON object in UTF-8, such as {"prompt": "Hello"}`)
	case (p.Prompt == "") == (len(p.Messages) == 0):
		return errors.New(`it needs either a "prompt" or "messages"`)
	}
	_, err = p.Over(engine.Sampling{})
	return err
}

func (p *promptLine) request(s *session) engine.Request {
	r, _ := s.request(p.Prompt) // the flags and the line have each been checked
	*r.Sampling, _ = p.Over(*r.Sampling)
	if r.Stream, r.MaxTokens = nil, cmp.Or(p.MaxTokens, r.MaxTokens); p.Stop != nil {
		r.Stop = p.Stop
	}
	if len(p.Messages) > 0 {
		r.Messages, r.Raw, r.Continue = p.Messages, "", engine.EndsInAnswer(p.Messages)
	}
	if len(p.Schema) > 0 && p.Schema.Kind() != 'n' {
		r.Rules.Schema = p.Schema
	}
	return r
}

// promptResult is one line of the output.
type promptResult struct {
	Line  int            `json:"line"`
	ID    jsontext.Value `json:"id,omitempty"`
	Error string         `json:"error,omitempty"`
	*engine.Reply
}

// answerAll prints the replies in the order of their prompts, each as soon as those before it are out.
func (s *session) answerAll(lines []promptLine) error {
	advance, stop := showCount(s.c, len(lines))
	defer stop()
	early, next, failed := map[int]engine.Result{}, 0, 0
	for result := range s.model.GenerateAll(s.c.Context, func(yield func(engine.Request) bool) {
		for i := 0; i < len(lines) && yield(lines[i].request(s)); i++ {
		}
	}) {
		if err := cmp.Or(s.c.Err(), s.model.Err()); err != nil {
			return err
		}
		advance()
		early[result.Index] = result
		for r, ready := early[next]; ready; r, ready = early[next] {
			out := promptResult{Line: lines[next].number, ID: lines[next].ID, Reply: &r.Reply}
			if r.Err != nil {
				out.Reply, out.Error, failed = nil, r.Err.Error(), failed+1
			}
			if err := printJSON(s.c, out); err != nil {
				return err
			}
			delete(early, next)
			next++
		}
	}
	if failed > 0 {
		return fmt.Errorf(`%d of the %d prompts failed; their lines have an "error"`, failed, len(lines))
	}
	return s.c.Err()
}
