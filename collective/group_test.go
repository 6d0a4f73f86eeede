package collective

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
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
	flood = 12<<20 + 5
)

// sealed is TCP or RDMA as between machines.
const sealed = "sealed "

// eachTransport takes RDMA only if the environment asks, since that needs a device.
func eachTransport(t *testing.T, test func(*testing.T, Transport)) {
	transports := []Transport{SharedMemory, TCP, sealed + TCP}
	if only := Transport(os.Getenv("EXOC_TEST_TRANSPORT")); only != "" {
		transports = []Transport{only, sealed + only}
	}
	for _, transport := range transports {
		t.Run(string(transport), func(t *testing.T) { test(t, transport) })
	}
}

func wire(t *testing.T, ranks int, transport Transport) [][]Link {
	t.Helper()
	plain, seals := strings.CutPrefix(string(transport), sealed)
	links, err := Wire(ranks, Transport(plain))
	if err != nil {
		t.Fatal(err)
	}
	for a := 0; a < ranks && seals; a++ {
		for b := range a {
			links[a][b].Secret = noise(a*ranks+b, SecretBytes)
			links[b][a].Secret = links[a][b].Secret
		}
	}
	return links
}

func open(t *testing.T, links [][]Link) (groups []*Group) {
	t.Helper()
	for rank := range links {
		g, err := Open(rank, links[rank], Options{Crowded: len(links) > runtime.NumCPU(), NeedRDMA: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = g.Close() })
		groups = append(groups, g)
	}
	return groups
}

