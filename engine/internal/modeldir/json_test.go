package modeldir

import "testing"

func TestPlainJSON(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff[0.0, Infinity, -Infinity]": "[0.0, null, null]",
		`{"a \" Infinity": Infinity}`:      `{"a \" Infinity": null}`,
		`{"__float__": "Infinity"}`:        `{"__float__": "Infinity"}`,
	} {
		if got := string(PlainJSON([]byte(text))); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}
