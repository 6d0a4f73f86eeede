package native

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"exoc/engine/op"
)

func TestTraceIsWholeAfterEveryWriteAndStopsAtItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	trace, err := createTrace(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer trace.close()
	trace.limit = 1000
	events := eventLog{rank: 3}
	for written := 1; ; written++ {
		events.add(op.Event{Name: "a \"b\"", Wait: true, Start: trace.zero.Add(time.Millisecond), End: trace.zero.Add(3 * time.Millisecond)})
		more := trace.write(events.take(trace.zero).Text)
		type event struct {
			Name, Cat string
			Pid       int
			Ts, Dur   float64
		}
		var got struct{ TraceEvents []event }
		text, _ := os.ReadFile(path)
		if err := json.Unmarshal(text, &got); err != nil || len(text) > 1000 || !more && len(text) < 800 {
			t.Fatalf("%v in %s", err, text)
		} else if !more {
			return
		} else if want := (event{`a "b"`, "wait", 3, 1000, 2000}); got.TraceEvents[written] != want {
			t.Fatalf("got %+v, want %+v", got.TraceEvents[written], want)
		}
	}
}

func TestClockTrustsQuickRoundTripsUntilTheyAreOld(t *testing.T) {
	var c clock
	for _, tc := range []struct{ at, there, back, ahead, want time.Duration }{
		{0, 9 * time.Millisecond, time.Millisecond, time.Hour, time.Hour + 4*time.Millisecond},
		{time.Second, 50 * time.Microsecond, 50 * time.Microsecond, time.Hour, time.Hour},
		{2 * time.Second, 3 * time.Millisecond, time.Millisecond, time.Hour, time.Hour},
		{10 * time.Minute, time.Millisecond, time.Millisecond, time.Hour + 9*time.Millisecond, time.Hour + 9*time.Millisecond},
	} {
		asked := time.Unix(1e9, 0).Add(tc.at)
		if c.note(asked, asked.Add(tc.there+tc.ahead), asked.Add(tc.there+tc.back)); c.ahead != tc.want {
			t.Errorf("after %+v the other clock is %v ahead", tc, c.ahead)
		}
	}
}
