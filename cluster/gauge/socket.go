package gauge

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A socket carries the session's token, pings of a byte that are echoed, and then perhaps a stream of filler. None of it says anything, so it is not encrypted.
const (
	// A ping says how to wait for the next. Ranks spin, which is quicker unless the two share a core.
	sleepingPing, spinningPing, streamFollows byte = 1, 2, 3

	spinLimit                = time.Millisecond
	leastPings, mostPings    = 4, 48
	pingTime                 = 10 * time.Millisecond
	bufferBytes              = 256 << 10
	streamBytes, nearbyBytes = 128 << 20, 8 << 20
	// A stream runs until its rate is steady, for between these times and some round trips.
	leastStream, mostStream = 200 * time.Millisecond, 800 * time.Millisecond
	// A sender may be ahead by what came in the last queueTime and two round trips. That keeps a link full, but not its queue,
	// which TCP alone would overflow, and on a slow link take a second to recover.
	queueTime, leastWindow = 30 * time.Millisecond, 48 << 10
)

type socket struct{ *net.TCPConn }

func newSocket(ctx context.Context, conn net.Conn) (s socket, closeSocket func()) {
	s = socket{conn.(*net.TCPConn)}
	_ = s.SetLinger(0) // what is still queued on closing would take a slow link seconds; if this fails, so does all else
	_ = s.SetDeadline(time.Now().Add(answerLimit))
	stop := context.AfterFunc(ctx, func() { s.Close() })
	return s, func() {
		stop()
		s.Close()
	}
}

// next reads a byte. It may spin for a while first, since waking a goroutine takes longer than a good link does.
func (s socket) next(spin bool) (byte, error) {
	var b [1]byte
	n := 0
	if raw, err := s.SyscallConn(); spin && err == nil {
		_ = raw.Control(func(fd uintptr) { // the plain read meets any error again
			err = syscall.EAGAIN
			for began := time.Now(); errors.Is(err, syscall.EAGAIN) && time.Since(began) < spinLimit; {
				n, err = syscall.Read(int(fd), b[:])
			}
		})
	}
	if n == 1 {
		return b[0], nil
	}
	_, err := io.ReadFull(s, b[:])
	return b[0], err
}

// ping returns half a round trip: the lower quartile, in the better way of waiting.
func (s socket) ping(token string) (time.Duration, error) {
	_, err := io.WriteString(s, token)
	best := answerLimit
	for _, kind := range []byte{spinningPing, sleepingPing} {
		var trips []time.Duration
		for began := time.Now(); len(trips) < leastPings || len(trips) < mostPings && time.Since(began) < pingTime; {
			sent := time.Now()
			if err == nil {
				_, err = s.Write([]byte{kind})
			}
			if err == nil {
				_, err = s.next(kind == spinningPing)
			}
			if err != nil {
				return 0, err
			}
			trips = append(trips, time.Since(sent))
		}
		slices.Sort(trips)
		best = min(best, trips[len(trips)/4])
	}
	return best / 2, nil
}

// grant is a receiver's word: the bytes that may have been sent in all, or else that the stream has ended, and its Rate.
type grant struct{ Bytes, Rate int64 }

// send streams until the other side says how many bytes a second came.
func (s socket) send(latency time.Duration) (float64, error) {
	_ = s.SetDeadline(time.Now().Add(answerLimit + mostStream + rampOf(latency))) // if this fails, so does the write
	if _, err := s.Write(binary.BigEndian.AppendUint64([]byte{streamFollows}, uint64(latency))); err != nil {
		return 0, err
	}
	filler, granted := make([]byte, bufferBytes), make(chan int64, 1)
	rand.Read(filler) // a tunnel may compress
	var writer sync.WaitGroup
	writer.Go(func() {
		var sent int64
		for bytes := range granted {
			for sent < bytes {
				n, err := s.Write(filler[:min(bytes-sent, bufferBytes)])
				if sent += int64(n); err != nil { // the reader meets it too
					return
				}
			}
		}
	})
	var g grant
	err := binary.Read(s, binary.BigEndian, &g)
	for ; err == nil && g.Bytes > 0; err = binary.Read(s, binary.BigEndian, &g) {
		select {
		case <-granted: // this one replaces it
		default:
		}
		granted <- g.Bytes
	}
	close(granted)
	s.Close()
	if writer.Wait(); err == nil && g.Rate <= 0 {
		err = errors.New("small packets pass and large ones do not; give both ends the same MTU")
	}
	return float64(g.Rate), err
}

// rampOf returns about how long TCP takes to find a link's rate, which grows with its length.
func rampOf(latency time.Duration) time.Duration { return min(60*latency, 2*time.Second) }

// streamLimit is small within a machine, where there is only the speed of copying to find.
func (s socket) streamLimit() int {
	if local := hostOf(s.LocalAddr()); local.IsLoopback() || local == hostOf(s.RemoteAddr()) {
		return nearbyBytes
	}
	return streamBytes
}

// answer is the other side of ping and send. It returns the rate of the stream, or 0 if there was none.
func (s socket) answer(token string) float64 {
	given := make([]byte, len(token))
	if _, err := io.ReadFull(s, given); err != nil || subtle.ConstantTimeCompare(given, []byte(token)) != 1 {
		return 0
	}
	kind, err := s.next(false)
	for err == nil && kind != streamFollows {
		if _, err = s.Write([]byte{kind}); err == nil {
			kind, err = s.next(kind == spinningPing)
		}
	}
	var latency time.Duration
	if err != nil || binary.Read(s, binary.BigEndian, &latency) != nil {
		return 0
	}
	rate := s.receive(latency)
	_ = s.SetDeadline(time.Now().Add(answerLimit)) // if this fails, so does the write
	if binary.Write(s, binary.BigEndian, grant{Rate: int64(rate)}) == nil {
		_, _ = io.Copy(io.Discard, s) // to close first could lose the answer
	}
	return rate
}

func (s socket) receive(latency time.Duration) float64 {
	buffer, limit, ramp, began := make([]byte, bufferBytes), s.streamLimit(), rampOf(latency), time.Now()
	_ = s.SetDeadline(began.Add(mostStream + ramp)) // if this fails, so does the read
	var seen arrivals
	for total, granted, check := 0, 0, leastStream+ramp; total < limit; {
		if window := max(total-seen.before(time.Since(began)-queueTime-4*latency), leastWindow); granted < limit && granted-total < window*7/8 {
			granted = min(total+window, limit)
			_ = binary.Write(s, binary.BigEndian, grant{Bytes: int64(granted)}) // if this fails, so does the read
		}
		n, err := s.Read(buffer)
		if err != nil {
			break
		}
		total += n
		at := time.Since(began)
		if seen.add(at, total); at >= check {
			if check = at + leastStream/4; seen.settled() {
				break
			}
		}
	}
	return seen.rate()
}
