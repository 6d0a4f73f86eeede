package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/shirou/gopsutil/v4/process"

	"exoc/engine"
	"exoc/engine/native"
	"exoc/internal/self"
	"exoc/internal/wait"
)

// A rank is a copy of the program, so a crash in native code loses no node, and unloading frees all memory. On standard input
// it gets its assignment, and then its lease renewed. On standard output it writes bulletins. Descriptor 3 brings it tasks.
const (
	rankVariable = "EXOC_CLUSTER_RANK"
	rankURL      = "http://rank/"
	// A rank and its node each speak every pulse, and each gives the other so many.
	pulse, silentPulses = time.Second, 10
)

type assignment struct {
	Path string
	// Paints marks an image model.
	Paints  bool
	Options native.Options
	// Meeting is nil for a rank that has the model to itself.
	Meeting *native.Meeting
	Level   int8
}

// bulletin is a line of a rank's log, or else how it is doing.
type bulletin struct {
	Log   map[string]any
	State State
	// Read is the bytes of weights so far.
	Read, Resident int64
	Capacity       engine.Capacity
	Condition      engine.Condition
	Fault          *Fault
}

// ServeRank takes over a process that a node started as a rank. A program that starts nodes must call it first thing, as must their tests.
func ServeRank() {
	if !self.Is(rankVariable) {
		return
	}
	_ = os.Unsetenv(rankVariable) // its own children are something else
	r := &rankProcess{state: Connecting}
	assigned, renewed := make(chan assignment), make(chan struct{}, 1)
	go func() {
		_ = readLines(os.Stdin, func(a *assignment) error { // whatever ends it, the node is done with this rank
			if a != nil {
				assigned <- *a
			}
			select {
			case renewed <- struct{}{}:
			default:
			}
			return nil
		})
		r.exit(nil)
	}()
	a := <-assigned
	go func() { r.exit(r.run(a)) }()
	for silent := 0; silent < 3*silentPulses; silent++ {
		select {
		case <-renewed:
			silent = 0
		default:
		}
		r.pulse()
	}
	r.exit(faultf(kindLost, "its node has stopped renewing its lease"))
}

// loadedModel is an engine.Model or a diffusion.Painter.
type loadedModel interface {
	Err() error
	Close() error
}

type rankProcess struct {
	progress native.Progress
	mutex    sync.Mutex
	state    State
	model    loadedModel
}

// Write takes a line of the log.
func (r *rankProcess) Write(line []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	_, err := os.Stdout.Write(append(append([]byte(`{"Log":`), line[:len(line)-1]...), "}\n"...))
	return len(line), err
}

// pulse takes that long, and speaks more often while it starts, since its node learns only so that a follower has loaded.
func (r *rankProcess) pulse() {
	const often = pulse / 10
	for left := pulse; left > 0; left -= often {
		if !r.enter("").before(WarmingUp) {
			time.Sleep(left)
			return
		}
		time.Sleep(often)
	}
}

// enter sends a bulletin, after it has set any new state, and returns the state.
func (r *rankProcess) enter(state State) State {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	read, loaded := r.progress.Read()
	if state != "" {
		r.state = state
	} else if r.state == Loading && loaded {
		r.state = WarmingUp
	}
	b := bulletin{State: r.state, Read: read}
	if memory, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryInfo(); err == nil {
		b.Resident = int64(memory.RSS)
	}
	if model, writes := r.model.(*engine.Model); writes {
		b.Capacity, b.Condition = model.Capacity(), model.Condition()
	}
	_ = sendLine(os.Stdout, b) // a node that is gone has also closed standard input
	return r.state
}

// exit closes the model only so that a trace ends whole. Its node does not wait long for that.
func (r *rankProcess) exit(err error) {
	r.mutex.Lock()
	model := r.model
	if err != nil {
		_ = sendLine(os.Stdout, bulletin{Fault: faultOf(err)}) // as above
	}
	if r.mutex.Unlock(); model != nil && err == nil {
		time.AfterFunc(exitLimit, func() { os.Exit(0) })
		_ = model.Close() // there is nobody to tell
	}
	os.Exit(0)
}

// run returns why the rank cannot go on.
func (r *rankProcess) run(a assignment) (err error) {
	ctx, o := zerolog.New(r).Level(zerolog.Level(a.Level)).WithContext(context.Background()), a.Options
	load := r.loadWriter
	if a.Paints {
		load, o = r.loadPainter, o.WithoutText()
	} else {
		o.Pipelines = 0 // a node has them for its image models
	}
	if a.Meeting != nil {
		if o.Launch, err = native.JoinAt(ctx, *a.Meeting, o); err != nil {
			return faultf(kindLost, "%v", err)
		}
		ctx = o.Launch.Context()
	}
	r.enter(Loading)
	o.Progress = &r.progress
	mux := http.NewServeMux()
	if err = load(ctx, a.Path, o, mux); err == nil {
		err = r.serve(ctx, mux)
	}
	if err = o.Launch.End(err); err == nil || o.Launch.Lost(err) {
		return faultf(kindLost, "%v", cmp.Or(err, errors.New("its first rank has ended")))
	}
	return err
}

func (r *rankProcess) hold(model loadedModel) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.model = model
}

func (r *rankProcess) loadWriter(ctx context.Context, path string, o native.Options, mux *http.ServeMux) error {
	model, err := native.Load(ctx, path, o)
	if err != nil {
		return err
	}
	r.hold(model)
	r.enter(WarmingUp)
	writing.serveRank(mux, model, model.Work)
	mux.Handle("POST /condition", serveCall(func(context.Context, any) (engine.Condition, error) { return model.Condition(), nil }))
	// This finds a rank that cannot compute before a user does, and has a GPU record its first batches.
	_, err = model.Work(ctx, engine.Task{Prompt: []int32{0}, MaxTokens: 1, Report: -1, Fresh: true, Embed: model.EmbedsOnly}, func(engine.Event) error { return nil })
	return err
}

// loadPainter does not warm up, since even the least picture takes the text encoders many seconds.
func (r *rankProcess) loadPainter(ctx context.Context, path string, o native.Options, mux *http.ServeMux) error {
	painter, err := native.LoadPainter(ctx, path, o)
	if err == nil {
		r.hold(painter)
		painting.serveRank(mux, painter, painter.Paint)
	}
	return err
}

func (r *rankProcess) serve(ctx context.Context, mux *http.ServeMux) error {
	conn, err := net.FileConn(os.NewFile(3, "tasks"))
	if err != nil {
		return err
	}
	server := http.Server{Handler: mux, Protocols: plainHTTP2(), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1 << 20}} //nolint:gosec // Its one client is its node.
	go func() { _ = server.Serve(&oneConn{conn}) }()                                                                      // it ends once it has taken the connection
	for r.enter(Ready); r.model.Err() == nil && wait.For(ctx, pulse/2); {
	}
	return faultf(kindLost, "%v", cmp.Or(r.model.Err(), context.Cause(ctx)))
}

// plainHTTP2 carries any number of tasks over one socket.
func plainHTTP2() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true)
	return p
}

// oneConn is a listener that has only that.
type oneConn struct{ conn net.Conn }

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConn) Close() error   { return nil }
func (*oneConn) Addr() net.Addr { return &net.UnixAddr{} }
