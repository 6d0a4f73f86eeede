package native_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/draft"
	"exoc/engine/native"
)

// pairing is a tiny model with a drafter, and what a plan calls that.
type pairing struct{ model, draft, kind string }

const tinyDrafters = "../../testdata/drafters/"

func tiny(name string) string { return readTiny(name).path }

var draftSplits = map[string]native.Options{
	"alone": {}, "tensor": {Shards: 3, Split: "tensor"}, "context": {Shards: 3, Split: "context"}, "pipeline": {Shards: 3, Split: "pipeline"},
}

// draftRequests repeat themselves, and some favour a few tokens, so that even a random model's drafter is sometimes right.
func draftRequests() (all []engine.Request) {
	few := map[int32]float32{70: 30, 71: 30}
	for _, temperature := range []float32{0, 0.8} {
		plain := engine.Request{Raw: strings.Repeat("one, two, three; ", 4), MaxTokens: 36, Logprobs: 3, Endless: true}
		plain.Sampling = &engine.Sampling{Seed: 7, Temperature: temperature}
		narrow, penalized, ruled := plain, plain, plain
		narrow.Bias, penalized.Bias = few, few
		penalized.Sampling = &engine.Sampling{Seed: 8, Temperature: temperature, RepeatPenalty: 1.05, PresencePenalty: 0.3, FrequencyPenalty: 0.4}
		ruled.Endless, ruled.Rules.Schema = false, json.RawMessage(`{"type": "object", "required": ["first name", "ok"], "additionalProperties": false,
			"properties": {"first name": {"enum": ["Ada Lovelace", "Alan"]}, "ok": {"type": "boolean"}}}`)
		all = append(all, plain, narrow, penalized, ruled)
	}
	return all
}

func sameReply(t *testing.T, how string, got, want engine.Reply) {
	t.Helper()
	told := func(r engine.Reply) []any { return []any{r.Tokens, r.Text, r.Logprobs, r.FinishReason} }
	if diff := cmp.Diff(told(want), told(got)); diff != "" {
		t.Errorf("%s (-off +drafted):\n%s", how, diff)
	}
}

// changesOnlySpeed compares replies with those of no speculation, one at a time and then all together.
func (p pairing) changesOnlySpeed(t *testing.T, o native.Options) {
	o.Device, o.Threads, o.Sequences, o.Context, o.Chunk, o.Draft = "cpu", 1, 4, 256, 48, "off"
	off, requests := loadText(t, tiny(p.model), o), draftRequests()
	var want []engine.Reply
	for _, r := range requests {
		want = append(want, must(off.Generate(t.Context(), r)))
	}
	for _, i := range []int{1, 5} {
		r, text := requests[i], []rune(want[i].Text)
		r.Stop = []string{string(text[len(text)/3 : len(text)*2/3])}
		if requests, want = append(requests, r), append(want, must(off.Generate(t.Context(), r))); want[len(want)-1].StopString == "" {
			t.Fatal("the stop string stopped nothing")
		}
	}
	// The last goes on from the reply before it, and so from pages and states that guesses wrote.
	first, next := requests[5], requests[5]
	next.Raw, next.Tokens = "", slices.Concat(want[5].PromptTokens, want[5].Tokens, []int32{40, 41})
	for _, r := range []engine.Request{first, next} {
		requests, want = append(requests, r), append(want, must(off.Generate(t.Context(), r)))
	}
	must(0, off.Close())

	o.Draft, o.DraftDepth = p.draft, 3
	if s := must(native.Plan(t.Context(), tiny(p.model), o)); s.Draft != p.kind {
		t.Fatalf("the drafter is %q", s.Draft)
	}
	m := loadText(t, tiny(p.model), o)
	var alone, together draft.Tally
	for i, r := range requests {
		got := must(m.Generate(t.Context(), r))
		sameReply(t, fmt.Sprint("request ", i), got, want[i])
		if r.Tokens != nil && (got.CachedTokens < want[i].CachedTokens || got.CachedTokens <= len(want[5].PromptTokens)) {
			t.Errorf("%d tokens were cached, and without guesses %d", got.CachedTokens, want[i].CachedTokens)
		}
		// Only a drafter has guesses for nearly every step.
		if alone = alone.Plus(got.Draft); p.kind != "lookup" && r.Rules.Schema == nil && r.Stop == nil && got.Draft.Depth() < 1.5 {
			t.Errorf("request %d had few guesses: %+v", i, *got.Draft)
		}
	}
	for got := range m.GenerateAll(t.Context(), slices.Values(requests)) {
		must(0, got.Err)
		sameReply(t, fmt.Sprint("request ", got.Index, " in a batch"), got.Reply, want[got.Index])
		together = together.Plus(got.Draft)
	}
	for _, tally := range []draft.Tally{alone, together} {
		if tally.Accepted == 0 || tally.Accepted == tally.Drafted {
			t.Errorf("there must be right and wrong guesses: %+v", tally)
		}
	}
}

