package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"sync"
	"time"
	"uuid"

	"exoc/engine"
	"exoc/engine/op"
)

// seeker finds instances for the tasks of a model that may run anywhere. It is a text model's engine.Worker.
type seeker struct {
	n    *Node
	wish Wish
	// exact takes only an instance with the wish's settings.
	exact bool
	// ensure is the node's, or one like it.
	ensure func(context.Context, Wish) error

	mutex    sync.Mutex
	capacity engine.Capacity
	tasks    map[string]int // its own that are under way, by instance
}

// seek names an instance after what it is, so that nodes which want the same at once come to one.
func (n *Node) seek(w Wish, exact bool) *seeker {
	text, _ := json.Marshal([]any{w.Model.ID, w.Drafter.ID, w.Settings, w.Terms}) // they are plain data
	sum := sha256.Sum256(text)
	w.ID = uuid.UUID(sum[:16]).String()
	return &seeker{n: n, wish: w, exact: exact, ensure: n.ensure, tasks: map[string]int{}}
}

// suits never lets a command's choice of a coarser format change the replies that others get.
func (s *seeker) suits(i Instance) bool {
	same := reflect.DeepEqual(i.Settings, s.wish.Settings)
	return i.Model.ID == s.wish.Model.ID && (same || !s.exact && (!i.Brief || !i.Settings.Coarse()))
}

// choose returns the instance with the fewest tasks. Among equals the start of the prompt decides, so a chat finds its cache again.
// If none suits, it places one by a wish.
func (s *seeker) choose(ctx context.Context, lacking Wish, t *engine.Task) (Instance, error) {
	for range mostAttempts {
		suited := slices.DeleteFunc(slices.Clone(s.n.View().Instances), func(i Instance) bool { return !s.suits(i) })
		if serving := slices.DeleteFunc(slices.Clone(suited), func(i Instance) bool { return !i.State.Serves() }); len(serving) > 0 {
			return s.take(serving, t), nil
		}
		wish := lacking
		if len(suited) > 0 {
			wish = slices.MaxFunc(suited, func(a, b Instance) int {
				return cmp.Or(compareFlags(a.whole, b.whole), compareFlags(a.Pinned, b.Pinned))
			}).Wish
		}
		if err := s.n.Settle(ctx); err != nil {
			return Instance{}, err
		} else if err := s.ensure(ctx, wish); err != nil {
			return Instance{}, err
		}
	}
	return Instance{}, faultf(kindLost, "its instance has ended %d times before it could be used", mostAttempts)
}

// take counts any task against the instance that it returns.
func (s *seeker) take(serving []Instance, t *engine.Task) Instance {
	const telling = 256 // tokens
	// A command's flags, such as a short context, are not for others, so its instance is no replica.
	borrowed := func(i Instance) bool { return i.Brief && !reflect.DeepEqual(i.Settings, s.wish.Settings) }
	if replicas := slices.DeleteFunc(slices.Clone(serving), borrowed); len(replicas) > 0 {
		serving = replicas
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.capacity = slices.MaxFunc(serving, func(a, b Instance) int { return cmp.Compare(a.Capacity.Context, b.Capacity.Context) }).Capacity
	if t == nil {
		return serving[0]
	}
	start := crc32.ChecksumIEEE(op.Bytes(t.Prompt[:min(len(t.Prompt), telling)]))
	holds := func(i Instance) bool {
		return i.Capacity.Context >= min(len(t.Prompt)+cmp.Or(t.MaxTokens, s.capacity.Context), s.capacity.Context)
	}
	lot := func(i Instance) uint64 { return op.Mix(uint64(start)<<32 | uint64(crc32.ChecksumIEEE([]byte(i.ID)))) }
	best := slices.MinFunc(serving, func(a, b Instance) int {
		return cmp.Or(compareFlags(holds(b), holds(a)), cmp.Compare(max(a.Tasks, s.tasks[a.ID]), max(b.Tasks, s.tasks[b.ID])), cmp.Compare(lot(a), lot(b)))
	})
	s.tasks[best.ID]++
	return best
}

// untake follows a task that take has counted.
func (s *seeker) untake(i Instance) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.tasks[i.ID]--; s.tasks[i.ID] == 0 {
		delete(s.tasks, i.ID)
	}
}

