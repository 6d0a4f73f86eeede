package native

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"exoc/engine/op"
	"exoc/engine/schedule"
)

// These tests signal the ranks of a parent of their own: a copy of the test binary, whose
// arguments are in parentVariable. It loads a model, and then obeys lines on standard input.
const parentVariable = "EXOC_TEST_PARENT"

const patience = time.Minute // only a hang takes this long

func loadSmall(ctx context.Context, o Options) (*Loaded, error) {
	const config = `{"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 128, "intermediate_size": 256,
		"num_attention_heads": 4, "vocab_size": 256, "max_position_embeddings": 64}`
	return LoadRandom(ctx, Shape{Config: []byte(config), Format: op.Format{Float: op.F16}}, o)
}

func stepOnce(m *Loaded) error {
	q := &schedule.Sequence{Tokens: []int32{1}, Report: -1}
	defer m.Keep(q, 0)
	_, err := m.Step(context.Background(), q)
	return err
}

// stallVariable makes rank 1 hang before it loads, as on a slow disk. It names a file that the
// rank writes by then. A variable's initializer runs before init.
const stallVariable = "EXOC_TEST_STALL"

var _ = func() int {
	if path := os.Getenv(stallVariable); path != "" && os.Getenv(rankVariable) != "" && os.Args[2] == "1" {
		beforeLoading = func() {
			_ = os.WriteFile(path, nil, 0o600)
			time.Sleep(2 * patience)
		}
	}
	return 0
}()

func TestMain(m *testing.M) {
	if err := os.Setenv("EXOC_DEVICE", "cpu"); err != nil { // tests of GPUs name them
		panic(err)
	}
	settings := strings.Fields(os.Getenv(parentVariable))
	if len(settings) == 0 {
		os.Exit(m.Run())
	}
	loaded, err := loadSmall(context.Background(), Options{Shards: 3, Threads: 3, Split: settings[0], Transport: settings[1]})
	for commands := bufio.NewScanner(os.Stdin); err == nil; {
		if fmt.Println("ok"); !commands.Scan() {
			os.Exit(0)
		}
		if err = stepOnce(loaded); err == nil && commands.Text() == "generate" {
			for fmt.Println("ok"); err == nil; time.Sleep(time.Millisecond) {
				err = stepOnce(loaded)
			}
		}
	}
	if loaded != nil {
		err = errors.Join(err, loaded.Close())
	}
	fmt.Printf("%q\n", err)
	_, _ = io.Copy(io.Discard, os.Stdin) // so that the test can look for ranks that are left
}

type parent struct {
	*testing.T
	pid      int
	commands io.Writer
	lines    *bufio.Reader
}

func startParent(t *testing.T, settings string, environment ...string) parent {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env, cmd.Stderr = append(append(os.Environ(), environment...), parentVariable+"="+settings), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})
	return parent{t, cmd.Process.Pid, in, bufio.NewReader(out)}
}

func (p parent) ask(command string) string {
	if command != "" {
		_, _ = fmt.Fprintln(p.commands, command)
	}
	line, _ := p.lines.ReadString('\n')
	return strings.TrimSpace(line)
}

func (p parent) do(command string) {
	p.Helper()
	if got := p.ask(command); got != "ok" {
		p.Fatalf("after %q the parent says %s", command, got)
	}
}

