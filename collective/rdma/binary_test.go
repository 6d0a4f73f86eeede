//go:build verbs

package rdma

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// These run the binary and the model that .ci/rdma puts in its kit, in the guest of .ci/soft-roce.

var (
	kit     = os.Getenv("EXOC_TEST_KIT")
	onApple = "EXOC_RDMA_LIBRARY=" + kit + "/librdma.so"
)

type reply struct {
	Tokens []int
	log    string
	err    error
}

// run has `env` set variables, and perhaps start another program first.
func run(before, flags string) (r reply) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	line := fmt.Sprintf("%s %s/exoc run %[2]s/model The_quick_brown_fox --raw --max-tokens 12 --temperature 0 --kv f32 "+
		"--device cpu --json --log-level debug %s", before, kit, flags)
	var log strings.Builder
	cmd := exec.CommandContext(ctx, "env", strings.Fields(line)...)
	cmd.Stderr = &log
	out, err := cmd.Output()
	if r.log, r.err = log.String(), err; err == nil && len(out) > 0 {
		r.err = json.Unmarshal(out, &r)
	}
	return r
}

var alone = sync.OnceValue(func() reply { return run("", "--shards 1") })

func (r reply) wantTokens(t *testing.T) {
	t.Helper()
	if want := alone(); r.err != nil || len(want.Tokens) != 12 || !slices.Equal(r.Tokens, want.Tokens) {
		t.Errorf("got %+v\nwant one rank's %+v", r, want)
	}
}

func (r reply) wantLine(t *testing.T, words ...string) {
	t.Helper()
	for line := range strings.Lines(r.log) {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			return
		}
	}
	t.Errorf("no line has %q in\n%s", words, r.log)
}

// launch starts one rank for each line. The last is on another machine, as far as it can tell.
func launch(t *testing.T, before ...string) []reply {
	t.Setenv("EXOC_KEY", strings.Repeat("0123456789abcdef", 4))
	t.Setenv("EXOC_COORDINATOR", "192.0.2.1:29500")
	before[len(before)-1] += " nsenter --net=/far"
	replies := make([]reply, len(before))
	var ranks sync.WaitGroup
	for rank := range before {
		ranks.Go(func() { replies[rank] = run(before[rank], "--split tensor") })
	}
	ranks.Wait()
	for rank, r := range replies {
		if r.err != nil {
			t.Errorf("rank %d: %v\n%s", rank, r.err, r.log)
		}
	}
	replies[0].wantTokens(t)
	return replies
}

func TestBinaryGivesOneRanksTokens(t *testing.T) {
	for name, before := range map[string]string{
		"rc": "EXOC_RDMA_SERVICE=rc", "uc": "EXOC_RDMA_SERVICE=uc", "stand-in": onApple + " EXOC_STANDIN=macos27,stale=3",
	} {
		for _, flags := range []string{"--shards 2 --split pipeline", "--shards 2 --split tensor", "--shards 3 --split tensor"} {
			t.Run(name+" "+flags, func(t *testing.T) { run(before, flags+" --transport rdma").wantTokens(t) })
		}
	}
}

func TestBinaryInsistsOnRDMAIfAsked(t *testing.T) {
	r := run(onApple+" EXOC_STANDIN=wedged", "--shards 2 --transport rdma")
	if r.wantLine(t, "rdma_en1", "wedged"); r.err == nil {
		t.Error("it went on")
	}
}

func TestBinaryMixesTransports(t *testing.T) {
	matrix := filepath.Join(t.TempDir(), "devices.json")
	must(t, os.WriteFile(matrix, []byte(`[[null, null, "rxe0"], [null, null, null], ["rxe0", null, null]]`), 0o600))
	t.Setenv("MLX_IBV_DEVICES", matrix)
	leader := launch(t, "MLX_RANK=0", "MLX_RANK=1", "MLX_RANK=2")[0] // ranks 1 and 2 have neither a machine nor a cable in common
	leader.wantLine(t, "linked", "rank=1", "transport=shm")
	leader.wantLine(t, "linked", "rank=2", "transport=rdma", "sealed=true")
}

func TestBinaryGoesOnOverTCP(t *testing.T) {
	rank := func(n, of int, settings string) string {
		return fmt.Sprintf("%s EXOC_RANK=%d EXOC_RANKS=%d EXOC_STANDIN=%s", onApple, n, of, settings)
	}
	t.Run("one port of three ranks is down", func(t *testing.T) {
		replies := launch(t, rank(0, 3, ""), rank(1, 3, "down"), rank(2, 3, ""))
		replies[0].wantLine(t, "linked", "rank=1", "transport=shm")
		replies[0].wantLine(t, "linked", "rank=2", "transport=rdma", "sealed=false")
		replies[1].wantLine(t, "WRN", "ranks 1 and 2", "rdma_en1", "down", "over TCP")
	})
	for _, fault := range []string{"wedged", "mute=99"} {
		t.Run(fault, func(t *testing.T) {
			leader := launch(t, rank(0, 2, ""), rank(1, 2, fault))[0]
			leader.wantLine(t, "WRN", "rdma_en", "wedged", "over TCP")
			leader.wantLine(t, "linked", "transport=tcp", "sealed=true")
		})
	}
}
