package meet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"exoc/collective"
)

// adoptAll passes copies of each rank's files through Inherit, as starting a child would.
func adoptAll(t *testing.T, size int, transport collective.Transport) []*Party {
	all, err := Wire(size, transport)
	if err != nil {
		t.Fatal(err)
	}
	parties := make([]*Party, size)
	each(parties, func(rank int, _ *Party) {
		files := all[rank].Files()
		ends := Inherit(rank, size, transport, func() *os.File {
			fd, _ := syscall.Dup(int(files[0].Fd()))
			files = files[1:]
			return os.NewFile(uintptr(fd), "inherited")
		})
		err := all[rank].Close()
		if err == nil {
			parties[rank], err = Adopt(t.Context(), rank, ends)
		}
		if err = errors.Join(err, ends.Close()); err != nil || len(files) > 0 {
			t.Errorf("rank %d has %d files left: %v", rank, len(files), err)
		}
	})
	if t.Failed() {
		t.FailNow()
	}
	t.Cleanup(func() { each(parties, func(_ int, p *Party) { _ = p.Close() }) })
	return parties
}

// eachKind runs a test on three or four ranks of which some have no direct control connection.
func eachKind(t *testing.T, test func(t *testing.T, parties []*Party)) {
	t.Run("children", func(t *testing.T) { test(t, adoptAll(t, 3, "")) })
	t.Run("children by TCP", func(t *testing.T) { test(t, adoptAll(t, 3, collective.TCP)) })
	t.Run("ring", func(t *testing.T) {
		s := newSite(t, "ring", "abcd")
		s.reaches = onlyAdjacent(s.ports)
		test(t, s.meet())
	})
}

func TestAllLearnWhyARankFailed(t *testing.T) {
	eachKind(t, func(t *testing.T, parties []*Party) {
		checkWorks(t, parties)
		if other := errors.New("not the group's"); parties[0].Blame(other) != other || parties[0].Blame(nil) != nil { //nolint:errorlint // the same one
			t.Error("Blame changed an error that has nothing to do with the party")
		}
		each(parties, func(rank int, p *Party) {
			defer p.Close()
			if rank == 1 {
				p.Fail(os.ErrNotExist)
			}
			for _, err := range []error{p.Blame(sum(p, 100)), context.Cause(p.Alive()), p.Hear(t.Context(), max(1-rank, 0), new(int))} {
				checkError(t, err, 1, "rank 1 failed: file does not exist")
			}
		})
	})
}

func TestOnlyRankZeroMayLeave(t *testing.T) {
	eachKind(t, func(t *testing.T, parties []*Party) {
		_ = parties[2].Close()
		each(parties, func(_ int, p *Party) {
			<-p.Alive().Done()
			checkError(t, context.Cause(p.Alive()), 2, "rank 2 has left")
		})
	})
}

func TestNotesComeBeforeTheEnd(t *testing.T) {
	eachKind(t, func(t *testing.T, parties []*Party) {
		note := func(i int) string { return strings.Repeat(fmt.Sprint(i), i*i) }
		each(parties, func(rank int, p *Party) {
			defer p.Close()
			for i := range 40 {
				for peer := 1; rank == 0 && peer < len(parties); peer++ {
					if err := p.Tell(peer, note(i)); err != nil {
						t.Error(err)
					}
				}
			}
			if rank == 0 {
				return
			}
			if err := p.Blame(p.Group().Await(0)); !errors.Is(err, ErrEnded) {
				t.Errorf("rank %d ends with %v", rank, err)
			}
			for i := range 40 {
				var got string
				if err := p.Hear(t.Context(), 0, &got); err != nil || got != note(i) {
					t.Errorf("rank %d hears %d bytes as note %d: %v", rank, len(got), i, err)
					return
				}
			}
		})
	})
}

func TestUnconnectedRankCannotBeTold(t *testing.T) {
	p := adoptAll(t, 3, "")[1]
	for _, peer := range []int{-1, 1, 2, 3} {
		checkError(t, p.Tell(peer, 0), -1, "no control connection")
	}
}

// beyondSilence is longer than any rank may be silent.
const beyondSilence = (forwardedBeats + 2) * heartbeat

// together runs subtests all at once, because they mostly wait.
func together(t *testing.T, tests map[string]func(t *testing.T)) {
	var all sync.WaitGroup
	defer all.Wait()
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
}

func isData(w *wire) bool { return w.call == 1 }

