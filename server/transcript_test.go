package server

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"exoc/engine/chat"
	"exoc/engine/dialect"
	"exoc/engine/native"
)

// serveThinker serves an actor whose template knows reasoning, and shows whether it is asked for.
func serveThinker(t *testing.T) (*testServer, *actor) {
	const source = `{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>
{% endfor %}{% if enable_thinking %}THINK {{ reasoning_effort }}{% endif %}<|im_start|>assistant
`
	s, a := serveActor(t, Options{})
	must(0, a.text.Template.Close())
	a.text.Template, a.text.Dialect = chat.New(source, nil), dialect.For(source)
	return s, a
}

// serveTinyWithRoom serves the tiny model with a context that holds a list of tools.
func serveTinyWithRoom(t *testing.T) *testServer {
	folder := t.TempDir()
	must(0, os.CopyFS(folder, os.DirFS(tiny)))
	config := strings.Replace(string(must(os.ReadFile(tiny+"/config.json"))), `"max_position_embeddings": 512`, `"max_position_embeddings": 2048`, 1)
	must(0, os.WriteFile(folder+"/config.json", []byte(config), 0o600))
	return setUp{model: folder, options: native.Options{Threads: 1}}.start(t)
}

func hermesCall(name, arguments string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", name, arguments)
}

// thinksAndCalls has every kind of segment.
var thinksAndCalls = "<think>\nHMM\n</think>\n\nI will look.\n" + hermesCall("weather", `{"city": "Paris"}`) + "\n" + hermesCall("weather", `{"city": "Oslo"}`)

var cityParameters = object{
	"type": "object", "properties": object{"city": object{"enum": []string{"Paris", "Oslo"}}}, "required": []string{"city"}, "additionalProperties": false,
}

func diesAtTheThirdToken(said int) error {
	if said == 2 {
		return errors.New("rank 1 died")
	}
	return nil
}

// holdUp makes a long reply wait near its start, until it is let go.
func (a *actor) holdUp() (letGo func()) {
	held := make(chan struct{})
	a.say(strings.Repeat("A", 5000), func(said int) error {
		if said > 1 {
			<-held
		}
		return nil
	})
	return func() { close(held) }
}

func checkInOrder(t *testing.T, text string, wants ...string) {
	t.Helper()
	rest := text
	for _, want := range wants {
		_, after, found := strings.Cut(rest, want)
		if rest = after; !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, text)
		}
	}
}