// ranksOf finds the ranks among a process's children, by their numbers.
func ranksOf(pid int) map[int]*process.Process {
	ranks := map[int]*process.Process{}
	children, _ := (&process.Process{Pid: int32(pid)}).Children()
	for _, child := range children {
		if args, _ := child.CmdlineSlice(); len(args) == 3 && args[1] == "rank" {
			rank, _ := strconv.Atoi(args[2])
			ranks[rank] = child
		}
	}
	return ranks
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > patience/2 {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func awaitRanks(t *testing.T, pid int) (ranks map[int]*process.Process) {
	eventually(t, "the ranks start", func() bool { ranks = ranksOf(pid); return len(ranks) == 2 })
	return ranks
}

func hasState(p *process.Process, state string) bool {
	states, _ := p.Status()
	return slices.Contains(states, state)
}

func awaitEnd(t *testing.T, ranks map[int]*process.Process) {
	t.Helper()
	for rank, p := range ranks {
		eventually(t, fmt.Sprintf("rank %d ends", rank), func() bool {
			return syscall.Kill(int(p.Pid), 0) != nil || hasState(p, process.Zombie)
		})
	}
}

// eachTeam runs its cases all at once, because they mostly wait.
func eachTeam(t *testing.T, cases []string, test func(t *testing.T, settings, name string)) {
	var all sync.WaitGroup
	defer all.Wait()
	for _, settings := range []string{"tensor shm", "tensor tcp", "pipeline shm", "pipeline tcp"} {
		for _, name := range cases {
			all.Go(func() { t.Run(settings+" "+name, func(t *testing.T) { test(t, settings, name) }) })
		}
	}
}

func TestKilledRankIsNamed(t *testing.T) { testLostRank(t, syscall.SIGKILL, "died: signal: killed") }

func TestStoppedRankIsNamed(t *testing.T) { testLostRank(t, syscall.SIGSTOP, "has been silent") }

func testLostRank(t *testing.T, signal syscall.Signal, want string) {
	eachTeam(t, []string{"loading", "idle", "generating"}, func(t *testing.T, settings, when string) {
		victim := map[string]int{"loading": 1, "idle": 1, "generating": 2}[when]
		var p parent
		if when == "loading" {
			stalled := filepath.Join(t.TempDir(), "stalled")
			p = startParent(t, settings, stallVariable+"="+stalled)
			eventually(t, "rank 1 stalls", func() bool { _, err := os.Stat(stalled); return err == nil })
		} else {
			p = startParent(t, settings)
			p.do("")
			p.do(map[string]string{"idle": "step", "generating": "generate"}[when])
		}
		ranks := awaitRanks(t, p.pid)
		if err := ranks[victim].SendSignal(signal); err != nil {
			t.Fatal(err)
		}
		var command string
		if when == "idle" {
			awaitEnd(t, ranks) // the parent needs no step to notice
			command = "step"
		}
		got := p.ask(command)
		got = regexp.MustCompile(`, as rank \d hears it`).ReplaceAllString(got, "") // a witness is not blamed
		if !strings.HasPrefix(got, fmt.Sprintf(`"rank %d (process %d) %s`, victim, ranks[victim].Pid, want)) ||
			len(regexp.MustCompile(`rank \d|\\n`).FindAllString(got, -1)) != 1 {
			t.Errorf("got %s, want one line that names only rank %d", got, victim)
		}
		awaitEnd(t, ranks)
	})
}

func TestRanksDieWithTheirParent(t *testing.T) {
	eachTeam(t, []string{"step", "generate"}, func(t *testing.T, settings, command string) {
		p := startParent(t, settings)
		p.do("")
		p.do(command)
		ranks := awaitRanks(t, p.pid)
		if err := ranks[1].SendSignal(syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		defer func() {
			if t.Failed() {
				_ = ranks[1].Kill()
			}
		}()
		eventually(t, "rank 1 stops", func() bool { return hasState(ranks[1], process.Stop) })
		if err := syscall.Kill(p.pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		awaitEnd(t, ranks)
	})
}

// Ctrl-Z stops the parent alone, for longer than a rank may be silent.
func TestSuspendedParentBlamesNobody(t *testing.T) {
	eachTeam(t, []string{"step"}, func(t *testing.T, settings, command string) {
		p := startParent(t, settings)
		p.do("")
		_, _ = fmt.Fprint(p.commands, strings.Repeat(command+"\n", 100)) // so that it stops in the midst of them
		p.do("")
		stopErr := syscall.Kill(p.pid, syscall.SIGSTOP)
		time.Sleep(5 * time.Second)
		if err := errors.Join(stopErr, syscall.Kill(p.pid, syscall.SIGCONT)); err != nil {
			t.Fatal(err)
		}
		for range 99 {
			p.do("")
		}
		time.Sleep(time.Second)
		p.do(command)
	})
}

func TestNothingIsLeftBehind(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // or finalizers would hide a leak
	descriptors := func() int {
		entries, _ := os.ReadDir("/dev/fd")
		return len(entries)
	}
	reason := errors.New("the user left")
	for _, transport := range []string{"shm", "tcp"} {
		for _, ending := range []string{"close", "cancel before loading", "cancel while loading"} {
			t.Run(transport+" "+ending, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				before, done, want := descriptors(), make(chan error), reason
				switch ending {
				case "close":
					want = nil
				case "cancel before loading":
					cancel(reason)
				default:
					t.Setenv(stallVariable, os.DevNull)
				}
				go func() {
					loaded, err := loadSmall(ctx, Options{Shards: 3, Transport: transport})
					if err == nil {
						cancel(reason) // it bounds the loading only
						err = errors.Join(stepOnce(loaded), loaded.Close(), loaded.Close())
					}
					done <- err
				}()
				if ending == "cancel while loading" {
					awaitRanks(t, os.Getpid())
					cancel(reason)
				}
				if err := <-done; !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
				if ranks, after := ranksOf(os.Getpid()), descriptors(); len(ranks) > 0 || after > before {
					t.Errorf("the ranks %v are left, and %d descriptors where there were %d", ranks, after, before)
				}
			})
		}
	}
}
