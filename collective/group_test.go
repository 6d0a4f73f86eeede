package collective

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"exoc/engine/op"
)

const (
	patience = 30 * time.Second      // only a hang takes this long
	doze     = 20 * time.Millisecond // long enough for a waiter to fall asleep
	// flood is more than a link holds, on either transport.
	flood = 24<<20 + 5
)

func eachTransport(t *testing.T, test func(*testing.T, Transport)) {
	for _, transport := range []Transport{SharedMemory, TCP} {
		t.Run(string(transport), func(t *testing.T) { test(t, transport) })
	}
}

func join(t *testing.T, ranks int, transport Transport, timeout time.Duration) (groups []*Group) {
	t.Helper()
	links, err := Wire(ranks, transport)
	if err != nil {
		t.Fatal(err)
	}
	for rank := range links {
		g, err := Join(rank, links[rank], timeout)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = g.Close() })
		groups = append(groups, g)
	}
	return groups
}

// together runs every rank at once. The first to fail, or a hang, ends them all.
func together(t *testing.T, groups []*Group, work func(*Group) error) {
	t.Helper()
	abort := func(err error) {
		for _, g := range groups {
			g.Abort(err)
		}
	}
	defer time.AfterFunc(patience, func() { abort(errors.New("the ranks hang")) }).Stop()
	var ranks sync.WaitGroup
	for _, g := range groups {
		ranks.Go(func() {
			if err := work(g); err != nil {
				t.Errorf("rank %d: %v", g.Rank(), err)
				abort(err)
			}
		})
	}
	if ranks.Wait(); t.Failed() {
		t.FailNow()
	}
}

func noise(seed, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

// terms differ so much in size that another order of addition gives other bits.
func terms(rank, n int) []float32 {
	random, data := rand.New(rand.NewPCG(uint64(rank), 0)), make([]float32, n)
	for i := range data {
		data[i] = (random.Float32() - 0.5) * float32(int(1)<<random.IntN(16))
	}
	return data
}

// orderedSum adds the ranks' terms as collective.h says: slice s starts at rank s+1 and ends at rank s.
func orderedSum(ranks op.Range, rows, width int) []float32 {
	n, sum := ranks.Len(), make([]float32, rows*width)
	for turn := range n {
		for rank := range n {
			s, term := (rank-1-turn+n)%n, terms(ranks.Start+rank, len(sum))
			for row := 0; row < len(sum); row += width {
				for i := row + width*s/n; i < row+width*(s+1)/n; i++ {
					sum[i] += term[i]
				}
			}
		}
	}
	return sum
}

func checkSum(g *Group, ranks op.Range, width int, want []float32) error {
	data := terms(g.Rank(), len(want))
	if err := g.Sum(ranks, data, width); err != nil {
		return err
	}
	for i := range want {
		if math.Float32bits(data[i]) != math.Float32bits(want[i]) {
			return fmt.Errorf("ranks %v, %d rows of %d: element %d is %v, want %v", ranks, len(want)/width, width, i, data[i], want[i])
		}
	}
	return nil
}

func checkGather(g *Group, ranks op.Range, size int) error {
	all := make([]byte, size*ranks.Len())
	if err := g.Gather(ranks, noise(g.Rank(), size), all); err != nil {
		return err
	}
	for i := range ranks.Len() {
		if !bytes.Equal(all[i*size:][:size], noise(ranks.Start+i, size)) {
			return fmt.Errorf("ranks %v: part %d of %d bytes is wrong", ranks, i, size)
		}
	}
	return nil
}

func checkReceive(g *Group, from int, want []byte) error {
	got := make([]byte, len(want))
	if err := g.Receive(from, got); err != nil || bytes.Equal(got, want) {
		return err
	}
	return fmt.Errorf("%d bytes from rank %d are wrong", len(want), from)
}

func TestSumAndGather(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		for size := 1; size <= 7; size++ {
			groups := join(t, size, transport, patience)
			for _, ranks := range slices.Compact([]op.Range{{End: size}, {Start: size / 3, End: size - size/4}, {Start: size / 2, End: size}}) {
				for _, shape := range []struct{ rows, width int }{
					{0, 4}, {1, 1}, {3, 2}, {1, 97}, {5, 97}, // one shot
					{ringAbove / 4 / 64, 64}, {ringAbove/4/64 + 1, 64}, // each side of the switch
					{9000, 1}, {5000, 2}, // a ring with empty slices
					{700, 97},    // a piece by ring, and the rest in one shot
					{2, 100_003}, // a row that is larger than a piece and than the shared ring
				} {
					want := orderedSum(ranks, shape.rows, shape.width)
					together(t, groups[ranks.Start:ranks.End], func(g *Group) error { return checkSum(g, ranks, shape.width, want) })
				}
				for _, bytes := range []int{0, 1, 13, 300_001} {
					together(t, groups[ranks.Start:ranks.End], func(g *Group) error { return checkGather(g, ranks, bytes) })
				}
			}
		}
	})
}

