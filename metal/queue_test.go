package metal

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/csrc/gpu/driver"
	"exoc/metal/standin"
)

const patience = time.Minute

func newQueue(t *testing.T, d driver.Driver) driver.Queue {
	t.Helper()
	q, err := d.NewQueue()
	succeed(t, err)
	t.Cleanup(func() { succeed(t, q.Close()) })
	return q
}

func allocate(t *testing.T, q driver.Queue, bytes int64) driver.Buffer {
	t.Helper()
	b, err := q.Allocate(bytes, driver.OnHost)
	succeed(t, err)
	return b
}

func compile(t *testing.T, d driver.Driver, name string) driver.Kernel {
	t.Helper()
	k, err := d.Compile(driver.Source{Name: name, Text: "kernel void " + name + "() {}", Threads: 256})
	succeed(t, err)
	return k
}

func launch(k driver.Kernel, argument byte, regions ...driver.Region) driver.Launch {
	return driver.Launch{Kernel: k, Groups: [3]int{1, 1, 1}, Threads: 32, Arguments: []byte{argument, 0, 0, 0}, Regions: regions}
}

func record(t *testing.T, q driver.Queue, launches ...driver.Launch) driver.Batch {
	t.Helper()
	b, err := q.Record(launches)
	succeed(t, err)
	return b
}

// loaded returns a queue with one buffer, and a batch of one launch on it.
func loaded(t *testing.T, d driver.Driver) (driver.Queue, driver.Batch) {
	t.Helper()
	q := newQueue(t, d)
	return q, record(t, q, launch(compile(t, d, "work"), 0, driver.Region{Buffer: allocate(t, q, 4), Size: 4}))
}

func running(run standin.Kernel) standin.Options {
	return standin.Options{Compile: func(string, string) standin.Kernel { return run }}
}

func shorten(t *testing.T, setting *time.Duration, to time.Duration) {
	before := *setting
	*setting = to
	t.Cleanup(func() { *setting = before })
}

func TestKernelsGetWhatWasRecorded(t *testing.T) {
	for _, profile := range profiles {
		t.Run(profile.Name, func(t *testing.T) {
			var got []string
			d, r := open(t, standin.Options{Profile: profile, Compile: func(name, _ string) standin.Kernel {
				return func(groups [3]int, threads int, arguments []byte, regions [][]byte) error {
					got = append(got, fmt.Sprintf("%s %v %d %v %s %s", name, groups, threads, arguments, regions[0][:2], regions[1][:2]))
					return nil
				}
			}})
			q := newQueue(t, d)
			a, b := allocate(t, q, 512), allocate(t, q, 2)
			succeed(t, errors.Join(a.Write(0, []byte("a0")), a.Write(256, []byte("a1")), b.Write(0, []byte("b0"))))
			a0, a1, b0 := driver.Region{Buffer: a, Size: 2}, driver.Region{Buffer: a, Offset: 256, Size: 256}, driver.Region{Buffer: b, Size: 2}
			atTheEnd := driver.Region{Buffer: a, Offset: 512}
			one, two := compile(t, d, "one"), compile(t, d, "two")
			launches := []driver.Launch{
				{Kernel: one, Groups: [3]int{70000, 3, 5}, Threads: 256, Arguments: []byte{1, 2, 3, 4, 5, 6, 7, 8}, Regions: []driver.Region{a0, b0}},
				launch(one, 7, a1, b0), launch(two, 7, a1, a0), launch(two, 8, atTheEnd, a0),
			}
			batch := record(t, q, launches...)
			clear(launches[0].Arguments)
			clear(launches)
			for range 2 {
				succeed(t, q.Submit(batch))
				succeed(t, q.Wait(patience))
			}
			want := slices.Repeat([]string{
				"one [70000 3 5] 256 [1 2 3 4 5 6 7 8] a0 b0",
				"one [1 1 1] 32 [7 0 0 0] a1 b0",
				"two [1 1 1] 32 [7 0 0 0] a1 a0",
				"two [1 1 1] 32 [8 0 0 0] a0 a0",
			}, 2)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("dispatches (-want +got):\n%s", diff)
			}
			for selector, want := range map[string]int{"commandBuffer": 1, "computeCommandEncoder": 1, "setComputePipelineState:": 2,
				"setBytes:length:atIndex:": 3, "setBuffer:offset:atIndex:": 3, "setBufferOffset:atIndex:": 2} {
				if got := r.Sent(selector); got != 2*want {
					t.Errorf("two runs sent %s %d times, want %d", selector, got, 2*want)
				}
			}
		})
	}
}

