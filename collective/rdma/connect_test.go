package rdma

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestBothEndsLearnWhatIsWrong(t *testing.T) {
	for _, tc := range []struct {
		settings, device string
		absent           bool
		words            []string
	}{
		{"devices=0", "", true, []string{"no device"}},
		{"", "rdma_en9", true, []string{`"rdma_en9"`, "only rdma_en1, rdma_en2"}},
		{"down=2", "", false, []string{"rdma_en1", "down", "cable it"}},
		{"down=1", "rdma_en1", false, []string{"rdma_en1", "down"}},
		{"wedged", "rdma_en2", false, []string{"rdma_en2", "wedged", "restart"}},
		{"gid_index=-1", "", false, []string{"rdma_en1", "no IPv4 address"}},
		{"depth=7", "", false, []string{"hold 7 requests"}},
		{"rtr_errno=22", "", false, []string{"192.0.2.1", "Thunderbolt Bridge"}},
		{"rtr_errno=16", "", false, []string{"crashed", "restart"}},
	} {
		t.Run(tc.settings+tc.device, func(t *testing.T) {
			l := dial(t, "127.0.0.1")
			l.configs[0].Device = tc.device
			l.connect(t, mac(t, tc.settings), mac(t, ""))
			wantWords(t, l.errs[1], "at the other end")
			for _, err := range l.errs {
				if wantWords(t, err, tc.words...); errors.Is(err, ErrAbsent) != tc.absent {
					t.Errorf("%v: want ErrAbsent to be %v", err, tc.absent)
				}
			}
		})
	}
}

func TestAMissingLibraryIsAbsent(t *testing.T) {
	for _, err := range dial(t, "127.0.0.1").connect(t, func() (*library, error) { return load("libnone.so") }, mac(t, "")).errs {
		if wantWords(t, err, "libnone.so"); !errors.Is(err, ErrAbsent) {
			t.Errorf("%v is not ErrAbsent", err)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, setting := range []string{"SLOT=5000", "SLOT=1048576", "WINDOW=2", "WINDOW=x", "SERVICE=ud", "SERVICE=rc"} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut("EXOC_RDMA_"+setting, "=")
			t.Setenv(name, value)
			wantWords(t, cable(t, "", "").errs[0], name)
		})
	}
}

func TestAFailedPairIsMadeAgain(t *testing.T) {
	impatient(t)
	for settings, small := range map[string]bool{"mute=2": false, "lose_over=16384": true} {
		t.Run(settings, func(t *testing.T) {
			a, b := cable(t, "macos27,"+settings, "macos27").pairs(t)
			if a.end.Shape != b.end.Shape || small && a.end.Shape.Slot != frame {
				t.Errorf("the shapes are %v and %v", a.end.Shape, b.end.Shape)
			}
			checkStream(t, a, b, 1<<20)
		})
	}
	for settings, why := range map[string]string{"mute=99": "nothing moved", "garble=1,garble_at=32": "the bytes differ"} {
		for _, err := range cable(t, settings, "").errs {
			wantWords(t, err, "rdma_en1", "wedged", "test message", why)
		}
	}
}

func TestQueuesAreCountedAndGivenBack(t *testing.T) {
	a, b := mac(t, "macos27,down=1"), mac(t, "")
	for range 8 {
		first, second := dial(t, "127.0.0.1").connect(t, a, b), dial(t, "127.0.0.1").connect(t, a, b)
		first.pairs(t)
		second.pairs(t)
		if q := first.queues[0]; q.Device() != "rdma_en2" || !q.Direct() {
			t.Errorf("the device is %s, and Direct is %v", q.Device(), q.Direct())
		}
		wantWords(t, dial(t, "127.0.0.1").connect(t, a, b).errs[1], "rdma_en2", "no more queues", "limit is 3")
		must(t, errors.Join(first.queues[0].Close(), first.queues[1].Close(), second.queues[0].Close(), second.queues[1].Close()))
	}
}

func TestABrokenTalkEndsConnectAtAnyStep(t *testing.T) {
	a, b := mac(t, "macos27,devices=1"), mac(t, "macos27,devices=1")
	for last := range 5 {
		l := dial(t, "127.0.0.1")
		for i, c := range l.configs {
			l.configs[i].Talk = func(mine, theirs []byte) error {
				if err := c.Talk(mine, theirs); l.talks[i] <= last {
					return err
				}
				return io.ErrClosedPipe
			}
		}
		if l.connect(t, a, b); !errors.Is(l.errs[0], io.ErrClosedPipe) || l.talks[0] != last+1 {
			t.Errorf("broken after %d talks: got %v after %d", last, l.errs[0], l.talks[0])
		}
	}
}

func TestTheDeviceHasTheSocketsAddress(t *testing.T) {
	l, _ := mac(t, "gid_index=2")()
	p, err := l.claim("", netip.MustParseAddr("192.0.2.2"))
	if must(t, err); p.name != "rdma_en2" || p.gids[p.gid] != 2 {
		t.Errorf("got GID %d of %s", p.gids[p.gid], p.name)
	}
	elsewhere := netip.MustParseAddr("198.51.100.7")
	if _, err := l.claim("", elsewhere); !errors.Is(err, ErrAbsent) {
		t.Errorf("got %v for an address of no device", err)
	}
	p, err = l.claim("rdma_en2", elsewhere)
	if must(t, err); p.gid.String() != "192.0.2.2" {
		t.Errorf("a named device is used at %v", p.gid)
	}
}

func TestDevicesAreDescribed(t *testing.T) {
	l, _ := mac(t, "down=1")()
	all, err := l.describe()
	must(t, err)
	if len(all) != 2 || all[0].State != "down" || all[0].Problem == "" || all[1].State != "active" || all[1].Problem != "" ||
		all[1].Name != "rdma_en2" || all[1].LinkLayer != "Thunderbolt" || all[1].Addresses[0].String() != "192.0.2.2" {
		t.Errorf("got %+v", all)
	}
}

func TestShapesFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wished := shape{4 << rapid.IntRange(0, 6).Draw(t, "window"), frame << rapid.IntRange(0, 7).Draw(t, "slot")}
		bytes := rapid.Uint64Range(leastShape.bytes(), maxRegion).Draw(t, "bytes")
		requests, framed := rapid.Uint32Range(leastShape.depth(), maxFrames).Draw(t, "requests"), rapid.Bool().Draw(t, "framed")
		if s := wished.fit(bytes, requests, framed); s.bytes() > bytes || s.requests(framed) > requests ||
			s.common(wished) != s || s.common(leastShape) != leastShape {
			t.Errorf("got %v", s)
		}
	})
}

func TestRegionsKeepToOneBank(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := applePage * rapid.Uint64Range(1, maxRegion/applePage).Draw(t, "pages")
		mapping := 5*bank - frame*rapid.Uint64Range(0, 3*size/frame).Draw(t, "frames below a bank")
		offset := place(mapping, size)
		if start := mapping + offset; start%applePage != 0 || start>>32 != (start+size-1)>>32 || offset > size+applePage {
			t.Errorf("placed at %#x", start)
		}
	})
}