func TestBothEndsSendMoreThanALinkHolds(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		together(t, join(t, 2, transport, patience), func(g *Group) error { return checkGather(g, op.Range{End: 2}, flood) })
	})
}

func TestMessages(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		for _, tc := range []struct {
			name                 string
			bytes                int
			sendLate, listenLate time.Duration
		}{
			{"one byte", 1, 0, 0},
			{"the receiver has fallen asleep", 1000, doze, 0},
			{"the sender has fallen asleep", flood, 0, doze},
			{"the sender has left", 4000, 0, doze},
		} {
			t.Run(tc.name, func(t *testing.T) {
				message := noise(0, tc.bytes)
				together(t, join(t, 2, transport, math.MaxInt64), func(g *Group) error {
					if g.Rank() == 1 {
						time.Sleep(tc.sendLate)
						return errors.Join(g.Send(0, message), g.Close())
					}
					time.Sleep(tc.listenLate)
					// Waiting takes nothing from the stream, and a message may be read in parts.
					return errors.Join(g.Await(1), g.Await(1), checkReceive(g, 1, message[:1]), checkReceive(g, 1, message[1:]))
				})
			})
		}
	})
}

func TestAwaitHasNoDeadline(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		groups := join(t, 2, transport, time.Millisecond)
		time.AfterFunc(5*doze, func() { _ = groups[1].Send(0, []byte{1}) })
		together(t, groups[:1], func(g *Group) error { return g.Await(1) })
	})
}

// Await sleeps with no limit, so a lost wake-up hangs. The delays straddle the moment of falling asleep.
func TestRandomDelays(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		const size = 4
		together(t, join(t, size, transport, patience), func(g *Group) (err error) {
			script, own := rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewPCG(3, uint64(g.Rank())))
			for round := 0; round < 400 && err == nil; round++ {
				if own.IntN(4) == 0 {
					time.Sleep(time.Duration(2000+own.IntN(2000)) * time.Microsecond)
				}
				a, b, n := script.IntN(size), script.IntN(size), 1+script.IntN(1<<script.IntN(20))
				ranks := op.Range{Start: min(a, b), End: max(a, b) + 1}
				switch kind := script.IntN(4); {
				case !ranks.Contains(g.Rank()) || a == b:
				case kind == 0:
					err = checkSum(g, ranks, n/8+1, orderedSum(ranks, 2, n/8+1))
				case kind == 1:
					err = checkGather(g, ranks, n)
				case g.Rank() == a:
					err = g.Send(b, noise(round, n))
				case g.Rank() == b:
					err = errors.Join(g.Await(a), checkReceive(g, a, noise(round, n)))
				}
			}
			return err
		})
	})
}

func TestBadCallsAreRefused(t *testing.T) {
	g, both := join(t, 3, SharedMemory, patience)[0], op.Range{End: 2}
	second := func(_ any, err error) error { return err }
	for _, tc := range []struct {
		err  error
		want string
	}{
		{g.Send(0, []byte{1}), "no link to rank 0"},
		{g.Receive(3, []byte{1}), "no link to rank 3"},
		{g.Await(-1), "no link to rank -1"},
		{g.Sum(both, make([]float32, 5), 2), "5 floats as rows of 2"},
		{g.Sum(both, nil, 0), "rows of 0"},
		{g.Sum(op.Range{Start: 1, End: 3}, make([]float32, 1), 1), "not among"},
		{g.Sum(op.Range{Start: -1, End: 2}, make([]float32, 1), 1), "not among"},
		{g.Gather(op.Range{End: 4}, make([]byte, 1), make([]byte, 4)), "not among"},
		{g.Gather(both, make([]byte, 2), make([]byte, 3)), "2 parts of 2 bytes into 3"},
		{second(Wire(2, "rdma")), `"rdma" is not supported`},
		{second(Wire(-1, TCP)), "-1 ranks"},
		{second(Wire(MaxRanks+1, TCP)), "65 ranks"},
		{second(Join(1, make([]Link, 1), patience)), "rank 1 of 1"},
		{second(Join(0, make([]Link, MaxRanks+1), patience)), "at most 64"},
		{second(Join(0, make([]Link, 2), patience)), "link to rank 1"},
	} {
		if tc.err == nil || !strings.Contains(tc.err.Error(), tc.want) {
			t.Errorf("got %v, want an error with %q", tc.err, tc.want)
		}
	}
	if err := g.Err(); err != nil {
		t.Errorf("a refused call broke the group: %v", err)
	}
}
