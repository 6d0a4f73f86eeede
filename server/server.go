// Package server serves models over HTTP, in the APIs of OpenAI, Anthropic, Ollama and exo. Each API
// only translates: to one query, and back from the engine's events. Prompts and replies are never logged.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/cluster"
)

// Limits on a request.
const (
	MaxHeaderBytes = 64 << 10
	MaxBodyBytes   = 32 << 20
	// MaxHeldBytes bounds the bodies of all requests that are under way. Each takes several times its size.
	MaxHeldBytes = 256 << 20
	MaxNesting   = 128
	// MaxValues counts names too. Each may take a hundred times its bytes once it is read.
	MaxValues = 1 << 20
	// MaxChoices bounds the replies that one request asks for, and MaxInputs the texts that it embeds.
	MaxChoices = 128
	MaxInputs  = 2048
	// MaxLogprobs is how many of the likeliest tokens it may ask for.
	MaxLogprobs = 20
)

// Limits on pictures.
const (
	// MaxImages is how many one request may ask for, and MaxImageJobs how many such requests may be under way.
	MaxImages, MaxImageJobs = 10, 32
	MaxImagePromptBytes     = 128 << 10
	// MaxFormBytes and MaxFormParts bound a request with pictures to edit.
	MaxFormBytes, MaxFormParts = 128 << 20, 64
	// KeptImageBytes is the room for those that are given as links.
	KeptImageBytes = 512 << 20
)

// Defaults of Options.
const (
	DefaultQueue = 1024
	DefaultDrain = 30 * time.Second
)

// Options describe a server.
type Options struct {
	Models Models
	// Node, if set, adds exo's cluster API and the dashboard.
	Node *cluster.Node
	// Key, if set, is what every client must give. Without one the server listens only on loopback.
	Key string
	// Origins are the web pages that may call it, such as "http://localhost:3000".
	Origins []string
	// Queue is how many requests, or replies where they ask for several, may be under way. Others get 429.
	Queue int
	// Drain is how long those may go on when the server is told to stop.
	Drain   time.Duration
	Version string
	Log     zerolog.Logger
}

// Server is an http.Handler.
type Server struct {
	Options
	mux               *http.ServeMux
	metrics           *metrics
	responses         responseStore
	exo               exoMemory
	images            *imageMemory
	outlines          sync.Map // by outlineKey
	silence, patience time.Duration
	// stopping closes when the drain begins, which a stream that has no end of its own must not hold up.
	stopping chan struct{}

	mutex    sync.Mutex
	queued   int
	held     int                  // bytes of bodies
	underWay map[string]*exchange // by id
	ignored  map[string]bool      // the fields that the log has told of
}

// route is one method and path of an API.
type route struct {
	pattern string
	api     *api
	handle  func(*exchange) error
}

// Check finds what New would refuse. It needs no Models yet.
func (o Options) Check() error {
	if o.Queue < 0 || o.Drain < 0 {
		return fmt.Errorf("the queue is %d and the drain %v; neither can be negative", o.Queue, o.Drain)
	}
	_, err := checkOrigins(o.Origins)
	return err
}

// New returns a server of some models.
func New(o Options) (*Server, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	o.Origins, _ = checkOrigins(o.Origins) // as Check has
	o.Queue, o.Drain = cmp.Or(o.Queue, DefaultQueue), cmp.Or(o.Drain, DefaultDrain)
	s := &Server{Options: o, mux: http.NewServeMux(), silence: silence, patience: patience, stopping: make(chan struct{}), underWay: map[string]*exchange{}, ignored: map[string]bool{}}
	s.metrics, s.images = newMetrics(o.Models, o.Node), newImageMemory()
	routes := slices.Concat(exoRoutes, openAIRoutes, responsesRoutes, anthropicRoutes, ollamaRoutes, imageRoutes, traceRoutes)
	if o.Node != nil {
		routes = slices.Concat(routes, exoClusterRoutes, dashboardRoutes)
	}
	byPattern := map[string]route{} // a node's route replaces another with its pattern
	for _, r := range routes {
		byPattern[r.pattern] = r
	}
	for _, r := range byPattern {
		s.mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) { s.run(r, w, request) })
	}
	return s, nil
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := s.mux.Handler(r); pattern == "" {
		s.run(route{"unknown", &openAI, s.noRoute}, w, r)
		return
	}
	s.mux.ServeHTTP(w, r)
}

func (s *Server) noRoute(x *exchange) error {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		other := *x.r
		other.Method = method
		if _, pattern := s.mux.Handler(&other); pattern != "" {
			x.w.Header().Set("Allow", method)
			return &failure{status: http.StatusMethodNotAllowed, message: fmt.Sprintf("this route takes %s, not %.20s", method, x.r.Method)}
		}
	}
	return notFound("there is no route %.200q; check the client's base URL", x.r.URL.Path)
}

// Listen opens an address. One that other machines can reach needs a key.
func Listen(address, key string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w; give an address such as 127.0.0.1:52415", address, err)
	}
	if key == "" && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("other machines can reach %s, so it needs a key; set --api-key or EXOC_API_KEY", address)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return listener, nil
}

var errStopping = &failure{status: http.StatusServiceUnavailable, code: "server_stopping", message: "the server is stopping; send the request again later"}

// Serve answers until the context ends. It then takes no more requests, and lets those under way finish.
// Any that outlast the drain end with an error. A server serves only once.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(nil)
	web := &http.Server{
		Handler: s, ReadHeaderTimeout: patience, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: MaxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return life },
	}
	ready := s.Log.Info().Str("url", "http://"+listener.Addr().String())
	if e, ok := s.Models.first(); ok {
		ready.Str("model", e.Name)
	}
	ready.Msg("serving")
	go s.logEvents(life)
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, web.Close())
	case <-ctx.Done():
	}
	s.Log.Info().Stringer("drain", s.Drain).Msg("stopping; requests under way may finish")
	close(s.stopping)
	defer time.AfterFunc(s.Drain, func() { end(errStopping) }).Stop()
	const lastWords = 10 * time.Second // for the step under way, and the errors
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.Drain+lastWords)
	defer cancel()
	if web.Shutdown(limit) != nil {
		return web.Close()
	}
	return nil
}
