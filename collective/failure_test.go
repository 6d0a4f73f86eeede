package collective

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"exoc/engine/op"
)

// waits each hold rank 1 until rank 2 acts.
var waits = map[string]func(*Group) error{
	"send":    func(g *Group) error { return cmp.Or(g.Send(2, make([]byte, 64<<20+flood)), g.Send(2, []byte{1})) },
	"receive": func(g *Group) error { return g.Receive(2, make([]byte, 8)) },
	"await":   func(g *Group) error { return g.Await(2) },
	"sum":     func(g *Group) error { return g.Sum(op.Range{Start: 1, End: 3}, make([]float32, 8), 8, op.F32) },
	"gather":  func(g *Group) error { return g.Gather(op.Range{Start: 1, End: 3}, make([]byte, 4), make([]byte, 8)) },
}

func TestFailuresNameTheRank(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		for _, tc := range []struct {
			name    string
			timeout time.Duration
			strike  func([]*Group)
			want    string
		}{
			{"silence", 2 * doze, nil, "lost rank 2: it did not answer for 40ms"},
			{"the peer closes", patience, func(g []*Group) { _ = g[2].Close() }, "lost rank 2: " + ErrLeft.Error()},
			{"the peer aborts", patience, func(g []*Group) { g[2].Abort(errors.New("no")) }, "lost rank 2: " + ErrLeft.Error()},
			{"abort", patience, func(g []*Group) { g[1].Abort(errors.New("rank 2 is stopped")) }, "rank 2 is stopped"},
		} {
			for name, wait := range waits {
				if tc.strike == nil && name == "await" {
					continue
				}
				t.Run(tc.name+"/"+name, func(t *testing.T) {
					groups := join(t, 3, transport, tc.timeout)
					if tc.strike != nil {
						time.AfterFunc(doze, func() { tc.strike(groups) })
					}
					together(t, groups[1:2], func(g *Group) error {
						for _, err := range []error{wait(g), g.Err(), g.Send(0, []byte{1})} { // the first failure stays
							if fmt.Sprint(err) != tc.want || errors.Is(err, ErrLeft) != strings.Contains(tc.name, "peer") {
								return fmt.Errorf("got %w, want %s", err, tc.want)
							}
						}
						return nil
					})
				})
			}
		}
	})
}

func TestTimeoutNamesTheOneSilentRank(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		groups := join(t, 4, transport, doze)
		if err := errors.Join(groups[1].Send(0, []byte{1}), groups[3].Send(0, []byte{3}), groups[0].Await(1), groups[0].Await(3)); err != nil {
			t.Fatal(err)
		}
		if err := groups[0].Gather(op.Range{End: 4}, []byte{0}, make([]byte, 4)); !strings.HasPrefix(fmt.Sprint(err), "lost rank 2:") {
			t.Errorf("got %v, want rank 2 named", err)
		}
	})
}

func TestCloseReleasesEverything(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // or finalizers would hide a leak
	descriptors := func() int {
		entries, err := os.ReadDir("/dev/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	eachTransport(t, func(t *testing.T, transport Transport) {
		join(t, 2, transport, patience) // the runtime opens its poller once
		before := descriptors()
		for _, g := range join(t, 5, transport, patience) {
			if err := errors.Join(g.Close(), g.Close()); err != nil {
				t.Error(err)
			}
			if g.Abort(errors.New("late")); fmt.Sprint(g.Sum(op.Range{End: 5}, make([]float32, 1), 1, op.F32)) != "the group is closed" {
				t.Errorf("a closed group fails with %v", g.Err())
			}
		}
		links := wire(t, 2, transport)
		if _, err := Open(2, append(links[0], links[1][0])[1:], Options{}); err == nil {
			t.Error("rank 2 of 2 joined")
		}
		if after := descriptors(); after != before {
			t.Errorf("%d descriptors are open, and %d were before", after, before)
		}
	})
}
