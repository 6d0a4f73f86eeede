package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/engine/hub"
	"exoc/internal/wait"
)

// Nodes agree on which of them asks the hub by Lamport's one-bit mutual exclusion. A node first shows that it is deciding,
// and then asks all the others; so of two, at least one sees the other, and the one that ranks lower gives way. There is no
// claim to lose or to expire when nodes come, go or restart.

const (
	poll = 10 * time.Millisecond
	// answerLimit is how long a node has to say what it has.
	answerLimit = 5 * time.Second
	// grace is how long the hub is not asked for what a node was sending when it fell silent, since it may be restarting.
	grace       = 3 * time.Second
	watchGap    = 500 * time.Millisecond
	mostStrikes = 5
)

// stance is what a node does about something that it wants.
type stance string

const (
	waiting  stance = "waiting"
	deciding stance = "deciding"
	fetching stance = "fetching" // from the hub
)

// errand gets one thing: a listing, an outline or a weight file.
type errand struct {
	key      string
	here     func() bool
	fromPeer func(peer string, o offer) error
	fromHub  func(context.Context) error
	// noHub says why it cannot come from the hub, if that is known.
	noHub error
	// grown is set if a node can pass it on while it comes, and counts its bytes here.
	grown func() int64
}

// offer is a node's answer about an errand's key. It Has all of that thing, or some Bytes.
type offer struct {
	Has    bool   `json:"has"`
	Bytes  int64  `json:"bytes"`
	Stance stance `json:"stance"`
	// ID is that of the model which a name stands for.
	ID   string `json:"id,omitzero"`
	peer string
}

// search is how far an errand has got.
type search struct {
	errand
	strikes  map[string]int
	drained  map[string]bool // nodes whose part of it has been taken
	yielded  map[string]bool // nodes for which the hub was left
	failures map[string]error
	sender   string // the last node to fail in the midst of sending
	failed   time.Time
}

// obtain runs an errand. Nodes that have the thing come before the hub, which one node at a time asks.
func (s *Store) obtain(ctx context.Context, e errand) error {
	for !s.stand(e.key, "", waiting) { // another call wants the same
		if !wait.For(ctx, poll) {
			return ctx.Err()
		}
	}
	mine := waiting
	take := func(next stance) { s.stand(e.key, mine, next); mine = next }
	defer take("")

	q := search{errand: e, strikes: map[string]int{}, drained: map[string]bool{}, yielded: map[string]bool{}, failures: map[string]error{}}
	for bid, pause := true, poll; !e.here(); {
		if bid && e.noHub == nil {
			take(deciding)
		}
		offers := slices.DeleteFunc(s.survey(ctx, e.key), func(o offer) bool { return q.strikes[o.peer] >= mostStrikes })
		some := func(test func(offer) bool) bool { return slices.ContainsFunc(offers, test) }
		source := slices.IndexFunc(offers, func(o offer) bool {
			return o.Has || o.Stance == fetching && e.grown != nil || o.Stance != fetching && o.Bytes > 0 && !q.drained[o.peer]
		})
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case source >= 0:
			take(waiting)
			if err := q.try(ctx, offers[source]); err == nil || ownFault(err) {
				return err
			}
			bid, pause = true, poll
			continue
		case time.Since(q.failed) < grace && !some(func(o offer) bool { return o.peer == q.sender }) && q.strikes[q.sender] < mostStrikes,
			some(func(o offer) bool {
				return o.Stance == fetching || o.Stance == deciding && (e.noHub != nil || rank(e.key, o.peer) > rank(e.key, s.config.Self))
			}):
			take(waiting)
			bid = false
		case !bid:
			bid = true
			continue
		case e.noHub != nil:
			return q.explain(e.noHub)
		case !some(func(o offer) bool { return o.Stance == deciding }):
			take(fetching)
			if overtaken, err := s.lead(ctx, &q); !overtaken {
				return q.explain(err)
			}
		}
		wait.For(ctx, pause) // the next round sees its end
		pause = min(pause+poll, 20*poll)
	}
	return nil
}

// lead asks the hub, until a node turns up that has more, as one does after a restart or a partition.
func (s *Store) lead(ctx context.Context, q *search) (overtaken bool, err error) {
	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for q.grown != nil && wait.For(ctx, watchGap) {
			for _, o := range s.survey(ctx, q.key) {
				if (o.Has || o.Bytes > q.grown()) && !q.yielded[o.peer] && q.strikes[o.peer] < mostStrikes {
					overtaken, q.yielded[o.peer], q.drained[o.peer] = true, true, false
					stop()
				}
			}
		}
	})
	err = q.fromHub(ctx)
	stop()
	watcher.Wait()
	return overtaken, err
}

func (q *search) try(ctx context.Context, o offer) error {
	err := q.fromPeer(o.peer, o)
	sending := o.Has || o.Stance == fetching
	if q.drained[o.peer] = !sending; err == nil || ctx.Err() != nil || !sending && errors.Is(err, hub.ErrAbsent) {
		return err
	}
	q.strikes[o.peer]++
	if q.failures[o.peer], q.sender, q.failed = err, o.peer, time.Now(); hub.Hopeless(err) {
		q.strikes[o.peer] = mostStrikes
		zerolog.Ctx(ctx).Warn().Err(err).Str("node", o.peer).Str("of", q.key).Msg("giving up on a node's copy")
	}
	return err
}

// ownFault reports whether this node's disk is to blame, so that no other source would do better.
func ownFault(err error) bool {
	return errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError))
}

// explain adds what went wrong with the nodes.
func (q *search) explain(err error) error {
	for _, peer := range slices.Sorted(maps.Keys(q.failures)) {
		if err != nil {
			err = fmt.Errorf("from the node %s: %w; and %w", peer, q.failures[peer], err)
		}
	}
	return err
}

// stand changes this node's stance, if it was the one given.
func (s *Store) stand(key string, from, to stance) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.stances[key] != from {
		return false
	} else if s.stances[key] = to; to == "" {
		delete(s.stances, key)
	}
	return true
}

func (s *Store) stance(key string) stance {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.stances[key]
}

// rank orders nodes differently for each key, which spreads the work.
func rank(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return string(sum[:])
}

// survey returns the offers of the nodes that answer, the best first.
func (s *Store) survey(ctx context.Context, key string) []offer {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	peers := s.config.Peers()
	offers := make([]offer, len(peers))
	var asking sync.WaitGroup
	for i, p := range peers {
		asking.Go(func() {
			address := url.URL{Scheme: "https", Host: p.ID, Path: "/store/offer", RawQuery: url.Values{"key": {key}}.Encode()}
			if s.getJSON(ctx, address.String(), &offers[i]) == nil {
				offers[i].peer = p.ID
			}
		})
	}
	asking.Wait()
	worth := func(o offer) int64 {
		if o.Has {
			return math.MaxInt64
		} else if o.Stance == fetching {
			return math.MaxInt64 - 1
		}
		return o.Bytes
	}
	offers = slices.DeleteFunc(offers, func(o offer) bool { return o.peer == "" })
	slices.SortFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(worth(b), worth(a)), cmp.Compare(rank(key, s.config.Self, a.peer), rank(key, s.config.Self, b.peer)))
	})
	return offers
}

func (s *Store) getJSON(ctx context.Context, address string, value any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := s.config.Client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	return cmp.Or(err, json.Unmarshal(text, value))
}

// peer returns a node as the source of a model.
func (s *Store) peer(node, id string) *hub.Source {
	return s.config.Hub.Peer(s.config.Client, &url.URL{Scheme: "https", Host: node, Path: "/store/models/" + id})
}
