package cluster

import (
	"context"
	"os"
	"syscall"
	"time"

	"exoc/internal/wait"
)

// While a node makes text, its image ranks run only for the first part of each period. That goes by the clock, so the ranks of
// one picture run together. A low priority would not do: a GPU ignores it, and text's threads yield their cores at every barrier.
const givingPeriod, painterPart = 500 * time.Millisecond, 100 * time.Millisecond

// giveWay suspends the process of an image model's rank for the rest, until ctx ends.
func (n *Node) giveWay(ctx context.Context, token string, rank *os.Process) {
	for {
		if _, err := n.await(ctx, func(v View) bool { return v.hindersText(token) }); err != nil {
			return
		}
		turn := time.Now().Truncate(givingPeriod)
		if !wait.For(ctx, time.Until(turn.Add(painterPart))) {
			return
		}
		_ = rank.Signal(syscall.SIGSTOP) // one that has ended hinders nobody
		_, _ = n.awaitAtMost(ctx, time.Until(turn.Add(givingPeriod)), func(v View) bool { return !v.hindersText(token) })
		if _ = rank.Signal(syscall.SIGCONT); ctx.Err() != nil {
			return
		}
	}
}

// hindersText reports whether a placement is at work beside a text model that is, on this node.
func (v View) hindersText(token string) bool {
	own, _ := v.placement(token)
	_, writes := find(v.placements, func(i Instance) bool { return i.State == Running && i.Capacity.Context > 0 && i.rankOf(v.Self) >= 0 })
	return writes && own.State == Running
}
