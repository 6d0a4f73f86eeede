package bench

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"exoc/engine"
	"exoc/engine/draft"
)

// promptSet was fixed before any drafter was tuned, and stays so. peers/speculate.py reads it too.
//
//go:embed speculate_prompts.json
var promptSet []byte

// Prompt is one of the fixed set, named such as "code-2".
type Prompt struct {
	Name    string         `json:"name"`
	Kind    string         `json:"kind"`
	Text    string         `json:"text"`
	Tools   []engine.Tool  `json:"tools,omitempty"`
	Request engine.Request `json:"-"`
}

// Prompts returns those of some kinds, or all. Their requests are greedy.
func Prompts(kinds []string) ([]Prompt, error) {
	var set struct {
		MaxTokens int `json:"max_tokens"`
		Prompts   []Prompt
	}
	if err := json.Unmarshal(promptSet, &set); err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for i := range set.Prompts {
		p := &set.Prompts[i]
		counts[p.Kind]++
		p.Name = fmt.Sprintf("%s-%d", p.Kind, counts[p.Kind])
		p.Request = engine.Request{
			Messages: []engine.Message{{Role: "user", Content: p.Text}}, Tools: p.Tools, MaxTokens: set.MaxTokens, Sampling: new(engine.Sampling),
		}
	}
	wanted := map[string]bool{}
	for _, kind := range kinds {
		if kind = strings.ToLower(strings.TrimSpace(kind)); counts[kind] == 0 {
			return nil, fmt.Errorf("there is no kind of prompt %q; use chat, summary, code or tool", kind)
		}
		wanted[kind] = true
	}
	return slices.DeleteFunc(set.Prompts, func(p Prompt) bool { return len(wanted) > 0 && !wanted[p.Kind] }), nil
}

// Speeds are of decoding: the tokens after a reply's first. Without plain replies there is only Rate.
type Speeds struct {
	Rate      float64 `json:"tok_s"`
	PlainRate float64 `json:"plain_tok_s"`
	Ratio     float64 `json:"ratio"`
}

// counts lack the methods of a Tally, whose MarshalJSON would stand for all of a Gain.
type counts draft.Tally

// Gain is what speculation did for one reply, or for all of a kind.
type Gain struct {
	Name   string `json:"name"`
	Tokens int    `json:"tokens"`
	Speeds
	counts
	// Acceptance is the share of guesses that were right.
	Acceptance    float64 `json:"acceptance"`
	TokensPerStep float64 `json:"tokens_per_step"`

	seconds, plainSeconds float64
}

// SpeculateResult has the geometric means over its Kinds.
type SpeculateResult struct {
	Speeds
	Kinds   []Gain `json:"kinds"`
	Replies []Gain `json:"replies"`
}

// Speculate times replies to some Prompts. If asked it times each without guesses too, and fails if the tokens differ.
func Speculate(ctx context.Context, m *engine.Model, prompts []Prompt, plainToo bool) (r SpeculateResult, err error) {
	for i, p := range prompts {
		// The two take turns to go first. The second finds its prompt in the cache.
		order := [][]bool{{false, true}, {true, false}}[i%2]
		if !plainToo {
			order = []bool{false}
		}
		g, err := timeReplies(ctx, m, p, order)
		if err != nil {
			return SpeculateResult{}, fmt.Errorf("prompt %s: %w", p.Name, err)
		}
		zerolog.Ctx(ctx).Info().Str("prompt", g.Name).Int("tokens", g.Tokens).Str("tok_s", fmt.Sprintf("%.1f", g.Rate)).Msg("replied")
		if r.Replies = append(r.Replies, g); i == 0 || p.Kind != prompts[i-1].Kind {
			r.Kinds = append(r.Kinds, Gain{Name: p.Kind})
		}
		r.Kinds[len(r.Kinds)-1].add(g)
	}
	r.Speeds = Speeds{1, 1, 1}
	for _, k := range r.Kinds {
		root := func(x float64) float64 { return math.Pow(x, 1/float64(len(r.Kinds))) }
		r.Speeds = Speeds{r.Rate * root(k.Rate), r.PlainRate * root(k.PlainRate), r.Ratio * root(k.Ratio)}
	}
	return r, nil
}

// timeReplies makes a reply for each of plain, which says whether it goes without guesses.
func timeReplies(ctx context.Context, m *engine.Model, p Prompt, plain []bool) (sum Gain, err error) {
	var g Gain
	var tokens []int32
	for _, p.Request.Plain = range plain {
		reply, err := m.Generate(ctx, p.Request)
		if err != nil {
			return Gain{}, err
		} else if tokens != nil && !slices.Equal(tokens, reply.Tokens) {
			return Gain{}, errors.New("the replies with and without speculation differ, which is a fault in exoc; please report it, and use --draft off")
		}
		tokens, g.Tokens = reply.Tokens, len(reply.Tokens)-1
		if seconds := quotient(float64(g.Tokens), reply.DecodeRate); p.Request.Plain {
			g.plainSeconds = seconds
		} else {
			g.seconds, g.counts = seconds, counts(*cmp.Or(reply.Draft, &draft.Tally{Steps: g.Tokens}))
		}
	}
	sum.Name = p.Name
	sum.add(g)
	return sum, nil
}

// add sums the counts and times, and works out the rest.
func (g *Gain) add(more Gain) {
	g.Tokens, g.seconds, g.plainSeconds = g.Tokens+more.Tokens, g.seconds+more.seconds, g.plainSeconds+more.plainSeconds
	tally, tokens := draft.Tally(g.counts).Plus(new(draft.Tally(more.counts))), float64(g.Tokens)
	g.Speeds = Speeds{quotient(tokens, g.seconds), quotient(tokens, g.plainSeconds), quotient(g.plainSeconds, g.seconds)}
	g.counts, g.Acceptance, g.TokensPerStep = counts(tally), tally.Acceptance(), quotient(tokens, float64(tally.Steps))
}