func TestSlowIsNotDead(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(t *testing.T){
		"ranks that are suspended together": testSuspendedRanks,
		"a rank that starts late": func(t *testing.T) {
			s := newSite(t, "ring", "abc")
			early := s.startAll(t.Context(), 2, 1)
			time.Sleep(beyondSilence)
			checkWorks(t, s.parties(append(s.startAll(t.Context(), 0), early...)))
		},
		"a rank that loads while the others wait for its sum": func(t *testing.T) {
			s := newSite(t, "ring", "abcd")
			s.reaches = onlyAdjacent(s.ports)
			each(s.meet(), func(rank int, p *Party) {
				if rank == 2 {
					time.Sleep(max(beyondSilence, *slowLoad))
				}
				if err := sum(p, 5000); err != nil {
					t.Error(err)
				}
			})
		},
		"a link that trickles": func(t *testing.T) {
			s := newSite(t, "star", "ab")
			var slow atomic.Bool
			s.tamper = func(w *wire, piece []byte) []byte {
				if isData(w) && slow.Load() {
					time.Sleep(time.Duration(len(piece)) * beyondSilence / (4 * 12000))
				}
				return piece
			}
			parties := s.meet()
			slow.Store(true)
			each(parties, func(_ int, p *Party) {
				if err := sum(p, 12000); err != nil {
					t.Error(err)
				}
			})
		},
		"but both ends of a cable that is cut are named": func(t *testing.T) {
			s := newSite(t, "star", "ab")
			parties := s.meet()
			s.sever(func(*wire) bool { return true })
			each(parties, func(rank int, p *Party) {
				checkError(t, p.Blame(p.Group().Await(1-rank)), 1-rank, "has been silent", fmt.Sprint("as rank ", rank))
			})
		},
		"but a data link that is cut is found": func(t *testing.T) {
			s := newSite(t, "star", "abc")
			parties := s.meet()
			s.sever(func(w *wire) bool { return isData(w) && w.from == 2 && w.port == s.ports[0] && w.outward })
			each(parties, func(rank int, p *Party) {
				if rank == 2 {
					_ = p.Group().Send(0, make([]byte, 10)) // the others see whether it did
				}
				checkError(t, p.Blame(p.Group().Receive([]int{2, 0, 0}[rank], make([]byte, 10))), 2, "has not reached rank 0")
			})
		},
	})
}

func TestNothingPassesInTheClear(t *testing.T) {
	s := newSite(t, "ring", "abcd")
	var mutex sync.Mutex
	capture := map[wire][]byte{}
	var recording atomic.Bool
	s.reaches, s.tamper = onlyAdjacent(s.ports), func(w *wire, piece []byte) []byte {
		mutex.Lock()
		defer mutex.Unlock()
		if recording.Load() || len(capture[*w]) < 1<<15 { // and not all that times the links
			capture[*w] = append(capture[*w], piece...)
		}
		return piece
	}
	parties := s.meet()
	recording.Store(true)
	const secret = "what the user asked"
	payload := bytes.Repeat([]byte(secret), 1000)
	each(parties, func(rank int, p *Party) {
		for step := 1; step < 4; step++ {
			to, from, data, note := (rank+step)%4, (rank+4-step)%4, make([]byte, len(payload)), ""
			err := errors.Join(p.Group().Send(to, payload), p.Tell(to, secret), p.Group().Receive(from, data), p.Hear(t.Context(), from, &note))
			if err != nil || !bytes.Equal(data, payload) || note != secret {
				t.Errorf("rank %d got the note %q and other data from rank %d: %v", rank, note, from, err)
			}
		}
	})
	mutex.Lock()
	defer mutex.Unlock()
	total := 0
	for w, data := range capture {
		total += len(data)
		for _, plain := range []string{secret, testKey, s.configs[0].Job} {
			if bytes.Contains(data, []byte(plain)) {
				t.Errorf("%q passed over %+v", plain, w)
			}
		}
	}
	if total < 12*len(payload) {
		t.Errorf("the proxy saw only %d bytes", total)
	}
}

// Meetings that are alike in all that a user can set must still have different secrets.
func TestChangedBytesAreNeverSummed(t *testing.T) {
	configs, _ := layOut("star", 2)
	// sumThrough returns rank 0's error, when what rank 1 sends over its data link after the meeting is changed.
	sumThrough := func(t *testing.T, change func(piece []byte) []byte) (err error) {
		s := newSite(t, "star", "ab")
		s.configs = configs
		var armed atomic.Bool
		s.tamper = func(w *wire, piece []byte) []byte {
			if armed.Load() && isData(w) && w.outward {
				return change(piece)
			}
			return piece
		}
		parties := s.meet()
		armed.Store(true)
		each(parties, func(rank int, p *Party) {
			if own := p.Blame(sum(p, 64)); rank == 0 {
				err = own
			}
		})
		return err
	}
	var recorded []byte
	t.Run("unchanged", func(t *testing.T) {
		if err := sumThrough(t, func(piece []byte) []byte { recorded = append(recorded, piece...); return piece }); err != nil {
			t.Fatal(err)
		}
	})
	t.Run("replayed", func(t *testing.T) {
		checkError(t, sumThrough(t, func([]byte) []byte { return recorded }), 1)
	})
	for _, at := range []int{0, 3, len(recorded) / 2, len(recorded) - 1} {
		t.Run(fmt.Sprint("a flip in byte ", at), func(t *testing.T) {
			checkError(t, sumThrough(t, func(piece []byte) []byte {
				if at >= 0 && at < len(piece) {
					piece[at] ^= 1
				}
				at -= len(piece)
				return piece
			}), 1)
		})
	}
}
