package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"exoc/engine/hub"
	"exoc/engine/weights"
	"exoc/internal/wait"
)

// reportGap is the least time between two reports of progress.
const reportGap = 500 * time.Millisecond

// Fetch returns such a path once some weight files are here and verified, or all if files is nil. It gives up on sources that
// make no progress, and its error says which file could not be had from where.
func (s *Store) Fetch(ctx context.Context, model Ref, files []string) (path string, err error) {
	err = s.during(ctx, model.ID, func(ctx context.Context) error {
		m, err := s.learn(ctx, model)
		if err != nil {
			return err
		}
		if path = m.Path(); m.Dir != "" {
			return nil
		} else if err = s.fetch(ctx, m, files); err != nil {
			return fmt.Errorf("get %s: %w", m.Name, err)
		}
		s.scanning.Lock() // so no file moves
		defer s.scanning.Unlock()
		if now := s.model(model.ID); now != nil && now.Dir != "" {
			path = now.Path()
		} else {
			path, err = s.view(m)
		}
		return err
	})
	return path, err
}

func (s *Store) fetch(ctx context.Context, m *model, names []string) (err error) {
	wanted := slices.DeleteFunc(slices.Clone(m.Files), func(f hub.File) bool {
		return names != nil && f.IsWeights() && !slices.Contains(names, f.Path) && !slices.Contains(names, filepath.Base(f.Path))
	})
	for _, name := range names {
		if !slices.ContainsFunc(wanted, func(f hub.File) bool { return f.Path == name || filepath.Base(f.Path) == name }) {
			return fmt.Errorf("it has no file %q", name)
		}
	}
	if err := m.Check(); err != nil { // a user's own may break the rules for those that are copied
		return err
	} else if names != nil && len(names) == 0 {
		return s.outline(ctx, m)
	}
	defer func() { s.conclude(m, err, ctx.Err() != nil) }()
	if err := s.outline(ctx, m); err != nil {
		return err
	}
	j := &job{Store: s, model: m, share: s.config.Hub.Share(m.Listing), wanted: wanted, sources: map[string]*hub.Source{}, senders: map[*hub.Transfer]string{}}
	for { // whoever has the lock may bring what we want
		unlock, err := j.share.TryLock()
		if unlock != nil {
			defer unlock()
			return j.run(ctx)
		} else if err != nil || len(j.missing(wanted)) == 0 {
			return err
		} else if !wait.For(ctx, 10*poll) {
			return ctx.Err()
		}
	}
}

// conclude shows how a fetch ended.
func (s *Store) conclude(m *model, err error, cancelled bool) {
	s.refresh()
	s.note(m.ID(), func(a *activity) {
		if a.problem = ""; err != nil && !cancelled {
			a.problem = err.Error()
		}
	})
}

func (s *Store) note(id string, change func(*activity)) {
	s.mutex.Lock()
	if s.activity[id] == nil {
		s.activity[id] = new(activity)
	}
	before := *s.activity[id]
	change(s.activity[id])
	changed := before != *s.activity[id]
	s.mutex.Unlock()
	if changed {
		s.config.Changed()
	}
}

// job is a fetch that has its share's lock.
type job struct {
	*Store
	model  *model
	share  hub.Share
	wanted []hub.File

	sending sync.Mutex
	sources map[string]*hub.Source
	senders map[*hub.Transfer]string
}

func (j *job) missing(files []hub.File) []hub.File {
	return slices.DeleteFunc(slices.Clone(files), func(f hub.File) bool { return j.share.Where(f) != "" })
}

func (j *job) run(ctx context.Context) error {
	j.share.Reuse(ctx, j.missing(j.wanted)...)
	var transfers []*hub.Transfer
	var small []hub.File
	for _, f := range j.missing(j.wanted) {
		if f.IsWeights() {
			transfers = append(transfers, j.share.Transfer(f))
		} else {
			small = append(small, f)
		}
	}
	if err := j.download(ctx, transfers); err != nil {
		return err
	}
	for _, f := range small {
		data, err := os.ReadFile(j.outlinePath(j.model.Listing, f))
		if err == nil {
			err = j.share.Put(f, data)
		}
		if err != nil {
			return err
		}
	}
	if !j.model.astray {
		if err := j.save(record{Listing: j.model.Listing, Added: j.model.added, Fetched: true}); err != nil {
			return err
		}
	}
	if len(j.missing(j.model.Files)) > 0 {
		return nil
	}
	return j.finish()
}

