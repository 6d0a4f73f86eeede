package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"exoc/engine/draft"
	"exoc/engine/kv"
	"exoc/engine/op"
	"exoc/engine/schedule"
)

// job is a sequence that a caller has handed to the batch. Its functions run in the batch's goroutine, and must not wait.
type job struct {
	schedule.Sequence
	ctx context.Context
	// answered takes an answer, and appends the token to go on from. The job ends when nothing is pending.
	answered func(Answer) error
	// stepped, if set, is told of each step, even while the job waits.
	stepped func(now time.Time)
	ended   func(error)
	// pin, if set, keeps the job's pages after it has ended.
	pin *PromptCache
	// text, if set, is the sequence as it is guessed at. A plain one is only read, since others may share its pages.
	text  *draft.Text
	plain bool

	// suspect says that it was in a step whose logits were not finite, and has yet to run alone.
	suspect bool
	failure error // of its last answers
}

// Stats describes a model's batch.
type Stats struct {
	Running, Waiting int
	// Pages hold op.PageSize tokens each. Those that are held belong to requests or to a PromptCache, and those that are cached are free.
	Pages, HeldPages, CachedPages int
	// These count from the start. Tokens that are read again after a preemption count again.
	Steps, ReadTokens, DecodedTokens, Preemptions int64
	// Of the DraftedTokens that steps checked, AcceptedTokens were right. Those count among DecodedTokens.
	DraftedTokens, AcceptedTokens int64
}

// batch runs all of a model's jobs together. They join and leave between any two steps.
type batch struct {
	engine *Engine
	pacer  schedule.Pacer
	drafts *speculation // or nil
	wake   chan struct{}
	life   context.Context
	end    context.CancelCauseFunc
	done   chan struct{}

	mutex   sync.Mutex
	arrived []*job
	failure error
	stats   Stats
	used    op.Limits // the part of the cache that was ever written

	waiting, running, pinned []*job // oldest first
	sequences                []*schedule.Sequence
	depth                    int // of the last rows that were read
}

func newBatch(e *Engine) *batch {
	b := &batch{engine: e, drafts: newSpeculation(e), pacer: schedule.Pacer{Least: e.LeastChunk}, wake: make(chan struct{}, 1), done: make(chan struct{})}
	b.life, b.end = context.WithCancelCause(context.Background())
	b.stats.Pages = e.limits.Pages
	go b.run()
	return b
}

