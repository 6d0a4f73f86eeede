//go:build verbs

package rdma

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
)

// These run in the guest of .ci/soft-roce.

func roce(t *testing.T, host string) *link {
	return dial(t, host).connect(t, systemLibrary, systemLibrary)
}

func TestSoftRoCEStream(t *testing.T) {
	for _, service := range []string{"rc", "uc"} {
		t.Run(service, func(t *testing.T) {
			t.Setenv("EXOC_RDMA_SERVICE", service)
			l := roce(t, "192.0.2.1")
			a, b := l.pairs(t)
			version, err := os.ReadFile(fmt.Sprint("/sys/class/infiniband/rxe0/ports/1/gid_attrs/types/", a.port.gids[a.port.gid]))
			if q := l.queues[0]; q.Device() != "rxe0" || q.Direct() || a.port.gid.String() != "192.0.2.1" || string(version) != "RoCE v2\n" {
				t.Errorf("%s at %v, direct %v, %q, %v", q.Device(), a.port.gid, q.Direct(), version, err)
			}
			checkStream(t, a, b, 4<<20)
			checkFlood(t, a, b)
		})
	}
}

func TestSoftRoCELocksLittleFor31Peers(t *testing.T) {
	for range 16 {
		roce(t, "127.0.0.1").pairs(t)
	}
	status, _ := os.ReadFile("/proc/self/status")
	if kib, _ := strconv.Atoi(regexp.MustCompile(`VmPin:\s*(\d+)`).FindStringSubmatch(string(status))[1]); kib == 0 || kib > 8192 {
		t.Errorf("32 queues lock %d KiB", kib)
	}
}

func TestSoftRoCEIsListed(t *testing.T) {
	all, err := Devices()
	if must(t, err); len(all) != 1 || all[0].Name != "rxe0" || all[0].State != "active" || all[0].LinkLayer != "Ethernet" {
		t.Errorf("got %+v", all)
	}
}
