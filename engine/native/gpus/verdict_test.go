//go:build emulator

package gpus

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/csrc/gpu/emulator"
	"exoc/engine/op"
	"exoc/metal"
)

// faultVariable tells the examiner's GPU how to misbehave.
const faultVariable = "EXOC_TEST_FAULT"

// faulty is an emulated M5. It notes each kernel that it compiles in a file.
type faulty struct{ driver.Driver }

func (f faulty) Info() (driver.Info, error) {
	info, err := f.Driver.Info()
	info.Version = os.Getenv("EXOC_TEST_VERSION")
	return info, err
}

func (f faulty) Compile(s driver.Source) (driver.Kernel, error) {
	_ = os.WriteFile(compiledFile(), nil, 0o600)
	spoil := func(right, wrong string) { s.Text = strings.Replace(s.Text, right, wrong, 1) }
	switch os.Getenv(faultVariable) {
	case "tensor ops":
		spoil("block[i] = 0", "block[i] = 1")
	case "lane layout":
		spoil("(lane / 4 & 4) + lane / 2 % 4", "lane / 4")
	case "fence":
		if s.Fence {
			return nil, errors.New("the compiler has no such pragma")
		}
	case "narrow":
		spoil("from_lane_xor(sum, 16)", "from_lane_xor(sum, 8)")
	case "sampler":
		spoil("0x7feb352du", "0x7feb352fu")
	case "crash":
		fmt.Fprintln(os.Stderr, "Validation Enabled\nfailed assertion")
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "hang":
		time.Sleep(time.Hour)
	}
	return f.Driver.Compile(s)
}

func compiledFile() string { return filepath.Join(os.Getenv("EXOC_HOME"), "compiled") }

// A variable's initializer runs before the init that makes a process an examiner.
var card = func() Card {
	vendors["test"] = vendor{open: func(int) (driver.Driver, error) {
		return faulty{emulator.New(metal.Dialect(), emulator.Options{MatrixUnits: true})}, nil
	}}
	return Card{Kind: "test"}
}()

var someTrials = []Trial{
	{Op: "product", Formats: []op.Format{{Float: op.BF16}}, KV: op.F16},
	{Op: "attention", Heads: op.Heads{Queries: 2, Group: 2, Size: 16}, KV: op.F16},
	{Op: "sample"},
	{Op: "sum"},
}

func TestACardKeepsOnlyWhatPasses(t *testing.T) {
	for _, tc := range []struct {
		fault   string
		want    gpu.Features
		refusal string
	}{
		{"none", gpu.Features{Tiles: true, TensorOps: true, Fence: true}, ""},
		{"tensor ops", gpu.Features{Tiles: true, Fence: true}, ""},
		{"lane layout", gpu.Features{Fence: true}, ""},
		{"fence", gpu.Features{Tiles: true, TensorOps: true}, ""},
		{"narrow", gpu.Features{}, `"product bf16 plain store": the GPU's results differ`},
		{"sampler", gpu.Features{}, `"sample": the GPU's results differ`},
		{"crash", gpu.Features{}, "crashed or hung (signal: killed: Validation Enabled failed assertion)"},
		{"hang", gpu.Features{}, "crashed or hung (no answer in 2s)"},
	} {
		t.Run(tc.fault, func(t *testing.T) {
			t.Setenv("EXOC_HOME", t.TempDir())
			t.Setenv(faultVariable, tc.fault)
			if tc.fault == "hang" {
				defer func(limit time.Duration) { answerLimit = limit }(answerLimit)
				answerLimit = 2 * time.Second
			}
			v, err := card.Examine(t.Context(), someTrials, false)
			if (err != nil) != (tc.refusal != "") || !strings.Contains(fmt.Sprint(err), tc.refusal) || err == nil && v.Features != tc.want {
				t.Errorf("got %+v and %v, want %+v or %q", v.Features, err, tc.want, tc.refusal)
			}
		})
	}
}

func TestAnEmulatedCardPassesTheRareTrials(t *testing.T) {
	device, err := card.Open(gpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	holdToCPU(t, device)
}

func TestResultsAreRememberedForOneDriver(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	damage := func() {
		_ = os.WriteFile(filepath.Join(cacheFolder(), "checks-test-0.json"), []byte(`{"Results": nu`), 0o600)
	}
	for _, tc := range []struct {
		name, fault, version string
		before               func()
		fresh, runs, passes  bool
	}{
		{name: "the first use", fault: "sampler", runs: true},
		{name: "a failure is remembered"},
		{name: "the doctor checks afresh", fresh: true, runs: true, passes: true},
		{name: "a pass is remembered", fault: "sampler", passes: true},
		{name: "a damaged record", before: damage, runs: true, passes: true},
		{name: "another driver", fault: "sampler", version: "2", runs: true},
	} {
		t.Setenv(faultVariable, tc.fault)
		t.Setenv("EXOC_TEST_VERSION", tc.version)
		if tc.before != nil {
			tc.before()
		}
		_, err := card.Examine(t.Context(), []Trial{{Op: "sample"}}, tc.fresh)
		if ran := os.Remove(compiledFile()) == nil; ran != tc.runs || (err == nil) != tc.passes {
			t.Errorf("%s: the trial ran: %t; the error is %v", tc.name, ran, err)
		}
	}
}

func TestAnInterruptedCheckIsNoFailure(t *testing.T) {
	t.Setenv("EXOC_HOME", t.TempDir())
	t.Setenv(faultVariable, "hang")
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := card.Examine(ctx, []Trial{{Op: "sample"}}, false); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	t.Setenv(faultVariable, "")
	if _, err := card.Examine(t.Context(), []Trial{{Op: "sample"}}, false); err != nil {
		t.Error(err)
	}
}
