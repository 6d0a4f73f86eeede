package draft

import (
	"cmp"
	"slices"
	"time"

	"exoc/engine/op"
	"exoc/engine/schedule"
)

// Speculator decides, before each step, whom to ask for guesses and how many of those to check. It aims at the most
// tokens a second for the whole batch.
type Speculator struct {
	// Failed is told why a drafter is asked no more.
	Failed func(error)
	// Depth, if above 0, has it check that many guesses wherever it can get them, whatever that costs.
	Depth int

	drafter    Drafter // or nil
	failed     bool
	scheduler  *schedule.Scheduler
	rows       int // the most in a step that all draw
	context    int
	vocabulary int

	odds  tallies
	costs costs
	// calls has what the drafter's first call of a round costs, and each later one.
	calls [2]float64
	// idle counts the rounds in which the drafter might have paid, but was not asked. At patience it is.
	idle, patience int

	round, asked []*Text
	ranked       []rankedGuess
}

const leastPatience, mostPatience = 16, 512

// New returns a speculator that uses lookup, and then a drafter if there is one.
func New(drafter Drafter, scheduler *schedule.Scheduler, limits op.Limits, vocabulary int) *Speculator {
	return &Speculator{
		drafter: drafter, scheduler: scheduler, rows: min(limits.Rows, limits.Draws), context: limits.Context, vocabulary: vocabulary,
		patience: leastPatience,
	}
}

// NewText starts on a sequence whose Limit is set. Any goroutine may call it.
func (s *Speculator) NewText(q *schedule.Sequence) *Text {
	return &Text{Sequence: q, scheduler: s.scheduler, odds: tallies{model: &s.odds}}
}

// Forget is for a text that has ended, or has let go of its pages.
func (s *Speculator) Forget(t *Text) {
	if t.length = 0; s.drafter != nil {
		s.drafter.Forget(t)
	}
}

// Close unloads the drafter.
func (s *Speculator) Close() error {
	if s.drafter == nil {
		return nil
	}
	return s.drafter.Close()
}

func (s *Speculator) survives(err error) bool {
	if s.failed = err != nil; s.failed && s.Failed != nil {
		s.Failed(err)
	}
	return !s.failed
}

// Read hands a step's rows to a drafter that needs them.
func (s *Speculator) Read(rows []Rows) {
	if reader, reads := s.drafter.(Reader); reads && !s.failed && len(rows) > 0 {
		s.survives(reader.Read(rows))
	}
}

// Note takes the time of a step that only decoded.
func (s *Speculator) Note(rows int, took time.Duration) { s.costs.note(rows, took) }

// Propose sets the Drafts of those texts that are ready for their next token.
func (s *Speculator) Propose(texts []*Text) {
	s.round = s.round[:0]
	for _, t := range texts {
		if t.Ready() && t.length != len(t.Tokens) {
			s.round = append(s.round, t)
		}
	}
	spare := min(s.rows-len(s.round), cmp.Or(s.Depth, MaxDepth), MaxDepth)
	for _, t := range s.round {
		if t.length > 0 && t.length < len(t.Tokens) {
			t.odds.learn(t.guesses, t.Tokens[t.length:])
			t.odds.learn(t.passedOver, t.Tokens[t.length:])
		}
		t.length, t.passedOver = len(t.Tokens), t.passedOver[:0]
		t.most = max(min(spare, min(t.Limit, s.context+1)-len(t.Tokens)-1), 0)
		if t.restart(t.most); t.Grammar != nil && t.room > 0 {
			for _, token := range t.Grammar.Forced() {
				t.add(token, forced)
			}
		}
		t.lookUp()
	}
	if s.drafter != nil && !s.failed && s.costs.level > 0 {
		s.consult()
	}
	s.choose()
	clear(s.round)
}

func (t *Text) restart(room int) {
	t.room, t.guesses, t.masks, t.grammar = room, t.guesses[:0], t.masks[:0], t.Grammar
}

// consult asks the drafter for the texts of which it is likely to know more than lookup, for as long as that pays.
func (s *Speculator) consult() {
	s.asked = s.asked[:0]
	chance := 0.0
	for _, t := range s.round {
		if own := t.odds.chance(anyDrafted); t.most > 0 && (len(t.guesses) == 0 || t.guesses[0].reach < own) {
			s.asked, chance = append(s.asked, t), chance+own
		}
	}
	if len(s.asked) == 0 {
		return
	}
	_, without := s.rank()
	rate := s.rateWithDrafter(chance / float64(len(s.asked)))
	if rate > without || s.Depth > 0 {
		s.idle, s.patience = 0, leastPatience
	} else if !s.probes(without) {
		return
	}
	s.asked = slices.DeleteFunc(s.asked, func(t *Text) bool {
		return s.putsOff(t, 1-without/rate) || !s.scheduler.Reserve(t.Sequence, min(s.drafter.Depth(), s.context-len(t.Tokens)))
	})
	for _, t := range s.asked {
		t.passedOver = append(t.passedOver, t.guesses...)
		t.restart(min(t.most, s.drafter.Depth()))
	}
	rows := len(s.round)
	for call := 0; len(s.asked) > 0; call++ {
		start, catchesUp := time.Now(), slices.ContainsFunc(s.asked, func(t *Text) bool { return s.lag(t) > 0 })
		if !s.survives(s.drafter.Extend(s.asked)) {
			break
		}
		if cost, took := &s.calls[min(call, 1)], time.Since(start).Seconds()/s.costs.level; !catchesUp {
			*cost += (min(took, 2**cost+0.25) - *cost) / 4 // one slow call says little of later rounds
		}
		rows += len(s.asked)
		price := max(rate, without) * (s.calls[1]/float64(len(s.asked)) + s.costs.of(rows+1) - s.costs.of(rows))
		s.asked = slices.DeleteFunc(s.asked, func(t *Text) bool {
			return len(t.guesses) <= call || t.Room() == 0 || rows >= s.rows || s.Depth == 0 && t.reach()*t.odds.chance(anyDrafted) < price ||
				slices.ContainsFunc(t.guesses, s.invalid)
		})
	}
	clear(s.asked)
	for _, t := range s.round {
		t.fallBack()
	}
}