func TestBatchesRunInOrderWhileTheHostGoesOn(t *testing.T) {
	gate := make(chan struct{})
	d, _ := open(t, running(func(_ [3]int, _ int, arguments []byte, regions [][]byte) error {
		<-gate
		regions[0][0]++
		regions[0][regions[0][0]] = arguments[0]
		return nil
	}))
	q, k := newQueue(t, d), compile(t, d, "log")
	log := allocate(t, q, 1+driver.MaxSubmitted)
	want := []byte{driver.MaxSubmitted}
	var batch driver.Batch
	for i := range byte(driver.MaxSubmitted) {
		batch = record(t, q, launch(k, 100+i, driver.Region{Buffer: log, Size: 1 + driver.MaxSubmitted}))
		succeed(t, q.Submit(batch))
		want = append(want, 100+i)
	}
	fail(t, q.Submit(batch), "16 batches have not been waited for")
	for _, timeout := range []time.Duration{-1, 0, 3 * time.Millisecond} {
		if err := q.Wait(timeout); err != driver.ErrRunning { //nolint:errorlint // it must not be wrapped
			t.Errorf("Wait(%v) = %v, want ErrRunning", timeout, err)
		}
	}
	close(gate)
	for range driver.MaxSubmitted {
		succeed(t, q.Wait(patience))
	}
	fail(t, q.Wait(patience), "no batch to wait for")
	if !slices.Equal(log.Bytes(), want) {
		t.Errorf("the log is %v, want %v", log.Bytes(), want)
	}
}

func TestQueuesWorkAtOnce(t *testing.T) {
	meeting := make(chan struct{})
	d, _ := open(t, running(func([3]int, int, []byte, [][]byte) error {
		select {
		case meeting <- struct{}{}:
		case <-meeting:
		}
		return nil
	}))
	first, a := loaded(t, d)
	second, b := loaded(t, d)
	succeed(t, errors.Join(first.Submit(a), second.Submit(b), first.Wait(patience), second.Wait(patience)))
}

func TestAFailureNamesItsCauseAndTheNextStep(t *testing.T) {
	for code, want := range map[int][]string{
		1: {"display", "try again"}, 2: {"timed out", "every machine"}, 3: {"touched memory", "exoc doctor"},
		4: {"earlier failures", "restart exoc"}, 7: {"may not use", "sandbox"}, 8: {"memory ran out", "--context"},
		9: {"freed while in use", "exoc doctor"}, 12: {"stack overflowed", "exoc doctor"}, 99: {"unknown", "exoc doctor"},
	} {
		d, _ := open(t, standin.Options{CommandErrors: map[int]int{1: code}})
		q, batch := loaded(t, d)
		succeed(t, errors.Join(q.Submit(batch), q.Submit(batch), q.Submit(batch), q.Wait(patience)))
		fail(t, q.Wait(patience), append(want, fmt.Sprintf("error %d (injected failure %d)", code, code))...)
		succeed(t, q.Wait(patience))
	}
}

func TestWorkThatNeverEndsHangsNothing(t *testing.T) {
	shorten(t, &closeWait, 5*time.Millisecond)
	d, r := open(t, standin.Options{CommandErrors: map[int]int{0: standin.Never}})
	q, batch := loaded(t, d)
	succeed(t, q.Submit(batch))
	if err := q.Wait(5 * time.Millisecond); !errors.Is(err, driver.ErrRunning) {
		t.Errorf("Wait() = %v, want ErrRunning", err)
	}
	fail(t, q.Close(), "has not finished", "restart exoc")
	if r.Sent("removeResidencySet:")+r.Sent("endResidency") != 0 {
		t.Error("Close took memory from work that runs")
	}
}

