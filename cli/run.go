package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/engine"
	"exoc/engine/chat"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "answer a prompt or standard input, or chat in a terminal",
		ArgsUsage: `MODEL ["PROMPT"]`,
		Flags: slices.Concat(workFlags(), samplingFlags(), batchFlags(), []cli.Flag{
			&cli.StringFlag{Name: "prompts", Usage: "answer each line of the JSON Lines `FILE`, together, and print a line of JSON for each"},
			&cli.IntFlag{Name: "max-tokens", DefaultText: "to the end of the context", Usage: "end a reply after `N` tokens"},
			&cli.StringSliceFlag{Name: "stop", KeepSpace: true, Usage: "end a reply before `TEXT`; may be repeated"},
			&cli.StringFlag{Name: "system", Usage: "give the system message `TEXT`"},
			switchFlag("raw", "continue the prompt as it is, with no chat template"),
			&cli.IntFlag{Name: "logprobs", Usage: "with --json, list the `N` likeliest tokens at each step"},
			localFlag(), jsonFlag(),
		}),
		Action: run,
	}
}

func checkRunFlags(c *cli.Context) error {
	switch {
	case c.Bool("raw") && c.IsSet("system"):
		return errors.New("--system needs the chat template, which --raw turns off; give only one")
	case slices.Contains(c.StringSlice("stop"), ""):
		return errors.New("--stop is empty; give some text, or leave it out")
	case c.Int("logprobs") < 0:
		return fmt.Errorf("--logprobs is %d; it must be 0 or more", c.Int("logprobs"))
	case c.Int("logprobs") != 0 && !c.Bool("json") && !c.IsSet("prompts"):
		return errors.New("--logprobs shows only in JSON; add --json")
	case c.IsSet("prompts") && c.NArg() > 1:
		return errors.New("there are both a prompt and --prompts; give only one")
	case !c.IsSet("prompts") && (c.IsSet("batch") || c.IsSet("cache")):
		return errors.New("--batch and --cache are for many prompts; add --prompts, or leave them out")
	}
	_, err := sampling(c, engine.Sampling{})
	return cmp.Or(arguments(c, 1, 2), positive(c, "max-tokens"), err)
}

func run(c *cli.Context) error {
	if err := checkRunFlags(c); err != nil {
		return err
	} else if c.IsSet("prompts") {
		return runPrompts(c)
	}
	var prompt string
	interactive := c.NArg() == 1 && isTerminal(c.App.Reader)
	input := func() (err error) {
		if !interactive {
			prompt, err = readPrompt(c)
		} else if !isTerminal(c.App.Writer) {
			err = errors.New("a chat needs its output on the terminal; give a prompt to write the reply elsewhere")
		}
		return err
	}
	return withModel(c, loadOptions, input, loadForReplies, func(model *engine.Model) error {
		s := &session{c: c, model: model}
		if s.reset(); interactive {
			return s.chat()
		}
		return s.answer(c.Context, prompt)
	})
}

// session is a conversation of one turn or more.
type session struct {
	c        *cli.Context
	model    *engine.Model
	messages []engine.Message
}

func (s *session) reset() {
	if s.messages = nil; s.c.IsSet("system") {
		s.messages = []engine.Message{{Role: "system", Content: s.c.String("system")}}
	}
}

func (s *session) request(prompt string) (engine.Request, error) {
	c := s.c
	settings, err := sampling(c, s.model.DefaultSampling())
	r := engine.Request{MaxTokens: c.Int("max-tokens"), Sampling: &settings, Stop: c.StringSlice("stop"), Logprobs: c.Int("logprobs")}
	if c.Bool("raw") {
		r.Raw = prompt
	} else {
		r.Messages = append(slices.Clip(s.messages), engine.Message{Role: "user", Content: prompt})
	}
	if terminal := isTerminal(c.App.Writer); !c.Bool("json") {
		r.Stream = func(text string) error {
			if terminal {
				text = printable(text)
			}
			_, err := io.WriteString(c.App.Writer, text)
			return err
		}
	}
	return r, err
}

// answer prints the reply to a prompt. As much of it as there was joins the conversation.
func (s *session) answer(ctx context.Context, prompt string) error {
	request, err := s.request(prompt)
	if err != nil {
		return err
	}
	reply, err := s.model.Generate(ctx, request)
	if errors.Is(err, chat.ErrNoTemplate) {
		return fmt.Errorf("%w; use --raw to have it continue the prompt", chat.ErrNoTemplate)
	}
	if reply.Text != "" || err == nil {
		s.messages = append(request.Messages, engine.Message{Role: "assistant", Content: reply.Text})
		if err == nil || !s.c.Bool("json") {
			err = cmp.Or(err, report(s.c, reply, "")) // the text is out already, and lacks only its line's end
		}
	}
	log := zerolog.Ctx(ctx)
	log.Debug().Int("prompt_tokens", len(reply.PromptTokens)).Int("tokens", len(reply.Tokens)).Interface("draft", reply.Draft).
		Float64("prefill_tok_s", reply.PrefillRate).Float64("decode_tok_s", reply.DecodeRate).Msg("replied")
	if reply.FinishReason == engine.FinishLength && len(reply.Tokens) != request.MaxTokens {
		log.Warn().Int("context", s.model.Context()).Msg("the reply was cut short, because the context is full")
	}
	return err
}
