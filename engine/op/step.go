package op

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Step is everything that changes between two runs of a program. Its elements hold no
// pointers, so it travels to other ranks as it is.
type Step struct {
	Tokens []int32 // one for each row: the spans' rows, in order
	Spans  []Span
	Pages  []int32 // the spans' page tables, in order
	// WindowPages is the same for Limits.WindowPages. An entry for positions that no row's window reaches may be any page.
	WindowPages []int32
	// Trails has a slot for each of the spans' Drafts, in order, if there are slots. It gets the state after that row.
	Trails []int32
	Draws  []Draw
	// Masks has MaskWords for each draw that is Masked, in order. Token t may be chosen if bit t%32 of word t/32 is set.
	Masks []uint32
	// Biases has those of each draw, in order. Each Logit is added to its token's, after the penalties.
	Biases []Candidate
	// Section is the one that runs, and Base the row of its shelves that the step's first stands for.
	Section, Base int32
}

// Span is a run of rows at consecutive positions of one sequence. It overwrites what the
// cache held at those positions, so taking tokens back needs no work on a device.
type Span struct {
	Position, Rows int32
	// Prompt is the length of the sequence's prompt. Later positions are generated.
	Prompt int32
	// Recurrent ops start from the state in slot From, or at position 0 from zeros, and leave theirs in slot To, which may be
	// the same. No other span of the step names that To. So keeping a snapshot is only a matter of going on in another slot.
	From, To int32
	// Drafts is how many of the last rows may turn out wrong. To gets the state before those. They follow a generated row.
	Drafts int32
	// Beyond is how many cached positions after the span count as its own, to attention that looks Ahead.
	Beyond int32
}

// Pages returns the length of the span's page table.
func (s Span) Pages() int { return CeilDiv(int(s.End()), PageSize) }

// End returns the position after the span, and after what lies Beyond.
func (s Span) End() int32 { return s.Position + s.Rows + s.Beyond }

// Sampling says how to choose a token. Penalties come first, then the temperature, top-k,
// top-p and min-p. The zero value takes the likeliest token.
type Sampling struct {
	Seed        uint64
	Temperature float32
	TopK        int32   // 0 for no limit; tokens that tie with the last are kept
	TopP, MinP  float32 // 0 for no limit
	// RepeatPenalty shrinks the logits of tokens in the prompt or reply by this factor; 0 for none.
	RepeatPenalty float32
	// PresencePenalty is taken once from the logit of each token in the reply, and
	// FrequencyPenalty once for each time that it is there.
	PresencePenalty, FrequencyPenalty float32
}

// Penalizes reports whether any penalty is on.
func (s Sampling) Penalizes() bool {
	return s.RepeatPenalty != 0 && s.RepeatPenalty != 1 || s.PresencePenalty != 0 || s.FrequencyPenalty != 0
}

// Check returns an error that names the first setting out of range.
func (s Sampling) Check() error {
	within := func(x, low, high float32) bool { return x >= low && x <= high } // false for NaN
	switch {
	case !within(s.Temperature, 0, 1000):
		return fmt.Errorf("temperature is %v; it must be from 0 to 1000", s.Temperature)
	case s.TopK < 0:
		return fmt.Errorf("top-k is %d; it must be 0 (no limit) or more", s.TopK)
	case !within(s.TopP, 0, 1):
		return fmt.Errorf("top-p is %v; it must be from 0 to 1", s.TopP)
	case !within(s.MinP, 0, 1):
		return fmt.Errorf("min-p is %v; it must be from 0 to 1", s.MinP)
	case s.RepeatPenalty != 0 && !within(s.RepeatPenalty, 0.01, 100):
		return fmt.Errorf("the repeat penalty is %v; it must be from 0.01 to 100", s.RepeatPenalty)
	case !within(s.PresencePenalty, -100, 100) || !within(s.FrequencyPenalty, -100, 100):
		return fmt.Errorf("the presence and frequency penalties are %v and %v; each must be from -100 to 100",
			s.PresencePenalty, s.FrequencyPenalty)
	}
	return nil
}

// Greedy reports whether the temperature is too low for noise to matter.
func (s Sampling) Greedy() bool { return s.Temperature < 1e-6 }

// NoiseKey returns the key of the noise for the token that follows a position.
func (s Sampling) NoiseKey(position int32) uint64 {
	return Mix(Mix(s.Seed) + (uint64(position)+1)*0x9e3779b97f4a7c15)
}

// Mix scrambles a counter into noise. It is the finalizer of SplitMix64.
func Mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Draw asks for the token that follows a row.
type Draw struct {
	Sampling
	Row int32
	// Given, if not negative, is chosen in place of a sampled token. That scores a known text.
	Given int32
	// Report, if not negative, asks for log probabilities, with this many of the likeliest tokens.
	Report int32
	// Biases is how many of the step's are this draw's.
	Biases int32
	// Masked limits the choice to the tokens of a mask, which has at least one. Reports ignore masks and biases.
	Masked bool
	// Export asks for the row's State.
	Export bool
}

// Candidate is a token with its logit before any penalty or temperature.
type Candidate struct {
	Token int32
	Logit float32
}

// Choice answers a Draw.
type Choice struct {
	Candidate
	// Normalizer is what to subtract from a logit to get a log probability. It and Top,
	// the likeliest tokens in order, are set only if the draw asked for a report.
	Normalizer float32
	Top        []Candidate
	// State is the row of Sample.State, times Sample.Gain, if the draw asked.
	State []float32
}

