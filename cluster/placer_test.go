package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"exoc/cluster/place"
	"exoc/engine"
	"exoc/engine/native"
)

func TestRoomForOneInstance(t *testing.T) {
	s := newSite(t, 1)
	n := s.nodes[0]
	w := n.seek(s.wish(n, place.Settings{}), false).wish
	need := must(n.Preview(t.Context(), w)).Ranks[0].Bytes
	n.mutex.Lock()
	n.config.Options.Memory = nodeBytes + need + 1<<20
	n.mutex.Unlock()

	t.Log("of those who place it at once, none is refused for the memory that it took")
	var all errgroup.Group
	for range 8 {
		all.Go(func() error { return n.bringUp(t.Context(), w, serves) })
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
	first := s.serving(1)

	t.Log("it does not make way for one that could never fit, but does for one that can")
	other := w
	other.ID, other.Settings.Cache = "other", 1<<20
	if err := n.ensure(t.Context(), other); !errors.Is(err, native.ErrNoRoom) || strings.Contains(err.Error(), "later") || len(n.View().Instances) != 1 {
		t.Fatalf("the error is %v, and the instances %+v", err, n.View().Instances)
	}
	other.Settings = w.Settings
	if plan, err := n.Preview(t.Context(), other); err != nil || !strings.Contains(strings.Join(plan.Why, " "), "unloaded") {
		t.Fatalf("its plan says %q, with the error %v", plan.Why, err)
	}
	if must(0, n.ensure(t.Context(), other)); s.serving(1).ID == first.ID {
		t.Fatal("the first is still there")
	}

	t.Log("all who waited for a deleted instance learn why it ended, and the next has no problem")
	last := s.serving(1)
	must(0, n.Remove(t.Context(), last.ID))
	n.mutex.Lock()
	n.noteFailure(Failure{Instance: last.ID, Epoch: last.Epoch + 1, Fault: faultOf(ErrRemoved)}) // as the first to learn it does
	n.mutex.Unlock()
	if err := n.postMortem(t.Context(), last.Placement); !errors.Is(err, ErrRemoved) {
		t.Errorf("it ended because %v", err)
	}
	if must(0, n.ensure(t.Context(), other)); s.serving(1).Problem != "" {
		t.Errorf("the next has the problem %q", s.serving(1).Problem)
	}

	t.Log("what a stopping node says is a loss to others, and it keeps no caller waiting")
	s.stop(0)
	for range 2 {
		if err := n.ensure(t.Context(), w); !passing(faultOf(err)) {
			t.Errorf("it says %v", err)
		}
	}
}

func TestTheLedgerIsReportedOnlyWhenItChanges(t *testing.T) {
	n := newSite(t, 1).nodes[0]
	server := httptest.NewServer(n.handler())
	defer server.Close()
	must(0, n.Note("a", 1))
	var sizes []int
	must(0, receiveLines(t.Context(), server.Client(), http.MethodGet, server.URL+"/reports", nil, func(r Report) error {
		if sizes = append(sizes, len(r.Ledger)); len(r.Ledger) == 2 {
			return errLastLine
		} else if n.announce(); len(sizes) == 2 {
			return n.Note("b", 1)
		}
		return nil
	}))
	if sizes[0] != 1 || sizes[1] != 0 {
		t.Errorf("reports have %v entries", sizes)
	}
}

func TestACommandsInstanceIsNoReplica(t *testing.T) {
	var short, own Instance
	short.ID, short.Brief, short.Settings.Context, own.ID, own.Tasks = "short", true, 64, "own", 9
	s, task := new(Node).seek(Wish{}, false), &engine.Task{Prompt: []int32{1}}
	if both, only := s.take([]Instance{short, own}, task), s.take([]Instance{short}, task); both.ID != own.ID || only.ID != short.ID {
		t.Errorf("a task goes to %s, and with no other to %s", both.ID, only.ID)
	}
}

func TestACommandsCoarseInstanceServesOnlyThoseWhoAskForIt(t *testing.T) {
	for _, settings := range []place.Settings{{Quantize: "q4"}, {QuantizeShared: "q8"}, {KV: "q8"}, {Payload: "bf16"}} {
		var i Instance
		i.Settings = settings
		plain, alike := new(Node).seek(Wish{}, false), new(Node).seek(i.Wish, false)
		if !plain.suits(i) {
			t.Errorf("an instance that a user placed with %+v is passed over", settings)
		}
		if i.Brief = true; plain.suits(i) || !alike.suits(i) {
			t.Errorf("a command's with %+v suits a plain request: %v; one that asks for it: %v", settings, plain.suits(i), alike.suits(i))
		}
	}
}

func TestACommandIsToldThatItsNodeHasStopped(t *testing.T) {
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, io.ErrUnexpectedEOF }
	_, err := (&Visitor{&http.Client{Transport: &http.Transport{DialContext: refuse}}}).View(t.Context())
	if !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "start exoc serve") {
		t.Errorf("the error is %v", err)
	}
}

func TestNoPlanWaitsForANodeThatCannotBeMeasured(t *testing.T) {
	v := viewOf(nil, "a")
	for free, want := range map[int64]bool{0: true, 1 << 30: false} {
		if v.Nodes[0].Machine.Free = free; v.measured() != want {
			t.Errorf("with %d bytes free and no speed, it counts as measured: %v", free, !want)
		}
	}
}
