package members

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/rs/zerolog"
)

const maxStreams = 1 << 16

var errNotLive = errors.New("the node is not in the cluster now")

func (r *Roster) serveHTTP() {
	server := &http.Server{
		Handler: r.config.Handler, BaseContext: func(net.Listener) context.Context { return r.life },
		// The connection's window is wider than a stream's, so that one body that is read slowly does not stop the rest.
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerConnection: 4<<20 - 1, MaxReceiveBufferPerStream: 1 << 20},
	}
	if server.Handler == nil {
		server.Handler = http.NotFoundHandler()
	}
	server.ErrorLog = log.New(r.log.With().Str(zerolog.LevelFieldName, "error").Logger(), "", 0)
	_ = server.Serve(r.requests) // it ends when this node leaves
	server.Close()
}

func newTransport(dial func(context.Context) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialTLSContext:    func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		ForceAttemptHTTP2: true, DisableCompression: true, MaxConnsPerHost: 1, IdleConnTimeout: time.Minute,
	}
}

func (r *Roster) transportTo(b *bond) *http.Transport {
	return newTransport(func(ctx context.Context) (net.Conn, error) {
		conn, err := r.dialer.dialNode(ctx, b.life, b.ID, b.address, forHTTP2)
		if err != nil && ctx.Err() == nil && b.answers(doubt{beats: patience}) {
			r.mutex.Lock()
			defer r.mutex.Unlock()
			r.complain(b.ID, fmt.Sprintf("%s is there but takes no connection (%v); open that port in its firewall", describe(b.Name, b.address), err))
		}
		return conn, err
	})
}

// Client reaches a live node at "https://ID/". A request fails as soon as that node's Life ends.
func (r *Roster) Client() *http.Client { return &http.Client{Transport: router{r}} }

type router struct{ roster *Roster }

func (r router) RoundTrip(request *http.Request) (*http.Response, error) {
	b := r.roster.findBond(request.URL.Host)
	if b == nil || request.URL.Scheme != "https" {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, errNotLive
	}
	transport := b.talk
	if strings.HasPrefix(request.URL.Path, "/store/") {
		transport = b.bulk
	}
	response, err := transport.RoundTrip(request)
	if err != nil && b.life.Err() != nil {
		return nil, fmt.Errorf("the node %s is lost: %w", b.Name, context.Cause(b.life))
	}
	return response, err
}

// Dial opens a private connection for HTTP/1.1 to one address of a node, and checks that it is that node.
// The connection ends with the node's Life.
func (r *Roster) Dial(ctx context.Context, id string, at netip.AddrPort) (net.Conn, error) {
	return r.dialer.dialNode(ctx, r.lifeOf(id), id, at, forHTTP1)
}
