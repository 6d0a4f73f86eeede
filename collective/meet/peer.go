package meet

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"exoc/internal/wait"
)

// message is what a control connection carries. Any message is a sign of life.
type message struct {
	Sent uint64          `json:",omitempty"` // over the data link, so far
	Note json.RawMessage `json:",omitempty"`
	Last *lastWord       `json:",omitempty"`
}

// lastWord says why the party is over. With no reason, rank 0 has finished.
type lastWord struct {
	Rank   int
	Reason string
}

// standing says what a connection's end or silence proves.
type standing struct {
	remote    bool // it leaves the machine
	forwarded bool // the fault may be that of a rank between
	parent    bool // the user may suspend it alone, and its children wait
	inherited bool // it was there before the peer ran
}

// peer is the control connection to another rank.
type peer struct {
	standing
	rank          int
	conn          net.Conn
	inbox, outbox *queue
	quiet         atomic.Int32  // heartbeats of ours since its last byte
	sent          atomic.Uint64 // by its own account
	told          chan struct{} // closed once it has been sent the last word
}

// attach starts to talk to a rank, and to watch it. The conn runs over the socket.
func (p *Party) attach(rank int, conn, socket net.Conn, s standing) {
	q := &peer{standing: s, rank: rank, conn: conn, inbox: newQueue(), outbox: newQueue(), told: make(chan struct{})}
	if s.inherited {
		q.quiet.Store(silentBeats - startingBeats)
	}
	p.peers[rank].Store(q)
	p.hold([]net.Conn{socket}, func() { p.listenTo(q) }, func() { p.speakTo(q) })
}

// Read counts bytes, not messages, as signs of life, because a long note may be slow to come.
func (q *peer) Read(b []byte) (int, error) {
	n, err := q.conn.Read(b)
	if n > 0 {
		q.quiet.Store(0)
	}
	return n, err
}

func (p *Party) listenTo(q *peer) {
	// A rank that has spoken here would not leave without a last word. Until then only silence counts.
	for decoder, spoken := json.NewDecoder(q), q.inherited; ; spoken = true {
		var m message
		if err := decoder.Decode(&m); err != nil {
			if spoken && !q.forwarded {
				p.end(faultf(q.rank, "died, or its connection broke"))
			}
			return
		}
		if q.sent.Store(m.Sent); m.Note != nil {
			q.inbox.put(m.Note)
		}
		if m.Last != nil {
			p.heed(q, *m.Last)
			_, _ = io.Copy(io.Discard, q.conn) // until it hangs up, in whatever way
			return
		}
	}
}

func (p *Party) heed(from *peer, last lastWord) {
	if last.Reason != "" {
		p.end(&Fault{min(max(last.Rank, 0), len(p.peers)-1), errors.New(last.Reason)})
	} else if from.rank != 0 { // rank 0's own word comes after its notes, so it is worth waiting for
		wait.For(p.going, silentBeats*heartbeat/2)
	}
	p.end(ErrEnded)
}

func (p *Party) speakTo(q *peer) {
	defer close(q.told)
	beats, encoder := time.NewTicker(heartbeat), json.NewEncoder(q.conn)
	defer beats.Stop()
	for {
		cause, m := context.Cause(p.going), message{Note: q.outbox.take()}
		if group := p.Group(); group != nil {
			m.Sent = group.Progress(q.rank).Sent
		}
		if cause != nil && m.Note == nil {
			m.Last = new(lastWord)
			if fault, ok := errors.AsType[*Fault](cause); ok {
				*m.Last = lastWord{fault.Rank, fault.Err.Error()}
			}
		}
		if encoder.Encode(m) != nil { // the listener or the watch will know what to make of it
			return
		}
		if m.Last != nil {
			hangUp(q.conn)
			return
		}
		select {
		case <-beats.C:
		case <-q.outbox.filled:
		case <-p.going.Done():
		}
	}
}

// hangUp closes the sending half.
func hangUp(conn net.Conn) {
	_ = conn.(interface{ CloseWrite() error }).CloseWrite() // fails only if the other end is gone
}

// queue has no bound, so that notes never hold up heartbeats.
type queue struct {
	mutex  sync.Mutex
	notes  []json.RawMessage
	filled chan struct{} // signalled when there may be something to take
}

func newQueue() *queue { return &queue{filled: make(chan struct{}, 1)} }

func (q *queue) put(note json.RawMessage) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.notes = append(q.notes, note)
	signal(q.filled)
}

// take returns nil if the queue is empty.
func (q *queue) take() (note json.RawMessage) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if len(q.notes) > 0 {
		note, q.notes[0], q.notes = q.notes[0], nil, q.notes[1:]
	}
	if len(q.notes) > 0 {
		signal(q.filled)
	}
	return note
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
