package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"exoc/engine/hub"
)

// Add finds a model on this machine, or else on another node, or else on the hub, and fetches no weights. Unless paths are
// allowed, name can only be a hub id or a holding's name, and the disk is never searched for it.
func (s *Store) Add(ctx context.Context, name string, paths bool) (Ref, error) {
	return s.add(ctx, name, paths, hub.NeedAll)
}

func (s *Store) add(ctx context.Context, name string, paths bool, need hub.Need) (ref Ref, err error) {
	err = s.during(ctx, "", func(ctx context.Context) (err error) {
		s.refresh()
		if paths && hub.IsPath(name) {
			ref, err = s.addPath(name)
		} else {
			ref, err = s.addName(ctx, name, need)
		}
		return err
	})
	return ref, err
}

func (s *Store) addPath(name string) (Ref, error) {
	c, err := hub.AtPath(name, s.config.Self)
	if err != nil {
		return Ref{}, err
	}
	for _, h := range s.Holdings() {
		if h.Path == c.Path() && h.Have == h.Bytes && !h.Drafter && h.ID != c.ID() { // it is in a cache
			return h.Ref, nil
		}
	}
	return s.keep(inPlace(c, time.Now()))
}

func (s *Store) keep(r record) (Ref, error) {
	err := s.save(r)
	s.refresh()
	return Ref{r.Listing.Name, r.Listing.ID()}, err
}

func (s *Store) addName(ctx context.Context, name string, need hub.Need) (Ref, error) {
	c, found, unusable := s.config.Hub.Lookup(name, need)
	if found {
		return s.addCopy(ctx, c)
	}
	name = hub.PlainName(name)
	if h, ok, err := choose(name, need, s.Holdings(), s.peerHoldings()); err != nil {
		return Ref{}, err
	} else if ok {
		_, err := s.learn(ctx, h.Ref)
		return h.Ref, err
	} else if unusable != nil {
		return Ref{}, unusable
	}
	key := fmt.Sprint("name/", need, "/", strings.ToLower(name))
	remember := func(ref Ref, err error) error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.aliases[key] = ref.ID
		return err
	}
	err := s.obtain(ctx, errand{
		key:  key,
		here: func() bool { return s.alias(key) != nil },
		fromPeer: func(peer string, o offer) error {
			return remember(s.learnFrom(ctx, peer, o.ID))
		},
		fromHub: func(ctx context.Context) error { return remember(s.describe(ctx, name, "", need)) },
	})
	if m := s.alias(key); m != nil {
		return m.holding.Ref, nil
	}
	return Ref{}, fmt.Errorf("get %s: %w", name, cmp.Or(err, errRemoved))
}

func (s *Store) alias(key string) *model {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if m := s.models[s.aliases[key]]; m != nil && !m.holding.lapsed() {
		return m
	}
	return nil
}

// lapsed reports whether a model was only looked at, and so long ago that its name should mean the hub's newest commit again.
func (h Holding) lapsed() bool {
	return h.Have == 0 && !h.Foreign && time.Since(h.Modified) > 24*time.Hour
}

// addCopy gives a copy in exo's folders the commit of one that is like it, if any node knows one.
func (s *Store) addCopy(ctx context.Context, c hub.Copy) (Ref, error) {
	if hub.Sampled(c.Commit) {
		for _, p := range append([]Peer{{Holdings: s.Holdings()}}, s.config.Peers()...) {
			for _, h := range p.Holdings {
				if !strings.EqualFold(h.Name, c.Name) || hub.Sampled(h.ID) || h.Have != h.Bytes {
					continue
				} else if p.ID == "" && h.Path == c.Path() {
					return h.Ref, nil
				} else if p.ID == "" {
					continue
				}
				if d, err := s.ask(ctx, p.ID, h.ID); err == nil && d.matches(c) {
					return s.keep(d.record(c))
				}
			}
		}
	}
	if m := s.model(c.ID()); m != nil && m.Dir != "" {
		return m.holding.Ref, nil
	}
	return s.keep(inPlace(c, time.Now()))
}

