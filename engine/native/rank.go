package native

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"exoc/collective"
	"exoc/engine"
	"exoc/engine/internal/self"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// A rank process reads its job from standard input, and exits when that closes, so it dies with
// its parent. It writes reports to descriptor 3. Its links follow, in the order of their peers.
const (
	rankVariable = "EXOC_RANK_PROCESS"
	reportsFile  = 3
)

const (
	heartbeat = 500 * time.Millisecond
	// waitLimit ends rank 0's wait on a rank that lives but gets nowhere. A step of a huge model can take minutes.
	waitLimit = 15 * time.Minute
)

// origin says where a rank finds the weights: in files, or made up in a shape.
type origin struct {
	Path  string
	Shape *Shape
}

// job is all that a rank needs to know.
type job struct {
	Origin               origin
	Tokens, QuantizeBits int
	Plan                 nn.Plan
	Limits               op.Limits
	Rank                 int
	Seat                 Seat
	Transport            string
}

// report is a rank's news. An empty one says only that it is alive.
type report struct {
	Ready bool   `json:",omitempty"`
	Error string `json:",omitempty"`
}

func init() {
	if self.Is(rankVariable) {
		serveRank()
	}
}

// serveRank never returns. After a failure it keeps its links open, or other ranks would blame it
// before the parent has heard the cause.
func serveRank() {
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error, too, means that the parent is gone
		os.Exit(0)
	}()
	var mutex sync.Mutex
	reports := json.NewEncoder(os.NewFile(reportsFile, "reports"))
	tell := func(r report) {
		mutex.Lock()
		defer mutex.Unlock()
		_ = reports.Encode(r) // the parent notices silence
	}
	go func() {
		for ; ; time.Sleep(heartbeat) {
			tell(report{})
		}
	}()

	// The parent keeps the deadline for all. One kept here would run out while the user has it suspended.
	group, err := collective.Open(j.Rank, inheritedLinks(j), collective.Options{Crowded: j.Plan.Size() > runtime.NumCPU()})
	if err == nil {
		err = j.follow(group, func() { tell(report{Ready: true}) })
	}
	if errors.Is(err, collective.ErrLeft) { // let the parent hear first of the rank that is at fault
		time.Sleep(silentBeats * heartbeat)
	}
	for tell(report{Error: err.Error()}); ; time.Sleep(time.Hour) {
		runtime.KeepAlive(group)
	}
}

func inheritedLinks(j job) []collective.Link {
	links, fd := make([]collective.Link, j.Plan.Size()), uintptr(reportsFile)
	next := func() *os.File {
		fd++
		return os.NewFile(fd, "link")
	}
	for peer := range links {
		if peer == j.Rank {
			continue
		}
		if links[peer].Socket = next(); collective.Transport(j.Transport) == collective.SharedMemory {
			links[peer].Shared = next()
		}
	}
	return links
}

func (j job) load(ctx context.Context, program *op.Program, group op.Group) (op.Runner, error) {
	device, err := j.Seat.Open()
	if err != nil {
		return nil, err
	}
	return device.Load(ctx, program, j.Limits, group)
}

// follow loads the rank's share and replays steps until something fails.
func (j job) follow(group op.Group, ready func()) error {
	runner, err := j.loadShare(group)
	if err != nil {
		return err
	}
	ready()
	return errors.Join(engine.Follow(runner, group, j.Plan, j.Limits), runner.Close())
}

func (j job) loadShare(group op.Group) (_ op.Runner, err error) {
	var source weights.Source
	var m *model.Model
	if j.Origin.Shape != nil {
		source = j.Origin.Shape.source()
		m, err = j.Origin.Shape.model()
	} else {
		var file *weights.Checkpoint
		if file, m, err = openModel(j.Origin.Path); err == nil {
			defer file.Close()
			source = file
		}
	}
	if err != nil {
		return nil, err
	}
	m.Tokens = j.Tokens
	program, err := record(source, m, j.QuantizeBits, j.Plan, j.Rank)
	if err != nil {
		return nil, err
	}
	return j.load(context.Background(), program, group)
}
