package chat

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAConfigBeyondJSONIsNoFaultOfTheTemplate(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"time_step_limit": [0.0, Infinity]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if files, err := ReadFolder(dir); err != nil || files.Template != "" {
		t.Errorf("got %q, %v", files.Template, err)
	}
}

// Variables come unshaped from `exoc tokenize --chat`. The dialect's tests compare whole prompts with the makers'.
func TestBuiltinTemplatesTakeRawVariables(t *testing.T) {
	const user = `{"role": "user", "content": "U"}`
	for _, family := range []string{"deepseek_v32", "deepseek_v4"} {
		template := open(t, Builtin(family), nil)
		wantText(t, template, `{"messages": [{"role": "developer", "content": "D"}, `+user+`]}`, "<｜begin▁of▁sentence｜>D<｜User｜>U")
		wantText(t, template, `{"thinking": false, "messages": [`+user+`, {"role": "assistant", "content": null}]}`,
			"<｜begin▁of▁sentence｜><｜User｜>U<｜Assistant｜></think><｜end▁of▁sentence｜>")
		for words, message := range map[string]string{
			"only the first": `{"role": "system", "content": "S"}`,
			"a string":       `{"role": "user", "content": [{"type": "text"}]}`,
			"an object":      `{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}`,
		} {
			_, err := template.Render(t.Context(), []byte(`{"messages": [`+user+`, `+message+`]}`))
			wantError(t, err, words)
		}
	}
}
