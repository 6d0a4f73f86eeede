package cluster

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"exoc/cluster/members"
	"exoc/cluster/store"
	"exoc/internal/wait"
)

// Every node keeps a request open to each other, down which that one sends its report whenever it changes.

// reportGap lets changes that come together go in one report.
const reportGap = 20 * time.Millisecond

// peer is another node, for one of its lives.
type peer struct {
	members.Member
	came   time.Time
	report Report
	heard  time.Time // zero until its first report
}

// announce is for any change of this node's report.
func (n *Node) announce() {
	n.news.raise()
	n.changes.raise()
}

func (n *Node) report() Report {
	r := Report{Version: n.config.Version, Machine: n.gauge.Machine(), Holdings: n.Store.Holdings(), Problems: slices.Concat(n.roster.Problems(), n.gauge.Problems())}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.serial = max(n.serial+1, time.Now().UnixMicro())
	r.Serial, r.Failures, r.Ledger = n.serial, n.failures, n.ledger.entries
	r.Machine.Free = n.room(r.Machine.Free)
	for _, l := range n.leases {
		r.Leases = append(r.Leases, l.Lease)
	}
	return r
}

func (n *Node) streamReports(w http.ResponseWriter, r *http.Request) {
	var sent entries
	for {
		news := n.news.next()
		report := n.report()
		if maps.EqualFunc(report.Ledger, sent, func(a, b entry) bool { return a.Time == b.Time && a.Writer == b.Writer }) {
			report.Ledger = nil // it has months of deletions, and seldom changes
		} else {
			sent = report.Ledger
		}
		if sendLine(w, report) != nil || !wait.For(r.Context(), reportGap) {
			return
		}
		select {
		case <-news:
		case <-r.Context().Done():
		}
	}
}

// followPeers starts on the reports of each node that has come, and forgets those that have gone.
func (n *Node) followPeers() {
	live := n.roster.Live()
	n.gauge.Notice()
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for id, p := range n.peers {
		if p.Life.Err() != nil {
			delete(n.peers, id)
		}
	}
	for _, m := range live {
		if p := n.peers[m.ID]; p != nil {
			p.Member = m
		} else if m.Life.Err() == nil {
			n.peers[m.ID] = &peer{Member: m, came: time.Now()}
			_ = n.spawn(func() { n.follow(m) }) // a node that stops has no use for reports
		}
	}
}

func (n *Node) lastArrival() (last time.Time) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, p := range n.peers {
		if p.came.After(last) {
			last = p.came
		}
	}
	return last
}

func (n *Node) follow(m members.Member) {
	const retryAfter = 200 * time.Millisecond
	for going := true; going; going = wait.For(m.Life, retryAfter) && n.life.Err() == nil {
		err := receiveLines(m.Life, n.roster.Client(), http.MethodGet, urlOf(m.ID, "reports"), nil, func(r Report) error {
			n.learn(r)
			return nil
		})
		n.log.Debug().Str("node", m.Name).Err(err).Msg("its reports broke off")
	}
}

// learn takes reports, which may come by way of a third node, unless it has later ones.
func (n *Node) learn(reports ...Report) {
	n.followPeers()
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, r := range reports {
		if p := n.peers[r.Machine.ID]; p != nil && r.Serial > p.report.Serial {
			if err := n.record(r.Ledger); err != nil {
				n.log.Error().Err(err).Msg("what users placed may not come back after a restart")
			}
			r.Ledger = nil
			p.report, p.heard = r, time.Now()
		}
	}
	n.changes.raise()
}

// View returns the cluster as this node now sees it.
func (n *Node) View() View {
	self, own := n.roster.Self(), n.report()
	own.Ledger = nil
	nodes, lost := []Member{{Report: own, Live: true, Addresses: addressesOf(self), Heard: time.Now()}}, n.roster.Lost()
	n.mutex.Lock()
	for _, p := range n.peers {
		if p.Life.Err() != nil {
			lost = append(lost, p.Member)
		} else if !p.heard.IsZero() {
			nodes = append(nodes, Member{p.report, true, addressesOf(p.Member), p.heard})
		}
	}
	pinned := n.ledger.wishes()
	n.mutex.Unlock()
	for _, m := range lost {
		if !slices.ContainsFunc(nodes, func(other Member) bool { return other.Machine.ID == m.ID }) {
			away := Member{Addresses: addressesOf(m)}
			away.Machine.ID, away.Machine.Name = m.ID, m.Name
			nodes = append(nodes, away)
		}
	}
	return newView(self.ID, nodes, pinned)
}

func addressesOf(m members.Member) (all []string) {
	for _, a := range m.Addresses {
		all = append(all, fmt.Sprint(a))
	}
	return all
}

func (n *Node) storePeers() (all []store.Peer) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for id, p := range n.peers {
		if p.Life.Err() == nil {
			all = append(all, store.Peer{ID: id, Holdings: p.report.Holdings})
		}
	}
	return all
}

// Settle returns once the nodes that were given or remembered have reported, or have had a few seconds to.
func (n *Node) Settle(ctx context.Context) error {
	select {
	case <-n.roster.Settled():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	_, err := n.awaitAtMost(ctx, time.Second, func(v View) bool { return len(v.Live()) > len(n.roster.Live()) })
	return err
}