func (b *batch) nudge() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// add starts a job, whose ended will be called once, unless there is an error.
func (b *batch) add(j *job) error {
	if err := b.engine.check(&j.Sequence, len(j.Tokens)); err != nil {
		return err
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.failure == nil {
		b.arrived, b.stats.Waiting = append(b.arrived, j), b.stats.Waiting+1
		b.nudge()
	}
	return b.failure
}

// begin starts a job, and returns where its one result will come.
func (b *batch) begin(j *job) <-chan error {
	result := make(chan error, 1)
	j.ended = func(err error) { result <- err }
	if err := b.add(j); err != nil {
		result <- err
	}
	return result
}

func (b *batch) close() error {
	b.end(ErrClosed)
	<-b.done
	b.mutex.Lock()
	defer b.mutex.Unlock()
	var err error
	if b.failure = ErrClosed; b.drafts != nil && b.engine.pipeline != nil {
		err = b.drafts.Close()
	}
	return errors.Join(err, b.engine.Close())
}

func (b *batch) run() {
	defer close(b.done)
	err := b.serve()
	b.mutex.Lock()
	left := slices.Concat(b.running, b.waiting, b.arrived)
	b.failure, b.stats.Running, b.stats.Waiting = err, 0, 0
	b.mutex.Unlock()
	for _, j := range left {
		j.ended(err)
	}
}

func (b *batch) serve() error {
	for b.life.Err() == nil {
		if b.gather(); len(b.running) > 0 || b.engine.scheduler.UnderWay() > 0 {
			if err := b.step(); err != nil {
				return err
			}
			continue
		}
		select {
		case <-b.wake:
		case <-b.life.Done():
		}
	}
	return context.Cause(b.life)
}

// gather lets jobs leave and join.
func (b *batch) gather() {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.waiting = append(b.waiting, b.arrived...)
	clear(b.arrived)
	b.arrived = b.arrived[:0]
	cancelled := func(j *job) bool { return j.ctx.Err() != nil && b.finish(j, context.Cause(j.ctx)) }
	b.running, b.waiting = slices.DeleteFunc(b.running, cancelled), slices.DeleteFunc(b.waiting, cancelled)
	b.pinned = slices.DeleteFunc(b.pinned, func(j *job) bool { return j.pin.closed.Load() && b.release(j) })

	// Nobody passes the first in line, so a long prompt is never starved of pages.
	for len(b.waiting) > 0 && len(b.running) < b.engine.Batch {
		if b.engine.scheduler.Admit(&b.waiting[0].Sequence, b.sequencesOf(b.running)) {
			b.running, b.waiting = append(b.running, b.waiting[0]), slices.Delete(b.waiting, 0, 1)
		} else if !b.unpin() {
			break
		}
	}
	b.stats.Running, b.stats.Waiting = len(b.running), len(b.waiting)
	b.stats.HeldPages, b.stats.CachedPages = b.engine.scheduler.Pages()
	b.used = b.engine.scheduler.Used()
}

func (b *batch) sequencesOf(jobs []*job) []*schedule.Sequence {
	clear(b.sequences)
	b.sequences = b.sequences[:0]
	for _, j := range jobs {
		b.sequences = append(b.sequences, &j.Sequence)
	}
	return b.sequences
}

// release and finish return true, for the lists that drop the job.
func (b *batch) release(j *job) bool {
	b.forget(j)
	b.engine.scheduler.Release(&j.Sequence)
	return true
}

func (b *batch) forget(j *job) {
	if j.text != nil {
		b.drafts.Forget(j.text)
	}
}

func (b *batch) finish(j *job, err error) bool {
	if err == nil && j.pin != nil {
		b.forget(j)
		b.engine.scheduler.Pin(&j.Sequence)
		b.pinned = append(b.pinned, j)
	} else {
		b.release(j)
	}
	j.ended(err)
	return true
}

// unpin gives up the pages of the oldest PromptCache, which can be computed again.
func (b *batch) unpin() bool {
	if len(b.pinned) == 0 {
		return false
	}
	b.release(b.pinned[0])
	b.pinned = slices.Delete(b.pinned, 0, 1)
	return true
}

// choose returns the sequences of the next step, in order, and sets the size of its chunk.
func (b *batch) choose() []*schedule.Sequence {
	b.engine.scheduler.Chunk = 0
	if i := slices.IndexFunc(b.running, func(j *job) bool { return j.suspect }); i >= 0 {
		return b.sequencesOf(b.running[i : i+1])
	}
	all, decoders := b.sequencesOf(b.running), 0
	if b.stats.Steps%2 == 1 { // every other step the shortest goes first, so that no prompt waits for a longer one
		slices.SortStableFunc(all, func(x, y *schedule.Sequence) int { return cmp.Compare(x.Pending(), y.Pending()) })
	}
	deepest := 0
	for _, q := range all {
		if q.Decoding() {
			decoders++
		} else {
			deepest = max(deepest, q.Computed())
		}
	}
	if decoders == 0 || decoders == len(all) {
		return all
	}
	const flatDepth = 1024 // up to which attention is a small part of a row
	b.pacer.Deeper(float64(flatDepth+deepest) / float64(flatDepth+b.depth))
	b.depth = deepest
	if b.engine.scheduler.Chunk = b.pacer.Chunk(b.engine.scheduler.Group(decoders)); b.engine.scheduler.Chunk == 0 {
		return slices.DeleteFunc(all, func(q *schedule.Sequence) bool { return !q.Decoding() })
	}
	return all
}

func (b *batch) step() error {
	if b.drafts != nil {
		b.drafts.propose(b.running)
	}
	chosen, start := b.choose(), time.Now()
	b.engine.scheduler.Now = start
	answers, err := b.engine.Step(b.life, chosen...)
	switch {
	case errors.Is(err, kv.ErrFull):
		b.makeRoom()
		return nil
	case errors.Is(err, op.ErrNotFinite):
		b.isolate(b.engine.landed, err)
		return nil
	case err != nil:
		return err
	}
	b.noteTime(b.engine.landed)
	for _, j := range b.waiting {
		if j.stepped != nil {
			j.stepped(start)
		}
	}
	for _, j := range b.running {
		if j.stepped != nil {
			j.stepped(start)
		}
		j.failure = b.deliver(j, answers)
	}
	if b.count(b.engine.landed); b.drafts != nil {
		b.drafts.read(b.engine, b.running)
	}
	b.running = slices.DeleteFunc(b.running, func(j *job) bool { return (j.failure != nil || j.Pending() == 0) && b.finish(j, j.failure) })
	return nil
}

func (b *batch) noteTime(f *schedule.Flight) {
	took := time.Since(f.Began)
	if b.pacer.Note(f.Load, took); b.drafts != nil && f.Load.Read == 0 {
		b.drafts.Note(f.Rows.Decoded+f.Drafted, took)
	}
}

// count is for a step that has been delivered.
func (b *batch) count(f *schedule.Flight) {
	accepted := 0
	for _, p := range f.Parts {
		accepted += p.Accepted
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	s := &b.stats
	s.Steps, s.ReadTokens, s.DecodedTokens = s.Steps+1, s.ReadTokens+int64(f.Rows.Read), s.DecodedTokens+int64(f.Rows.Decoded+accepted)
	s.DraftedTokens, s.AcceptedTokens = s.DraftedTokens+int64(f.Drafted), s.AcceptedTokens+int64(accepted)
}

// deliver gives a job its answers, up to one after which it does not go on.
func (b *batch) deliver(j *job, answers []Answer) (err error) {
	for _, a := range answers {
		if a.Sequence == &j.Sequence && a.Position < len(j.Tokens) && err == nil {
			j.suspect, err = false, j.answered(a)
		}
	}
	for i := range b.engine.landed.Parts {
		if p := &b.engine.landed.Parts[i]; p.Sequence == &j.Sequence && j.text != nil && p.Position >= j.Prompt {
			b.engine.Confirm(&j.Sequence)
			p.Accepted = min(p.Accepted, len(j.Tokens)-p.Position-p.Rows) // none beyond the reply's end
			t := &j.text.Tally
			t.Steps, t.Drafted, t.Accepted = t.Steps+1, t.Drafted+p.Drafted, t.Accepted+p.Accepted
		}
	}
	return err
}

// makeRoom is for when no job can get a page or a slot. The youngest gives up its own, and waits to be computed again.
// The oldest always gets through, since the cache holds at least one whole context, with its window and its state.
func (b *batch) makeRoom() {
	if b.unpin() {
		return
	}
	last := len(b.running) - 1
	b.release(b.running[last])
	b.waiting, b.running = slices.Insert(b.waiting, 0, b.running[last]), slices.Delete(b.running, last, last+1)
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.stats.Preemptions++
}

// isolate finds whose logits were not finite, by repeating each one's last row alone, so that only that job fails.
func (b *batch) isolate(f *schedule.Flight, err error) {
	askers := f.Askers
	alone := f.Drafted == 0 && !slices.ContainsFunc(askers, func(a schedule.Asker) bool { return a.Sequence != askers[0].Sequence })
	b.running = slices.DeleteFunc(b.running, func(j *job) bool {
		switch {
		case !slices.ContainsFunc(askers, func(a schedule.Asker) bool { return a.Sequence == &j.Sequence }):
		case alone:
			b.engine.Keep(&j.Sequence, 0) // nobody should reuse its pages
			return b.finish(j, err)
		default:
			b.engine.scheduler.Rewind(&j.Sequence, j.DrawFrom)
			j.suspect = true
		}
		return false
	})
}
