package cuda

import (
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"exoc/csrc/gpu/driver"
	"exoc/cuda/standin"
)

const patience = time.Minute

// appendSource adds a letter to a log that begins with its length, after waiting for a word if it is given one.
var appendSource = driver.Source{Name: "append", Threads: 64, Text: `
struct Append { uint letter; };
KERNEL(append, 64, Append, device const uint *letters, device uint *log, device uint *go) { await_previous(); }`}

func word(memory []byte) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&memory[0])) }

func runAppend(groups [3]int, threads int, arguments []byte, regions [][]byte) error {
	if groups != [3]int{2, 3, 4} || threads != 64 || len(arguments) != 4 {
		return errors.New("the launch arrived changed")
	}
	letters, log, proceed := regions[0], regions[1], regions[2]
	for len(proceed) > 0 && word(proceed).Load() == 0 {
		runtime.Gosched()
	}
	log[0]++
	log[log[0]] = letters[arguments[0]]
	return nil
}

// rig is a queue that can spell words.
type rig struct {
	*standin.Libraries
	driver.Queue
	gpu          driver.Driver
	kernel       driver.Kernel
	letters, log driver.Buffer
	// A kernel waits for the log's first word if this is 0, and has an empty region if it is the log's size.
	proceedAt int64
}

func newRig(t *testing.T, options standin.Options) *rig {
	t.Helper()
	options.Compile = func(string, string) standin.Run { return runAppend }
	l := standin.New(t, options)
	d := must(OpenWith(l.Link, 0, ""))
	t.Cleanup(func() { _ = d.Close() })
	return rigOn(t, l, d)
}

func rigOn(t *testing.T, l *standin.Libraries, d driver.Driver) *rig {
	r := &rig{Libraries: l, gpu: d, proceedAt: 512}
	elsewhere(func() { r.kernel = must(d.Compile(appendSource)) })
	elsewhere(func() { r.Queue = must(d.NewQueue()) })
	t.Cleanup(func() { elsewhere(func() { _ = r.Close() }) })
	elsewhere(func() { r.letters = must(r.Allocate(256+26, driver.OnDevice)) })
	elsewhere(func() { r.log = must(r.Allocate(512, driver.OnHost)) })
	elsewhere(func() {
		letters := []byte("abcdefghijklmnopqrstuvwxyz")
		if err := errors.Join(r.letters.Write(256, letters), r.log.Write(0, make([]byte, 512))); err != nil {
			t.Error(err)
		}
		clear(letters)
	})
	return r
}

// elsewhere runs f on a thread that ends with it, so that no later call finds a context current by luck.
func elsewhere(f func()) {
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread()
		f()
	})
	done.Wait()
}

func (r *rig) launches(text string) (launches []driver.Launch) {
	for _, letter := range []byte(text) {
		launches = append(launches, driver.Launch{
			Kernel: r.kernel, Groups: [3]int{2, 3, 4}, Threads: 64, Arguments: []byte{letter - 'a', 0, 0, 0},
			Regions: []driver.Region{{Buffer: r.letters, Offset: 256, Size: 26}, {Buffer: r.log, Offset: 256, Size: 256},
				{Buffer: r.log, Offset: r.proceedAt, Size: min(4, 512-r.proceedAt)}},
		})
	}
	return launches
}

func (r *rig) batch(text string) driver.Batch {
	launches := r.launches(text)
	b := must(r.Record(launches))
	for _, launch := range launches {
		clear(launch.Arguments)
		clear(launch.Regions)
	}
	return b
}

func (r *rig) run(batches ...driver.Batch) (err error) {
	for _, b := range batches {
		elsewhere(func() { err = errors.Join(err, r.Submit(b)) })
	}
	for range batches {
		elsewhere(func() { err = errors.Join(err, r.Wait(patience)) })
	}
	return err
}

func (r *rig) wantLog(t *testing.T, want string) {
	t.Helper()
	log := r.log.Bytes()[256:]
	if got := string(log[1:][:log[0]]); got != want {
		t.Errorf("the kernels wrote %q, want %q", got, want)
	}
}

