package gauge

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"exoc/engine/native"
)

// A node measures its ways to another in a session, for which both give their turns. The other opens a port, as a rank would, and keeps
// it for as long as the request lasts. So a firewall that would stop ranks shows here, and the figures are those of a bare socket.
const (
	sessionRoute = "/gauge/session"
	// A session waits up to answerLimit for each step of the other side.
	answerLimit, sessionLimit = 5 * time.Second, time.Minute
	connectLimit              = 2 * time.Second
	// askingPause leaves a node's turn free for others, after it found theirs taken.
	askingPause = 10 * time.Millisecond
	// samples is how many nodes an interface exchanges a stream with. Between two that have had so many, the bandwidth is taken to be the
	// lesser of their best. So a cluster of 8 is measured in full, and in a larger one the traffic grows only with the nodes.
	samples = 7
)

var (
	errTaken = errors.New("the node is measuring something else")
	errBusy  = errors.New("a rank is loading or running")
)

type request struct {
	From      string
	Addresses []string
	// Needed says that some way has no figures at all, so a node that is busy takes part too.
	Needed bool
}

type offer struct {
	Port  int
	Token string
	Busy  bool
	// Ends has one for each address.
	Ends []end
}

// end is an interface. If it has had its samples, Best is the most bytes a second that it received.
type end struct {
	Interface string
	Best      float64
}

// ask holds a session if the peer can, and fills in the ways that are stale.
func (g *Gauge) ask(ctx context.Context, id string, ways []way) error {
	if err := g.asking.take(ctx); err != nil {
		return err
	}
	defer g.asking.release()
	if err := g.turn.take(ctx); err != nil {
		return err
	}
	began := time.Now()
	err := g.lead(ctx, id, ways)
	if g.turn.release(); errors.Is(err, errTaken) {
		dawdle(ctx, askingPause+2*time.Since(began))
	}
	return err
}

func (g *Gauge) lead(ctx context.Context, id string, ways []way) error {
	q, busy := request{From: g.config.Roster.Self().ID, Needed: slices.ContainsFunc(ways, way.blank)}, g.config.Busy()
	if busy && !q.Needed {
		return errBusy
	}
	for _, w := range ways {
		q.Addresses = append(q.Addresses, w.Address)
	}
	ctx, cancel := context.WithTimeout(ctx, sessionLimit)
	defer cancel()
	body, _ := json.Marshal(q) // it has only plain fields
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+id+sessionRoute, bytes.NewReader(body))
	if err != nil {
		return err
	}
	patience := time.AfterFunc(answerLimit, cancel)
	response, err := g.config.Roster.Client().Do(r)
	if patience.Stop(); err != nil {
		return fmt.Errorf("it does not take part in measuring: %w", err)
	}
	defer response.Body.Close()
	var o offer
	if response.StatusCode == http.StatusConflict {
		return errTaken
	} else if response.StatusCode == http.StatusLocked {
		return errBusy
	} else if json.NewDecoder(response.Body).Decode(&o) != nil || len(o.Ends) != len(ways) {
		return fmt.Errorf("it does not take part in measuring (%s); its log may say why", response.Status)
	}
	o.Busy = o.Busy || busy
	done := map[[2]string]*way{} // addresses between the same two interfaces share their figures
	for i := range ways {
		w, pair := &ways[i], [2]string{ways[i].Interface, o.Ends[i].Interface}
		if twin := done[pair]; twin != nil && pair[1] != "" {
			w.Latency, w.Bandwidth, w.measured = twin.Latency, twin.Bandwidth, twin.measured
		} else if w.blank() || w.stale() && !o.Busy {
			if err := g.measure(ctx, w, o, o.Ends[i]); err != nil {
				w.Latency, w.Bandwidth, w.measured, w.Problem = 0, 0, time.Time{}, err.Error()
			} else {
				done[pair] = w
			}
		}
	}
	return nil
}