// join leaves out the timing of links, which has its own test.
func join(t *testing.T, ranks int, transport Transport, timeout time.Duration) []*Group {
	t.Helper()
	groups := open(t, wire(t, ranks, transport))
	together(t, groups, func(g *Group) error {
		defer g.setTimeout(timeout)
		return g.moveAllToRDMA()
	})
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

// orderedSum adds the ranks' terms as collective.h says.
func orderedSum(ranks op.Range, rows, width int, payload op.Float) []float32 {
	round := func(x float32) float32 {
		if payload == op.F32 {
			return x
		}
		fraction, exponent := math.Frexp(float64(x))
		return float32(math.Ldexp(math.RoundToEven(fraction*256), exponent-8))
	}
	n, sum := ranks.Len(), make([]float32, rows*width)
	all := make([][]float32, n)
	for rank := range all {
		all[rank] = terms(ranks.Start+rank, len(sum))
	}
	for strand := range 2 * n {
		for turn := 1; turn <= n; turn++ {
			term := all[(strand/2+n+turn*(1-strand%2*2))%n]
			for row := 0; row < len(sum); row += width {
				for i := row + width*strand/(2*n); i < row+width*(strand+1)/(2*n); i++ {
					sum[i] = round(sum[i] + round(term[i]))
				}
			}
		}
	}
	return sum
}

func checkSum(g *Group, ranks op.Range, width int, payload op.Float, want []float32) error {
	data := terms(g.Rank(), len(want))
	if err := g.Sum(ranks, data, width, payload); err != nil {
		return err
	}
	for i := range want {
		if math.Float32bits(data[i]) != math.Float32bits(want[i]) {
			return fmt.Errorf("%s %v on ranks %v, %d rows of %d: element %d is %v, want %v", g.forced, payload, ranks, len(want)/width, width, i, data[i], want[i])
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

// checkTrade gives each pair of ranks its own sizes, some of them 0.
func checkTrade(g *Group, ranks op.Range, size int) error {
	part := func(from, to int) []byte { return noise(from*MaxRanks+to, (from+2*to)%3*size) }
	var out, in [][]byte
	for rank := ranks.Start; rank < ranks.End; rank++ {
		out, in = append(out, part(g.Rank(), rank)), append(in, make([]byte, len(part(rank, g.Rank()))))
	}
	if err := g.Trade(ranks, out, in); err != nil {
		return err
	}
	for i := range in {
		if !bytes.Equal(in[i], part(ranks.Start+i, g.Rank())) {
			return fmt.Errorf("ranks %v: part %d of %d bytes is wrong", ranks, i, len(in[i]))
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

func TestEveryAlgorithmGivesTheSameBits(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		sizes := []int{1, 2, 3, 4, 7}
		if transport != SharedMemory { // algorithms cannot tell
			sizes = []int{2, 4}
		}
		for _, size := range sizes {
			groups := join(t, size, transport, patience)
			for _, ranks := range slices.Compact([]op.Range{{End: size}, {Start: size / 3, End: size - size/7}}) {
				each := func(check func(*Group) error) {
					together(t, groups[ranks.Start:ranks.End], func(g *Group) (err error) {
						for i := 0; i < len(Algorithms) && err == nil; i++ {
							g.Force(Algorithms[i])
							err = check(g)
						}
						return err
					})
				}
				for _, shape := range []struct{ rows, width int }{
					{0, 4}, {1, 1}, {3, 2}, {1, 97}, {5, 97},
					{2, 131_101}, // each row is larger than a piece and than a shared ring
				} {
					for _, payload := range []op.Float{op.F32, op.BF16}[:2-shape.width/1000%2] {
						want := orderedSum(ranks, shape.rows, shape.width, payload)
						each(func(g *Group) error { return checkSum(g, ranks, shape.width, payload, want) })
					}
				}
				for _, bytes := range []int{0, 1, 13, 70_001} {
					each(func(g *Group) error { return errors.Join(checkGather(g, ranks, bytes), checkTrade(g, ranks, bytes)) })
				}
			}
		}
	})
}

// A pipeline's first and last ranks both send before they receive, and the first then computes.
func TestSendsDoNotWaitForTheReceiver(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		groups, message := join(t, 3, transport, patience), noise(0, flood)
		for _, err := range []error{
			groups[0].Send(1, message[:flood/2]), groups[0].Send(1, message[flood/2:]), groups[1].Send(0, message), groups[0].Send(2, message[:5]),
			checkReceive(groups[2], 0, message[:5]), checkReceive(groups[1], 0, message), checkReceive(groups[0], 1, message),
			groups[0].Send(1, message),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		together(t, groups[:2], func(g *Group) error { // what follows a backlog keeps its place
			if g.Rank() == 1 {
				return errors.Join(checkReceive(g, 0, message), checkGather(g, op.Range{End: 2}, 100))
			}
			return checkGather(g, op.Range{End: 2}, 100)
		})
	})
}

func TestRanksAgreeOnWhatTheyTimed(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		groups, all := open(t, wire(t, 3, transport)), op.Range{End: 3}
		want := orderedSum(all, 9, 999, op.F32)
		together(t, groups, func(g *Group) error { return errors.Join(g.Form(), g.Tune(all), checkSum(g, all, 999, op.F32, want)) })
		info, seals := groups[0].Describe(2), strings.HasPrefix(string(transport), sealed)
		if info != groups[2].Describe(0) || !strings.HasSuffix(string(transport), string(info.Transport)) || seals != (info.Latency > 0 && info.Bandwidth > 0) {
			t.Errorf("the ends of a link say %+v and %+v", info, groups[2].Describe(0))
		}
		if _, tuned := groups[0].choices[all]; groups[0].choices[all] != groups[2].choices[all] || seals && !tuned {
			t.Errorf("two ranks chose %v and %v", groups[0].choices, groups[2].choices)
		}
		if sent, received := groups[0].Progress(2).Sent, groups[2].Progress(0).Received; sent != received || sent == 0 {
			t.Errorf("%d bytes were sent, and %d received", sent, received)
		}
	})
}

// A byte sent first leaves the floats out of step with the end of a shared ring.
func TestAFloatMayArriveInParts(t *testing.T) {
	both := op.Range{End: 2}
	want := orderedSum(both, 1, 1001, op.F32)
	together(t, join(t, 2, SharedMemory, patience), func(g *Group) error {
		err := checkGather(g, both, 1)
		for i := 0; i < 200 && err == nil; i++ {
			err = cmp.Or(checkSum(g, both, len(want), op.F32, want), checkGather(g, both, i/70))
		}
		return err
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
				together(t, join(t, 2, transport, 0), func(g *Group) error {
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
			for round := 0; round < 250 && err == nil; round++ {
				if own.IntN(4) == 0 {
					time.Sleep(time.Duration(2000+own.IntN(2000)) * time.Microsecond)
				}
				a, b, n := script.IntN(size), script.IntN(size), 1+script.IntN(1<<script.IntN(20))
				g.Force(Algorithms[script.IntN(len(Algorithms))])
				ranks := op.Range{Start: min(a, b), End: max(a, b) + 1}
				switch kind := script.IntN(4); {
				case !ranks.Contains(g.Rank()) || a == b:
				case kind == 0:
					err = checkSum(g, ranks, n/8+1, op.F32, orderedSum(ranks, 2, n/8+1, op.F32))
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
		{g.Sum(both, make([]float32, 5), 2, op.F32), "5 floats as rows of 2"},
		{g.Sum(both, nil, 0, op.F32), "rows of 0"},
		{g.Sum(op.Range{Start: 1, End: 3}, make([]float32, 1), 1, op.F32), "not among"},
		{g.Sum(op.Range{Start: -1, End: 2}, make([]float32, 1), 1, op.F32), "not among"},
		{g.Gather(op.Range{End: 4}, make([]byte, 1), make([]byte, 4)), "not among"},
		{g.Gather(both, make([]byte, 2), make([]byte, 3)), "2 parts of 2 bytes into 3"},
		{second(Wire(2, "udp")), `"udp" is not supported`},
		{g.Sum(both, nil, 1, op.F16), "in f16"},
		{g.Trade(both, make([][]byte, 2), make([][]byte, 1)), "2 parts for 1"},
		{second(Wire(-1, TCP)), "-1 ranks"},
		{second(Wire(MaxRanks+1, TCP)), "65 ranks"},
		{second(Open(1, make([]Link, 1), Options{})), "rank 1 of 1"},
		{second(Open(0, make([]Link, MaxRanks+1), Options{})), "at most 64"},
		{second(Open(0, make([]Link, 2), Options{})), "link to rank 1"},
	} {
		if tc.err == nil || !strings.Contains(tc.err.Error(), tc.want) {
			t.Errorf("got %v, want an error with %q", tc.err, tc.want)
		}
	}
	if err := g.Err(); err != nil {
		t.Errorf("a refused call broke the group: %v", err)
	}
}
