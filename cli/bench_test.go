package cli

import (
	"strings"
	"testing"

	"exoc/bench"
)

func TestCollectiveBenchAsRanks(t *testing.T) {
	const line = "bench collective --json --algorithm auto --bytes "
	all := launch(t, "", line+"8192", line+"8192", line+"8192")
	got := decode[struct {
		Shards  int
		Results []bench.SumResult
	}](t, all[0])
	if got.Shards != 3 || len(got.Results) != 1 || got.Results[0].Bytes != 8192 || !(got.Results[0].Microseconds > 0) {
		t.Errorf("rank 0 gave %+v", all[0])
	}
	for _, r := range all[1:] {
		if r.status != 0 || r.stdout != "" {
			t.Errorf("another rank gave %+v", r)
		}
	}
	for _, r := range launch(t, "", line+"8192", line+"1024") {
		if r.status != exitFailure || !strings.Contains(r.stderr, "give all the same flags") {
			t.Errorf("with unlike sizes, got %+v", r)
		}
	}
}
