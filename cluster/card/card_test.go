package card

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
)

const sample = `model_id = "org/Model"
n_layers = 4
hidden_size = 64
supports_tensor = true
tasks = ["TextGeneration"]
drafter = "org/Drafter"

[storage_size]
in_bytes = 1000

[sampling_defaults]
temperature = 1
top_k = 20

[sampling_defaults.non_thinking]
temperature = 0.5
`

func TestACardReadsAsPeopleSaveIt(t *testing.T) {
	want := Card{
		ModelID: "org/Model", Layers: 4, Hidden: 64, Tasks: []string{TextGeneration}, Drafter: "org/Drafter", Size: Size{1000},
		Defaults: Defaults{Values: Values{Temperature: new(float32(1)), TopK: new(int32(20))}, NonThinking: &Values{Temperature: new(float32(0.5))}},
	}
	for name, text := range map[string]string{
		"of exo 1.0.71":     sample,
		"with back ends":    "backends = [\"MlxMetal\"]\n" + sample,
		"from Windows":      "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"in UTF-16":         "\xff\xfe" + strings.Join(strings.Split(sample, ""), "\x00") + "\x00",
		"with capital keys": strings.NewReplacer("model_id", "Model_ID", "sampling_defaults", "SAMPLING_DEFAULTS").Replace(sample),
	} {
		got, err := Read(strings.NewReader(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("a card %s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestABadCardIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "no model_id",
		`model_id = "org/"`:                    "not a model's name",
		`model_id = "a\nb"`:                    "not a model's name",
		"model_id = 'a'\nn_layers = -1":        "negative",
		"model_id = 'a'\nn_layers = 'x'":       "line 2: this key takes no string",
		"model_id = 'a'\n[vision":              "line 2",
		sample + "temprature = 1":              `line 17: a card has no key "sampling_defaults.non_thinking.temprature"`,
		sample + "top_p = 7":                   "sampling_defaults: ",
		sample + "min_p = nan":                 "sampling_defaults: ",
		sample + strings.Repeat("#", MaxBytes): "larger than 64 KiB",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.300q: got %v, want %q", text, err, want)
		}
	}
}

func TestAModesDefaultsReplaceThePlainOnesWhole(t *testing.T) {
	c, _ := Read(strings.NewReader(sample))
	plain := engine.Settings{Temperature: new(float32(1)), TopK: new(int32(20))}
	want := []engine.Settings{plain, plain, {Temperature: new(float32(0.5))}}
	if diff := cmp.Diff(want, []engine.Settings{c.Sampling(nil), c.Sampling(new(true)), c.Sampling(new(false))}); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

type notes map[string]jsontext.Value

func (n notes) Notes(string) map[string]jsontext.Value { return n }

func (n notes) Note(key string, value any) (err error) {
	if key = strings.TrimPrefix(key, noteKey); value == nil {
		delete(n, key)
	} else {
		n[key], err = json.Marshal(value)
	}
	return err
}

func shelfWith(t *testing.T, n Notes, files map[string]string) *Shelf {
	dir := t.TempDir()
	t.Setenv("EXOC_HOME", dir)
	t.Setenv("EXO_HOME", dir)
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return NewShelf(n)
}

func TestTheUsersCardsWinAndBadOnesAreNamed(t *testing.T) {
	const smol, qwen = "HuggingFaceTB/SmolLM2-135M-Instruct", "mlx-community/Qwen3-0.6B-4bit"
	s := shelfWith(t, notes{"later/one": jsontext.Value(`{"version":2,"card":[]}`)}, map[string]string{
		"cards/a.TOML":              "model_id = 'org/Both'\nfamily = 'ours'",
		"cards/b.toml":              "model_id = 'ORG/both'",
		"cards/bad.toml":            "model_id = ",
		"cards/._a.toml":            "\x00",
		"cards/deep/smol.toml":      "model_id = '" + smol + "'\nfamily = 'ours'",
		"custom_model_cards/a.toml": "model_id = 'org/both'\nfamily = 'exo'",
		"custom_model_cards/b.toml": "model_id = 'org/twin'\nfamily = 'exo'",
	})
	for _, id := range []string{"org/both", "other/twin", qwen} {
		if err := s.Add(Card{ModelID: id, Family: "added"}); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{
		"ORG/BOTH": "ours", "both": "ours", smol: "ours", "org/twin": "exo", "other/twin": "added", "qwen3-0.6b-4bit": "added",
		"Kimi-K2.6": "kimi", "twin": "", "wrong/both": "", "later/one": "", "": "",
	} {
		if c, found := s.Find(name); c.Family != want || found != (want != "") {
			t.Errorf("Find(%q) = %+v, %v; want the family %q", name, c, found, want)
		}
	}
	if got, want := len(s.All()), len(catalogue())+3; got != want {
		t.Errorf("there are %d cards, want %d", got, want)
	}
	warnings := s.Warnings()
	for i, want := range []string{`b.toml" is left out: "a.TOML" is for the same model`, `bad.toml" is left out: line 1`, "upgrade exoc"} {
		if len(warnings) != 3 || !strings.Contains(warnings[i].Error(), want) {
			t.Errorf("warning %d of %q lacks %q", i, warnings, want)
		}
	}
	if err := s.Remove(qwen); err != nil || s.Of(qwen).Custom {
		t.Errorf("the built-in card is not back: %v", err)
	}
	for _, id := range []string{qwen, smol, "none"} {
		if err := s.Remove(id); !errors.Is(err, ErrNotAdded) {
			t.Errorf("Remove(%q) = %v", id, err)
		}
	}
}

func TestANoteOfFormat1Opens(t *testing.T) {
	s := shelfWith(t, notes{"org/model": jsontext.Value(
		`{"version":1,"card":{"model_id":"org/Model","storage_size":{"in_bytes":9},"n_layers":2,"hidden_size":8,"sampling_defaults":{"top_k":3}}}`)}, nil)
	got, _ := s.Find("model")
	want := Card{ModelID: "org/Model", Size: Size{9}, Layers: 2, Hidden: 8, Defaults: Defaults{Values: Values{TopK: new(int32(3))}}, Custom: true}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheCatalogueIsSound(t *testing.T) {
	for _, c := range shelfWith(t, nil, nil).All() {
		if err := c.check(); err != nil || c.Custom {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
