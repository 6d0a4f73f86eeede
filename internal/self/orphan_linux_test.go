package self

import (
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const roleVariable = "EXOC_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "parent":
		stopChildAndDie()
	case "child":
		_, _ = io.Copy(io.Discard, os.Stdin)
	default:
		m.Run()
	}
}

func stopChildAndDie() {
	cmd, err := Command(context.Background(), []string{roleVariable + "=child"})
	if err != nil {
		panic(err)
	}
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil || cmd.Process.Signal(syscall.SIGSTOP) != nil {
		panic("no child")
	}
	defer input.Close()
	_, _ = unix.Wait4(cmd.Process.Pid, nil, unix.WUNTRACED, nil)
	_, _ = os.Stdout.WriteString(strconv.Itoa(cmd.Process.Pid))
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

func TestStoppedCopyEndsWithItsParent(t *testing.T) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil { // as a container's first process is
		t.Skip(err)
	}
	cmd, err := Command(t.Context(), []string{roleVariable + "=parent"})
	if err != nil {
		t.Fatal(err)
	}
	output, _ := cmd.Output() // it is killed
	pid, err := strconv.Atoi(strings.TrimSpace(string(output)))
	if err != nil {
		t.Fatal(err)
	}
	orphan, err := os.FindProcess(pid)
	if err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(10*time.Second, func() { _ = orphan.Kill() }).Stop()
	if state, err := orphan.Wait(); err != nil || !state.Success() {
		t.Errorf("the copy ends with %v and the error %v", state, err)
	}
}
