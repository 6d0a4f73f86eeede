package gauge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"exoc/cluster/members"
	"exoc/cluster/place"
)

const (
	// While something is amiss with a peer's links they are tried again, at first soon. An address that does not answer is usual,
	// so that alone ends in a try each lifetime.
	firstRetry, lastRetry        = 2 * time.Second, time.Minute
	latencyNoise, bandwidthNoise = 0.25, 0.05
)

// peer is another node. The gauge's mutex guards it.
type peer struct {
	// Member and own, this node's addresses, are as they were when its watcher was started. end stops that, and is nil if there is none.
	members.Member
	own []netip.AddrPort
	end context.CancelFunc
	// ways is nil until all addresses were tried. known has the figures of any that ever worked.
	ways  []way
	known map[route]way
}

// way is a link, and how its figures came about.
type way struct {
	place.Link
	// measured is zero unless both nodes were idle. A way that is not sampled has its bandwidth from others like it.
	measured time.Time
	sampled  bool
}

type route struct{ address, leavesBy string }

func (w way) route() route { return route{w.Address, w.Interface} }
func (w way) stale() bool  { return time.Since(w.measured) > lifetime }
func (w way) blank() bool  { return w.Bandwidth == 0 }

func sameHosts(a, b []netip.AddrPort) bool {
	return slices.EqualFunc(a, b, func(x, y netip.AddrPort) bool { return x.Addr() == y.Addr() })
}

// Notice is told of each change of the roster. It does not wait.
func (g *Gauge) Notice() {
	g.mutex.Lock()
	own, changed := g.config.Roster.Self().Addresses, false
	for _, p := range g.peers {
		if p.end != nil && p.Life.Err() != nil {
			p.end()
			p.end, changed = nil, true
		}
	}
	for _, m := range g.config.Roster.Live() {
		p := g.peers[m.ID]
		if p == nil {
			p = &peer{known: map[route]way{}}
			g.peers[m.ID] = p
		}
		moved := !sameHosts(m.Addresses, p.Addresses) || !sameHosts(own, p.own)
		if p.end != nil && !moved && m.Address == p.Address || m.Life.Err() != nil || g.life.Err() != nil {
			continue
		} else if p.end != nil {
			p.end()
		}
		if moved || slices.ContainsFunc(p.ways, way.blank) {
			p.ways = nil
		}
		ctx, end := context.WithCancel(g.life)
		p.Member, p.own, p.end, changed = m, own, end, true
		g.tasks.Go(func() { g.watch(ctx, p, m) })
		g.poke()
	}
	changed = changed && g.gather()
	if g.mutex.Unlock(); changed {
		g.config.Changed()
	}
}

// gather reports whether the links have changed. The caller holds the mutex.
func (g *Gauge) gather() bool {
	var links []place.Link
	for _, id := range slices.Sorted(maps.Keys(g.peers)) {
		if p := g.peers[id]; p.end != nil {
			for _, w := range p.ways {
				links = append(links, w.Link)
			}
		}
	}
	changed := !slices.Equal(links, g.links)
	g.links = links
	return changed
}

// watch keeps the links to a peer up to date, for as long as it and the addresses of both stay the same.
func (g *Gauge) watch(ctx context.Context, p *peer, m members.Member) {
	for retry := firstRetry; ; retry = min(4*retry, lifetime) {
		ways, all, err := g.reach(ctx, m)
		if err == nil {
			err = g.survey(ctx, p, m.ID, ways)
		}
		if err != nil && !errors.Is(err, errBusy) {
			if len(ways) == 0 {
				ways = []way{{To: m.ID}}
			}
			for i := range ways {
				if ways[i].blank() {
					ways[i].Problem = err.Error()
				}
			}
		}
		g.publish(ctx, p, ways)
		if slices.ContainsFunc(ways, way.stale) {
			retry = min(retry, lastRetry)
		} else if all {
			retry = lifetime
		}
		if !dawdle(ctx, retry) {
			return
		}
	}
}

// survey fills in the figures of ways that reach a peer: those that are known, and where they are due new ones.
func (g *Gauge) survey(ctx context.Context, p *peer, id string, ways []way) error {
	devices := g.rdma.at(g.life, g.config.Roster.Self().Addresses)
	g.mutex.Lock()
	for i, w := range ways {
		if old, ok := p.known[w.route()]; ok {
			ways[i] = old
		}
		ways[i].RDMA = devices[w.Interface]
	}
	g.mutex.Unlock()
	if !slices.ContainsFunc(ways, way.stale) {
		return nil
	}
	for {
		if err := g.ask(ctx, id, ways); !errors.Is(err, errTaken) {
			return err
		}
	}
}

// publish puts the best first.
func (g *Gauge) publish(ctx context.Context, p *peer, ways []way) {
	slices.SortStableFunc(ways, func(a, b way) int { return cmp.Compare(b.Bandwidth, a.Bandwidth) })
	g.mutex.Lock()
	changed := false
	if ctx.Err() == nil && p.Life.Err() == nil {
		maps.DeleteFunc(p.known, func(_ route, w way) bool { return w.stale() })
		for _, w := range ways {
			if !w.blank() {
				p.known[w.route()] = w
			}
		}
		p.ways = ways
		changed = g.gather()
	}
	if g.mutex.Unlock(); changed {
		g.config.Changed()
	}
}
