//go:build reference

package chat

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func fixture(t *testing.T, name string) []byte {
	t.Helper()
	root := os.Getenv("EXOC_FIXTURES")
	if root == "" {
		t.Fatal("EXOC_FIXTURES must name the folder of fixtures")
	}
	data, err := os.ReadFile(filepath.Join(root, "chat-templates", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestRealTemplatesMatchTransformers(t *testing.T) {
	var input struct {
		Now           string
		Conversations []struct {
			Name string
			Vars json.RawMessage
		}
	}
	var expected map[string]map[string]struct {
		Text   *string
		Error  string
		Raised bool
	}
	err := errors.Join(json.Unmarshal(fixture(t, "conversations.json"), &input), json.Unmarshal(fixture(t, "expected.json"), &expected))
	if err != nil {
		t.Fatal(err)
	}
	now, err := time.Parse("2006-01-02T15:04:05", input.Now)
	if err != nil {
		t.Fatal(err)
	}

	var exact, raised, survived int
	for file, cases := range expected {
		t.Run(file, func(t *testing.T) {
			template := open(t, string(fixture(t, "templates/"+file)), nil)
			template.now = func() time.Time { return now }
			for _, conversation := range input.Conversations {
				want := cases[conversation.Name]
				got, err := template.Render(t.Context(), conversation.Vars)
				refusal, refused := errors.AsType[*RaisedError](err)
				switch {
				case want.Text != nil && err == nil && got == *want.Text:
					exact++
				case want.Text != nil:
					t.Errorf("%s: error %v, text (-want +got):\n%s", conversation.Name, err, cmp.Diff(*want.Text, got))
				case want.Raised && refused && refusal.Message == want.Error:
					raised++
				case !want.Raised && len(template.idle) == 1: // Python fails too; the child must live
					survived++
				default:
					t.Errorf("%s: got error %v, want %q", conversation.Name, err, want.Error)
				}
			}
		})
	}
	if exact != 362 || raised != 3 || survived != 25 {
		t.Errorf("%d exact, %d raised, %d survived; want 362, 3, 25", exact, raised, survived)
	}
}