func (g *Gauge) measure(ctx context.Context, w *way, o offer, far end) error {
	conn, err := (&net.Dialer{Timeout: connectLimit}).DialContext(ctx, "tcp", net.JoinHostPort(w.Address, strconv.Itoa(o.Port)))
	if err != nil {
		return fmt.Errorf("its node's port is open, but another, such as ranks meet at, %s", causeOf(err))
	}
	s, closeSocket := newSocket(ctx, conn)
	defer closeSocket()
	latency, err := s.ping(o.Token)
	bandwidth, sampled := min(g.bestSent(w, latency), far.Best), false
	if err == nil && (bandwidth == 0 || w.sampled) {
		bandwidth, err = s.send(latency)
		sampled = true
	}
	if err != nil {
		return fmt.Errorf("a connection to it opens, but then fails: %w", err)
	}
	g.log.Debug().Str("to", w.Address).Stringer("latency", latency).Float64("bandwidth", bandwidth).Bool("sampled", sampled).Msg("measured a link")
	w.Latency = time.Duration(steady(float64(w.Latency), float64(latency), latencyNoise))
	if w.Bandwidth, w.sampled = steady(w.Bandwidth, bandwidth, bandwidthNoise), sampled; !o.Busy {
		w.measured = time.Now()
	}
	return nil
}

// bestSent returns the most bytes a second that left by a way's interface for nodes about as far away, or 0 if it has not had its samples.
func (g *Gauge) bestSent(like *way, latency time.Duration) float64 {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	rates := map[string]float64{}
	for id, p := range g.peers {
		for _, w := range p.ways {
			if w.sampled && w.Interface == like.Interface && max(w.Latency, latency) < 2*min(w.Latency, latency)+50*time.Microsecond {
				rates[id] = max(rates[id], w.Bandwidth)
			}
		}
	}
	return bestOf(rates)
}

func bestOf(rates map[string]float64) (best float64) {
	if len(rates) >= samples {
		for _, rate := range rates {
			best = max(best, rate)
		}
	}
	return best
}

// ServeHTTP answers other nodes' gauges, under /gauge/.
func (g *Gauge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var q request
	switch busy := g.config.Busy(); {
	case r.URL.Path != sessionRoute || json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&q) != nil:
		http.Error(w, "the request cannot be read; use one version of exoc everywhere", http.StatusBadRequest)
	case busy && !q.Needed:
		http.Error(w, errBusy.Error(), http.StatusLocked)
	case !g.turn.try():
		http.Error(w, errTaken.Error(), http.StatusConflict)
	default:
		defer g.turn.release()
		if err := g.follow(r.Context(), w, q, busy); err != nil {
			g.log.Warn().Err(err).Msg("cannot take part in measuring a link")
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}

// follow is the other side of lead.
func (g *Gauge) follow(ctx context.Context, w http.ResponseWriter, q request, busy bool) error {
	ctx, cancel := context.WithTimeout(ctx, sessionLimit)
	defer cancel()
	door, err := net.Listen("tcp", net.JoinHostPort(g.config.Roster.Host(), "0"))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { door.Close() })
	o, interfaces := offer{Port: door.Addr().(*net.TCPAddr).Port, Token: rand.Text(), Busy: busy}, native.Interfaces()
	g.mutex.Lock()
	for _, address := range q.Addresses {
		a, _ := netip.ParseAddr(address) // what is no address is on no interface
		name := interfaceOf(interfaces, a.WithZone(""))
		o.Ends = append(o.Ends, end{name, bestOf(g.received[name])})
	}
	g.mutex.Unlock()
	// Whatever goes wrong from here on, the leader sees it too, and says so.
	for err = errors.Join(json.NewEncoder(w).Encode(o), http.NewResponseController(w).Flush()); err == nil; {
		var conn net.Conn
		_ = door.(*net.TCPListener).SetDeadline(time.Now().Add(answerLimit + time.Duration(len(o.Ends))*connectLimit))
		if conn, err = door.Accept(); err == nil {
			name := interfaceOf(interfaces, hostOf(conn.LocalAddr()))
			s, closeSocket := newSocket(ctx, conn)
			g.noteReceived(name, q.From, s.answer(o.Token))
			closeSocket()
		}
	}
	return nil
}

func (g *Gauge) noteReceived(name, from string, rate float64) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.received[name] == nil {
		g.received[name] = map[string]float64{}
	}
	if rate > 0 {
		g.received[name][from] = rate
	}
}
