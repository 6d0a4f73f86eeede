package dialect

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/chat"
)

func TestBuiltinTemplatesMatchDeepSeeksBuilders(t *testing.T) {
	var cases struct {
		Conversations map[string]chat.Conversation
		Models        []struct {
			Config  json.RawMessage
			Prompts map[string]struct{ Thinking, Chat string }
		}
	}
	must(0, json.Unmarshal(must(os.ReadFile("testdata/deepseek.json")), &cases))
	for i, name := range []string{"deepseek-v3.2", "deepseek-v4", "deepseek-v4"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(0, os.WriteFile(filepath.Join(dir, "config.json"), cases.Models[i].Config, 0o600))
			m := open(t, must(chat.ReadFolder(dir)).Template)
			for title, c := range cases.Conversations {
				got := struct{ Thinking, Chat string }{Thinking: m.prompt(t, c)}
				c.Thinking = new(false)
				got.Chat = m.prompt(t, c)
				if diff := cmp.Diff(cases.Models[i].Prompts[title], got); diff != "" {
					t.Errorf("%s (-want +got):\n%s", title, diff)
				}
			}
			if m.Name() != name || !m.Thinks() {
				t.Errorf("the dialect is %s, and thinks: %v", m.Name(), m.Thinks())
			}
		})
	}
}
