package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"exoc/cluster/store"
	"exoc/engine/diffusion"
	"exoc/engine/native"
	"exoc/internal/self"
	"exoc/internal/wait"
)

// exitLimit is how long a rank has to end by itself.
const exitLimit = time.Second

// runRank takes a started lease through its states, and returns why it ended.
func (n *Node) runRank(l *lease) error {
	p := l.Placement
	n.log.Info().Str("model", p.Model.Name).Int("rank", p.rankOf(n.ID())).Int("ranks", len(p.Plan.Ranks)).Msg("loading")
	a, err := n.assign(l)
	if err != nil {
		return n.own(err)
	}
	loaded := func() {}
	if a.Meeting == nil {
		select {
		case n.loadingAlone <- struct{}{}:
		case <-l.life.Done():
			return nil
		}
		loaded = sync.OnceFunc(func() { <-n.loadingAlone })
		defer loaded()
	}
	n.budget(l, &a.Options)
	return n.own(n.supervise(l, a, loaded))
}

// own names this node in an error, if there are others.
func (n *Node) own(err error) error {
	if err == nil || len(n.roster.Live())+len(n.roster.Lost()) == 0 {
		return err
	}
	return fmt.Errorf("on the node %s: %w", n.roster.Self().Name, err)
}

var rankWords = regexp.MustCompile(`\brank \d+`)

// nameRanks adds to a rank's message the nodes of those that it speaks of, since it often blames another.
func (v View) nameRanks(p Placement, message string) string {
	return rankWords.ReplaceAllStringFunc(message, func(words string) string {
		if rank, err := strconv.Atoi(words[len("rank "):]); err == nil && rank < len(p.Plan.Ranks) && len(p.Plan.Ranks) > 1 {
			words += " (on " + v.nameOf(p.Plan.Ranks[rank].Node) + ")"
		}
		return words
	})
}

// assign gets the rank's files, and waits until all other ranks have theirs.
func (n *Node) assign(l *lease) (a assignment, err error) {
	p, rank := l.Placement, l.Placement.rankOf(n.ID())
	a = assignment{Options: p.Plan.Settings.Over(n.config.Options), Level: int8(n.log.GetLevel())}
	if a.Path, err = n.fetch(l, p.Model, l.planned().Files); err != nil {
		return a, err
	}
	a.Paints = diffusion.IsModel(nil, a.Path)
	if p.Drafter.ID != "" && rank == 0 {
		if a.Options.Draft, err = n.fetch(l, p.Drafter, nil); err != nil {
			return a, err
		}
	}
	n.update(l, func() { l.Rank.State, l.Rank.Progress = Connecting, 0 })
	if a.Options.Roomy = p.Roomy; len(p.Plan.Ranks) == 1 {
		return a, nil
	}
	v, err := n.await(l.life, func(v View) bool {
		i, _ := v.placement(p.Token)
		return i.whole && !i.State.before(Connecting)
	})
	if err != nil {
		return a, err
	}
	i, _ := v.placement(p.Token)
	a.Meeting = &native.Meeting{Rank: rank, Size: len(i.Ranks), Key: n.roster.Secret("ranks"), Job: p.Token}
	for peer, link := range l.planned().Links {
		if peer == rank {
			link.Address = n.roster.Host()
		}
		a.Meeting.Ring = append(a.Meeting.Ring, []string{net.JoinHostPort(link.Address, strconv.Itoa(i.Ranks[peer].Port))})
		a.Meeting.Devices = append(a.Meeting.Devices, link.RDMA)
	}
	return a, l.door.Close()
}

// fetch shows a download's progress as the rank's.
func (n *Node) fetch(l *lease, model store.Ref, files []string) (string, error) {
	ctx, done := context.WithCancel(l.life)
	defer done()
	go func() {
		for wait.For(ctx, pulse/2) {
			if h, ok := find(n.Store.Holdings(), func(h store.Holding) bool { return h.ID == model.ID && h.Download != nil }); ok {
				n.update(l, func() {
					if l.Rank.State == Downloading {
						l.Rank.Progress = float64(h.Download.Done) / float64(max(h.Download.Bytes, 1))
					}
				})
			}
		}
	}()
	return n.Store.Fetch(ctx, model, files)
}

// budget tells a rank how much memory it has, and gives the node's trace to the first that leads.
func (n *Node) budget(l *lease, o *native.Options) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	_, promised := n.commitments()
	o.Hub, o.Memory, o.Promised, o.Trace = nil, l.planned().Room, promised-l.Rank.Bytes, ""
	if l.Placement.leader() == n.ID() && !n.traced {
		o.Trace, n.traced = n.config.Options.Trace, true
	}
}

// supervise starts a rank's process, and returns when that has ended.
func (n *Node) supervise(l *lease, a assignment, loaded func()) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	ctx, kill := context.WithCancelCause(l.life)
	defer kill(nil)
	cmd, err := self.Command(ctx, []string{rankVariable + "=1"}, "rank", fmt.Sprint(l.Placement.rankOf(n.ID())), l.Placement.Model.Name)
	if err != nil {
		return errors.Join(err, theirs.Close())
	}
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	cmd.Stderr, cmd.ExtraFiles, cmd.Cancel, cmd.WaitDelay = os.Stderr, []*os.File{theirs}, input.Close, exitLimit
	if err = cmp.Or(inputErr, outputErr); err == nil {
		err = cmd.Start()
	}
	if err = errors.Join(err, theirs.Close()); err != nil {
		return fmt.Errorf("start a rank: %w", err)
	}
	n.update(l, func() { l.Rank.Process = cmd.Process.Pid })
	w := &watch{n: n, l: l, began: time.Now(), loaded: loaded, client: clientOn(ours)}
	go func() { kill(w.renew(ctx, input, a)) }()
	if a.Paints {
		go n.giveWay(ctx, l.Placement.Token, cmd.Process)
	}
	err = readLines(output, w.take)
	kill(err)
	if _ = cmd.Wait(); errors.Is(context.Cause(ctx), io.EOF) { // the state says more
		return faultf(kindLost, "its rank (process %d) died: %v", cmd.Process.Pid, cmd.ProcessState)
	} else if errors.Is(err, ErrLost) && l.Placement.leader() != n.ID() {
		wait.For(l.life, exitLimit) // the first rank may only have been unloaded, which its node is about to tell
	}
	return context.Cause(ctx)
}

func socketPair() (net.Conn, *os.File, error) {
	syscall.ForkLock.RLock() // macOS cannot make them close on exec at once
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(ends[1])
	ours, theirs := os.NewFile(uintptr(ends[0]), "tasks"), os.NewFile(uintptr(ends[1]), "tasks")
	conn, err := net.FileConn(ours)
	return conn, theirs, errors.Join(err, ours.Close())
}

func clientOn(conn net.Conn) func(context.Context) (*http.Client, error) {
	return func(ctx context.Context) (*http.Client, error) {
		transport := http.Transport{Protocols: plainHTTP2(), DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
		tasks, err := transport.NewClientConn(ctx, "http", "rank:80")
		return &http.Client{Transport: tasks}, err
	}
}