func TestBatchesRunInOrderAndBecomeGraphs(t *testing.T) {
	fail := func(function, result string) standin.Options {
		return standin.Options{Fail: map[string]string{function: result}}
	}
	for _, tc := range []struct {
		name          string
		options       standin.Options
		graphs, early int
	}{
		{"all but a batch's first start early", standin.Options{}, 2, 7},
		{"none does before sm_90", standin.Options{Cards: []standin.Card{{SM: 89}}}, 2, 0},
		{"none does in the graphs of CUDA 12.2", standin.Options{Driver: 12020}, 2, 3},
		{"no capture begins", fail("cuStreamBeginCapture_v2", "CUDA_ERROR_OUT_OF_MEMORY"), 0, 7},
		{"the capture is spoilt", fail("cuStreamEndCapture", "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"), 0, 7},
		{"no graph is instantiated", fail("cuGraphInstantiateWithFlags", "CUDA_ERROR_OUT_OF_MEMORY"), 0, 7},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, tc.options)
			often, once := r.batch("abc"), r.batch("xy")
			succeed(t, r.run(often, often, once, often))
			r.wantLog(t, "abcabcxyabc")
			got := [3]int{r.Count("cuStreamBeginCapture_v2"), r.Count("cuGraphLaunch"), r.Count("early")}
			if want := [3]int{1, tc.graphs, tc.early}; got != want {
				t.Errorf("captures, graph launches and early starts are %v, want %v", got, want)
			}
			elsewhere(often.Release)
			wantError(t, r.Submit(often), "released")
		})
	}
}

func TestAKernelCanWaitForTheHost(t *testing.T) {
	r := newRig(t, standin.Options{})
	fenced := appendSource
	fenced.Fence = true
	r.kernel, r.proceedAt = must(r.gpu.Compile(fenced)), 0
	b := r.batch("a")
	for range driver.MaxSubmitted {
		succeed(t, r.Submit(b))
	}
	wantError(t, r.Submit(b), "limit")
	for _, timeout := range []time.Duration{0, 10 * time.Millisecond} {
		if err := r.Wait(timeout); !errors.Is(err, driver.ErrRunning) {
			t.Errorf("got %v while the kernel waits", err)
		}
	}
	word(r.log.Bytes()).Store(1)
	for range driver.MaxSubmitted {
		succeed(t, r.Wait(patience))
	}
	wantError(t, r.Wait(0), "none was submitted")
	r.wantLog(t, strings.Repeat("a", driver.MaxSubmitted))
	if got := r.Count("cuGraphLaunch"); got != driver.MaxSubmitted {
		t.Errorf("%d graph launches; a batch with a fence is a graph from the first", got)
	}
}

func TestQueuesOnSeveralCardsRunAtOnce(t *testing.T) {
	l := standin.New(t, standin.Options{Cards: []standin.Card{{}, {SM: 80}}, Compile: func(string, string) standin.Run { return runAppend }})
	var queues sync.WaitGroup
	for _, card := range []int{0, 1, 0} {
		d := must(OpenWith(l.Link, card, ""))
		t.Cleanup(func() { succeed(t, d.Close()) })
		for _, text := range []string{"ab", "yz"} {
			queues.Go(func() {
				r := rigOn(t, l, d)
				b := r.batch(text)
				for range 10 {
					if err := r.run(b, b); err != nil {
						t.Error(err)
					}
				}
				r.wantLog(t, strings.Repeat(text, 20))
				if err := r.Close(); err != nil {
					t.Error(err)
				}
			})
		}
	}
	queues.Wait()
}

func TestAFailedKernelIsAnErrorFromThenOn(t *testing.T) {
	r := newRig(t, standin.Options{FailKernel: 3})
	b := r.batch("ab")
	succeed(t, r.run(b))
	err := r.Submit(b) // the kernel may fail before that is done
	if err == nil {
		err = r.Wait(patience)
	}
	wantError(t, err, "CUDA_ERROR_ILLEGAL_ADDRESS (illegal address)", "restart")
	wantError(t, r.Submit(b), "CUDA_ERROR_ILLEGAL_ADDRESS")
	succeed(t, r.Close(), r.gpu.Close())
}