func TestCloseWaitsForWork(t *testing.T) {
	shorten(t, &closeWait, patience)
	options := running(func([3]int, int, []byte, [][]byte) error { time.Sleep(5 * time.Millisecond); return nil })
	options.CommandErrors = map[int]int{0: 2}
	d, _ := open(t, options)
	q, batch := loaded(t, d)
	succeed(t, errors.Join(q.Submit(batch), q.Submit(batch), q.Close()))
	if info, _ := d.Info(); info.Free != info.Memory {
		t.Errorf("%d bytes are still held", info.Memory-info.Free)
	}
	fail(t, q.Submit(batch), "closed")
	_, err := q.Allocate(1, driver.OnDevice)
	fail(t, err, "closed")
}

func TestNilFromMetalIsAnError(t *testing.T) {
	for selector, want := range map[string]string{
		"commandBuffer":                        "no more command buffers",
		"computeCommandEncoder":                "no more command buffers",
		"newResidencySetWithDescriptor:error:": "keep the model in the memory",
	} {
		d, _ := open(t, standin.Options{Nil: []string{selector}})
		q, batch := loaded(t, d)
		fail(t, q.Submit(batch), want)
	}
	d, _ := open(t, standin.Options{Nil: []string{"newCommandQueue"}})
	_, err := d.NewQueue()
	fail(t, err, "no more command queues")
	d, _ = open(t, standin.Options{Nil: []string{"newBufferWithLength:options:"}})
	_, err = newQueue(t, d).Allocate(1024, driver.OnDevice)
	fail(t, err, "allocate 1.0 KiB", "no memory to give")
}

func TestAllocateKeepsToTheLimits(t *testing.T) {
	profile := standin.M3OnMacOS15
	profile.WorkingSet, profile.MaxBuffer = 5<<20, 3<<20
	d, _ := open(t, standin.Options{Profile: profile})
	allocate(t, newQueue(t, d), 3<<20)
	q := newQueue(t, d)
	for bytes, want := range map[int64]string{
		4 << 20: "allocate 4.0 MiB on Apple M3 Max: the largest buffer is 3.0 MiB",
		3 << 20: "allocate 3.0 MiB on Apple M3 Max: 2.0 MiB is left of a working set of 5.0 MiB",
		-1:      "the size is -1",
	} {
		_, err := q.Allocate(bytes, driver.OnDevice)
		fail(t, err, want)
	}
	empty := allocate(t, q, 0)
	b := allocate(t, q, 2<<20-driver.Alignment)
	fail(t, b.Write(2<<20-driver.Alignment-1, []byte{1, 2}), "outside a buffer")
	fail(t, b.Write(-1, nil), "outside a buffer")
	succeed(t, q.Submit(record(t, q, launch(compile(t, d, "work"), 0, driver.Region{Buffer: empty}))))
	_, err := q.Allocate(1, driver.OnDevice)
	fail(t, err, "no buffer while a batch is under way")
}