// ErrNotFinite means that a model's logits hold an infinity or a NaN.
var ErrNotFinite = errors.New("the model computed numbers that are not finite, so its weights are damaged; download or convert it again")

// Reset empties the step and keeps its memory.
func (s *Step) Reset() {
	s.Tokens, s.Spans, s.Pages, s.Draws = s.Tokens[:0], s.Spans[:0], s.Pages[:0], s.Draws[:0]
	s.WindowPages, s.Trails, s.Masks, s.Biases = s.WindowPages[:0], s.Trails[:0], s.Masks[:0], s.Biases[:0]
}

// RowsOf returns how many rows a value has in the step.
func (s *Step) RowsOf(v Value) int { return Limits{Rows: len(s.Tokens), Draws: len(s.Draws)}.RowsOf(v) }

// Row is one row of a step, with what its span says about it.
type Row struct {
	Token, Position, Prompt int32
	Table                   int32 // where the sequence's page table starts in Step.Pages
	End                     int32 // that of the span
}

// AppendRows appends the rows of a checked step.
func (s *Step) AppendRows(rows []Row) []Row {
	tokens, table := s.Tokens, 0
	for _, span := range s.Spans {
		for i, token := range tokens[:span.Rows] {
			rows = append(rows, Row{token, span.Position + int32(i), span.Prompt, int32(table), span.End()})
		}
		tokens, table = tokens[span.Rows:], table+span.Pages()
	}
	return rows
}

// Check returns an error unless native code can run the step without leaving its memory. It also needs Sections.Check,
// and if the program samples, Sample.CheckStep.
func (s *Step) Check(l Limits) error {
	rows, pages, drafts := 0, 0, 0
	for _, span := range s.Spans {
		if span.Position < 0 || span.Rows < 1 || span.Beyond < 0 || int(span.Position)+int(span.Rows)+int(span.Beyond) > min(l.Context, math.MaxInt32) {
			return fmt.Errorf("step: span %+v is outside a context of %d", span, l.Context)
		}
		if span.Drafts < 0 || span.Drafts >= span.Rows || span.Drafts > 0 && span.Position+span.Rows-span.Drafts <= span.Prompt {
			return fmt.Errorf("step: the drafts of span %+v do not follow a generated row", span)
		}
		rows, pages, drafts = rows+int(span.Rows), pages+span.Pages(), drafts+int(span.Drafts)
	}
	if len(s.Trails) != drafts*min(l.Slots, 1) {
		return fmt.Errorf("step: %d trails for %d drafts, with %d slots", len(s.Trails), drafts, l.Slots)
	}
	if rows != len(s.Tokens) || pages != len(s.Pages) {
		return fmt.Errorf("step: %d tokens and %d pages, but its spans need %d and %d", len(s.Tokens), len(s.Pages), rows, pages)
	}
	if rows < 1 || rows > l.Rows || len(s.Draws) > l.Draws {
		return fmt.Errorf("step: %d rows and %d draws, but the limits are %d and %d", rows, len(s.Draws), l.Rows, l.Draws)
	}
	if len(s.WindowPages) != pages*min(l.WindowPages, 1) {
		return fmt.Errorf("step: %d window pages beside %d others, with %d in the cache", len(s.WindowPages), pages, l.WindowPages)
	}
	if err := cmp.Or(checkPages(s.Pages, l.Pages), checkPages(s.WindowPages, l.WindowPages), s.checkRuns(int32(l.PageRun)), s.checkSlots(l.Slots)); err != nil {
		return err
	}
	for _, d := range s.Draws {
		if d.Row < 0 || int(d.Row) >= rows {
			return fmt.Errorf("step: a draw names row %d of %d", d.Row, rows)
		}
		if err := d.Check(); err != nil {
			return err
		}
	}
	return nil
}

func checkPages(table []int32, pages int) error {
	for _, page := range table {
		if page < 0 || int(page) >= pages {
			return fmt.Errorf("step: page %d is not among the cache's %d", page, pages)
		}
	}
	return nil
}

func (s *Step) checkRuns(run int32) error {
	tables := s.Pages
	for i := 0; i < len(s.Spans) && run > 1; i++ {
		table := tables[:s.Spans[i].Pages()]
		for j, page := range table {
			if k := int32(j) % run; page%run != k || k > 0 && page != table[j-1]+1 {
				return fmt.Errorf("step: page %d is entry %d of a table that must go in runs of %d", page, j, run)
			}
		}
		tables = tables[len(table):]
	}
	return nil
}

func (s *Step) checkSlots(slots int) error {
	for i, slot := range s.Trails {
		named := func(span Span) bool { return span.To == slot || span.From == slot && span.Position > 0 }
		if slot < 0 || int(slot) >= slots || slices.Contains(s.Trails[:i], slot) || slices.ContainsFunc(s.Spans, named) {
			return fmt.Errorf("step: the trail's slot %d is taken, or not among the %d", slot, slots)
		}
	}
	for i := 0; i < len(s.Spans) && slots > 0; i++ {
		span := s.Spans[i]
		if min(span.From, span.To) < 0 || int(max(span.From, span.To)) >= slots {
			return fmt.Errorf("step: span %+v names a slot that is not among the %d", span, slots)
		}
		for j, other := range s.Spans {
			if j != i && (other.To == span.To || other.From == span.To && other.Position > 0) {
				return fmt.Errorf("step: span %+v writes a slot of span %+v", span, other)
			}
		}
	}
	return nil
}
