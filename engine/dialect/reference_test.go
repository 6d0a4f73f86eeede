//go:build reference

package dialect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/chat"
)

// ownForms has parts of the templates' names. Any other template gets the Hermes form as text.
var ownForms = map[string][]string{
	"hermes":        {"Bielik", "MiMo", "Hermes", "QwQ", "Qwen2.5", "Qwen3-0.6B", "Reka", "granite-4"},
	"qwen-xml":      {"Qwen3-Coder", "Qwen3.5", "Nemotron-3", "StepFun"},
	"nemotron":      {"Nemotron-Nano-v2"},
	"seed":          {"Seed-OSS"},
	"llama3":        {"meta-llama"},
	"mistral":       {"Mistral-Small", "Ministral", "Devstral"},
	"mistral-nemo":  {"Mistral-Nemo"},
	"glm":           {"GLM", "Laguna"},
	"minimax-m2":    {"MiniMax-M2"},
	"minimax-m3":    {"MiniMax-M3"},
	"kimi":          {"Kimi"},
	"deepseek-v3.1": {"DeepSeek-V3.1"},
	"deepseek-v3.2": {"DeepSeek-V3.2"},
	"deepseek-v4":   {"DeepSeek-V4"},
	"gemma4":        {"gemma-4"},
	"harmony":       {"gpt-oss"},
}

func ownForm(file string) string {
	for name, parts := range ownForms {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(file, part) }) {
			return name
		}
	}
	return ""
}

func TestRealTemplates(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(os.Getenv("EXOC_FIXTURES"), "chat-templates", "templates", "*.jinja"))
	if len(files) == 0 {
		t.Fatal("EXOC_FIXTURES must name the folder of fixtures")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			m, want := open(t, string(source)), ownForm(filepath.Base(file))
			checkNothingIsDropped(t, m)
			checkPlainConversation(t, m)
			native := m.own != nil && m.form() == m.own && (!m.lacks(objectArguments) || !m.lacks(textArguments))
			if native != (want != "") || native && m.Name() != want || !native && m.Name() != "hermes" {
				t.Fatalf("the dialect is %s, native %v; want %q", m.Name(), native, want)
			}
			checkTurnParsesBack(t, m)
		})
	}
}

func checkPlainConversation(t *testing.T, m model) {
	const turns = `{"role":"user","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}`
	messages := []chat.Message{say("system", "zS"), say("user", "a"), say("assistant", "b"), say("user", "c")}
	for i, list := range []string{`{"role":"system","content":"zS"},` + turns, turns} {
		want, err := m.template.Render(t.Context(), []byte(`{"messages":[`+list+`],"tools":null,"documents":null,"add_generation_prompt":true}`))
		if i == 0 && (err != nil || !strings.Contains(want, "zS")) {
			continue // it has no system role
		}
		if got := m.prompt(t, chat.Conversation{Messages: messages[i:]}); got != want {
			t.Errorf("a plain conversation changed (-want +got):\n%s", cmp.Diff(want, got))
		}
	}
}

// checkTurnParsesBack cuts an assistant's turn out of the next prompt, and parses it as a reply.
func checkTurnParsesBack(t *testing.T, m model) {
	c := chat.Conversation{Tools: offered.Tools, Thinking: new(true), Messages: []chat.Message{
		say("user", "zU"),
		{Role: "assistant", Reasoning: "zR", ToolCalls: []chat.ToolCall{{ID: "x", Name: "get", Arguments: fullJSON}}},
		{Role: "tool", ToolCallID: "x", Content: "zT"},
	}}
	_, reply, _ := strings.Cut(m.prompt(t, c), "zU")
	reply, _, _ = strings.Cut(reply, "zT")
	want := parse{Calls: []string{fullCall}}
	start := strings.Index(reply, m.form().marker)
	switch {
	case strings.Contains(reply, "zR") && m.Thinks():
		want.Reasoning, start = "zR", strings.Index(reply, m.thought.open)
	case m.Name() == "llama3":
		start = strings.Index(reply, "{")
	}
	if m.Name() == "gemma4" { // it sorts the keys
		want.Calls[0] = `get{"id":"007","n":3,"note":"a<b \"é\"\n","tags":[{"k":"1"}]}`
	}
	got := join(feed(m.NewParser("", c, Rules{}), reply[start:]))
	for i, call := range got.Calls {
		got.Calls[i] = strings.ReplaceAll(call, `\u00e9`, "é")
	}
	got.Text = "" // the end of the turn and the start of the next
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%q (-want +got):\n%s", reply, diff)
	}
}