func TestRecordRefusesWhatMetalWouldNotReport(t *testing.T) {
	d, _ := open(t, standin.Options{})
	other, _ := open(t, standin.Options{})
	q, k := newQueue(t, d), compile(t, d, "work")
	region := driver.Region{Buffer: allocate(t, q, 512), Size: 256}
	for want, spoil := range map[string]func(*driver.Launch){
		"not this device's":      func(l *driver.Launch) { l.Kernel = compile(t, other, "work") },
		"288 threads":            func(l *driver.Launch) { l.Threads = 288 },
		"33 threads":             func(l *driver.Launch) { l.Threads = 33 },
		"grid of [1 0 1]":        func(l *driver.Launch) { l.Groups[1] = 0 },
		"grid of [1 1 65536]":    func(l *driver.Launch) { l.Groups[2] = 65536 },
		": 0 bytes of arguments": func(l *driver.Launch) { l.Arguments = nil },
		"260 bytes of arguments": func(l *driver.Launch) { l.Arguments = make([]byte, 260) },
		"17 regions":             func(l *driver.Launch) { l.Regions = slices.Repeat(l.Regions, 17) },
		"not this queue's":       func(l *driver.Launch) { l.Regions[0].Buffer = allocate(t, newQueue(t, d), 512) },
		"offset 16 is not":       func(l *driver.Launch) { l.Regions[0].Offset = 16 },
		"at 512 are outside":     func(l *driver.Launch) { l.Regions[0].Offset = 512 },
	} {
		l := launch(k, 0, region)
		spoil(&l)
		_, err := q.Record([]driver.Launch{launch(k, 0, region), l})
		fail(t, err, "launch 1", want)
	}
	_, err := q.Record(nil)
	fail(t, err, "needs a launch")
	batch := record(t, q, launch(k, 0, region))
	fail(t, newQueue(t, d).Submit(batch), "not this queue's")
	batch.Release()
	fail(t, q.Submit(batch), "was released")
}

func TestResidencyIsHeldOnlyWhereThereAreSets(t *testing.T) {
	for i, want := range []int{0, 1, 1, 0} {
		d, r := open(t, standin.Options{Profile: profiles[i]})
		q, batch := loaded(t, d)
		succeed(t, errors.Join(q.Submit(batch), q.Submit(batch), q.Wait(patience), q.Wait(patience)))
		allocate(t, q, 4) // which needs another set
		succeed(t, errors.Join(q.Submit(batch), q.Wait(patience)))
		held := r.Sent("addResidencySet:") - r.Sent("endResidency")
		succeed(t, q.Close())
		if ended := r.Sent("endResidency"); held != want || ended != 2*want {
			t.Errorf("%s: %d sets were held and %d given back, want %d and %d", profiles[i].Name, held, ended, want, 2*want)
		}
	}
}

func TestResidencyIsRequestedAfterWorkAndThenLetBe(t *testing.T) {
	shorten(t, &remindEvery, time.Millisecond)
	shorten(t, &remindFor, 20*time.Millisecond)
	d, r := open(t, standin.Options{})
	q, batch := loaded(t, d)
	requests := 1
	for range 2 {
		deadline := time.Now().Add(patience)
		for r.Sent("requestResidency") <= requests && time.Now().Before(deadline) {
			succeed(t, errors.Join(q.Submit(batch), q.Wait(patience)))
		}
		for ; r.Sent("requestResidency") != requests && time.Now().Before(deadline); time.Sleep(2 * remindFor) {
			requests = r.Sent("requestResidency")
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %d requests, they never resume or never stop", requests)
		}
	}
}

// The stand-in allocates, so this counts only what is allocated under Submit or Wait and outside a call back from C.
func TestSubmitAndWaitAllocateNothing(t *testing.T) {
	d, _ := open(t, standin.Options{})
	q, batch := loaded(t, d)
	step := func() {
		succeed(t, q.Submit(batch))
		for errors.Is(q.Wait(0), driver.ErrRunning) {
			time.Sleep(time.Microsecond)
		}
	}
	step()
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	own, standins := allocations()
	for range 100 {
		step()
	}
	if ownAfter, standinsAfter := allocations(); ownAfter != own || standinsAfter == standins {
		t.Errorf("the driver allocated %d times, and the stand-in %d", ownAfter-own, standinsAfter-standins)
	}
}

func allocations() (own, standins int64) {
	runtime.GC()
	runtime.GC() // the profile lags by a cycle
	count, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*count+100)
	count, _ = runtime.MemProfile(records, true)
	for _, record := range records[:count] {
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			if strings.HasPrefix(frame.Function, "runtime.cgocallback") {
				standins, more = standins+record.AllocObjects, false
			} else if strings.HasSuffix(frame.Function, "(*queue).Submit") || strings.HasSuffix(frame.Function, "(*queue).Wait") {
				own, more = own+record.AllocObjects, false
			}
		}
	}
	return own, standins
}