// finish gives a model that is whole to the cache.
func (j *job) finish() error {
	j.scanning.Lock() // a scan in the midst of this could find no file in either place
	defer j.scanning.Unlock()
	files := slices.Clone(j.model.Files)
	for i, f := range files {
		files[i] = j.withSum(j.model, f)
	}
	return j.share.Finish(files, func(dir string) error {
		_, err := j.view(&model{Copy: hub.Copy{Listing: j.model.Listing, Dir: dir}}) // a rank may be about to open it
		return err
	})
}

func (j *job) download(ctx context.Context, transfers []*hub.Transfer) error {
	if len(transfers) == 0 {
		return nil
	}
	watching, stop := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() { j.report(watching, transfers) })
	defer reporter.Wait()
	defer stop()

	opened := false
	theHub := sync.OnceValues(func() (*hub.Source, error) {
		source, err := j.config.Hub.Source(ctx, j.model.Listing)
		opened = err == nil
		return source, err
	})
	err := j.share.Download(ctx, transfers, func(ctx context.Context, t *hub.Transfer) error { return j.get(ctx, t, theHub) })
	if opened {
		source, _ := theHub()
		source.Close()
	}
	return err
}

func (j *job) get(ctx context.Context, t *hub.Transfer, theHub func() (*hub.Source, error)) error {
	f := t.File()
	fill := func(ctx context.Context, sender string, source *hub.Source, start []byte) error {
		j.setSender(t, sender)
		defer j.setSender(t, "")
		hashed, err := source.Fill(ctx, t, start)
		if err == nil {
			err = j.saveSum(j.model, hashed)
		}
		if err == nil {
			err = j.share.Keep(t)
		}
		return err
	}
	err := j.obtain(ctx, errand{
		key: fileKey(j.model, f), grown: t.Done, noHub: j.config.Hub.Allows(j.model.Repo),
		here: func() bool { return j.share.Where(f) != "" },
		fromPeer: func(peer string, o offer) error {
			source := j.source(peer, o.Has)
			if !f.Hashed() && o.Has && j.share.Resembles(f) { // as after a small change to a folder
				hashed, err := source.Hashed(ctx, f)
				if err == nil {
					err = j.saveSum(j.model, hashed)
				}
				if err != nil {
					return err
				} else if j.share.Reuse(ctx, hashed); j.share.Where(f) != "" {
					return nil
				}
			}
			return fill(ctx, peer, source, nil)
		},
		fromHub: func(ctx context.Context) error {
			source, err := theHub()
			if err != nil {
				return err
			}
			head, _ := os.ReadFile(j.outlinePath(j.model.Listing, f)) // without it, the hub sends those bytes again
			return fill(ctx, "hub", source, weights.HeadStart(head))
		},
	})
	if err != nil {
		return j.unobtainable(f, err)
	}
	return nil
}

func fileKey(m *model, f hub.File) string { return "file/" + m.ID() + "/" + f.Path }

// source shares a node's connections among the files that it has. One that is still coming needs its own, to keep up with each piece.
func (j *job) source(peer string, has bool) *hub.Source {
	if !has {
		return j.peer(peer, j.model.ID())
	}
	j.sending.Lock()
	defer j.sending.Unlock()
	if j.sources[peer] == nil {
		j.sources[peer] = j.peer(peer, j.model.ID())
	}
	return j.sources[peer]
}

func (j *job) setSender(t *hub.Transfer, sender string) {
	j.sending.Lock()
	defer j.sending.Unlock()
	if j.senders[t] = sender; sender == "" {
		delete(j.senders, t)
	}
}

// report shows progress until ctx ends.
func (j *job) report(ctx context.Context, transfers []*hub.Transfer) {
	id := j.model.ID()
	defer j.note(id, func(a *activity) { a.download = nil })
	var last *Download
	for then := time.Now(); ctx.Err() == nil; wait.For(ctx, reportGap) {
		d := &Download{Files: len(j.wanted), DoneFiles: len(j.wanted) - len(j.missing(j.wanted))}
		for _, f := range j.wanted {
			d.Bytes += f.Size
		}
		d.Done = d.Bytes
		for _, t := range transfers {
			d.Done -= t.Size() - t.Done()
		}
		if last != nil {
			now := float64(max(d.Done-last.Done, 0)) / time.Since(then).Seconds()
			d.Rate = (3*cmp.Or(last.Rate, now) + now) / 4
		}
		j.sending.Lock()
		d.From = slices.Compact(slices.Sorted(maps.Values(j.senders)))
		j.sending.Unlock()
		last, then = d, time.Now()

		m := *j.model
		m.holding = j.measure(m.Listing, m.added)
		j.note(id, func(a *activity) { *a, j.models[id] = activity{download: d}, &m })
	}
}
