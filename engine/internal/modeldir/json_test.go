package modeldir

import "testing"

func TestPlainJSON(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff[0.0, Infinity, -Infinity]": "[0.0, 1e300, -1e300]",
		`{"a \" Infinity": Infinity}`:      `{"a \" Infinity": 1e300}`,
		`{"__float__": "Infinity"}`:        `{"__float__": "Infinity"}`,
	} {
		if got := string(PlainJSON([]byte(text))); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}
