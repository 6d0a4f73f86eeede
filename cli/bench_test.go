package cli

import (
	"math"
	"strings"
	"testing"

	"exoc/bench"
)

func TestSpeculateBench(t *testing.T) {
	const line = "bench speculate TINY --threads 1 --max-tokens 24 --json --kinds Chat"
	r := decode[bench.SpeculateResult](t, exoc("", line+" --draft lookup --draft-depth 3"))
	if k := r.Kinds[0]; len(r.Kinds) != 1 || k.Name != "chat" || len(r.Replies) != 5 || k.Drafted == 0 || k.Tokens > k.Steps+k.Accepted ||
		k.Tokens <= k.Steps+k.Accepted-5 || r.Speeds != k.Speeds || !(math.Abs(k.Ratio*k.PlainRate/k.Rate-1) < 1e-9) {
		t.Errorf("got %+v", r)
	}
	r = decode[bench.SpeculateResult](t, exoc("", line+" --draft off --no-plain"))
	if k := r.Kinds[0]; !(k.Rate > 0) || k.PlainRate != 0 || k.Drafted != 0 || k.TokensPerStep != 1 {
		t.Errorf("with no guesses and no plain replies, got %+v", r)
	}
}

func TestBenchRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"speculate TINY --kinds chat,poem": `prompt "poem"`, "speculate": "arguments (0)", "speculate TINY --max-tokens 0": "--max-tokens is 0",
		"decode TINY --draft auto": "bench speculate", "prefill TINY --draft-depth 2": "bench speculate",
		"decode --rows 1,x": "not a list", "decode --rows 0": "1 to 16 rows", "decode --rows 17": "1 to 16 rows", "decode --rows 2 --batch 2": "one sequence",
	} {
		if r := exoc("", "bench "+line); r.status == 0 || !strings.Contains(r.stderr, want) {
			t.Errorf("%s: got %+v, want %q", line, r, want)
		}
	}
}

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