func TestWorkThatNeverEndsHangsNothing(t *testing.T) {
	defer func(old time.Duration) { closeWait = old }(closeWait)
	r := newRig(t, standin.Options{HangKernel: 2})
	other := rigOn(t, r.Libraries, r.gpu)
	succeed(t, r.Submit(r.batch("abc")))
	for r.Count("kernels") < 2 {
		if err := r.Wait(time.Millisecond); !errors.Is(err, driver.ErrRunning) {
			t.Fatal(err)
		}
	}
	closeWait = time.Millisecond
	wantError(t, r.Close(), "still busy")
	wantError(t, other.Close(), "still busy")
	_, err := r.gpu.Compile(appendSource)
	wantError(t, err, "still busy")
	wantError(t, r.gpu.Close(), "still busy")
}

func TestMemoryIsCountedAndRunsOut(t *testing.T) {
	r := newRig(t, standin.Options{Cards: []standin.Card{{Memory: 8 << 20}}})
	before := must(r.gpu.Info()).Free
	must(r.Allocate(3<<20, driver.OnDevice))
	if taken := before - must(r.gpu.Info()).Free; taken != 3<<20 {
		t.Errorf("3 MiB took %d bytes", taken)
	}
	_, err := r.Allocate(6<<20, driver.OnDevice)
	wantError(t, err, "allocate 6.0 MiB", "CUDA_ERROR_OUT_OF_MEMORY", "5.0 MiB of 8.0 MiB is free")
	for _, place := range []driver.Place{driver.OnDevice, driver.OnHost} {
		succeed(t, must(r.Allocate(0, place)).Write(0, nil))
	}
}

func TestBadSizesNeverReachCUDA(t *testing.T) {
	r := newRig(t, standin.Options{})
	other := rigOn(t, r.Libraries, r.gpu)
	wantError(t, r.letters.Write(256, make([]byte, 27)), "the buffer has 282")
	wantError(t, r.log.Write(-1, []byte{0}), "the buffer has 512")
	wantError(t, r.Submit(other.batch("a")), "another queue's")
	for want, spoil := range map[string]func(*driver.Launch){
		"not CUDA's": func(l *driver.Launch) { l.Kernel = nil },
		"260 bytes":  func(l *driver.Launch) { l.Arguments = make([]byte, driver.MaxArguments+4) },
		"17 regions": func(l *driver.Launch) { l.Regions = make([]driver.Region, driver.MaxRegions+1) },
		"region 0":   func(l *driver.Launch) { l.Regions[0].Size++ },
		"region 1":   func(l *driver.Launch) { l.Regions[1].Buffer = other.log },
	} {
		launches := r.launches("a")
		spoil(&launches[0])
		_, err := r.Record(launches)
		wantError(t, err, want)
	}
	if l := r.batch("a").(*batch).launches[0]; len(l.arguments[:]) != driver.MaxArguments || len(l.regions[:]) != driver.MaxRegions {
		t.Error("stream.h and package driver have different limits")
	}
}

func TestAStepAllocatesNothing(t *testing.T) {
	r := newRig(t, standin.Options{})
	b := r.batch("ab")
	succeed(t, r.run(b, b))
	// The stand-in allocates, so for now every call goes to a function of libc that returns 0.
	calls := &r.Queue.(*queue).native.calls
	standIns := *calls
	defer func() { *calls = standIns }()
	succeed(t, bind(func(string, string) (uintptr, error) { return purego.Dlsym(purego.RTLD_DEFAULT, "sched_yield") }, "", calls))
	if allocations := testing.AllocsPerRun(100, func() {
		if r.Submit(b) != nil || r.Wait(patience) != nil {
			t.Error("the step failed")
		}
	}); allocations != 0 {
		t.Errorf("%v allocations a step", allocations)
	}
}

func TestAFailedSetUpLeaksNothing(t *testing.T) {
	for _, function := range []string{"cuModuleLoadData", "cuModuleGetFunction", "cuStreamCreate", "cuEventCreate",
		"cuMemHostAlloc", "cuMemHostGetDevicePointer_v2"} {
		t.Run(function, func(t *testing.T) {
			d := must(OpenWith(standin.New(t, standin.Options{Fail: map[string]string{function: "CUDA_ERROR_OUT_OF_MEMORY"}}).Link, 0, ""))
			_, compiling := d.Compile(appendSource)
			q, err := d.NewQueue()
			if err == nil {
				_, err = q.Allocate(64, driver.OnHost)
				succeed(t, q.Close())
			}
			wantError(t, errors.Join(compiling, err), "CUDA_ERROR_OUT_OF_MEMORY")
			succeed(t, d.Close())
		})
	}
}
