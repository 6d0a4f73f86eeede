package collective

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A profiler or a resized terminal interrupts the sleep many times a second.
func TestSignalsDoNotPutOffTheDeadline(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport Transport) {
		together(t, join(t, 2, transport, 10*doze)[:1], func(g *Group) error {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			go func(thread int) {
				for ; g.Err() == nil; time.Sleep(time.Millisecond) {
					_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
				}
			}(unix.Gettid())
			if err := g.Receive(1, make([]byte, 1)); !strings.Contains(fmt.Sprint(err), "did not answer") {
				return fmt.Errorf("got %w, want a timeout", err)
			}
			return nil
		})
	})
}