// choose returns the holding that a name means: a path that was added here, or else the most complete.
func choose(name string, need hub.Need, own, others []Holding) (_ Holding, found bool, _ error) {
	all := slices.DeleteFunc(slices.Concat(own, others), func(h Holding) bool { return h.Drafter && need != hub.NeedDrafter || h.lapsed() })
	names := []string{name}
	named := func(h Holding) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, h.Name) })
	}
	if i := slices.IndexFunc(own, func(h Holding) bool { return named(h) && h.Foreign && !h.Drafter }); i >= 0 {
		return own[i], true, nil
	}
	if !slices.ContainsFunc(all, named) {
		var held []string
		for _, h := range all {
			if h.Have > 0 {
				held = append(held, h.Name)
			}
		}
		names = hub.Matches(name, held)
	}
	if all = slices.DeleteFunc(all, func(h Holding) bool { return !named(h) }); len(all) == 0 {
		return Holding{}, false, nil
	}
	rank := func(h Holding) float64 {
		if h.Foreign { // a copy of a folder may be of its earlier contents
			return 2
		}
		return float64(h.Have) / float64(max(h.Bytes, 1))
	}
	best := slices.MaxFunc(all, func(a, b Holding) int { return cmp.Compare(rank(a), rank(b)) })
	_, origin, _ := hub.SplitID(best.ID)
	if !strings.Contains(name, "/") && slices.ContainsFunc(all, func(h Holding) bool { return !strings.HasSuffix(h.ID, origin) && rank(h) == rank(best) }) {
		return Holding{}, false, fmt.Errorf("the nodes have different models named %q; give the path of one on the node that has it, or rename one", name)
	}
	return best, true, nil
}

// IsImage goes by the names of a model's files.
func (s *Store) IsImage(ctx context.Context, ref Ref) (image bool, err error) {
	if m := s.model(ref.ID); m != nil {
		return m.holding.Image, nil
	}
	err = s.during(ctx, ref.ID, func(ctx context.Context) error {
		m, err := s.learn(ctx, ref)
		image = err == nil && m.holding.Image
		return err
	})
	return image, err
}

// learn returns the model of a Ref, whose listing may have to come from another node or the hub.
func (s *Store) learn(ctx context.Context, ref Ref) (*model, error) {
	commit, _, ok := hub.SplitID(ref.ID)
	if !ok {
		return nil, fmt.Errorf("%.100q is not the ID of a model's files", ref.ID)
	}
	if m := s.current(ref.ID); m != nil {
		return m, nil
	}
	e := errand{
		key:  "listing/" + ref.ID,
		here: func() bool { return s.model(ref.ID) != nil },
		fromPeer: func(peer string, _ offer) error {
			_, err := s.learnFrom(ctx, peer, ref.ID)
			return err
		},
		noHub: errors.New("no live node has those files; its folder has changed, or its node is away"),
	}
	if strings.Contains(ref.Name, "/") { // a path's last part is never sent to the hub
		need := hub.NeedAll
		if hub.IsDrafter(ref.Name, ref.ID) {
			need = hub.NeedDrafter
		}
		e.noHub, e.fromHub = nil, func(ctx context.Context) error {
			_, err := s.describe(ctx, ref.Name, commit, need)
			return err
		}
	}
	err := s.obtain(ctx, e)
	if m := s.model(ref.ID); m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("get %s: %w", ref.Name, cmp.Or(err, errors.New("the hub has other files under that name")))
}

// describe adds a model from the hub, and keeps the files that were read for that.
func (s *Store) describe(ctx context.Context, name, commit string, need hub.Need) (Ref, error) {
	l, source, err := s.config.Hub.Describe(ctx, name, commit, need)
	if err != nil {
		return Ref{}, err
	}
	for _, f := range l.Files {
		if data, ok := source.Seen(f); ok {
			_ = hub.WriteFile(s.outlinePath(l, f), data) // or it is fetched again
		}
	}
	return s.keep(record{Listing: l, Added: time.Now()})
}

// description is a model as one node tells another of it. One that has it whole gives its Sample.
type description struct {
	Listing hub.Listing `json:"listing"`
	Sample  string      `json:"sample,omitzero"`
}

func (s *Store) ask(ctx context.Context, peer, id string) (d description, err error) {
	text, err := s.peer(peer, id).Get(ctx, "listing")
	if err == nil {
		err = json.Unmarshal(text, &d)
	}
	if err == nil {
		err = d.Listing.Check()
	}
	if err == nil && d.Listing.ID() != id {
		err = errors.New("it sent the listing of another model")
	}
	return d, err
}

// matches reports whether a copy here is that model. Samples decide only where one of the two has no commit to go by.
func (d description) matches(c hub.Copy) bool {
	if l := d.Listing; c.Dir == "" || !strings.EqualFold(l.Repo, c.Repo) || hub.Sampled(l.Commit) == hub.Sampled(c.Commit) {
		return false
	}
	sample, err := d.Listing.Sample(c.Dir)
	return err == nil && (sample == d.Sample || sample == d.Listing.Commit)
}

func (d description) record(c hub.Copy) record {
	c.Listing = d.Listing
	return inPlace(c, time.Now())
}

func (s *Store) learnFrom(ctx context.Context, peer, id string) (Ref, error) {
	d, err := s.ask(ctx, peer, id)
	if err != nil {
		return Ref{}, err
	}
	for _, h := range s.Holdings() {
		if m := s.model(h.ID); m != nil && d.matches(m.Copy) {
			return s.keep(d.record(m.Copy))
		}
	}
	return s.keep(record{Listing: d.Listing, Added: time.Now()})
}
