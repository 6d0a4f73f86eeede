package cluster

import (
	"encoding/json/jsontext"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"exoc/cluster/place"
)

// viewOf takes nodes such as "a:x1=ready", which has a rank of the instance x in its epoch 1. on has each placement's nodes.
func viewOf(on map[string]string, nodes ...string) View {
	var all []Member
	for _, text := range nodes {
		name, leases, _ := strings.Cut(text, ":")
		m := Member{Live: true}
		m.Machine.ID, m.Machine.Name = name, name
		for text := range strings.FieldsFuncSeq(leases, func(r rune) bool { return r == ',' }) {
			token, state, _ := strings.Cut(text, "=")
			p := Placement{Wish: Wish{ID: token[:1]}, Epoch: int64(token[1]), Token: token}
			for _, node := range on[token] {
				p.Plan.Ranks = append(p.Plan.Ranks, place.Rank{Node: string(node)})
			}
			if state == "failed" {
				m.Failures = append(m.Failures, Failure{Instance: p.ID, Token: token, Fault: &Fault{Message: "its disk failed"}})
			} else {
				m.Leases = append(m.Leases, Lease{Placement: p, Rank: Rank{Node: name, State: State(state)}})
			}
		}
		all = append(all, m)
	}
	return newView("a", all, nil)
}

func TestWhichRanksStand(t *testing.T) {
	on := map[string]string{"x1": "ab", "x2": "cd", "y1": "ba"}
	for _, tc := range []struct {
		name      string
		nodes     []string
		state     State
		objection string
	}{
		{"the slowest rank gives the state", []string{"a:x1=warming up", "b:x1=loading"}, Loading, ""},
		{"a follower is as its leader", []string{"a:x1=running", "b:x1=warming up"}, Running, ""},
		{"but a leader is not as its follower", []string{"a:y1=warming up", "b:y1=warming up"}, WarmingUp, ""},
		{"a node is lost", []string{"a:x1=ready"}, ShuttingDown, "b was lost"},
		{"a node restarts unnoticed", []string{"a:x1=ready", "b"}, ShuttingDown, "b has restarted"},
		{"a rank fails", []string{"a:x1=loading", "b:x1=failed"}, ShuttingDown, "its disk failed"},
		{"a partition heals", []string{"a:x1=ready", "b:x1=warming up", "c:x2=loading", "d:x2=loading"}, Loading, "placed again"},
		{"a later placement that is broken ends none", []string{"a:x1=ready", "b:x1=warming up", "c:x2=ready"}, Ready, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			v := viewOf(on, tc.nodes...)
			why := v.objection(v.Nodes[0].Leases[0])
			if len(v.Instances) != 1 || v.Instances[0].State != tc.state || (why == nil) != (tc.objection == "") || why != nil && !strings.Contains(why.Message, tc.objection) {
				t.Errorf("the instances are %+v, and the objection %v; want one that is %s, and %q", v.Instances, why, tc.state, tc.objection)
			}
		})
	}
}

func TestRanksAreNamedByTheirNodes(t *testing.T) {
	v := viewOf(map[string]string{"x1": "ba"}, "a:x1=ready", "b:x1=ready")
	if got := v.nameRanks(v.Instances[0].Placement, "rank 0 is silent, as rank 1 and rank 12 hear"); got != "rank 0 (on b) is silent, as rank 1 (on a) and rank 12 hear" {
		t.Error(got)
	}
}

func TestLedgersAgreeInAnyOrder(t *testing.T) {
	now := time.Now().UnixMilli()
	rapid.Check(t, func(t *rapid.T) {
		var writes []entries
		for i := range rapid.IntRange(1, 12).Draw(t, "writes") {
			e := entry{Time: now + rapid.Int64Range(0, 3).Draw(t, "time"), Writer: fmt.Sprint(i)}
			if rapid.Bool().Draw(t, "kept") {
				e.Value = jsontext.Value(fmt.Sprint(i))
			}
			writes = append(writes, entries{rapid.SampledFrom([]string{"a", "b"}).Draw(t, "key"): e})
		}
		var first, second ledger
		for i, w := range rapid.Permutation(writes).Draw(t, "order") {
			first.merge(writes[i])
			second.merge(w)
		}
		if diff := cmp.Diff(first.entries, second.entries); diff != "" || first.merge(second.entries) {
			t.Fatalf("they differ:\n%s", diff)
		}
	})
}

func TestOpenLedger(t *testing.T) {
	const first = `{"version": 1, "entries": {"instance/x": {"time": 1, "writer": "a", "value": {"id": "x", "model": {"name": "m", "id": "1"},
		"settings": {"shards": 2, "batch": 8}, "terms": {"nodes": ["a", "b"]}, "pinned": true}}, "instance/y": {"time": 1, "writer": "a"}}}`
	for text, want := range map[string]string{first: "", `{"version": 2, "entries": 5}`: "upgrade exoc", `{"version": 1, "entr`: "damaged"} {
		dir := t.TempDir()
		must(0, os.WriteFile(filepath.Join(dir, "ledger.json"), []byte(text), 0o600))
		l, err := openLedger(dir)
		if want != "" {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s gives %v; want %q", text, err, want)
			}
			continue
		}
		wish := Wish{ID: "x", Settings: place.Settings{Shards: 2, Sequences: 8}, Terms: place.Terms{Nodes: []string{"a", "b"}}, Pinned: true}
		wish.Model.Name, wish.Model.ID = "m", "1"
		if diff := cmp.Diff([]Wish{wish}, l.wishes()); err != nil || diff != "" || !l.deleted(Wish{ID: "y", Pinned: true}) {
			t.Errorf("format 1 gives %v, and (-want +got):\n%s", err, diff)
		}
	}
}