func TestDraftsChangeOnlySpeed(t *testing.T) {
	for _, tc := range []struct {
		pairing
		split string
	}{
		{pairing{"llama-f32", "auto", "lookup"}, "alone"},
		{pairing{"gemma3_text-bf16", "self", "self"}, "alone"},
		{pairing{"qwen3_5-bf16", tiny("qwen3-f32"), "model"}, "alone"},
		{pairing{"qwen3_5-bf16", "auto", "mtp"}, "pipeline"},
		{pairing{"deepseek_v4-bf16", "auto", "mtp"}, "alone"},
		{pairing{"qwen3-f32", tinyDrafters + "deepspec-dspark", "dspark"}, "alone"},
	} {
		t.Run(tc.model+" by "+tc.kind, func(t *testing.T) { tc.changesOnlySpeed(t, draftSplits[tc.split]) })
	}
}

func TestDraftersThatAreRefused(t *testing.T) {
	const embedder = "../../testdata/embedding"
	swapped := t.TempDir()
	must(0, os.CopyFS(swapped, os.DirFS(tiny("qwen3-f32"))))
	path := filepath.Join(swapped, "tokenizer.json")
	must(0, os.WriteFile(path, []byte(strings.NewReplacer(`"#"`, `"$"`, `"$"`, `"#"`).Replace(string(must(os.ReadFile(path))))), 0o600))
	for _, tc := range []struct {
		model, want string
		o           native.Options
	}{
		{tiny("llama-mlx4"), "already quantized", native.Options{Draft: "self"}},
		{tiny("llama-f32"), "already quantized", native.Options{Draft: "SELF", Quantize: "q4"}},
		{tiny("llama-f32"), `is "$", and the model's is "#"`, native.Options{Draft: swapped}},
		{tiny("llama-f32"), "only embeds", native.Options{Draft: embedder}},
		{tiny("llama-f32"), "draft with ./absent", native.Options{Draft: "./absent"}},
		{tiny("llama-f32"), "the draft is off", native.Options{Draft: "off", DraftDepth: 2}},
		{embedder, "here there are none", native.Options{Draft: "lookup"}},
	} {
		if _, err := native.Load(t.Context(), tc.model, tc.o); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("the draft %s gives %v, want %q", tc.o.Draft, err, tc.want)
		}
	}
}

func TestAPlanCountsTheDrafter(t *testing.T) {
	path := tiny("qwen3_5-bf16")
	off := must(native.Plan(t.Context(), path, native.Options{Device: "cpu", Draft: "off"}))
	for _, mode := range []string{"lookup", "self"} {
		o := native.Options{Device: "cpu", Draft: mode}
		s := must(native.Plan(t.Context(), path, o))
		if bytes, _ := loadText(t, path, o).Memory(); bytes != s.Total || s.Total < off.Total+s.DraftWeights+8*s.State || s.Places != off.Places {
			t.Errorf("%s takes %d bytes, and its plan is %+v; with none it is %+v", mode, bytes, s, off)
		}
	}
}
