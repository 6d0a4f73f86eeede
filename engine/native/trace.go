package native

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/collective/meet"
	"exoc/engine/op"
)

// Every rank keeps its latest events, and rank 0 collects them several times a second, away from the steps.
const (
	// MaxTraceBytes is where a trace stops, which is about the most that Chrome opens.
	MaxTraceBytes = 256 << 20
	tracePeriod   = 100 * time.Millisecond
	// A rank keeps at most keptEvents, and hands them over batchEvents at a time.
	keptEvents, batchEvents = 1 << 18, 1 << 11
)

// eventLog has the events of one rank that are yet to be collected.
type eventLog struct {
	rank    int
	mutex   sync.Mutex
	events  []op.Event
	dropped int
}

func (l *eventLog) add(e op.Event) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.events) < keptEvents {
		l.events = append(l.events, e)
	} else {
		l.dropped++
	}
}

// traceBatch has events as the file does, each after a comma.
type traceBatch struct {
	Text    string
	More    bool
	Dropped int
}

// take returns the oldest events, with their times since zero.
func (l *eventLog) take(zero time.Time) traceBatch {
	l.mutex.Lock()
	events := l.events[:min(len(l.events), batchEvents)]
	l.events = l.events[len(events):]
	batch := traceBatch{More: len(l.events) > 0, Dropped: l.dropped}
	l.mutex.Unlock()
	var text []byte
	for _, e := range events {
		kind, thread := "op", 0
		if e.Wait {
			kind, thread = "wait", 1
		}
		text, _ = jsontext.AppendQuote(append(text, ",\n{\"name\":"...), e.Name) // it mends what is not UTF-8
		text = fmt.Appendf(text, `,"cat":"%s","ph":"X","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,"args":{"rows":%d}}`,
			kind, l.rank, thread, e.Start.Sub(zero).Seconds()*1e6, e.End.Sub(e.Start).Seconds()*1e6, e.Rows)
	}
	batch.Text = string(text)
	return batch
}

// clock estimates how far another machine's is ahead, from the quickest of the recent round trips.
type clock struct {
	ahead, doubt time.Duration
	set          time.Time
}

func (c *clock) note(asked, theirs, answered time.Time) {
	const drift = 50_000 // crystals part by about one in so many
	if doubt := answered.Sub(asked) / 2; c.set.IsZero() || doubt <= c.doubt+answered.Sub(c.set)/drift {
		*c = clock{theirs.Sub(asked) - doubt, doubt, answered}
	}
}

// trace is a file in Chrome's format. Each write ends it afresh, so it is whole however this process ends.
type trace struct {
	log        *zerolog.Logger
	zero       time.Time
	stop       chan struct{}
	collectors sync.WaitGroup

	mutex   sync.Mutex
	file    *os.File
	size    int64
	limit   int64
	stopped bool
	err     error
}

func createTrace(ctx context.Context, path string) (*trace, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, fmt.Errorf("write the trace: %w", err)
	}
	t := &trace{log: zerolog.Ctx(ctx), zero: time.Now(), stop: make(chan struct{}), file: file, limit: MaxTraceBytes}
	if !t.write(`{"traceEvents":[` + "\n" + `{"name":"process_sort_index","ph":"M","pid":0,"args":{"sort_index":0}}`) {
		return nil, t.close()
	}
	return t, nil
}

// write reports whether the file takes more.
func (t *trace) write(text string) bool {
	const end = "\n]}\n"
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.stopped || text == "" {
		return !t.stopped
	} else if t.stopped = t.size+int64(len(text+end)) > t.limit; t.stopped {
		t.log.Warn().Msgf("the trace stops here, at its limit of %s", size(t.limit))
	} else if _, err := t.file.WriteAt([]byte(text+end), t.size); err != nil {
		t.stopped, t.err = true, fmt.Errorf("write the trace: %w", err)
		_ = t.file.Truncate(t.size) // a full disk may still take the end where it was
		_, _ = t.file.WriteAt([]byte(end), t.size)
	} else {
		t.size += int64(len(text))
	}
	return !t.stopped
}

// start collects from every rank.
func (t *trace) start(own *eventLog, party *meet.Party, jobs []job) {
	for rank, j := range jobs {
		name, _ := jsontext.AppendQuote(nil, fmt.Sprintf("rank %d: %s", rank, j.Seat))
		t.write(fmt.Sprintf(`,
{"name":"process_name","ph":"M","pid":%[1]d,"args":{"name":%[2]s}},
{"name":"thread_name","ph":"M","pid":%[1]d,"tid":0,"args":{"name":"ops"}},
{"name":"thread_name","ph":"M","pid":%[1]d,"tid":1,"args":{"name":"waits"}}`, rank, name))
		take := func() (traceBatch, error) { return own.take(t.zero), nil }
		if rank > 0 {
			take = t.remote(party, rank, j.Seat.Machine != 0)
		}
		t.collectors.Go(func() { t.collect(rank, take) })
	}
}

// remote returns how to take another rank's events. It first sets its clock, before steps keep the link busy.
func (t *trace) remote(party *meet.Party, rank int, elsewhere bool) func() (traceBatch, error) {
	ask := func(question note, answer any) error {
		if err := party.Tell(rank, question); err != nil {
			return err
		}
		return party.Hear(party.Alive(), rank, answer)
	}
	var c clock
	compare := func() {
		if asked, theirs := time.Now(), (time.Time{}); elsewhere && ask(note{}, &theirs) == nil {
			c.note(asked, theirs, time.Now())
		}
	}
	for range 16 {
		compare()
	}
	return func() (batch traceBatch, err error) {
		compare()
		err = ask(note{Since: t.zero.Add(c.ahead)}, &batch)
		return batch, err
	}
}

// collect ends quietly with a failed rank, which the model reports.
func (t *trace) collect(rank int, take func() (traceBatch, error)) {
	var batch traceBatch
	for last := false; batch.More || !last; {
		if !batch.More {
			select {
			case <-t.stop:
				last = true
			case <-time.After(tracePeriod):
			}
		}
		var err error
		if batch, err = take(); err != nil || !t.write(batch.Text) {
			return
		}
	}
	if batch.Dropped > 0 {
		t.log.Warn().Msgf("the trace lacks %d events of rank %d, which came faster than they could be written", batch.Dropped, rank)
	}
}

// close does nothing for a nil trace.
func (t *trace) close() error {
	if t == nil {
		return nil
	}
	time.Sleep(tracePeriod / 2) // other ranks end a step a little after this one
	close(t.stop)
	t.collectors.Wait()
	return errors.Join(t.err, t.file.Close())
}
