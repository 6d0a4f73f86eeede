package rdma

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// checkStream holds on any device. One thread makes calls of random sizes at both ends, in bursts that starve the rest.
func checkStream(t *testing.T, a, b *pair, size int) {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	ends, sent, got := []*pair{a, b}, [2][]byte{noise(0, size), noise(1, size)}, [2][]byte{make([]byte, size), make([]byte, size)}
	var done [2][2]int // by end, bytes written and read
	for last := time.Now(); done[0][1]+done[1][1] < 2*size; {
		i, reading, most := random.IntN(2), random.IntN(2), 1+random.IntN(1<<random.IntN(23))
		move, data := ends[i].write, sent[i]
		if reading == 1 {
			move, data = ends[i].read, got[i]
		}
		for at, turns := &done[i][reading], 1<<random.IntN(7); turns > 0; turns-- {
			n, err := move(data[*at:min(*at+most, size)])
			must(t, err)
			if *at += n; n == 0 {
				break
			}
			last = time.Now()
		}
		if time.Since(last) > 20*time.Second {
			t.Fatalf("stalled at %v of %d", done, size)
		}
	}
	if !bytes.Equal(got[0], sent[1]) || !bytes.Equal(got[1], sent[0]) {
		t.Error("the bytes differ")
	}
}

// checkFlood has receipts pass data that fills its window and is not read.
func checkFlood(t *testing.T, a, b *pair) {
	window := int(a.end.Shape.Window)
	for range window + 9 {
		_, readErr := a.read(nil)
		_, writeErr := a.write([]byte{7})
		must(t, errors.Join(readErr, writeErr))
	}
	for i := range 10 * window {
		got := []byte{0}
		must(t, errors.Join(b.trade([]byte{byte(i)}, nil), a.trade(nil, got)))
		if got[0] != byte(i) {
			t.Fatalf("byte %d is %d", i, got[0])
		}
	}
	must(t, b.trade(nil, make([]byte, window*3/4)))
}

func TestStreamOnThunderbolt(t *testing.T) {
	for _, settings := range []string{"", "depth=8", "depth=100", "stale=3", "stale=99,macos27,gid_index=2"} {
		t.Run(settings, func(t *testing.T) {
			a, b := cable(t, settings, "").pairs(t)
			checkStream(t, a, b, 16<<20)
			checkFlood(t, a, b)
		})
	}
}

func TestOnlyLongWritesUseLargeSlots(t *testing.T) {
	a, b := cable(t, "", "").pairs(t)
	const size = 8 << 20
	before, out, in := a.channel.sent, noise(0, size), make([]byte, size)
	for len(in) > 0 {
		written, _ := a.write(out)
		read, err := b.read(in)
		must(t, err)
		out, in = out[written:], in[read:]
	}
	if messages, slots := int(a.channel.sent-before), size/int(a.end.Shape.Slot); messages > slots*3/2 {
		t.Errorf("%d slots of bytes took %d messages", slots, messages)
	}
	for i, next := range a.channel.send_size[:a.channel.depth] {
		if next != frame {
			t.Errorf("after the write, place %d of the queue still costs %d bytes", i, next)
		}
	}
}

func TestBadMessagesAreNeverData(t *testing.T) {
	const bad = 200 // after those of the tests in Connect
	for name, settings := range map[string]string{
		"lost": "lose=200", "foreign": "garble=200,garble_at=3", "out of order": "garble=200,garble_at=8",
		"too many credits": "garble=200,garble_at=19", "too long": "garble=200,garble_at=25", "odd promise": "garble=200,garble_at=28",
		"short": "cut=200", "error status": "spoil=200",
	} {
		t.Run(name, func(t *testing.T) {
			a, b := cable(t, settings, "").pairs(t)
			for got := []byte{0}; a.channel.sent < bad-2; {
				must(t, errors.Join(a.trade([]byte{1}, nil), b.trade(nil, got)))
			}
			for _, value := range []byte{2, 3, 4} {
				must(t, a.trade([]byte{value}, nil))
			}
			got := make([]byte, 3)
			for range 2 {
				if err := b.trade(nil, got); !errors.Is(err, syscall.EBADMSG) || !slices.Equal(got, []byte{2, 0, 0}) {
					t.Errorf("got %v and %v, want the one good byte and then EBADMSG", got, err)
				}
			}
		})
	}
}

func TestAWriteAfterAPauseRingsTheDoorbell(t *testing.T) {
	l := cable(t, "", "")
	a, _ := l.pairs(t)
	time.Sleep(2 * time.Millisecond)
	must(t, a.trade([]byte{1}, nil))
	must(t, l.sockets[1].SetDeadline(time.Now().Add(10*time.Second)))
	_, err := l.sockets[1].Read([]byte{0})
	must(t, err)
}

func TestNapsAreLongOnlyAfterLongQuiet(t *testing.T) {
	l := cable(t, "", "")
	a, b := l.pairs(t)
	for name, event := range map[string]func(){
		"a message": func() { must(t, errors.Join(b.trade([]byte{1}, nil), a.trade(nil, []byte{0}))) },
		"many rings": func() {
			const rings = 20000
			before := a.channel.rings
			_, err := l.sockets[1].Write(make([]byte, rings))
			for must(t, err); a.channel.rings < before+rings; {
				a.doze()
			}
		},
	} {
		for a.doze() != 100 {
			a.channel.quiet_since_ns -= 60e9
		}
		quiet := a.channel.quiet_since_ns
		event()
		if a.doze(); a.channel.quiet_since_ns < quiet+60e9 {
			t.Errorf("naps stay long after %s", name)
		}
	}
}

func TestNothingWaitsForAPeerThatHasGone(t *testing.T) {
	l := cable(t, "", "")
	a, _ := l.pairs(t)
	impatient(t)
	must(t, l.queues[1].Close())
	wantWords(t, a.trade(noise(0, 8<<20), nil), "nothing moved")
	must(t, l.queues[0].Close())
}

func TestCloseOutlivesAHungDriver(t *testing.T) {
	l := cable(t, "hang=2000", "")
	l.pairs(t)
	impatient(t)
	wantWords(t, l.queues[0].Close(), "rdma_en1", "hangs")
}