// fallBack returns to lookup's guesses if the drafter had none, as beyond its context.
func (t *Text) fallBack() {
	if len(t.guesses) > 0 || len(t.passedOver) == 0 {
		return
	}
	t.restart(t.most)
	for _, g := range t.passedOver {
		t.add(g.token, g.kind)
	}
	t.passedOver = t.passedOver[:0]
}

// putsOff has a Laggard catch up only once it would have saved as much as that costs, since the reply may end any time.
// saving is the part of this round that it would save.
func (s *Speculator) putsOff(t *Text, saving float64) bool {
	const rowsInACall, usualCall, leastSaving = 4, 0.1, 0.01
	t.forgone += max(saving, leastSaving)
	return s.Depth == 0 && t.forgone < float64(s.lag(t))/rowsInACall*cmp.Or(s.calls[1], usualCall)
}

// lag returns how many more tokens the drafter must read than a round or two leave it.
func (s *Speculator) lag(t *Text) int {
	if laggard, lags := s.drafter.(Laggard); lags {
		return max(laggard.Behind(t)-2*MaxDepth, 0)
	}
	return 0
}

func (s *Speculator) invalid(g guess) bool { return g.token < 0 || int(g.token) >= s.vocabulary }

// probes reports whether to try a drafter that has not been paying. Nothing else would show that it now does.
func (s *Speculator) probes(without float64) bool {
	const goodChance = 0.9
	if s.rateWithDrafter(goodChance) > without {
		s.idle++
	}
	if s.idle < s.patience {
		return false
	}
	s.idle, s.patience = 0, min(2*s.patience, mostPatience)
	return true
}

// rateWithDrafter returns the best rate to expect, if each of its guesses has some chance.
func (s *Speculator) rateWithDrafter(chance float64) (best float64) {
	tokens, rows, reach := float64(len(s.round)), len(s.round), 1.0
	for _, t := range s.round {
		for i := 0; i < len(t.guesses) && t.guesses[i].reach > 0.5 && !slices.Contains(s.asked, t); i++ {
			tokens, rows = tokens+t.guesses[i].reach, rows+1
		}
	}
	for depth := range min(s.drafter.Depth(), MaxDepth) {
		reach *= chance
		if tokens, rows = tokens+reach*float64(len(s.asked)), rows+len(s.asked); rows <= s.rows {
			best = max(best, tokens/(s.costs.of(rows)+s.calls[0]+float64(depth)*s.calls[1]))
		}
	}
	return best
}

type rankedGuess struct {
	text  *Text
	reach float64
}

// rank orders the round's guesses by their reach. It returns how many are best checked, and the tokens that then come for each unit of cost.
func (s *Speculator) rank() (count int, rate float64) {
	s.ranked = s.ranked[:0]
	for _, t := range s.round {
		for i := 0; i < len(t.guesses) && !s.invalid(t.guesses[i]); i++ {
			s.ranked = append(s.ranked, rankedGuess{t, t.guesses[i].reach})
		}
	}
	slices.SortStableFunc(s.ranked, func(a, b rankedGuess) int { return cmp.Compare(b.reach, a.reach) })
	tokens, rows := float64(len(s.round)), len(s.round)
	cost := s.costs.of(rows)
	rate = tokens / cost
	for i, g := range s.ranked[:max(min(len(s.ranked), s.rows-rows), 0)] {
		const leastRowCost = 1.01 // so that noise never makes a row look free
		tokens, cost = tokens+g.reach, max(cost*leastRowCost, s.costs.of(rows+i+1))
		if tokens/cost > rate || s.Depth > 0 {
			count, rate = i+1, tokens/cost
		}
	}
	return count, rate
}

func (s *Speculator) choose() {
	for _, t := range s.round {
		t.Drafts = t.Drafts[:0]
	}
	if len(s.round) == 0 || s.costs.level == 0 { // the first step times a row alone
		return
	}
	count, _ := s.rank()
	for _, g := range s.ranked[:count] {
		t := g.text
		next := schedule.Draft{Token: t.guesses[len(t.Drafts)].token}
		if t.Grammar != nil {
			next.Mask = t.masks[len(t.Drafts)]
		}
		t.Drafts = append(t.Drafts, next)
	}
	clear(s.ranked)
}
