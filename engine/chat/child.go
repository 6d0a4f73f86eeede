package chat

import (
	"encoding/gob"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"exoc/internal/self"
)

const (
	childVariable = "EXOC_CHAT_TEMPLATE_CHILD"
	repliesFD     = 3               // not standard output, where another package's init may print
	outOfMemory   = "out of memory" // also the runtime's words when one allocation is impossible
)

// A child reads one setup from standard input, and then answers each request with a reply.
type (
	setup struct {
		Source   string
		Specials map[string]string
	}
	request struct {
		Variables []byte
		Now       time.Time
	}
	reply struct {
		Text       string
		Raised     *RaisedError
		Failure    string
		Unreadable string // what is wrong with the variables
	}
)

func init() {
	if self.Is(childVariable) {
		serve()
	}
}

// serve renders until standard input ends, which is also how it learns of the parent's death.
// It never returns.
func serve() {
	debug.SetMaxStack(MaxStackBytes)
	debug.SetMemoryLimit(MaxMemoryBytes / 2) // so that garbage does not reach the real limit

	decoder := gob.NewDecoder(os.Stdin)
	var s setup
	if decoder.Decode(&s) != nil {
		os.Exit(0)
	}
	requests := make(chan request, 1)
	go answer(s, requests)
	for {
		var r request
		if decoder.Decode(&r) != nil {
			os.Exit(0)
		}
		requests <- r
	}
}

func answer(s setup, requests <-chan request) {
	encoder := gob.NewEncoder(os.NewFile(repliesFD, "replies"))
	p := compile(s)
	for r := range requests {
		done := make(chan struct{})
		go watchMemory(done)
		result := p.render(r)
		close(done)
		if encoder.Encode(result) != nil {
			os.Exit(0)
		}
	}
}

// watchMemory ends the process if the heap outgrows its limit before done is closed.
// It polls because macOS does not enforce memory rlimits.
func watchMemory(done <-chan struct{}) {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for {
		select {
		case <-done:
			return
		case <-time.After(5 * time.Millisecond):
		}
		if metrics.Read(heap); heap[0].Value.Uint64() > MaxMemoryBytes {
			fmt.Fprintln(os.Stderr, outOfMemory)
			os.Exit(1)
		}
	}
}