// Work implements engine.Worker. It keeps a reply's tokens, so that another instance can go on from them.
func (s *seeker) Work(ctx context.Context, t engine.Task, tell func(engine.Event) error) (o engine.Outcome, err error) {
	var seen engine.Event
	speak := func() error {
		if t.Embed {
			return nil
		}
		return tell(seen)
	}
	again := false
	err = s.persist(ctx, "reply", &t, speak, func(i Instance) (further bool, err error) {
		o, err = writing.send(ctx, s.n, i, t, func(e engine.Event) error {
			if len(t.Said) > 0 && again { // reading the prompt again is no news
				e.Read, e.Cached = seen.Read, seen.Cached
			}
			if seen.Read, seen.Cached = e.Read, e.Cached; e.Chosen != nil {
				t.Said, further = append(t.Said, e.Chosen.Token), true
			}
			return tell(e)
		})
		again = true
		return further, err
	})
	o.Last.Read, o.Last.Cached = seen.Read, seen.Cached
	return o, err
}

// persist tries a task on one instance after another while they are lost, but only so often unless it gets further. Messages call it what.
func (s *seeker) persist(ctx context.Context, what string, t *engine.Task, speak func() error, try func(Instance) (further bool, _ error)) error {
	var loss error
	afterLoss := func(err error) error {
		if loss == nil || err == nil {
			return err
		}
		return fmt.Errorf("%s, and the %s cannot go on: %w", loss.Error(), what, err)
	}
	for attempts, lacking := 1, s.wish; ; attempts++ {
		i, err := s.chooseAloud(ctx, lacking, t, speak)
		if err != nil {
			return afterLoss(err)
		}
		further, err := try(i)
		if s.untake(i); !errors.Is(err, ErrLost) {
			return afterLoss(err)
		} else if further {
			attempts = 0
		}
		if loss = s.n.postMortem(ctx, i.Placement); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		_, replicated := find(s.n.View().Instances, func(other Instance) bool { return s.suits(other) && other.ID != i.ID })
		if errors.Is(loss, ErrRemoved) && !replicated {
			return loss
		} else if attempts == mostAttempts {
			return fmt.Errorf("the %s got no further in %d attempts; the last time: %w", what, mostAttempts, loss)
		} else if !errors.Is(loss, ErrRemoved) && !i.Pinned { // it may fit only with the settings that it had
			lacking = i.Wish
		}
		s.n.log.Warn().Str("model", i.Model.Name).Str("why", loss.Error()).Msgf("a %s goes on elsewhere", what)
	}
}

// chooseAloud has the caller keep its client from giving up while the model loads.
func (s *seeker) chooseAloud(ctx context.Context, lacking Wish, t *engine.Task, speak func() error) (Instance, error) {
	const quiet = 5 * time.Second
	for {
		bound, cancel := context.WithTimeoutCause(ctx, quiet, errQuiet)
		i, err := s.choose(bound, lacking, t)
		if cancel(); !errors.Is(err, errQuiet) {
			return i, err
		} else if err := speak(); err != nil {
			return i, err
		}
	}
}

var errQuiet = errors.New("it is time to speak")

func (s *seeker) expect(c engine.Capacity) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.capacity = c
}

// Capacity implements engine.Worker, by the roomiest instance when one was last chosen.
func (s *seeker) Capacity() engine.Capacity {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.capacity
}

// Condition implements engine.Worker, for all its instances together. Of their batches it knows only the tasks.
func (s *seeker) Condition() (c engine.Condition) {
	for _, i := range s.n.View().Instances {
		for _, r := range i.Ranks {
			if s.suits(i) {
				c.Bytes, c.Promised = c.Bytes+r.Bytes, c.Promised+max(r.Bytes-r.Resident, 0)
			}
		}
		if s.suits(i) {
			c.Running += i.Tasks
		}
	}
	return c
}

// Err implements engine.Worker.
func (s *seeker) Err() error { return context.Cause(s.n.life) }

// Close implements engine.Worker. Instances are not its own.
func (s *seeker) Close() error { return nil }
