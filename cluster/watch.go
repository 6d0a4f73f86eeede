package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"exoc/cluster/store"
	"exoc/internal/wait"
)

// patience is how long a rank may be in a state with no progress. A download has its own limits, and so has a step.
var patience = map[State]time.Duration{Connecting: time.Minute, Loading: 10 * time.Minute, WarmingUp: 15 * time.Minute}

// watch follows a rank's bulletins. The node's mutex guards it.
type watch struct {
	n      *Node
	l      *lease
	began  time.Time
	loaded func()
	client func(context.Context) (*http.Client, error)

	last  bulletin
	heard time.Time
	// These count pulses, so time in which the node was itself suspended is held against nobody.
	silent, stuck int
}

// renew gives a rank its assignment, and then its lease for as long as it answers and gets on.
func (w *watch) renew(ctx context.Context, input io.Writer, a assignment) error {
	for next := &a; sendLine(input, next) == nil && wait.For(ctx, pulse); next = nil {
		v := w.n.View()
		i, _ := v.placement(w.l.Placement.Token)
		w.n.mutex.Lock()
		w.silent, w.stuck = w.silent+1, w.stuck+1
		state, silent, stuck := w.l.Rank.State, w.silent, time.Duration(w.stuck)*pulse
		w.n.mutex.Unlock()
		waitsForOthers := state == WarmingUp && i.leader() != v.Self || slices.ContainsFunc(i.Ranks, func(r Rank) bool { return r.State == Loading && r.Progress < w.progress() })
		if limit := patience[state]; silent > silentPulses {
			return faultf(kindLost, "its rank has been silent for %v; it was stopped, or the machine is overloaded", silentPulses*pulse)
		} else if limit > 0 && stuck > limit && !waitsForOthers {
			return faultf(kindLost, "its rank has been %s for %v with no progress", state, limit)
		}
	}
	<-ctx.Done() // its output says why it no longer listens
	return nil
}

func (w *watch) progress() float64 {
	w.n.mutex.Lock()
	defer w.n.mutex.Unlock()
	return w.l.Rank.Progress
}

func (w *watch) take(b bulletin) (err error) {
	n, l, p := w.n, w.l, w.l.Placement
	if b.Fault != nil {
		return faultf(b.Fault.Kind, "%s", n.View().nameRanks(p, b.Fault.Message))
	} else if b.Log != nil {
		level, _ := zerolog.ParseLevel(fmt.Sprint(b.Log[zerolog.LevelFieldName])) // zerolog wrote it
		delete(b.Log, zerolog.LevelFieldName)
		n.log.WithLevel(level).Str("model", p.Model.Name).Fields(b.Log).Send()
		return nil
	}
	var client *http.Client
	if b.State == Ready && w.last.State != Ready {
		if client, err = w.client(l.life); err != nil {
			return err
		}
		defer w.loaded()
		n.log.Info().Str("model", p.Model.Name).Func(func(e *zerolog.Event) {
			if b.Capacity.Context > 0 {
				e.Int("context", b.Capacity.Context)
			}
		}).Stringer("took", time.Since(w.began).Round(time.Millisecond)).Msg("loaded")
	}
	h, _ := find(n.Store.Holdings(), func(h store.Holding) bool { return h.ID == p.Model.ID })
	n.update(l, func() {
		if w.silent = 0; b.State != w.last.State || b.Read != w.last.Read {
			w.stuck = 0
		}
		if l.Rank.Progress = 1; b.State.before(WarmingUp) {
			l.Rank.Progress = min(float64(b.Read)/max(float64(h.Bytes)*l.planned().Share, 1), 1)
		}
		if l.Rank.State.before(b.State) {
			l.Rank.State = b.State
		}
		if client != nil {
			l.client, l.Activity.Capacity, l.Activity.Used = client, b.Capacity, time.Now()
		}
		const grain = 1 << 20 // so that an idle rank is no news
		if l.Rank.Resident = b.Resident / grain * grain; l.planned().Bytes == 0 && b.Condition.Bytes > 0 {
			l.Rank.Bytes, l.Rank.Resident = b.Condition.Bytes, b.Condition.Bytes-b.Condition.Promised // it has sized itself, and may have children
		}
		if tokens := b.Condition.DecodedTokens - w.last.Condition.DecodedTokens; tokens > 0 && l.Activity.Tasks > 0 && w.last.Condition.Running > 0 {
			l.Activity.Decode = float64(tokens) / time.Since(w.heard).Seconds()
		}
		w.last, w.heard = b, time.Now()
	})
	return nil
}
