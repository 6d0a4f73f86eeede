package engine

import (
	"errors"
	"fmt"

	"exoc/engine/op"
)

// shape is a fake model's caches.
type shape struct {
	op.Limits
	window int
}

const hashedTokens = 300

var aheadLimits = op.Limits{Rows: 40, Draws: 4, Context: 80, Pages: 9}

// smallShapes have aheadLimits, and at least enough of the other groups for one sequence.
func smallShapes() (all []shape) {
	for _, extra := range [][2]int{{0, 0}, {4, 0}, {0, 2}, {7, 9}} {
		s := shape{aheadLimits, 9}
		s.WindowPages, s.Slots = extra[0], extra[1]
		all = append(all, s)
	}
	return all
}

// hasher is a device whose caches spell their own history: each cell and slot has a hash of the whole text that it was computed from.
// It refuses a step that reads one of another text. Its token depends on the text, and on how it is asked.
type hasher struct {
	shape
	full, windows, slots []uint64

	results     [][]op.Choice // of the steps under way
	most        int           // that may be
	last        []op.Choice
	steps, rows int
}

func newHasher(s shape) *hasher {
	return &hasher{shape: s, most: 1, full: make([]uint64, s.Pages*op.PageSize), windows: make([]uint64, s.WindowPages*op.PageSize), slots: make([]uint64, s.Slots)}
}

// queueing stands for a number of stages, and means a queue.
const queueing = 0

var devices = []int{1, queueing, 2, 5}

// deep is a pipeline that computes a step as it starts.
type deep struct {
	queued
	stages int
}

func (d deep) Stages() int { return d.stages }

func (h *hasher) engine(queue op.Queue, stages int) *Engine {
	runner := op.Runner(queue)
	if h.most = max(stages, 1) + 1; stages == 1 {
		runner = struct{ op.Runner }{queue}
	} else if stages > 1 {
		runner = deep{queued{queue}, stages}
	}
	e := NewEngine(runner, h.Limits, hashedTokens)
	e.SetWindow(h.window)
	return e
}

func extend(history uint64, token int32) uint64 { return op.Mix(history + uint64(token) + 1) }

func tokenAfter(history uint64, seed uint64, prompt, report int32) int32 {
	return int32(op.Mix(history+seed+uint64(prompt)<<20+uint64(report)<<40) % hashedTokens)
}

func cell(cache []uint64, tables []int32, row op.Row, position int32) *uint64 {
	return &cache[tables[row.Table+position/op.PageSize]*op.PageSize+position%op.PageSize]
}

// history returns the hash of a row's text before a position.
func (h *hasher) history(step *op.Step, row op.Row, position int32) uint64 {
	if position == 0 {
		return 0
	}
	return *cell(h.full, step.Pages, row, position-1)
}

func (h *hasher) Submit(step *op.Step, chained bool) error {
	if err := step.Check(h.Limits); err != nil || len(h.results) == h.most {
		return errors.Join(err, errors.New("the step cannot be taken"))
	}
	rows := step.AppendRows(nil)
	for _, row := range rows {
		if chained {
			row.Token = h.last[row.Token].Token
		}
		history := extend(h.history(step, row, row.Position), row.Token)
		if *cell(h.full, step.Pages, row, row.Position) = history; h.WindowPages > 0 {
			*cell(h.windows, step.WindowPages, row, row.Position) = history
		}
	}
	if err := h.readSpans(step, rows); err != nil {
		return err
	}
	h.last, h.steps, h.rows = nil, h.steps+1, h.rows+len(rows)
	masks := step.Masks
	for _, d := range step.Draws {
		row := rows[d.Row]
		history := h.history(step, row, row.Position+1)
		c := op.Choice{Candidate: op.Candidate{Token: tokenAfter(history, d.Seed, row.Prompt, d.Report), Logit: float32(extend(history, d.Given)%1000) / -999}}
		if d.Masked && len(masks) > 0 {
			for masks[c.Token/32]>>(c.Token%32)&1 == 0 {
				c.Token = (c.Token + 1) % hashedTokens
			}
			masks = masks[op.MaskWords(hashedTokens):]
		}
		if d.Report > 0 {
			c.Top = []op.Candidate{c.Candidate}
		}
		if d.Export {
			c.State = []float32{c.Logit, 1}
		}
		h.last = append(h.last, c)
	}
	h.results = append(h.results, h.last)
	return nil
}

func (h *hasher) readSpans(step *op.Step, rows []op.Row) error {
	trails := step.Trails
	for _, span := range step.Spans {
		row, end := rows[0], span.Position+span.Rows
		for position := max(span.Position-int32(h.window)+1, 0); position < end && h.WindowPages > 0; position++ {
			if *cell(h.windows, step.WindowPages, row, position) != h.history(step, row, position+1) {
				return fmt.Errorf("span %+v sees another text's window at %d", span, position)
			}
		}
		if rows = rows[span.Rows:]; h.Slots == 0 {
			continue
		} else if span.Position > 0 && h.slots[span.From] != h.history(step, row, span.Position) {
			return fmt.Errorf("span %+v starts from another text's state", span)
		}
		h.slots[span.To] = h.history(step, row, end-span.Drafts)
		for position := end - span.Drafts; position < end; position++ {
			h.slots[trails[0]], trails = h.history(step, row, position+1), trails[1:]
		}
	}
	return nil
}

func (h *hasher) Wait() ([]op.Choice, error) {
	choices := h.results[0]
	h.results = h.results[1:]
	return choices, nil
}

func (h *hasher) Run(step *op.Step) ([]op.Choice, error) {
	if err := h.Submit(step, false); err != nil {
		return nil, err
	}
	return h.Wait()
}

func (*hasher) Close() error { return nil }

// answerTo works out what a hasher says after a text, with no cache.
func answerTo(text []int32, seed uint64, prompt int, report int32) int32 {
	history := uint64(0)
	for _, token := range text {
		history = extend(history, token)
	}
	return tokenAfter(history, seed, int32(prompt), report)
}
