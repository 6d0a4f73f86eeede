package native_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/native"
	"exoc/engine/op"
)

// forgetful opens the reasoning of the turn to come, and drops that of earlier ones, as Qwen's templates do.
const forgetful = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content.split('</think>')[-1] }}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>
`

var groupPlans = map[string]native.Options{"1 rank": {}, "2 ranks": {Shards: 2}, "2 stages": {Shards: 2, Split: "pipeline"}}

func TestLaterTurnsAreCachedAndEqualAColdRun(t *testing.T) {
	for _, name := range []string{"qwen3_5_moe-bf16", "gemma3_text-bf16"} {
		folder := t.TempDir()
		must(0, os.CopyFS(folder, os.DirFS(readTiny(name).path)))
		must(0, os.WriteFile(filepath.Join(folder, "chat_template.jinja"), []byte(forgetful), 0o600))
		for plan, o := range groupPlans {
			t.Run(name+" on "+plan, func(t *testing.T) {
				o.Device, o.Threads, o.Sequences, o.Chunk = "cpu", 1, 1, 64
				if l := loadTokens(t, folder, o).Limits(); l.Slots == 0 && (l.WindowPages == 0 || l.WindowPages > l.Pages/4) {
					t.Fatalf("the limits %+v have neither slots nor few window pages", l)
				}
				chat(t, loadText(t, folder, o), loadText(t, folder, o))
			})
		}
	}
}

func chat(t *testing.T, warm, cold *engine.Model) {
	messages := []engine.Message{{Role: "system", Content: strings.Repeat("Answer ALL 3 in Order. ", 48)}}
	for turn := range 3 {
		messages = append(messages, engine.Message{Role: "user", Content: fmt.Sprint("and ", turn, "?")})
		r := engine.Request{Messages: messages, MaxTokens: 40, Endless: true, Logprobs: 5, Sampling: &engine.Sampling{Seed: 1, Temperature: 1}}
		got := must(warm.Generate(t.Context(), r))
		messages = append(messages, engine.Message{Role: "assistant", Content: "what it thought</think>the answer"})
		if turn == 0 {
			continue
		}
		r.Fresh = true
		want := must(cold.Generate(t.Context(), r))
		if diff := cmp.Diff(want.Tokens, got.Tokens) + cmp.Diff(want.Logprobs, got.Logprobs); diff != "" || want.CachedTokens != 0 {
			t.Errorf("turn %d (-cold +cached):\n%s", turn, diff)
		}
		if t.Logf("turn %d: %d of %d tokens were cached", turn, got.CachedTokens, len(got.PromptTokens)); 10*got.CachedTokens <= 9*len(got.PromptTokens) {
			t.Error("that is not over 90%")
		}
	}
}

// Window pages go round several times here, which the models' own texts are too short for.
func TestGroupsChangeNoBit(t *testing.T) {
	for _, name := range []string{"qwen3_next-bf16", "gpt_oss-bf16", "deepseek_v3-bf16"} {
		t.Run(name, func(t *testing.T) {
			m := readTiny(name)
			tokens := slices.Repeat(m.tokens, 10)[:400]
			want := logitsOf(t, loadTokens(t, m.path, native.Options{Device: "cpu", Threads: 1, Context: len(tokens)}), tokens, len(tokens))
			e := loadTokens(t, m.path, native.Options{Device: "cpu", Threads: 1, Sequences: 1, Chunk: 7})
			sameBits(t, "in short chunks", logitsOf(t, e, tokens, len(tokens)), want)
			sameBits(t, "among neighbours", crowded(t, e, tokens[:150]), want[:150])
			sameBits(t, "after a rollback", rolledBack(t, e, tokens[:150]), want[:150])
		})
	}
}

// forks reads a text after others that part from it at some positions: once by a rollback, and once through the prefix cache.
func forks(t *testing.T, m tinyModel, o native.Options, partings ...int) {
	o.Device, o.Threads, o.Sequences, o.Chunk, o.Context, o.Draft = "cpu", 1, 3, 48, 320, "off"
	text, e := loadText(t, m.path, o), loadTokens(t, m.path, o)
	tokens := slices.Repeat(m.tokens, 4)[:slices.Max(partings)+20]
	r := engine.Request{Tokens: tokens, MaxTokens: 3, Endless: true, Fresh: true, Logprobs: 5, Sampling: new(engine.Sampling)}
	want, cold := logitsOf(t, e, tokens, len(tokens)), must(loadText(t, m.path, o).Generate(t.Context(), r))
	sameBits(t, "among neighbours", crowded(t, e, tokens[:70]), want[:70])
	unit := op.PageSize * max(e.Limits().PageRun, 1)
	for i, at := range partings {
		other := slices.Concat(tokens[:at], tokens[i+1:][:9])
		l := newLogitTable(e, other, len(tokens))
		compute(t, e, l.take, &l.Sequence)
		e.Keep(&l.Sequence, at)
		l.Tokens = append(l.Tokens, tokens[at:]...)
		compute(t, e, l.take, &l.Sequence)
		e.Keep(&l.Sequence, 0)
		sameBits(t, fmt.Sprint("after a rollback to ", at), l.rows, want)

		r.Tokens, r.Fresh = other[:at+1], false
		must(text.Generate(t.Context(), r))
		r.Tokens = tokens
		got := must(text.Generate(t.Context(), r))
		if diff := cmp.Diff(cold.Logprobs, got.Logprobs); diff != "" || got.CachedTokens < at/unit*unit-op.PageSize {
			t.Errorf("with %d tokens cached, of %d in common (-cold +cached):\n%s", got.CachedTokens, at, diff)
		}
	}
}

func TestForksChangeNoBit(t *testing.T) {
	for _, name := range intricate[:5] {
		t.Run(name, func(t *testing.T) { forks(t, readTiny(name), native.Options{}, 126, 130) })
	}
}
